"""Finds the first operator at which an engine leaves the interpreter, and what is to blame.

A bisection cuts the function short at one binding after another, which keeps the operators before
it together, so that faults of fusion and rewriting show. If it ends at a call or a branch, the
operators that ran in there are then replayed one at a time.
"""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from twinvm.base.diagnostics import render
from twinvm.base.nesting import room_to_nest
from twinvm.base.source import Span
from twinvm.fuzz.compare.bits import Difference
from twinvm.fuzz.compare.engines import Engine
from twinvm.fuzz.compare.probes import Probe
from twinvm.interp.machine import Perform
from twinvm.interp.operators import CallSite, Tensors
from twinvm.ir import walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Expr, OpCall
from twinvm.ir.values.limits import Limits
from twinvm.vm.optimizations import AT_LEVEL, Optimization
from twinvm.vm.options import VmOptions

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


@room_to_nest()
def locate(
    module: Module,
    args: Sequence[object],
    function: str,
    engine: Engine,
    limits: Limits,
    perform: Perform = CallSite.run,
) -> Culprit | None:
    """`None` if the disagreement goes away whenever the function is cut short."""
    whole = Probe(module, module.functions[function], args, limits, perform)
    bindings = whole.function.body.bindings
    count = bisect.bisect_left(
        range(len(bindings)), True, lo=1, key=lambda n: bool(whole.cut_after(n).difference(engine))
    )
    for probe in (whole.giving(bindings[:count]), whole.cut_after(count)) if bindings else ():
        if difference := probe.difference(engine):
            return _explain(probe, bindings[count - 1].value, difference, engine)
    return None


def _explain(probe: Probe, last: Expr, difference: Difference, engine: Engine) -> Culprit:
    for call, alone in _replays(probe, last if isinstance(last, OpCall) else None):
        if own := alone.difference(engine):
            return culprit_alone(call, own, alone.difference, engine)
    name = last.operator.name if isinstance(last, OpCall) else None
    blame = "no operator differs on its own"
    if isinstance(engine.prepare, VmOptions):
        blame += f", and {_blame(probe.difference, engine) or 'the bytecode'} is to blame"
    return Culprit(name, last.span, difference, blame)


def culprit_alone(
    call: OpCall, difference: Difference, differs: Callable[[Engine], object], engine: Engine
) -> Culprit:
    """For a call that is wrong even by itself. `differs` tries it on another engine."""
    suspect = _blame(differs, engine) or "its kernel"
    blame = f"`{call.operator}` differs on its own too, and {suspect} is to blame"
    return Culprit(call.operator.name, call.span, difference, blame)


def _replays(probe: Probe, only: OpCall | None) -> list[tuple[OpCall, Probe]]:
    """Operator calls that the interpreter makes, in order, each as a program of its own."""
    replays: list[tuple[OpCall, Probe]] = []
    seen: Counter[OpCall] = Counter()

    def record(call: OpCall, args: Sequence[Tensors], result: Tensors) -> None:
        seen[call] += 1
        wanted = only in (None, call) and seen[call] <= _REPLAYS_PER_CALL
        if wanted and len(replays) < _REPLAYS and not walk.symbols_read(call):
            alone = Probe.alone(call, args, {}, probe.limits)
            replays.append((call, attrs.evolve(alone, perform=probe.perform)))

    probe.interpreted(record)
    return replays


def _blame(differs: Callable[[Engine], object], engine: Engine) -> str | None:
    """The part of the VM without which the engines agree, if there is one."""
    options = engine.prepare
    if not isinstance(options, VmOptions):
        return None

    def cures(**changes: Any) -> bool:
        changed = attrs.evolve(options, **changes)
        return changed != options and not differs(attrs.evolve(engine, prepare=changed))

    if cures(threads=1):
        return "threading"
    # One pass may only clear the way for the one at fault, so all that matter are named.
    enabled = (each for each in Optimization if each in AT_LEVEL[options.opt_level])
    if passes := [f"`{each.value}`" for each in enabled if cures(without=each)]:
        return f"the pass {' or '.join(passes)}"
    return "the native tier" if cures(native=False) else None
