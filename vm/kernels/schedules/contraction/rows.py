"""The list of rows that a pass works on, and its division into tiles."""

import math
from collections.abc import Iterator

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.schedules.contraction.plan import Part, ProductPlan

_OVERSHOOT = 8
"""A list may be read this far past its end, where its last entry repeats."""

_TWO_HEIGHTS = Decision("tail: tiles of two heights")


@attrs.frozen
class RowList:
    """A tile that overshoots the end computes the last row again, which does no harm."""

    loops: LoopBuilder
    starts: Buffer
    slots: Buffer
    count: Dim

    def start(self, entry: Dim) -> Dim:
        """Where the row's run starts in the left operand."""
        return self.loops.bind(self.loops.load(self.starts, entry))

    def slot(self, entry: Dim) -> Dim:
        """The row's number in its block."""
        return self.loops.bind(self.loops.load(self.slots, entry))


def list_rows(
    loops: LoopBuilder, plan: ProductPlan, batch: Index, rows: Part, segment: Dim
) -> RowList:
    """Those of `rows` that have a part in `segment`."""
    product = plan.product
    starts, slots = (loops.local(plan.blocking.rows + _OVERSHOOT, "int64") for _ in range(2))
    listed = loops.variable(0, "int64")
    with loops.loop(rows.count) as slot:
        entry = loops.bind(listed) if product.margins else slot
        loops.store(starts, entry, product.run_start(batch, rows.first + slot, segment))
        loops.store(slots, entry, slot)
        if product.margins:
            signs = loops.index(0)
            for margin in product.margins(rows.first + slot, segment):
                signs = loops.apply(prim.bit_or, signs, loops.index(margin))
            takes_part = loops.cast(loops.apply(prim.less_equal, 0, signs), "int64")
            loops.assign(listed, loops.apply(prim.add, listed, takes_part))
    count = loops.bind(listed) if product.margins else rows.count
    for column in (starts, slots):
        last = loops.load(column, dims.maximum(count - 1, 0))
        loops.store(column, count + LANE, last, Lanes(_OVERSHOOT))
    return RowList(loops, starts, slots, count)


@attrs.frozen
class Tiling:
    """`count` tiles over `total` entries: `tall` of `rows` rows, then the rest of `cut` fewer."""

    total: Dim
    rows: int
    cut: int
    count: Dim
    tall: Dim

    @staticmethod
    def of(loops: LoopBuilder, plan: ProductPlan, entries: Dim) -> "Tiling":
        rows, cut = plan.tile.rows, _best_cut(plan)
        count = loops.named(dims.ceil_divide(entries, rows))
        short = (count * rows - entries) // cut if cut else 0
        return Tiling(entries, rows, cut, count, loops.named(dims.maximum(count - short, 0)))

    def entries(self, loops: LoopBuilder, number: Dim) -> Part:
        """Those that a tile covers, not counting any overshoot."""

        def start(tile: Dim) -> Dim:
            short = 0 if self.tall == self.count else dims.maximum(tile - self.tall, 0)
            return tile * self.rows - self.cut * short

        if self.count * self.rows == self.total:
            return Part(start(number), self.rows)
        first = loops.named(start(number))
        return Part(first, loops.named(dims.minimum(start(number + 1), self.total) - first))

    def heights(self, loops: LoopBuilder, number: Dim) -> Iterator[int]:
        """Yields inside a branch for each height that a tile may have."""
        if self.tall in (0, self.count):
            yield self.rows if self.tall == self.count else self.rows - self.cut
            return
        _TWO_HEIGHTS.made()
        with loops.when(loops.apply(prim.less, number, self.tall)):
            yield self.rows
        with loops.otherwise():
            yield self.rows - self.cut


def _best_cut(plan: ProductPlan) -> int:
    """A kernel has tiles of just two heights, to keep its code small."""
    tile, rows = plan.tile, plan.product.rows
    if plan.product.margins or not isinstance(rows, int):
        return tile.rows // 3
    last_block = (rows - 1) % plan.blocking.rows + 1
    tiles, spare = math.ceil(last_block / tile.rows), -last_block % tile.rows

    def saving(cut: int) -> float:
        short = attrs.evolve(tile, rows=tile.rows - cut)
        return min(spare // cut, tiles) * (tile.step_cost - short.step_cost) if cut else 0

    return max(range(tile.rows), key=saving)
