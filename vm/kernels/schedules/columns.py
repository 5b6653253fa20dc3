"""Reductions whose elements lie apart, such as those down the columns of a matrix.

A strip of columns is reduced together. So memory is read along a few of its rows at a time, and the
running totals stay in the first-level cache.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import Buffer, Lanes, Operand, Value
from twinvm.ir.primitives.reduction import SUM_BLOCK, SUM_LANES
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.group import Stage
from twinvm.vm.kernels.index_algebra import Index, delinearise
from twinvm.vm.kernels.schedules.combiner import Combiner
from twinvm.vm.kernels.schedules.pairwise import block_count, levels_for, pairwise
from twinvm.vm.kernels.schedules.reduction import by_columns, is_blocked
from twinvm.vm.kernels.schedules.writer import STREAMS, KernelWriter

_STACK_BYTES = 128 * 1024
_PAGE_BYTES = 4096
_FEW = 32

_BLOCKS = Decision("reduction: columns of several blocks")
_STRIPS = Decision("reduction: several strips of columns")


def is_tall_and_wide(stage: Stage) -> bool:
    """Whether a fold has too many rows and columns for its totals to stay in registers."""
    _, kept, reduced = by_columns(stage)
    if not kept or len(reduced) != 1 or is_blocked(stage):
        return False
    return not any(dims.provably_at_most(size, _FEW) for size in (kept[-1], *reduced))


def column_folds(writer: KernelWriter, stage: Stage) -> None:
    with _strips(writer, stage, _PAGE_BYTES) as strip:
        totals = writer.local(strip.size, strip.combiner.dtype)
        strip.accumulate(totals, 0, first_row=0, count=strip.length, step=1)
        for column, lanes in strip.columns():
            strip.finish(column, strip.total(totals, 0, column), lanes)


def column_sums(writer: KernelWriter, stage: Stage) -> None:
    """One lane of the sum's order after another, and then the lanes by halves."""
    blocks = block_count(dims.product(by_columns(stage)[2]), SUM_BLOCK)
    room = min(_PAGE_BYTES, _STACK_BYTES // (levels_for(blocks) + SUM_LANES))
    with _strips(writer, stage, room) as strip:
        size, dtype = strip.size, strip.combiner.dtype
        sums = writer.local(SUM_LANES * size, dtype)

        def sum_block(lane: Dim, totals: Buffer, start: Dim, block: Dim) -> None:
            first = block * SUM_BLOCK + lane
            left = dims.ceil_divide(strip.length - first, SUM_LANES)
            strip.accumulate(
                totals, start, first, dims.minimum(left, SUM_BLOCK // SUM_LANES), SUM_LANES
            )

        _BLOCKS.made_if(blocks != 1)
        with writer.loop(SUM_LANES) as lane:
            stack = pairwise(writer, blocks, size, dtype, partial(sum_block, lane), strip.merge)
            for offset, lanes in writer.vectors(size, strip.whole.width):
                writer.store(sums, lane * size + offset, writer.load(stack, offset, lanes), lanes)
        for column, lanes in strip.columns():
            totals = [strip.total(sums, lane * size, column) for lane in range(SUM_LANES)]
            while half := len(totals) // 2:
                totals = [strip.combiner(totals[n], totals[n + half]) for n in range(half)]
            strip.finish(column, totals[0], lanes)


@attrs.frozen
class _Strip:
    """`size` columns from `first`. Its totals are kept in whole vectors, even past the last."""

    writer: KernelWriter
    combiner: Combiner
    operand: Formula
    target: int
    leading: Index
    whole: Lanes
    part: tuple[Dim, Dim] | None
    first: Dim
    size: int

    @property
    def length(self) -> Dim:
        return dims.product(self.operand.shape[len(self.leading) + 1 :])

    def columns(self) -> Iterator[tuple[Dim, Lanes]]:
        extent = self.operand.shape[len(self.leading)]
        return self.writer.vectors(extent, self.whole.width, self.part)

    def total(self, totals: Buffer, start: Dim, column: Dim) -> Value:
        return self.writer.load(totals, start + column - self.first, self.whole)

    def accumulate(self, totals: Buffer, start: Dim, first_row: Dim, count: Dim, step: int) -> None:
        """Combine `count` rows that are `step` apart, at `start` in `totals`."""
        writer, reduced = self.writer, self.operand.shape[len(self.leading) + 1 :]
        for offset, lanes in writer.vectors(self.size, self.whole.width):
            writer.store(totals, start + offset, self.combiner.identity, lanes)
        with writer.loop(dims.ceil_divide(count, STREAMS)) as band:
            writer.poll_if_long(self.length * self.size)
            height = writer.named(dims.minimum(count - band * STREAMS, STREAMS))
            for column, lanes in self.columns():
                offset = start + column - self.first
                before = writer.load(totals, offset, self.whole)
                total = writer.variable(before, self.combiner.dtype, self.whole.width)
                with writer.loop(height) as row:
                    here = writer.named(first_row + (band * STREAMS + row) * step)
                    index = (*self.leading, column, *delinearise(here, reduced))
                    element = self.combiner.encode(writer.evaluate(self.operand, index, lanes))
                    writer.assign(total, self.combiner(total, element))
                writer.store(totals, offset, total, self.whole)

    def merge(self, totals: Buffer, left: Dim, right: Dim) -> None:
        for offset, lanes in self.writer.vectors(self.size, self.whole.width):
            pair = (self.writer.load(totals, start + offset, lanes) for start in (left, right))
            self.writer.store(totals, left + offset, self.combiner(*pair), lanes)

    def finish(self, column: Dim, total: Operand, lanes: Lanes) -> None:
        result = self.combiner.decode(total)
        self.writer.write(self.target, self.operand, (*self.leading, column), result, lanes)


@contextmanager
def _strips(writer: KernelWriter, stage: Stage, most_bytes: int) -> Iterator[_Strip]:
    operand, (*outer, columns), reduced = by_columns(stage)
    combiner = Combiner(writer, stage["combine"], operand.dtype)
    width = writer.width_for(operand, columns)
    vectors = most_bytes // (width * dtypes.itemsize(operand.dtype))
    if isinstance(columns, int):  # Strips of about one size.
        vectors = math.ceil(columns / width / math.ceil(columns / width / vectors))
    size = vectors * width
    strips = dims.ceil_divide(columns, size)
    _STRIPS.made_if(strips != 1)
    cost = (dims.product(reduced) + SUM_LANES) * size * operand.cost
    with writer.parallel((*outer, strips), cost) as (*leading, number):
        part = None if strips == 1 else (number * vectors, (number + 1) * vectors)
        place = tuple(leading), Lanes(width), part, number * size, size
        yield _Strip(writer, combiner, operand, stage.target, *place)
