"""Filling a tensor whose source runs along a different axis, a square tile at a time.

A tile is computed in the source's order, turned over in registers, and stored in the
destination's, so both sides move whole cache lines.
"""

from collections.abc import Sequence

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes, Value
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.schedules.writer import KernelWriter

SQUARE = 8
"""The side of what is turned over in registers."""
_TILE_SIDE_BYTES = 256
_SHUFFLE_BYTES = 16
"""Shuffles are cheapest when nothing leaves its own part of a register, of this size."""


def fill_transposed(writer: KernelWriter, buffer: Buffer, formula: Formula, first: Dim) -> None:
    """The source runs along the formula's last axis but one, and the destination along its last."""
    *outer, rows, columns = formula.shape
    side = min(_TILE_SIDE_BYTES // dtypes.itemsize(formula.dtype), 64)
    whole, squares = Lanes(SQUARE), side // SQUARE
    tall = min(max(writer.width_to_fill(formula, rows), SQUARE), side)
    down = side // tall
    tiles = [dims.ceil_divide(size, side) for size in (rows, columns)]
    with writer.parallel((*outer, *tiles), side * side * formula.cost) as (*leading, band, strip):
        top, left = band * side, strip * side
        height = writer.named(dims.minimum(rows - top, side))
        width = writer.named(dims.minimum(columns - left, side))
        by_column, by_row = (writer.local(side * side, formula.dtype) for _ in range(2))

        with writer.loop(width) as column:
            for row, lanes in writer.vectors(rows, tall, (band * down, (band + 1) * down)):
                value = writer.evaluate(formula, (*leading, row, left + column), lanes)
                writer.store(by_column, column * side + row - top, value, Lanes(tall))

        with writer.nest([dims.ceil_divide(size, SQUARE) for size in (height, width)]) as (i, j):
            source, target = (j * side + i) * SQUARE + LANE, (i * side + j) * SQUARE + LANE
            square = [writer.load(by_column, source + n * side, whole) for n in range(SQUARE)]
            for n, vector in enumerate(turned_over(writer, square)):
                writer.store(by_row, target + n * side, vector, whole)

        with writer.loop(height) as row:
            part = (strip * squares, (strip + 1) * squares)
            for column, lanes in writer.vectors(columns, SQUARE, part):
                offset = writer.at(formula.destination, (*leading, top + row, column), lanes)
                value = writer.load(by_row, row * side + column - left, whole)
                writer.store(buffer, offset - first, value, lanes)


def turned_over(writer: KernelWriter, vectors: Sequence[Value]) -> Sequence[Value]:
    """Transpose a square: first each block that is one part wide, then the order of the blocks.

    If there are only as many vectors as a part has lanes, each block stays where it is.
    """
    count, width = len(vectors), vectors[0].width
    part = min(_SHUFFLE_BYTES // dtypes.itemsize(vectors[0].dtype), count)
    zipped = [n - n % part + n % part // 2 + n % 2 * width for n in range(width)]
    for _ in range(part.bit_length() - 1):
        vectors = [
            writer.shuffle(
                [pick + n % 2 * part // 2 for pick in zipped],
                vectors[zipped[n] % width],
                vectors[zipped[n] % width + part // 2],
            )
            for n in range(count)
        ]
    for bit in (part << n for n in range((count // part).bit_length() - 1)):
        low = [count + lane - bit if lane & bit else lane for lane in range(count)]
        high = [pick + bit for pick in low]
        vectors = [
            writer.shuffle(high if n & bit else low, vectors[n & ~bit], vectors[n | bit])
            for n in range(count)
        ]
    return vectors
