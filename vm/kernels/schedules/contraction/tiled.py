"""The loops around the micro-kernel.

A task lists where its rows start, then takes them a tile at a time past each of its panels. If the
chains are short, that finishes them. Otherwise it takes several passes, between which the sums wait
in memory; and since each pass has its own list, a row can skip the passes that it has no part in.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.schedules.contraction import prefetching
from twinvm.vm.kernels.schedules.contraction.blocking import plan_for
from twinvm.vm.kernels.schedules.contraction.finishing import finish_block
from twinvm.vm.kernels.schedules.contraction.operands import guess
from twinvm.vm.kernels.schedules.contraction.packer import Piece
from twinvm.vm.kernels.schedules.contraction.panels import Panels, panels_for
from twinvm.vm.kernels.schedules.contraction.plan import Packing, Part, ProductPlan
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.contraction.rows import RowList, Tiling, list_rows
from twinvm.vm.kernels.schedules.contraction.sparse import multiply_sparsely, skips_zeros
from twinvm.vm.kernels.schedules.contraction.tiles import Sums, Tile
from twinvm.vm.kernels.schedules.contraction.widening import NarrowPiece
from twinvm.vm.kernels.schedules.writer import KernelWriter

_SHORTEST_SHARED = 64
"""Steps enough to hide the cost of calling a micro-kernel."""

_SHARED = Decision("blocks: a micro-kernel that is shared")
_LONE_ROW = Decision("tail: a row that may be alone")
_LONE_AND_NARROW = Decision("tail: a row that may be alone, by narrow weights")
_LONE_AND_LONG = Decision("tail: a row that may be alone, in passes")


def multiply(writer: KernelWriter, product: Product) -> None:
    if skips_zeros(writer):
        multiply_sparsely(writer, product)
        return
    stage, plan = writer.group.stage, plan_for(product, writer.group, writer.machine)
    assert stage.epilogue is not None
    writer.allow_in_place(stage.epilogue, but_not=stage.operands)
    tile, blocking = plan.tile, plan.blocking
    bands = writer.named(dims.ceil_divide(product.rows, blocking.rows))
    height: Dim = blocking.rows
    if not isinstance(product.rows, int):
        even = dims.ceil_divide(product.rows, bands)  # So that the last band is no sliver.
        height = writer.named(dims.maximum(dims.ceil_divide(even, tile.rows), 1)) * tile.rows
    lone_row = _LoneRow.of(writer, plan)
    whole_spans = dims.ceil_divide(blocking.panels, plan.lone_row_span) * plan.lone_row_span
    lone_width = blocking.panels if blocking.pass_steps else whole_spans
    width = lone_row.choose(lone_width, otherwise=blocking.panels)
    area = dims.minimum(height, product.rows + tile.rows) * dims.minimum(width, plan.panels)
    cost = writer.named(area * tile.columns * (product.chain // 2 + stage.epilogue.cost))
    pieces = panels_for(writer, plan)
    tasks = (*product.batch, bands, dims.ceil_divide(plan.panels, width))
    with writer.parallel(tasks, cost) as (*batch, band, strip):
        rows = Part.of(writer, product.rows, height, band)
        panels = Part.of(writer, plan.panels, width, strip)
        _Task(writer, plan, pieces, tuple(batch), rows, panels, lone_row).write()


@attrs.frozen
class _LoneRow:
    """Whether the product turns out to have a single row, which then takes several panels at once.

    Loop bounds depend on the answer, and a dimension cannot branch, so it is kept as a number.
    """

    writer: KernelWriter
    _flag: Dim

    @staticmethod
    def of(writer: KernelWriter, plan: ProductPlan) -> "_LoneRow":
        one_if_lone = dims.maximum(2 - plan.product.rows, 0)  # With no rows, no task runs.
        return _LoneRow(writer, writer.named(one_if_lone) if plan.may_have_lone_row else 0)

    @property
    def is_possible(self) -> bool:
        return self._flag != 0

    def choose(self, if_lone: Dim, otherwise: Dim) -> Dim:
        return self.writer.named(otherwise + self._flag * (if_lone - otherwise))

    def branch(self) -> AbstractContextManager[None]:
        return self.writer.when_positive(self._flag)


@attrs.frozen
class _Task:
    """One block of the result: some rows, by some panels."""

    writer: KernelWriter
    plan: ProductPlan
    pieces: Panels
    batch: Index
    rows: Part
    panels: Part
    lone_row: _LoneRow

    @property
    def _resumes(self) -> bool:
        return self.plan.blocking.pass_steps is not None

    @property
    def _pitch(self) -> int:
        return self.plan.tile.columns * (self.plan.blocking.panels if self._resumes else 1)

    @cached_property
    def _sums(self) -> Buffer:
        """Those of the whole block if chains resume, and otherwise those of one tile."""
        rows = self.plan.blocking.rows if self._resumes else self.plan.tile.rows
        return self.writer.local(rows * self._pitch, self.plan.product.arithmetic.dtype)

    def write(self) -> None:
        writer, product, sums = self.writer, self.plan.product, self._sums
        length, width = self.plan.blocking.pass_steps, self.plan.tile.width
        if length is None:
            self._pass(Part(0, product.segments), Part(0, product.steps))
            return
        with writer.loop(self.rows.count * (self._pitch // width)) as vector:
            writer.store(sums, vector * width + LANE, 0, Lanes(width))
        with writer.nest((product.segments, dims.ceil_divide(product.steps, length))) as (at, n):
            writer.poll_if_long(product.chain * sums.type.size)
            self._pass(Part(at, 1), Part.of(writer, product.steps, length, n))
        self._finish(self.rows, self.panels)

    def _pass(self, segments: Part, steps: Part) -> None:
        writer, plan = self.writer, self.plan
        first_step = segments.first * plan.product.steps + steps.first
        chain = Part(first_step, segments.count * steps.count)
        piece = stored = self.pieces(self.batch, self.panels, chain)
        if plan.packing is Packing.WIDENED:
            assert isinstance(stored, NarrowPiece)
            wanted = self.lone_row.choose(0, otherwise=self.panels.count)
            piece = stored.widened(writer, plan, wanted, chain)
        listed = list_rows(writer, plan, self.batch, self.rows, segments.first)
        work = _Pass(self, self._sums, self._pitch, listed, stored, segments, steps)
        tiling = Tiling.of(writer, plan, listed.count)
        span = self.lone_row.choose(plan.lone_row_span, otherwise=1)
        with writer.loop(tiling.count) as number:
            entries = tiling.entries(writer, number)
            rows = Part(self.rows.first + entries.first, entries.count)
            with writer.loop(dims.ceil_divide(self.panels.count, span)) as turn:
                panels = Part.of(writer, self.panels.count, span, turn)
                covered = Part(self.panels.first + panels.first, panels.count)
                if not self._resumes:
                    prefetching.results(writer, plan, self.batch, rows, covered.first)
                for height, count, is_lone in self._shapes(tiling, number):
                    # A span that overshoots the panels takes the last one again.
                    offsets = [0, *(dims.minimum(n, panels.count - 1) for n in range(1, count))]
                    passed = [panels.first + n for n in offsets]
                    work.advance(
                        number, entries.first, height, stored if is_lone else piece, passed
                    )
                if not self._resumes:
                    self._finish(rows, covered)

    def _shapes(self, tiling: Tiling, number: Dim) -> Iterator[tuple[int, int, bool]]:
        """Yields inside a branch for each number of rows and of panels that a tile may cover."""
        one_panel = ((height, 1, False) for height in tiling.heights(self.writer, number))
        if not self.lone_row.is_possible:
            yield from one_panel
            return
        _LONE_ROW.made()
        _LONE_AND_NARROW.made_if(self.plan.parts)
        _LONE_AND_LONG.made_if(self._resumes)
        with self.lone_row.branch():
            yield 1, self.plan.lone_row_span, True
        with self.writer.otherwise():
            yield from one_panel

    def _finish(self, rows: Part, panels: Part) -> None:
        finish_block(self.writer, self.plan, self.batch, rows, panels, self._sums, self._pitch)


@attrs.frozen
class _Pass:
    """Some steps of some segments, for the listed rows of a task."""

    task: _Task
    held: Buffer
    pitch: int
    listed: RowList
    stored: Piece
    segments: Part
    steps: Part

    def advance(
        self, number: Dim, entry: Dim, height: int, piece: Piece, panels: list[Dim]
    ) -> None:
        """Take tile `number`, whose rows are listed from `entry` on, past `panels` side by side."""
        writer, plan, steps = self.task.writer, self.task.plan, self.steps
        lines = piece.reader(writer, plan, panels)
        if isinstance(piece, NarrowPiece) and plan.parts[0].bits <= 8:
            weights = prefetching.next_panels(writer, plan, piece, panels)
        else:
            weights = prefetching.next_piece(
                writer, plan, self.stored, panels, steps.count, number, self.listed.count
            )
        start = self.listed.start(entry)
        hints = weights, prefetching.next_rows(writer, plan, self.task.batch, start, height)
        tile = Tile(height, plan.tile.vectors * len(panels), plan.tile.width)
        length = plan.blocking.pass_steps or guess(plan.product.chain)
        is_shared = length >= _SHORTEST_SHARED and not plan.parts
        with writer.subroutine() if _SHARED.made_if(is_shared) else nullcontext():
            sums = Sums.zeros(writer, tile, plan.product.arithmetic)
            entry = writer.passed(entry)
            slots: list[Dim] = [row * self.pitch for row in range(height)]
            if plan.blocking.pass_steps:
                pitch, column = map(writer.passed, (self.pitch, panels[0] * plan.tile.columns))
                slots = [self.listed.slot(entry + row) * pitch + column for row in range(height)]
                sums.load(self.held, slots)
            starts = [self.listed.start(entry + row) for row in range(height)]
            for along, done in self._runs():
                for first, count in sums.groups(steps.count, piece.steps_at_once(plan)):
                    for hint in hints if count > 1 else ():
                        hint(done + first, count)
                    lefts = [at + along + first * sums.arithmetic.depth for at in starts]
                    sums.advance(plan.product.left, lefts, count, lines(done + first, count))
            sums.store(self.held, slots)

    def _runs(self) -> Iterator[tuple[Dim, Dim]]:
        """Yields inside a loop of segments: how far into a row its steps are, and those done."""
        writer, plan, batch = self.task.writer, self.task.plan, self.task.batch
        if self.segments.count == 1:
            skipped = self.steps.first * plan.product.arithmetic.depth
            yield writer.passed(skipped) if plan.blocking.pass_steps else 0, 0
            return
        with writer.loop(writer.passed(self.segments.count)) as segment:
            here, origin = (plan.product.run_start(batch, 0, at) for at in (segment, 0))
            moved = writer.passed_along(here - origin, segment)
            yield writer.named(moved), writer.named(segment * writer.passed(self.steps.count))
