"""Away from the ends of a padded row, a vector needs no test of each lane, and no masked load."""

from functools import reduce
from typing import NamedTuple

import attrs

from twinvm.base.search import reachable
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE_NAME, Lanes, Literal, Operand
from twinvm.ir.primitives import elementwise
from twinvm.ir.primitives.primitive import Primitive
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Apply, Formula, Position, StepName
from twinvm.vm.kernels.index_algebra import Index, stride
from twinvm.vm.kernels.schedules.writer import KernelWriter

_ORDERINGS = (elementwise.less, elementwise.less_equal)
_FEWEST_VECTORS = 4
"""In a row. The first and the last may both be at an end."""

_INTERIOR = Decision("tail: no tests inside a padded row")


class _Test(NamedTuple):
    comparison: Primitive
    low: Dim
    high: Dim
    gain: int
    """By `high` over `low`, from one lane to the next."""


def evaluated(writer: KernelWriter, formula: Formula, index: Index, lanes: Lanes) -> Operand:
    """As `writer.evaluate`, where the lanes lie along the last axis."""
    tests = _tests_along_rows(formula) if lanes.count == lanes.width > 1 else {}
    if not tests or dims.provably_at_most(formula.shape[-1], _FEWEST_VECTORS * lanes.width - 1):
        return writer.evaluate(formula, index, lanes)
    _INTERIOR.made()
    passed = [_at_worst_lane(writer, test, index, lanes) for test in tests.values()]
    true = Literal.of(True, "bool")
    steps = tuple(true if number in tests else step for number, step in enumerate(formula.steps))
    value = writer.variable(0, formula.dtype, lanes.width)
    with writer.when(reduce(lambda a, b: writer.apply(elementwise.bit_and, a, b), passed)):
        writer.assign(value, writer.evaluate(attrs.evolve(formula, steps=steps), index, lanes))
    with writer.otherwise():
        writer.assign(value, writer.evaluate(formula, index, lanes))
    return value


def _at_worst_lane(writer: KernelWriter, test: _Test, index: Index, lanes: Lanes) -> Operand:
    worst: dict[str, Dim] = {LANE_NAME: 0 if test.gain > 0 else lanes.width - 1}
    at = [dims.substitute(position, worst) for position in index]
    sides = (writer.index(writer.at(side, at)) for side in (test.low, test.high))
    return writer.apply(test.comparison, *sides)


def _tests_along_rows(formula: Formula) -> dict[int, _Test]:
    """Those that guard its reads, by the number of their step."""
    steps, found = formula.steps, {}

    def args(number: int) -> tuple[int, ...]:
        return step.args if isinstance(step := steps[number], Apply) else ()

    guards = [read.guard for read in formula.reads if read.guard is not None]
    for number in reachable(guards, args):
        match steps[number], *(steps[arg] for arg in args(number)):
            case Apply(comparison), Position(low), Position(high) if comparison in _ORDERINGS:
                gain = stride(high - low, formula.rank - 1)
                is_named = any(isinstance(name, StepName) for name in dims.symbols_of(low, high))
                if isinstance(gain, int) and gain and not is_named:
                    found[number] = _Test(comparison, low, high, gain)
    return found
