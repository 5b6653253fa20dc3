"""Schedules for `fold` and `blocked_sum`.

Where the reduced elements lie together, they go through a vector's lanes, just as a sum's order
asks. Otherwise each lane works on a result of its own.
"""

from collections.abc import Callable, Sequence

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes, Operand, Value, Variable
from twinvm.ir.primitives import elementwise as prim
from twinvm.ir.primitives import reduction
from twinvm.ir.primitives.reduction import SUM_BLOCK, SUM_LANES
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.group import Stage
from twinvm.vm.kernels.index_algebra import Index, axes_in, delinearise
from twinvm.vm.kernels.schedules.combiner import Combiner
from twinvm.vm.kernels.schedules.pairwise import block_count, pairwise
from twinvm.vm.kernels.schedules.writer import TASK_COST, KernelWriter, stream_lead

# Each is a power of two of blocks, and so a whole subtree of the sum.
_SPAN = 4 * SUM_BLOCK
_CHUNK = 64 * SUM_BLOCK
_STRETCH = 4 * SUM_LANES
_CHEAP = 6
_FEW_ROWS = 3
_BAND = 4
_SHORT_AXIS = 8

_UNROLLED = Decision("reduction: four blocks at once")
_SPARE_LANES = Decision("tail: spare lanes of a reduction")


def kept_rank(operand: Formula) -> int:
    """How many leading axes tell the results apart."""
    return max(axes_in(operand.destination, operand.rank), default=-1) + 1


def _split_shape(operand: Formula) -> tuple[Shape, Shape]:
    rank = kept_rank(operand)
    return operand.shape[:rank], operand.shape[rank:]


def _is_ordered(stage: Stage) -> bool:
    return stage.operands[0].dtype in dtypes.FLOAT and stage["combine"] in ("add", "multiply")


def is_blocked(stage: Stage) -> bool:
    return stage.primitive is reduction.blocked_sum and _is_ordered(stage)


def is_along_lanes(stage: Stage) -> bool:
    operand = stage.operands[0].regular()
    kept, reduced = _split_shape(operand)
    if _is_ordered(stage) and not is_blocked(stage):
        return False
    if not kept or not reduced:
        return not kept
    is_window = len(reduced) > 1 and dims.provably_at_most(reduced[-1], _SHORT_AXIS)
    return operand.main_strides()[-1] in (1, -1) and not is_window


def is_one_long_row(stage: Stage) -> bool:
    """Whether threads must share each result, for want of enough of them."""
    kept, reduced = map(dims.product, _split_shape(stage.operands[0]))
    is_short = dims.provably_at_most(reduced * stage.operands[0].cost, 2 * TASK_COST)
    return dims.provably_at_most(kept, _FEW_ROWS) and not is_short and is_along_lanes(stage)


@attrs.frozen
class _Row:
    """The elements that combine into one result, seen as vectors."""

    writer: KernelWriter
    stage: Stage
    operand: Formula
    kept: Index

    @property
    def combiner(self) -> Combiner:
        return Combiner(self.writer, self.stage["combine"], self.operand.dtype)

    @property
    def length(self) -> Dim:
        return dims.product(self.operand.shape[len(self.kept) :])

    @property
    def lanes(self) -> Lanes:
        if is_blocked(self.stage):
            return Lanes(SUM_LANES)
        return Lanes(self.writer.width_for(self.operand, self.length))

    def combined(self, first: Dim, length: Dim) -> Value:
        """The lanewise combination of `length` elements, from `first`."""
        if not is_blocked(self.stage):
            return self._by_blocks(first, length, _CHUNK)
        if self.operand.cost > _CHEAP or dims.provably_at_most(length, _SPAN - 1):
            return self._by_blocks(first, length, SUM_BLOCK)

        def span(number: Dim) -> Value:
            writer, start = self.writer, first + number * _SPAN
            writer.poll_if_long(length * self.operand.cost)
            if length % _SPAN == 0 and dims.provably_at_most(1, length):
                return self._whole_span(start)
            total = writer.variable(0, self.operand.dtype, SUM_LANES)
            rest = writer.named(length - number * _SPAN)
            with writer.when_positive(rest - (_SPAN - 1)):
                writer.assign(total, self._whole_span(start))
            with writer.otherwise():
                writer.assign(total, self._by_blocks(start, dims.minimum(rest, _SPAN), SUM_BLOCK))
            return total

        return self.tree(block_count(length, _SPAN), span)

    def _whole_span(self, first: Dim) -> Value:
        """Four blocks, unrolled so that their additions overlap.

        They are read in order, because interleaved streams in one page defeat AMD's prefetcher.
        """
        _UNROLLED.made()
        writer, add = self.writer, self.combiner
        a, b, c, d = (writer.variable(0, self.operand.dtype, SUM_LANES) for _ in range(4))
        for block, total in enumerate((a, b, c, d)):
            with writer.loop(SUM_BLOCK // _STRETCH) as stretch:
                start = first + block * SUM_BLOCK + stretch * _STRETCH + LANE
                for step in range(0, _STRETCH, SUM_LANES):
                    writer.assign(total, add(total, self._element(start + step, self.lanes)))
                    self._fetch_beyond(start + step)
        return add(add(a, b), add(c, d))

    def _fetch_beyond(self, position: Dim) -> None:
        writer, lanes = self.writer, self.lanes
        for read in self.operand.in_step_reads if writer.machine.wants_stream_hints else ():
            offset = writer.at(read.offset, self._index(position), lanes)
            writer.fetch_ahead(read.slot, offset + stream_lead(read.dtype), lanes)

    def _by_blocks(self, first: Dim, length: Dim, size: int) -> Value:
        return _by_blocks([self], first, length, size)[0]

    def _element(self, position: Dim, lanes: Lanes) -> Operand:
        element = self.writer.evaluate(self.operand, self._index(position), lanes)
        return self.combiner.encode(element)

    def _index(self, position: Dim) -> Index:
        return self.kept + delinearise(position, self.operand.shape[len(self.kept) :])

    def tree(self, count: Dim, leaf: Callable[[Dim], Value]) -> Value:
        return _trees([self], count, lambda number: [leaf(number)])[0]

    def advance(self, total: Variable, position: Dim, lanes: Lanes) -> None:
        writer, element = self.writer, self._element(position, lanes)
        if _SPARE_LANES.made_if(lanes.count != lanes.width):
            used = writer.apply(prim.less, writer.index(LANE, lanes), lanes.count)
            element = writer.select(used, element, self.combiner.identity)
        writer.assign(total, self.combiner(total, element))

    def finish(self, vector: Value) -> None:
        result = self.combiner.across_lanes(vector)
        self.writer.write(self.stage.target, self.operand, self.kept, result)


def _by_blocks(rows: Sequence[_Row], first: Dim, length: Dim, size: int) -> Sequence[Value]:
    """What `combined` gives, for rows that are alike and go side by side."""
    writer, combiner, width = rows[0].writer, rows[0].combiner, rows[0].lanes.width
    blocks, vectors = block_count(length, size), size // width

    def block(number: Dim) -> Sequence[Value]:
        writer.poll_if_long(length * rows[0].operand.cost)
        part = None if blocks == 1 else (number * vectors, (number + 1) * vectors)
        totals = [writer.variable(combiner.identity, combiner.dtype, width) for _ in rows]
        for position, lanes in writer.vectors(length, width, part):
            for row, total in zip(rows, totals, strict=True):
                row.advance(total, first + position, lanes)
        return totals

    return _trees(rows, blocks, block)


def _trees(
    rows: Sequence[_Row], count: Dim, leaves: Callable[[Dim], Sequence[Value]]
) -> Sequence[Value]:
    """For each row, the combination of `count` vectors in pairs."""
    writer, combiner, lanes = rows[0].writer, rows[0].combiner, rows[0].lanes
    places = [n * lanes.width + LANE for n in range(len(rows))]

    def make(stack: Buffer, offset: Dim, number: Dim) -> None:
        for place, leaf in zip(places, leaves(number), strict=True):
            writer.store(stack, offset + place, leaf, lanes)

    def merge(stack: Buffer, left: Dim, right: Dim) -> None:
        for place in places:
            pair = (writer.load(stack, offset + place, lanes) for offset in (left, right))
            writer.store(stack, left + place, combiner(*pair), lanes)

    if count == 1:
        return leaves(0)
    stack = pairwise(writer, count, len(rows) * lanes.width, combiner.dtype, make, merge)
    return [writer.load(stack, place, lanes) for place in places]


def along_lanes(writer: KernelWriter, stage: Stage) -> None:
    operand = stage.operands[0].regular()
    kept, reduced = _split_shape(operand)
    with writer.parallel(kept, dims.product(reduced) * operand.cost + SUM_LANES) as index:
        row = _Row(writer, stage, operand, index)
        row.finish(row.combined(0, row.length))


def are_many_dot_products(stage: Stage) -> bool:
    """Whether its rows have something in common to read, and are enough to share among threads."""
    if not (is_blocked(stage) and is_along_lanes(stage)):
        return False
    operand = stage.operands[0].regular()
    kept, reduced = _split_shape(operand)
    if not kept or len(reduced) != 1 or operand.cost > _CHEAP:
        return False
    is_shared = any(operand.strides(read.offset)[-2:] == (0, 1) for read in operand.reads)
    return is_shared and not dims.provably_at_most(kept[-1], 4 * _BAND - 1)


def rows_side_by_side(writer: KernelWriter, stage: Stage) -> None:
    """They share their loads, and the steps across lanes."""
    operand = stage.operands[0].regular()
    *outer, count, length = operand.shape
    bands, cost = dims.ceil_divide(count, _BAND), _BAND * length * operand.cost + SUM_LANES
    with writer.parallel((*outer, bands), cost) as (*leading, band):
        numbers = [band * _BAND + n for n in range(_BAND)]
        if count % _BAND != 0:
            numbers = [writer.named(dims.minimum(each, count - 1)) for each in numbers]
        rows = [_Row(writer, stage, operand, (*leading, each)) for each in numbers]
        totals = _by_blocks(rows, 0, length, SUM_BLOCK)
        results = rows[0].combiner.across_lanes_of_each(totals)
        for place, lanes in writer.vectors(count, _BAND, (band, band + 1)):
            writer.write(stage.target, operand, (*leading, place), results, lanes)


def long_rows(writer: KernelWriter, stage: Stage) -> None:
    """Threads combine chunks, and then the chunks are combined in the same tree."""
    operand = stage.operands[0].regular()
    with writer.nest(_split_shape(operand)[0]) as index:
        row = _Row(writer, stage, operand, index)
        chunks, lanes = block_count(row.length, _CHUNK), row.lanes
        partial = writer.scratch((chunks, lanes.width), row.combiner.dtype)
        with writer.parallel([chunks], _CHUNK * operand.cost) as (chunk,):
            rest = dims.minimum(row.length - chunk * _CHUNK, _CHUNK)
            is_even = row.length == chunks * _CHUNK
            vector = row.combined(chunk * _CHUNK, _CHUNK if is_even else writer.named(rest))
            writer.store(partial, chunk * lanes.width + LANE, vector, lanes)
        row.finish(row.tree(chunks, lambda n: writer.load(partial, n * lanes.width + LANE, lanes)))


def by_columns(stage: Stage) -> tuple[Formula, Shape, Shape]:
    """The operand with the best axis for vectors last among those kept, and the two shapes."""
    operand = stage.operands[0].regular()
    rank = kept_rank(operand)
    strides = operand.main_strides()[:rank]
    if 1 in strides:
        operand = operand.with_last(strides.index(1), *range(rank, operand.rank))
    return operand, operand.shape[:rank], operand.shape[rank:]


def across_results(writer: KernelWriter, stage: Stage) -> None:
    operand, kept, reduced = by_columns(stage)
    combiner = Combiner(writer, stage["combine"], operand.dtype)
    width = writer.width_for(operand, kept[-1] if kept else 1, registers=4)
    cost = dims.product(reduced) * operand.cost + 1
    for index, lanes in writer.sweep(kept, width, cost):
        total = writer.variable(combiner.identity, combiner.dtype, lanes.width)
        with writer.nest(reduced) as position:
            writer.poll_if_long(cost)
            element = writer.evaluate(operand, index + position, lanes)
            writer.assign(total, combiner(total, combiner.encode(element)))
        writer.write(stage.target, operand, index, combiner.decode(total), lanes)
