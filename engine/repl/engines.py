"""The engines that a session can use, and how "auto" chooses between the interpreter and the VM."""

from collections.abc import Callable, Sequence
from itertools import count

import attrs

from twinvm.base.errors import LimitError
from twinvm.interp.deadline import deadline
from twinvm.interp.interpreter import Interpreter
from twinvm.ir.module import Module
from twinvm.ir.nodes import Block, OpCall
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.ops.custom_calls import ExternalCall
from twinvm.ir.ops.expansion import expand
from twinvm.ir.ops.printing import PRINT, printing_to
from twinvm.ir.ops.registry import registered_alternatives
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.target import Target
from twinvm.ir.values.data import Value, holds_function
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Callee
from twinvm.ir.walk import all_bindings
from twinvm.vm.options import VmOptions

PATIENCE = 0.5
"""Seconds that the interpreter gets, which is about what compiling a small program costs."""


@attrs.frozen
class Job:
    """One call of one function, for any engine to make."""

    module: Module
    function: str
    args: Sequence[Value]
    limits: Limits
    target: Target

    def prepare(self, engine: str) -> Callee:
        if engine == "interp":
            return Interpreter(self.module, self.limits)[self.function]
        options = VmOptions(target=self.target, native=engine == "vm")
        return options(self.module, self.limits)[self.function]

    def run(self, engine: str) -> tuple[Value, str]:
        """The result, and the engine that gave it."""
        if engine == "auto" and self.target != Target():
            engine = "vm"  # Only the VM has targets.
        elif engine == "auto" and not self._can_start_again():
            engine = "interp"
        if engine != "auto":
            return self.prepare(engine)(*self.args), engine
        printed = 0

        def counting(text: str) -> None:
            nonlocal printed
            printed += 1
            write(text)

        try:
            with printing_to(counting) as write, deadline(PATIENCE):
                return self.prepare("interp")(*self.args), "interp"
        except LimitError:
            pass  # The VM may also get by with less memory.
        with printing_to(_skipping(printed, write)):
            return self.prepare("vm")(*self.args), "vm"

    def _can_start_again(self) -> bool:
        """Whether nobody could tell: it runs no foreign code, and the VM gives the same bits."""
        inexact = any(each.rtol or each.atol for each in registered_alternatives())
        bodies = (function.body for function in self.module.functions.values())
        return not (inexact or any(map(holds_function, self.args)) or any(map(_calls_out, bodies)))


def _skipping(skipped: int, write: Callable[[str], object]) -> Callable[[str], object]:
    seen = count()
    return lambda text: next(seen) >= skipped and write(text)


def _calls_out(block: Block) -> bool:
    for binding in all_bindings(block):
        call = binding.value
        if isinstance(call, ExternalCall):
            return True
        if not isinstance(call, OpCall) or call.operator is PRINT:
            continue
        is_custom = call.operator is not built_in_operators().get(call.operator.name)
        if is_custom and _calls_out(expand(call, SymbolSupply())):
            return True
    return False
