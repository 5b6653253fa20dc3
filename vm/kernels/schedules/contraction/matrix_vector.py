"""A vector, or a few, times a matrix that is not known until run time.

Each element is used so seldom that packing would not pay. If the matrix lies along its chains,
squares of it are turned over in registers and multiplied at once.
"""

import math

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.loops.nodes import LANE, Lanes, Operand, Value, Variable
from twinvm.ir.primitives import contraction
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.schedules.contraction.arithmetic import choose_arithmetic, multiply_add
from twinvm.vm.kernels.schedules.contraction.constants import is_constant
from twinvm.vm.kernels.schedules.contraction.matmul import matmul_product, oriented
from twinvm.vm.kernels.schedules.contraction.operands import as_view, guess, least
from twinvm.vm.kernels.schedules.contraction.packer import turns_in_squares
from twinvm.vm.kernels.schedules.contraction.plain import finish_chain
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.contraction.tiled import multiply
from twinvm.vm.kernels.schedules.transposition import turned_over
from twinvm.vm.kernels.schedules.writer import STREAMS, KernelWriter

_CACHE_SET_PERIOD = 2048
"""Lines that are a multiple of this many bytes apart compete for the first-level cache."""
_FEW_ROWS = 8
_SUMS_IN_REGISTERS = 13
_MOST_SUMS = 64
"""In vectors. Some wait on the stack, which costs less than a second pass over the matrix."""
_SMALLEST_CACHE = 4096
"""The elements in one head's keys or values."""
_SHORT_CHAIN = 256
_STRIPS_AHEAD = 2

_IF_FEW = Decision("tail: rows that may be few")
_TURNED = Decision("few rows: the matrix is turned over")
_MAY_BE_CROWDED = Decision("few rows: lines that may share cache sets")
_HALVES = Decision("few rows: halves of vectors are loaded", needs=("avx2",), unless=("avx512bw",))
_ALONG = Decision("few rows: the matrix is read as it lies")


def run_time_matrix(writer: KernelWriter) -> tuple[Dim, Formula, int] | None:
    """For a product by one: the rows, the matrix, and the lanes in a vector."""
    if writer.group.stage.primitive is not contraction.matmul:
        return None
    left, matrix, _ = oriented(writer.group.stage)
    if is_constant(matrix, writer.group):
        return None
    rows = dims.product(left.shape[matrix.rank - 2 : -1])
    return rows, matrix, choose_arithmetic(writer, left, matrix).width


def is_narrow(matrix: Formula, width: int, most_sums: int = _SUMS_IN_REGISTERS) -> bool:
    columns = matrix.shape[-1]
    return isinstance(columns, int) and math.ceil(columns / width) <= most_sums


def is_matrix_by_vector(writer: KernelWriter) -> bool:
    if not (found := run_time_matrix(writer)):
        return False
    rows, matrix, width = found
    fewest = least(rows)
    is_few = rows == 1 or (fewest <= _FEW_ROWS and _is_cache(matrix, rows))
    if not is_few or turns_in_squares(matrix, width):
        return is_few
    return matrix.main_strides()[-1] == 1 and is_narrow(matrix, width, _MOST_SUMS // fewest)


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
    is_crowded = pitch is None or pitch * size % _CACHE_SET_PERIOD == 0
    return max(STREAMS if is_crowded else 2 * STREAMS, product.arithmetic.width)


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
        writer, right, firsts = self.writer, self.product.right, list(self.sums)
        pitch, half = right.main_strides()[-1], len(firsts) // 2
        if not _MAY_BE_CROWDED.made_if(half and isinstance(pitch, DimExpr)):
            self._turn(firsts)
            return
        assert pitch is not None
        with writer.when_positive(pitch * dtypes.itemsize(right.dtype) % _CACHE_SET_PERIOD):
            self._turn(firsts)
        with writer.otherwise():
            self._turn(firsts[:half])
            self._turn(firsts[half:])

    def _turn(self, firsts: list[int]) -> None:
        """Take some vectors of chains from start to end, side by side."""
        writer, product, width = self.writer, self.product, self.product.arithmetic.width
        count = len(self.sums) * width
        columns = [self.first_column + n for n in range(count)]
        if product.columns % count != 0:
            columns = [writer.named(dims.minimum(each, product.columns - 1)) for each in columns]
        # Loading half of each of two columns does, for free, the dearest stage of turning over.
        is_halved = as_view(product.right) and (width, writer.machine.vector_bytes) == (8, 32)
        depth = width // 2 if _HALVES.made_if(is_halved) else width
        for steps, lanes in writer.vectors(product.run, depth):
            writer.poll_if_long(self.cost)
            for first in firsts:
                square: list[Value] = [
                    self._read(steps, at, lanes) for at in columns[first:][:width]
                ]
                if is_halved:
                    pairs = zip(square[:depth], square[depth:], strict=True)
                    square = [writer.shuffle(range(width), *pair) for pair in pairs]
                self._fetch_ahead((steps - LANE) * count + first * depth, width * depth)
                for step, line in enumerate(turned_over(writer, square)):
                    with writer.when_positive(lanes.count - step):
                        self._advance(self.sums[first], steps - LANE + step, line)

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
            left = writer.load(self.product.left, start + step)
            spread = writer.shuffle([0] * total.width, left)
            writer.assign(total, multiply_add(writer, total, spread, line))
