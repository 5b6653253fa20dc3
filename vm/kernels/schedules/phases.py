"""Filling a tensor whose neighbouring elements come from different places in turn.

So it is with a pixel shuffle, or the gradient of anything with a stride. Each phase gets code of
its own, in which the tests that tell phases apart are decided. Along the last axis a phase is a
vector, read from memory that lies together, and the vectors are zipped in registers.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes, Operand
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula, Position
from twinvm.vm.kernels.index_algebra import Index, axis_name, stride
from twinvm.vm.kernels.schedules.writer import KernelWriter

_PERIODS = (2, 3, 4)
_FEWEST_TURNS = 4
_MOST_UNROLLED_COST = 512

_INTERLEAVED = Decision("layout: phases are interleaved")
_UNROLLED = Decision("layout: phases of rows are unrolled")


def with_phases(formula: Formula) -> tuple[Formula, list[int]] | None:
    """If a regular formula has phases: the same work, and how many each of its axes has."""
    if formula.rank > 1 and formula.shape[-1] in _PERIODS:
        *outer, turns, phases = formula.shape
        formula = formula.over(
            (*outer, turns * phases), lambda *at: (*at[:-1], at[-1] // phases, at[-1] % phases)
        )
    last = formula.rank - 1
    has_quotients = any(dims.measures(offset).quotients for offset in formula.offsets)
    if not has_quotients or stride(formula.destination, last) != 1:
        return None
    for period in (1, *_PERIODS):
        if all(_step(read.offset, last, period) in (0, 1) for read in formula.reads):
            break
    else:
        return None
    periods = [*(_period_of_tests(formula, axis) for axis in range(last)), period]
    if math.prod(periods) * formula.cost > _MOST_UNROLLED_COST:
        periods[:last] = [1] * last
    is_short = dims.provably_at_most(formula.shape[last], period * _FEWEST_TURNS - 1)
    return None if is_short or max(periods) == 1 else (formula, periods)


def _step(offset: Dim, axis: int, period: int) -> Dim | None:
    """How far `offset` moves in each period along `axis`, if that is always the same."""
    return stride(dims.substitute(offset, {axis_name(axis): dims.axis_index(axis) * period}), axis)


def _period_of_tests(formula: Formula, axis: int) -> int:
    tested = [step.offset for step in formula.steps if isinstance(step, Position)]
    uneven = [offset for offset in tested if stride(offset, axis) is None]
    return next((n for n in _PERIODS if any(_step(each, axis, n) == 0 for each in uneven)), 1)


def fill_by_phases(
    writer: KernelWriter, buffer: Buffer, formula: Formula, periods: Sequence[int], first: Dim
) -> None:
    (*sizes, length), (*outer, period) = formula.shape, periods
    _UNROLLED.made_if(math.prod(outer) > 1)
    shape = (*map(dims.ceil_divide, sizes, outer), length)
    width = writer.width_for(formula, dims.ceil_divide(length, period), 2 if period == 1 else 1)
    width = max(width, 2)  # Only vectors can be zipped.
    cost = formula.cost * math.prod(outer)
    for (*turns, column), lanes in writer.sweep(shape, width * period, cost):
        for phases in np.ndindex(*outer):
            row = [turn * n + phase for turn, n, phase in zip(turns, outer, phases, strict=True)]
            with ExitStack() as tests:
                for size, n, position in zip(sizes, outer, row, strict=True):
                    if size % n != 0:
                        tests.enter_context(writer.when_positive(size - position))
                offset = writer.at(formula.destination, (*row, column), lanes)
                value = _interleaved(writer, formula, (*row, column), lanes, period)
                writer.store(buffer, offset - first, value, lanes)


def _interleaved(
    writer: KernelWriter, formula: Formula, index: Index, lanes: Lanes, period: int
) -> Operand:
    if not _INTERLEAVED.made_if(period > 1):
        return writer.evaluate(formula, index, lanes)
    (*row, column), width = index, lanes.width // period
    vectors = [writer.variable(0, formula.dtype, width) for _ in range(period)]
    for phase, vector in enumerate(vectors):
        own = Lanes(width, dims.ceil_divide(lanes.count - phase, period))
        if own.count != 0:
            with writer.when_positive(own.count):
                at = (*row, column + (period - 1) * LANE + phase)
                writer.assign(vector, writer.evaluate(formula, at, own))
    pairs = [writer.shuffle(range(2 * width), *vectors[k : k + 2]) for k in range(0, period, 2)]
    return writer.shuffle([k % period * width + k // period for k in range(lanes.width)], *pairs)
