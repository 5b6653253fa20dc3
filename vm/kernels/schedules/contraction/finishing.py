"""Takes a block of sums whose chains are complete to the result."""

from twinvm.ir import dims
from twinvm.ir.loops.nodes import Buffer, Lanes, Literal, Operand
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.kernels.index_algebra import Index, linearise
from twinvm.vm.kernels.schedules.contraction.arithmetic import multiply_add
from twinvm.vm.kernels.schedules.contraction.panels import column_totals, outlier_table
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
    product, arithmetic = plan.product, plan.product.arithmetic
    if arithmetic.bunch:
        _add_outliers(writer, plan, batch, rows, panels, sums, pitch)
    shift: Operand = Literal.of(arithmetic.shift, arithmetic.dtype)
    if point := arithmetic.zero_point:
        shift = writer.apply(prim.add, writer.evaluate(point, [0] * point.rank), shift)
    for column, lanes in plan.columns_of(writer, panels):
        with writer.loading_ahead(rows.count) as row:
            held = row * pitch + column - panels.first * plan.tile.columns
            total: Operand = writer.load(sums, held, Lanes(lanes.width))
            if arithmetic.shift or point:
                at = linearise((*batch, column), (*product.batch, product.columns))
                ones = writer.load(column_totals(writer, product), at, lanes)
                total = writer.apply(prim.subtract, total, writer.apply(prim.multiply, ones, shift))
            index = product.result_index(batch, rows.first + row, column)
            finish_chain(writer, index, total, lanes)


def _add_outliers(
    writer: KernelWriter,
    plan: ProductPlan,
    batch: Index,
    rows: Part,
    panels: Part,
    sums: Buffer,
    pitch: int,
) -> None:
    product, table = plan.product, outlier_table(writer, plan)
    origin = linearise(batch, product.batch) * plan.panels
    first, end = (writer.bind(writer.load(table, origin + n)) for n in (panels.first, panels.end))
    with writer.loop(end, first) as number:
        at = dims.product(product.batch) * plan.panels + 1 + 3 * number
        link, column = (writer.bind(writer.load(table, at + n)) for n in (0, 1))
        weight = writer.cast(writer.load(table, at + 2), "int32")
        with writer.loop(rows.count) as row:
            start = product.run_start(batch, rows.first + row, 0)
            left = writer.cast(writer.load(product.left, start + link), "int32")
            held = row * pitch + column - panels.first * plan.tile.columns
            writer.store(sums, held, multiply_add(writer, writer.load(sums, held), left, weight))
