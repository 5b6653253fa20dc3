"""A vector, or a few, times a matrix that is not known until run time.

Each element is used so seldom that packing would not pay. If the matrix lies along its chains,
squares of it are turned over in registers and multiplied at once.
"""

import math

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE, Lanes, Operand, Variable
from twinvm.ir.primitives import contraction
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.schedules.contraction.arithmetic import choose_arithmetic, multiply_add
from twinvm.vm.kernels.schedules.contraction.constants import is_constant
from twinvm.vm.kernels.schedules.contraction.matmul import matmul_product, oriented
from twinvm.vm.kernels.schedules.contraction.operands import guess
from twinvm.vm.kernels.schedules.contraction.packer import turns_in_squares
from twinvm.vm.kernels.schedules.contraction.plain import finish_chain
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.contraction.tiled import multiply
from twinvm.vm.kernels.schedules.transposition import turned_over
from twinvm.vm.kernels.schedules.writer import STREAMS, KernelWriter

_CACHE_SET_PERIOD = 2048
"""Lines that are a multiple of this many bytes apart compete for the first-level cache."""
_FEW_ROWS = 8
_MOST_SUMS = 64
"""In vectors. Some wait on the stack, which costs less than a second pass over the matrix."""
_SMALLEST_CACHE = 4096
"""The elements in one head's keys or values."""
_SHORT_CHAIN = 256
_STRIPS_AHEAD = 2

_IF_FEW = Decision("tail: rows that may be few")
_TURNED = Decision("few rows: the matrix is turned over")
_ALONG = Decision("few rows: the matrix is read as it lies")


def is_matrix_by_vector(writer: KernelWriter) -> bool:
    if writer.group.stage.primitive is not contraction.matmul:
        return False
    left, matrix, _ = oriented(writer.group.stage)
    if is_constant(matrix, writer.group):
        return False
    rows = dims.product(left.shape[matrix.rank - 2 : -1])
    width = choose_arithmetic(writer, left, matrix).width
    fewest, columns = guess(rows, 1), matrix.shape[-1]
    if turns_in_squares(matrix, width):
        return rows == 1 or (fewest <= _FEW_ROWS and _is_cache(matrix, rows))
    is_narrow = isinstance(columns, int) and fewest * math.ceil(columns / width) <= _MOST_SUMS
    lies_across = matrix.main_strides()[-1] == 1
    return fewest <= _FEW_ROWS and is_narrow and lies_across and _is_cache(matrix, rows)


def _is_cache(matrix: Formula, rows: Dim) -> bool:
    """Whether it is like attention's keys or values: batched, and large though the rows are few."""
    symbols = set(dims.symbols_of(*matrix.shape[-2:]))
    shrinks_with_rows = symbols and symbols <= set(dims.symbols_of(rows))
    is_large = guess(dims.product(matrix.shape[-2:])) >= _SMALLEST_CACHE
    return matrix.rank > 2 and is_large and not shrinks_with_rows


def matrix_by_vector(writer: KernelWriter) -> None:
    stage, product = writer.group.stage, matmul_product(writer)
    assert stage.epilogue is not None
    writer.allow_in_place(stage.epilogue, but_not=stage.operands)
    if not _IF_FEW.made_if(product.rows != product.fewest_rows):
        _in_one_pass(writer, product)
        return
    with writer.when(writer.apply(prim.equal, product.rows, product.fewest_rows)):
        _in_one_pass(writer, product)
    with writer.otherwise():
        multiply(writer, product)


def _in_one_pass(writer: KernelWriter, product: Product) -> None:
    """For a product that has its `fewest_rows`."""
    epilogue, rows = writer.group.stage.epilogue, product.fewest_rows
    assert epilogue is not None
    dtype, width = product.arithmetic.dtype, product.arithmetic.width
    turns = turns_in_squares(product.right, width)
    whole_lines = math.ceil(guess(product.columns) / width) * width
    chains = _chains_side_by_side(product) if turns else whole_lines
    cost = chains * (product.run * (product.right.cost + rows - 1) + rows * epilogue.cost)
    tasks = (*product.batch, dims.ceil_divide(product.columns, chains))
    with writer.parallel(tasks, cost) as (*batch, number):
        starts = [writer.named(product.run_start(tuple(batch), row, 0)) for row in range(rows)]
        sums = {
            first: [writer.variable(0, dtype, width) for _ in starts]
            for first in range(0, chains, width)
        }
        strip = _Strip(writer, product, tuple(batch), number * chains, starts, sums, cost)
        (strip.turn_squares if turns else strip.read_lines)()
        held = writer.local(rows * chains, dtype)
        for first, totals in sums.items():
            for n, vector in enumerate(totals):
                writer.store(held, n * chains + first + LANE, vector, Lanes(width))
        span = chains if turns else width
        part = (number * (chains // span), (number + 1) * (chains // span))
        with writer.loop(rows) as row:
            for column, lanes in writer.vectors(product.columns, span, part):
                total = writer.load(held, row * chains + column - number * chains, Lanes(span))
                finish_chain(writer, product.result_index(tuple(batch), row, column), total, lanes)


def _chains_side_by_side(product: Product) -> int:
    """More of them hide the latency of each step, unless they evict each other's lines."""
    pitch, size = product.right.main_strides()[-1], dtypes.itemsize(product.right.dtype)
    is_spread = isinstance(pitch, int) and pitch * size % _CACHE_SET_PERIOD
    return max(2 * STREAMS if is_spread else STREAMS, product.arithmetic.width)


@attrs.frozen
class _Strip:
    """The chains of some adjacent columns, in every row."""

    writer: KernelWriter
    product: Product
    batch: Index
    first_column: Dim
    starts: list[Dim]
    """Of each row of the left operand."""
    sums: dict[int, list[Variable]]
    """By how many columns in they start, and then by row."""
    cost: Dim

    def turn_squares(self) -> None:
        _TURNED.made()
        writer, product, width = self.writer, self.product, self.product.arithmetic.width
        columns = [self.first_column + n for n in range(len(self.sums) * width)]
        if product.columns % len(columns) != 0:
            columns = [writer.named(dims.minimum(each, product.columns - 1)) for each in columns]
        for steps, lanes in writer.vectors(product.run, width):
            writer.poll_if_long(self.cost)
            for first, totals in self.sums.items():
                square = [self._read(steps, column, lanes) for column in columns[first:][:width]]
                self._fetch_ahead((steps - LANE) * len(columns) + first * width, width * width)
                for step, line in enumerate(turned_over(writer, square)):
                    with writer.when_positive(lanes.count - step):
                        self._advance(totals, steps - LANE + step, line)

    def read_lines(self) -> None:
        _ALONG.made()
        writer, product, width = self.writer, self.product, self.product.arithmetic.width
        with writer.loop(product.run) as step:
            writer.poll_if_long(self.cost)
            for first, totals in self.sums.items():
                lanes = Lanes(width, dims.minimum(product.columns - first, width))
                self._advance(totals, step, self._read(step, first + LANE, lanes))

    def _fetch_ahead(self, done: Dim, count: int) -> None:
        """Short chains that lie end to end are one stream, though the CPU cannot see it."""
        right, run = self.product.right, self.product.run
        column = self.first_column + _STRIPS_AHEAD * len(self.sums) * self.product.arithmetic.width
        for read in right.reads if dims.provably_at_most(run, _SHORT_CHAIN) else ():
            if right.strides(read.offset)[-2:] == (1, run):
                start = self.writer.at(read.offset, self.product.right_index(self.batch, 0, column))
                self.writer.fetch_ahead(read.slot, start + done + LANE, Lanes(count))

    def _read(self, step: Dim, column: Dim, lanes: Lanes) -> Variable:
        writer, product = self.writer, self.product
        value = writer.evaluate(product.right, product.right_index(self.batch, step, column), lanes)
        return writer.variable(value, product.arithmetic.dtype, lanes.width)

    def _advance(self, totals: list[Variable], step: Dim, line: Operand) -> None:
        writer = self.writer
        for start, total in zip(self.starts, totals, strict=True):
            spread = writer.shuffle([0] * total.width, writer.load(self.product.left, start + step))
            writer.assign(total, multiply_add(writer, total, spread, line))
