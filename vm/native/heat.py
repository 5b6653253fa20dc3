"""Which functions may run again and again in one call. Only those repay LLVM's optimiser."""

from collections import Counter
from collections.abc import Iterator

from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.program import Bytecode, Function

_ANY_CLOSURE = None
_MOST_UNROLLED = 32
"""Instructions. A longer function spends little of its time on calls."""


def repeating_functions(program: Bytecode) -> set[str]:
    """Those on a cycle of calls, or reached from one."""
    functions = program.functions.values()
    callees: dict[str | None, set[str | None]] = {f.name: set(_callees(f)) for f in functions}
    callees[_ANY_CLOSURE] = {
        each.function for f in functions for each in f.code if isinstance(each, op.MakeClosure)
    }
    callers = Counter(callee for called in callees.values() for callee in called)
    uncalled = [name for name in callees if not callers[name]]
    while uncalled:
        for callee in callees.pop(uncalled.pop()):
            callers[callee] -= 1
            if not callers[callee]:
                uncalled.append(callee)
    return {name for name in callees if name is not None}


def recurs_as_a_tree(function: Function) -> bool:
    """Whether it is short and calls itself twice or more, so that most of its calls are leaves."""
    calls = [each.function for each in function.code if isinstance(each, op.Call)]
    return len(function.code) <= _MOST_UNROLLED and calls.count(function.name) > 1


def _callees(function: Function) -> Iterator[str | None]:
    for instruction in function.code:
        if isinstance(instruction, op.Call | op.TailCall):
            yield instruction.function
        elif isinstance(instruction, op.CallClosure | op.TailCallClosure):
            yield _ANY_CLOSURE
