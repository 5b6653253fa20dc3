"""Takes a block of sums whose chains are complete to the result."""

from twinvm.ir.loops.nodes import Buffer, Lanes, Operand
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.kernels.index_algebra import Index, linearise
from twinvm.vm.kernels.schedules.contraction.panels import column_totals
from twinvm.vm.kernels.schedules.contraction.plain import finish_chain
from twinvm.vm.kernels.schedules.contraction.plan import Part, ProductPlan
from twinvm.vm.kernels.schedules.writer import KernelWriter


def finish_block(
    writer: KernelWriter,
    plan: ProductPlan,
    batch: Index,
    rows: Part,
    panels: Part,
    sums: Buffer,
    pitch: int,
) -> None:
    """Put `sums`, whose rows are `pitch` apart, through the epilogue."""
    product = plan.product
    for column, lanes in plan.columns_of(writer, panels):
        with writer.loop(rows.count) as row:
            held = row * pitch + column - panels.first * plan.tile.columns
            total: Operand = writer.load(sums, held, Lanes(lanes.width))
            if product.arithmetic.shift:
                at = linearise((*batch, column), (*product.batch, product.columns))
                ones = writer.load(column_totals(writer, product), at, lanes)
                excess = writer.apply(prim.multiply, ones, product.arithmetic.shift)
                total = writer.apply(prim.subtract, total, excess)
            index = product.result_index(batch, rows.first + row, column)
            finish_chain(writer, index, total, lanes)
