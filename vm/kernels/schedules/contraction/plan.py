"""The decisions that shape a tiled product's code: its tile, its packing and its blocks."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import Lanes
from twinvm.vm.kernels.schedules.contraction.constants import Stored
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.contraction.tiles import Tile


class Packing(enum.Enum):
    """When the right operand is copied into panels."""

    CONSTANT = enum.auto()  # At compile time.
    WIDENED = enum.auto()  # At compile time, but narrow. Each task widens a piece on its stack.
    AHEAD = enum.auto()  # All of it, into scratch, before the first tile.
    ON_DEMAND = enum.auto()  # A piece at a time, on the stack of the task that uses it.
    NEVER = enum.auto()  # A single tile reads it where it lies.

    @property
    def is_whole(self) -> bool:
        """Whether tiles read panels that are all there before the first task."""
        return self in (Packing.CONSTANT, Packing.AHEAD)

    @property
    def is_constant(self) -> bool:
        return self in (Packing.CONSTANT, Packing.WIDENED)


@attrs.frozen
class Blocking:
    """A task computes a block of `rows` by `panels` panels."""

    rows: int
    panels: int
    pass_steps: int | None
    """If set, chains pause after this many steps and at each segment, until the next pass."""


@attrs.frozen
class ProductPlan:
    product: Product
    tile: Tile
    packing: Packing
    blocking: Blocking
    widest: int
    """The vectors of sums that a single row keeps in flight."""
    parts: tuple[Stored, ...] = ()
    """What is stored of a constant right operand that is widened as it is read."""

    @property
    def panels(self) -> Dim:
        return dims.ceil_divide(self.product.columns, self.tile.columns)

    @property
    def may_have_lone_row(self) -> bool:
        product = self.product
        is_one_run = product.segments == 1 and not product.margins
        is_simple = is_one_run or not (self.blocking.pass_steps or self.parts)
        return product.fewest_rows == 1 != product.rows and self.packing.is_constant and is_simple

    @property
    def lone_row_span(self) -> int:
        """Should there turn out to be just one row, how many panels it takes side by side."""
        span = min(math.ceil(self.widest / self.tile.vectors), self.tile.rows)
        return min(span, self.blocking.panels) if self.blocking.pass_steps else span

    def columns_of(self, loops: LoopBuilder, panels: Part) -> Iterator[tuple[Dim, Lanes]]:
        """Cover the columns of `panels`, two registers at a time if a panel's are in pairs."""
        tile = self.tile
        width = 2 * tile.width if tile.vectors % 2 == 0 else tile.width
        first, end = (n * (tile.columns // width) for n in (panels.first, panels.end))
        return loops.vectors(self.product.columns, width, (first, end))


@attrs.frozen
class Part:
    """A range of rows, panels, segments or steps."""

    first: Dim
    count: Dim

    @staticmethod
    def of(loops: LoopBuilder, whole: Dim, size: Dim, number: Dim) -> Part:
        """One of the parts of `size` that cover `whole`, of which the last may be smaller."""
        if size == 1:
            return Part(number, 1)
        if dims.provably_at_most(whole, size):
            return Part(0, whole)
        first = number * size if isinstance(size, int) else loops.named(number * size)
        if isinstance(size, int) and whole % size == 0:
            return Part(first, size)
        return Part(first, loops.named(dims.maximum(dims.minimum(size, whole - first), 0)))

    @property
    def end(self) -> Dim:
        return self.first + self.count
