"""A vector times a wide run-time matrix that lies across its chains.

The matrix is read once, in the order of its memory. So the sums cannot stay in registers: they wait
on the stack, and take a few links at each visit.
"""

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes, Operand
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.schedules.contraction.arithmetic import multiply_add
from twinvm.vm.kernels.schedules.contraction.matmul import matmul_product
from twinvm.vm.kernels.schedules.contraction.matrix_vector import is_narrow, run_time_matrix
from twinvm.vm.kernels.schedules.contraction.plain import finish_chain
from twinvm.vm.kernels.schedules.contraction.plan import Part
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.writer import KernelWriter
from twinvm.vm.llvm.machine import CACHE_LINE

_LINKS_AT_ONCE = 4
# In bytes of one line of the matrix. Shorter strips would be slow to read, even on two threads.
_WIDEST_STRIP = 8 << 10
_NARROWEST_STRIP = 1536


def is_vector_by_wide_matrix(writer: KernelWriter) -> bool:
    match run_time_matrix(writer):
        case 1, matrix, width:
            return matrix.main_strides()[-1] == 1 and not is_narrow(matrix, width)
    return False


def line_by_line(writer: KernelWriter) -> None:
    stage, product = writer.group.stage, matmul_product(writer)
    assert stage.epilogue is not None
    writer.allow_in_place(stage.epilogue, but_not=stage.operands)
    size, columns = dtypes.itemsize(product.arithmetic.dtype), product.columns
    width = CACHE_LINE // size
    for_threads = dims.minimum(columns * size // _NARROWEST_STRIP, 2)
    fewest = dims.ceil_divide(columns * size, _WIDEST_STRIP)
    strips = writer.named(dims.maximum(fewest, for_threads, 1))
    vectors = writer.named(dims.maximum(dims.ceil_divide(columns, strips * width), 1))
    cost = writer.named(vectors * (product.run * product.right.cost + stage.epilogue.cost) * width)
    tasks = (*product.batch, dims.ceil_divide(columns, vectors * width))
    with writer.parallel(tasks, cost) as (*batch, number):
        strip = Part(writer.named(number * vectors), vectors)
        sums = writer.local(_WIDEST_STRIP // size, product.arithmetic.dtype)
        with writer.loop(vectors) as vector:
            writer.store(sums, vector * width + LANE, 0, Lanes(width))
        groups = writer.named(product.run // _LINKS_AT_ONCE)
        with writer.loop(groups) as group:
            writer.poll_if_long(cost)
            links = [group * _LINKS_AT_ONCE + n for n in range(_LINKS_AT_ONCE)]
            _advance(writer, product, tuple(batch), strip, links, sums)
        if groups * _LINKS_AT_ONCE != product.run:
            with writer.loop(product.run, groups * _LINKS_AT_ONCE) as link:
                _advance(writer, product, tuple(batch), strip, [link], sums)
        for column, lanes in writer.vectors(columns, width, (strip.first, strip.end)):
            total = writer.load(sums, column - strip.first * width, Lanes(width))
            finish_chain(writer, product.result_index(tuple(batch), 0, column), total, lanes)


def _advance(
    writer: KernelWriter,
    product: Product,
    batch: Index,
    strip: Part,
    links: list[Dim],
    sums: Buffer,
) -> None:
    """Take the sums of a `strip` of vectors through `links`, and fetch as many more lines."""
    right, width = product.right, CACHE_LINE // dtypes.itemsize(product.arithmetic.dtype)
    lefts = [writer.load(product.left, product.run_start(batch, 0, 0) + link) for link in links]
    for column, lanes in writer.vectors(product.columns, width, (strip.first, strip.end)):
        held = column - strip.first * width
        total: Operand = writer.load(sums, held, Lanes(width))
        for link, left in zip(links, lefts, strict=True):
            line = writer.evaluate(right, product.right_index(batch, link, column), lanes)
            total = multiply_add(writer, total, left, line)
            ahead = product.right_index(batch, link + len(links), column)
            for read in right.reads if None not in right.main_strides() else ():
                if right.strides(read.offset) == right.main_strides():
                    writer.fetch_ahead(read.slot, writer.at(read.offset, ahead, lanes), lanes)
        writer.store(sums, held, total, Lanes(width))
