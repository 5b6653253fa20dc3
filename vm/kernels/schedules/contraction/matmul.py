"""A matrix product as a tiled `Product`."""

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.group import Stage
from twinvm.vm.kernels.index_algebra import Index, delinearise
from twinvm.vm.kernels.schedules.contraction.arithmetic import choose_arithmetic
from twinvm.vm.kernels.schedules.contraction.operands import least
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.contraction.source import source_of
from twinvm.vm.kernels.schedules.contraction.tiled import multiply
from twinvm.vm.kernels.schedules.writer import KernelWriter

_SWAPPED = Decision("left operand: a single column in its place")


def tiled_matmul(writer: KernelWriter) -> None:
    multiply(writer, matmul_product(writer))


def oriented(stage: Stage) -> tuple[Formula, Formula, bool]:
    """The left and right operands to multiply, and whether they have changed places."""
    a, b = stage.operands
    # A single column would waste all lanes but one. Its transpose is a row, in the same memory.
    is_swapped = b.shape[-1] == 1 and a.shape[-2] != 1 and a.rank == b.rank
    if is_swapped:
        a, b = (each.with_last(a.rank - 1, a.rank - 2) for each in (b, a))
    return a, b, is_swapped


def matmul_product(writer: KernelWriter) -> Product:
    a, b, is_swapped = oriented(writer.group.stage)
    _SWAPPED.made_if(is_swapped)
    arithmetic = choose_arithmetic(writer, a, b)
    left = source_of(writer, a, arithmetic, dense_axes=1)
    # With one right operand for the whole batch, the batch is just more rows.
    batch, row_shape = a.shape[: b.rank - 2], a.shape[b.rank - 2 : -1]

    def position(batch: Index, row: Dim, last: Dim) -> Index:
        return (*batch, *delinearise(row, row_shape), last)

    return Product(
        arithmetic,
        batch,
        rows=dims.product(row_shape),
        fewest_rows=least(dims.product(row_shape)),
        columns=b.shape[-1],
        segments=1,
        run=a.shape[-1],
        left=left.buffer,
        run_start=lambda batch, row, _: left.offset(position(batch, row, 0)),
        right=b,
        right_index=lambda batch, link, column: (*batch, link, column),
        result_index=(lambda batch, _, row: (*batch, row, 0)) if is_swapped else position,
    )
