"""Finds the first operator at which an engine leaves the interpreter, and what is to blame.

A bisection cuts the function short at one binding after another, which keeps the operators before
it together, so that faults of fusion and rewriting show. If it ends at a call or a branch, the
operators that ran in there are then replayed one at a time.
"""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Sequence
from typing import Any

import attrs

from twinvm.base.diagnostics import render
from twinvm.base.nesting import room_to_nest
from twinvm.base.source import Span
from twinvm.fuzz.compare.bits import Difference
from twinvm.fuzz.compare.engines import INTERPRETER, Engine, Outcome
from twinvm.interp.interpreter import Interpreter
from twinvm.interp.operators import Tensors, type_of
from twinvm.ir import walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Binding, Block, Constant, Expr, Function, MakeTuple, OpCall, Var
from twinvm.ir.ops.expansion import result_type
from twinvm.ir.types import TupleType, forget_symbols
from twinvm.ir.values.limits import Limits
from twinvm.vm.optimizations import AT_LEVEL, Optimization
from twinvm.vm.options import VmOptions

_ENTRY = "<probe>"
_REPLAYS = 400
_REPLAYS_PER_CALL = 8


@attrs.frozen
class Culprit:
    operator: str | None
    """`None` if no single operator goes wrong, as when the fault is in control flow."""
    span: Span
    difference: Difference
    blame: str

    def __str__(self) -> str:
        what = f"operator that differs is `{self.operator}`" if self.operator else "value differs"
        return render(f"the first {what}: {self.difference}", self.span, self.blame)


@attrs.frozen
class _Probe:
    """A function to try, beside the module's own."""

    module: Module
    function: Function
    args: Sequence[object]
    limits: Limits

    @property
    def program(self) -> Module:
        return attrs.evolve(self.module, functions={**self.module.functions, _ENTRY: self.function})

    def difference(self, engine: Engine) -> Difference | None:
        reference, outcome = (
            each.run(self.program, self.args, _ENTRY, self.limits) for each in (INTERPRETER, engine)
        )
        return outcome.differs_from(reference, engine.tolerance)

    def giving(self, bindings: Sequence[Binding]) -> _Probe:
        """The function with these bindings, of which the last is the result."""
        result = bindings[-1].var
        type_ = forget_symbols(result.type, lambda name: name not in self.function.dim_params)
        body = Block(tuple(bindings), result)
        changed = attrs.evolve(self.function, body=body, result_type=type_)
        return attrs.evolve(self, function=changed)

    def cut_after(self, count: int) -> _Probe:
        """The first `count` bindings, giving all that the rest would have read of them."""
        body = self.function.body
        kept, rest = body.bindings[:count], body.bindings[count:]
        read = set(walk.free_vars(Function((), Block(rest, body.result))))
        live = tuple(b.var for b in kept if b.var in read and not isinstance(b.value, Function))
        packed = Var("", TupleType(tuple(var.type for var in live)))
        return self.giving([*kept, Binding(packed, MakeTuple(live))])


@room_to_nest()
def locate(
    module: Module, args: Sequence[object], function: str, engine: Engine, limits: Limits
) -> Culprit | None:
    """`None` if the disagreement goes away whenever the function is cut short."""
    whole = _Probe(module, module.functions[function], args, limits)
    bindings = whole.function.body.bindings
    count = bisect.bisect_left(
        range(len(bindings)), True, lo=1, key=lambda n: bool(whole.cut_after(n).difference(engine))
    )
    for probe in (whole.giving(bindings[:count]), whole.cut_after(count)) if bindings else ():
        if difference := probe.difference(engine):
            return _explain(probe, bindings[count - 1].value, difference, engine)
    return None


def _explain(probe: _Probe, last: Expr, difference: Difference, engine: Engine) -> Culprit:
    for call, alone in _replays(probe, last if isinstance(last, OpCall) else None):
        if own := alone.difference(engine):
            suspect = _blame(alone, engine) or "its kernel"
            blame = f"`{call.operator}` differs on its own too, and {suspect} is to blame"
            return Culprit(call.operator.name, call.span, own, blame)
    name = last.operator.name if isinstance(last, OpCall) else None
    blame = "no operator differs on its own"
    if isinstance(engine.prepare, VmOptions):
        blame += f", and {_blame(probe, engine) or 'the bytecode'} is to blame"
    return Culprit(name, last.span, difference, blame)


def _replays(probe: _Probe, only: OpCall | None) -> list[tuple[OpCall, _Probe]]:
    """Operator calls that the interpreter makes, in order, each as a program of its own."""
    replays: list[tuple[OpCall, _Probe]] = []
    seen: Counter[OpCall] = Counter()

    def record(call: OpCall, args: Sequence[Tensors], result: Tensors) -> None:
        seen[call] += 1
        wanted = only in (None, call) and seen[call] <= _REPLAYS_PER_CALL
        if wanted and len(replays) < _REPLAYS and not walk.symbols_read(call):
            replays.append((call, _alone(call, args, probe.limits)))

    Outcome.of(lambda: Interpreter(probe.program, probe.limits, record)[_ENTRY](*probe.args))
    return replays


def _alone(call: OpCall, args: Sequence[Tensors], limits: Limits) -> _Probe:
    atoms = tuple(
        atom if isinstance(atom, Constant) else Var(f"x{index}", type_of(value))
        for index, (atom, value) in enumerate(zip(call.args, args, strict=True))
    )
    given = {a: value for a, value in zip(atoms, args, strict=True) if isinstance(a, Var)}
    call = attrs.evolve(call, args=atoms)
    result = Var("", result_type(call))
    function = Function(tuple(given), Block((Binding(result, call),), result), result.type)
    return _Probe(Module({}), function, list(given.values()), limits)


def _blame(probe: _Probe, engine: Engine) -> str | None:
    """The part of the VM without which the engines agree, if there is one."""
    options = engine.prepare
    if not isinstance(options, VmOptions):
        return None

    def cures(**changes: Any) -> bool:
        changed = attrs.evolve(options, **changes)
        return changed != options and not probe.difference(attrs.evolve(engine, prepare=changed))

    if cures(threads=1):
        return "threading"
    # One pass may only clear the way for the one at fault, so all that matter are named.
    enabled = (each for each in Optimization if each in AT_LEVEL[options.opt_level])
    if passes := [f"`{each.value}`" for each in enabled if cures(without=each)]:
        return f"the pass {' or '.join(passes)}"
    return "the native tier" if cures(native=False) else None
