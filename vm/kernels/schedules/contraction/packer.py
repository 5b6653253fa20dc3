"""Code that copies part of the right operand into panels, transposing it if need be."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes, Operand
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.schedules.contraction.arithmetic import LONGEST_BUNCH
from twinvm.vm.kernels.schedules.contraction.plan import Part, ProductPlan
from twinvm.vm.kernels.schedules.transposition import turned_over
from twinvm.vm.kernels.schedules.writer import KernelWriter

Lines: TypeAlias = Callable[[Dim, int], Iterator[Iterator[Operand]]]
"""From a first step and a count, each step's vectors in some panels that lie side by side."""

_WIDEST_SQUARE = 16

_COPIED = Decision("packing: copied")
_TRANSPOSED = Decision("packing: transposed")
_RAGGED = Decision("tail: a panel that is not full")


@attrs.frozen
class Piece:
    """Some steps of some adjacent panels."""

    buffer: Buffer
    start: Dim
    pitch: Dim
    """From one panel to the next."""
    line: Dim
    """From one step to the next."""

    def steps_at_once(self, plan: ProductPlan) -> int | None:
        """How many to read together, if that matters."""
        return LONGEST_BUNCH if plan.product.arithmetic.bunch else None

    def reader(self, writer: KernelWriter, plan: ProductPlan, panels: Sequence[Dim]) -> Lines:
        arithmetic = plan.product.arithmetic
        lanes = Lanes(plan.tile.width * arithmetic.depth)
        tops = [writer.named(self.start + panel * self.pitch) for panel in panels]
        starts = [top + n * lanes.width for top in tops for n in range(plan.tile.vectors)]

        def lines(first: Dim, count: int) -> Iterator[Iterator[Operand]]:
            for step in range(count):
                offsets = (start + (first + step) * self.line + LANE for start in starts)
                loaded = (writer.load(self.buffer, offset, lanes) for offset in offsets)
                yield (writer.cast(each, arithmetic.right) for each in loaded)

        return lines


def transposes(plan: ProductPlan) -> bool:
    """Whether the right operand lies in memory along its chains, and so is turned over."""
    return plan.product.is_plain_matrix and turns_in_squares(plan.product.right, plan.tile.width)


def turns_in_squares(right: Formula, width: int) -> bool:
    *_, down, across = right.main_strides()
    is_along = down == 1 or (down is None and across is not None)  # Packed, it moves unevenly.
    return is_along and across not in (0, 1) and 1 < width <= _WIDEST_SQUARE


@attrs.frozen
class Packer:
    """Fills `target`, whose panels have room for `packed_lines` of the steps."""

    writer: KernelWriter
    plan: ProductPlan
    batch: Index
    panels: Part
    steps: Part
    target: Piece

    @property
    def _is_ragged(self) -> bool:
        return self.plan.product.columns % self.plan.tile.columns != 0

    def pack(self) -> Piece:
        _RAGGED.made_if(self._is_ragged)
        if _TRANSPOSED.made_if(transposes(self.plan)):
            self._transpose()
        else:
            _COPIED.made()
            self._copy()
        return self.target

    def _copy(self) -> None:
        writer, tile, panels = self.writer, self.plan.tile, self.panels
        if self._is_ragged:
            # What lies past the last column is never used, but subnormals there would be slow.
            with writer.loop(self.steps.count) as step:
                last = self._place(step, (panels.count - 1) * tile.vectors)
                writer.store(self.target.buffer, last + LANE, 0, Lanes(tile.columns))
        with writer.loop(self.steps.count) as step:
            for column, lanes in self.plan.columns_of(writer, panels):
                vector = writer.named((column - LANE) // tile.width - panels.first * tile.vectors)
                value, offset = self._read(step, column, lanes), self._place(step, vector) + LANE
                writer.store(self.target.buffer, offset, value, Lanes(lanes.width))

    def _transpose(self) -> None:
        writer, tile, width = self.writer, self.plan.tile, self.plan.tile.width
        dtype = self.target.buffer.type.dtype
        with writer.loop(self.panels.count * tile.vectors) as vector:
            columns = [self.panels.first * tile.columns + vector * width + k for k in range(width)]
            if self._is_ragged:
                columns = [
                    writer.named(dims.minimum(c, self.plan.product.columns - 1)) for c in columns
                ]
            start = writer.named(self._place(0, vector))
            for step, lanes in writer.vectors(self.steps.count, width):
                square = [
                    writer.variable(self._read(step, c, lanes), dtype, width) for c in columns
                ]
                for k, value in enumerate(turned_over(writer, square)):
                    offset = start + (step - LANE + k) * tile.columns + LANE
                    writer.store(self.target.buffer, offset, value, Lanes(width))

    def _read(self, step: Dim, column: Dim, lanes: Lanes) -> Operand:
        index = self.plan.product.right_index(self.batch, self.steps.first + step, column)
        return self.writer.evaluate(self.plan.product.right, index, lanes)

    def _place(self, step: Dim, vector: Dim) -> Dim:
        tile = self.plan.tile
        panel = vector // tile.vectors
        offset = (
            panel * (self.target.pitch - tile.columns) + step * tile.columns + vector * tile.width
        )
        return self.target.start + offset
