"""Asks for memory a little before a tile needs it, while the multipliers are busy anyway."""

import math
from collections.abc import Callable
from typing import TypeAlias

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import Buffer
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.schedules.contraction.operands import guess
from twinvm.vm.kernels.schedules.contraction.packer import Piece
from twinvm.vm.kernels.schedules.contraction.plan import Part, ProductPlan
from twinvm.vm.kernels.schedules.contraction.widening import NarrowPiece, lines_of
from twinvm.vm.kernels.schedules.writer import KernelWriter, stream_lead

Hint: TypeAlias = Callable[[Dim, int], None]
"""What to do in an unrolled group of steps, given its first step in the piece and their number."""

_STAYS_CACHED = 128 << 10
_STAYS_NEARBY = 2 << 20
_FEW_SHARES = 3
"""Where the rows are counted at run time, the code is written to serve so few tiles."""
_MOST_SHARES = 8
_SHORT_RUN = 512


def _is_large(buffer: Buffer, cache: int = _STAYS_CACHED) -> bool:
    return guess(buffer.type.size) * dtypes.itemsize(buffer.type.dtype) > cache


def next_piece(
    writer: KernelWriter,
    plan: ProductPlan,
    piece: Piece,
    panels: list[Dim],
    steps: Dim,
    tile_number: Dim,
    rows: Dim,
) -> Hint:
    """The tiles that take `rows` past a ready-packed panel each fetch a share of the next one.

    The more of them share it, the less memory's latency holds up any one.
    """
    product, blocking = plan.product, plan.blocking
    tiles = dims.ceil_divide(rows, plan.tile.rows)
    fewest = min(math.ceil(guess(product.rows) / plan.tile.rows), _FEW_SHARES)
    fewest = min(tiles, _MOST_SHARES) if isinstance(tiles, int) else fewest
    if not ((plan.packing.is_whole or plan.packing.is_constant) and _is_large(piece.buffer)):
        return lambda *_: None
    tops = [writer.named(piece.start + panel * piece.pitch) for panel in panels]
    if fewest == 1 or len(tops) > 1:
        return _streams(writer, piece, tops)
    (start,) = tops
    line, length = guess(piece.line), steps if blocking.pass_steps else product.chain
    following = start + (steps * line if blocking.pass_steps else blocking.panels * piece.pitch)
    shares = dims.maximum(dims.minimum(tiles, _MOST_SHARES), fewest)
    pace = writer.named(dims.ceil_divide(line, writer.named(shares)))
    is_early = writer.apply(prim.less, tile_number * pace, line)
    share = writer.bind(writer.select(is_early, following + tile_number * pace * length, start))

    def hint(step: Dim, count: int) -> None:
        writer.prefetch(piece.buffer, share + step * pace, count * math.ceil(line / fewest))

    return hint


def next_panels(
    writer: KernelWriter, plan: ProductPlan, piece: NarrowPiece, panels: list[Dim]
) -> Hint:
    """Widening weights of a byte or less takes as long as reading them, so the two must overlap.

    Their panels are too short for the CPU to see them as streams.
    """
    columns = plan.tile.columns

    def hint(step: Dim, count: int) -> None:
        for part, buffer in zip(plan.parts, piece.buffers, strict=True):
            lines, span = lines_of(part, plan), part.links_per_line
            for panel in panels if lines > 1 else ():
                first = (piece.first_panel + panel + len(panels)) * lines
                line = first + (piece.first_link + step) // span
                writer.prefetch(buffer, line * columns, math.ceil(count / span) * columns)

    return hint


def _streams(writer: KernelWriter, piece: Piece, tops: list[Dim]) -> Hint:
    """A lone tile reads plain streams. From a nearby cache, they come quicker unaided."""
    if not (writer.machine.wants_stream_hints and _is_large(piece.buffer, _STAYS_NEARBY)):
        return lambda *_: None
    lead = stream_lead(piece.buffer.type.dtype)

    def hint(step: Dim, count: int) -> None:
        for top in tops:
            writer.prefetch(piece.buffer, top + step * piece.line + lead, count * guess(piece.line))

    return hint


def next_rows(
    writer: KernelWriter, plan: ProductPlan, batch: Index, start: Dim, height: int
) -> Hint:
    """Short rows that lie end to end are fetched a tile ahead, as the one stream that they are."""
    product = plan.product
    first, second = (product.run_start(batch, row, 0) for row in (0, 1))
    is_dense = product.segments == 1 and second - first == product.run
    if not (
        is_dense and height > 1 and guess(product.steps) <= _SHORT_RUN and _is_large(product.left)
    ):
        return lambda *_: None
    pace = height * product.arithmetic.depth
    following = writer.named(start + height * product.run)
    return lambda step, count: writer.prefetch(product.left, following + step * pace, count * pace)


def results(writer: KernelWriter, plan: ProductPlan, batch: Index, rows: Part, panel: Dim) -> None:
    if _is_large(writer.buffer(writer.group.stage.target)):
        with writer.loop(rows.count) as row:
            for buffer, offset in result_places(writer, plan, batch, rows.first + row, panel):
                writer.prefetch(buffer, offset, plan.tile.columns)


def result_places(
    writer: KernelWriter, plan: ProductPlan, batch: Index, row: Dim, panel: Dim
) -> list[tuple[Buffer, Dim]]:
    """What a row's epilogue will write, and what it will read that is as large, if that is much."""
    stage = writer.group.stage
    epilogue = stage.epilogue
    assert epilogue is not None
    if not _is_large(writer.buffer(stage.target)):
        return []
    slots = [stage.target, *(r.slot for r in epilogue.reads if r.offset == epilogue.destination)]
    index = plan.product.result_index(batch, row, panel * plan.tile.columns)
    return [(writer.buffer(slot), writer.at(epilogue.destination, index)) for slot in slots]
