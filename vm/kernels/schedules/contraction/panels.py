"""The right operand as panels: where they are kept, and when they are made."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import Buffer
from twinvm.ir.types import TensorType
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.index_algebra import Index, linearise
from twinvm.vm.kernels.schedules.contraction.blocking import packed_lines
from twinvm.vm.kernels.schedules.contraction.constants import WORD, Stored
from twinvm.vm.kernels.schedules.contraction.operands import fits, guess, range_of
from twinvm.vm.kernels.schedules.contraction.packer import Packer, Piece, transposes
from twinvm.vm.kernels.schedules.contraction.plan import Packing, Part, ProductPlan
from twinvm.vm.kernels.schedules.contraction.prepacking import ConstantMatrices
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.contraction.widening import NarrowPiece, lines_of
from twinvm.vm.kernels.schedules.writer import KernelWriter

_MEMORY_BOUND_ROWS = 4
_PACKING_BLOCK = (64, 32)
"""For packing ahead: the steps and panels that one task copies."""
_TRANSPOSING_BLOCK = (1024, 2)

Panels: TypeAlias = Callable[[Index, Part, Part], Piece]
"""Gives a batch's piece for some panels and some steps, first packing it if need be."""

_NARROW = Decision("packing: bytes that are widened as they load", needs=("x86_64",))
_AHEAD_TRANSPOSED = Decision("packing: ahead and transposed")


def panels_for(writer: KernelWriter, plan: ProductPlan) -> Panels:
    match plan.packing:
        case Packing.CONSTANT | Packing.WIDENED:
            return _packed_narrow(writer, plan) if plan.parts else _packed_constant(writer, plan)
        case Packing.AHEAD:
            return _packed_ahead(writer, plan)
        case Packing.ON_DEMAND:
            return partial(_packed_on_stack, writer, plan)
        case Packing.NEVER:
            return partial(_in_place, writer, plan)


def _within(plan: ProductPlan, buffer: Buffer, pitch: Dim) -> Panels:
    """Pieces of a buffer that holds every panel."""
    line = plan.product.arithmetic.depth * plan.tile.columns

    def piece(batch: Index, panels: Part, steps: Part) -> Piece:
        panel = linearise(batch, plan.product.batch) * plan.panels + panels.first
        return Piece(buffer, panel * pitch + steps.first * line, pitch, line)

    return piece


def _in_place(
    writer: KernelWriter, plan: ProductPlan, batch: Index, panels: Part, steps: Part
) -> Piece:
    right, columns = plan.product.right, plan.tile.columns
    (read,) = right.reads
    line = right.strides(read.offset)[-2]
    assert line is not None
    index = plan.product.right_index(batch, steps.first, panels.first * columns)
    return Piece(writer.buffer(read.slot), writer.at(read.offset, index), columns, line)


def _packed_on_stack(
    writer: KernelWriter, plan: ProductPlan, batch: Index, panels: Part, steps: Part
) -> Piece:
    tile = plan.tile
    pitch = packed_lines(plan.blocking.pass_steps or guess(steps.count), tile) * tile.columns
    buffer = writer.local(plan.blocking.panels * pitch, plan.product.right.dtype)
    return Packer(writer, plan, batch, panels, steps, Piece(buffer, 0, pitch, tile.columns)).pack()


def _packed_ahead(writer: KernelWriter, plan: ProductPlan) -> Panels:
    product, tile = plan.product, plan.tile
    pitch = packed_lines(guess(product.chain), tile) * tile.columns
    buffer = writer.scratch((*product.batch, plan.panels, pitch), product.right.dtype)
    pieces = _within(plan, buffer, pitch)
    length, width = _TRANSPOSING_BLOCK if transposes(plan) else _PACKING_BLOCK
    _AHEAD_TRANSPOSED.made_if(transposes(plan))
    blocks = dims.ceil_divide(product.chain, length), dims.ceil_divide(plan.panels, width)
    with writer.parallel((*product.batch, *blocks), length * width * tile.columns) as at:
        steps = Part.of(writer, product.chain, length, at[-2])
        panels = Part.of(writer, plan.panels, width, at[-1])
        Packer(writer, plan, at[:-2], panels, steps, pieces(at[:-2], panels, steps)).pack()
    return pieces


def _packed_constant(writer: KernelWriter, plan: ProductPlan) -> Panels:
    product, width = plan.product, plan.tile.columns
    depth, dtype = product.arithmetic.depth, product.arithmetic.right
    is_small = dtype == "int16" and fits(range_of(product.right, writer.group), "int8")
    stored = "int8" if is_small and product.fewest_rows < _MEMORY_BOUND_ROWS else dtype
    _NARROW.made_if(stored != dtype)
    pitch = product.chain * depth * width
    whole = Stored(len(product.right.steps) - 1, stored, dtypes.bits(stored))
    buffer = writer.derived(
        TensorType((dims.product(product.batch) * plan.panels * pitch,), stored),
        partial(ConstantMatrices.of(product).as_panels, whole, guess(product.chain), width),
    )
    return _within(plan, buffer, pitch)


def _packed_narrow(writer: KernelWriter, plan: ProductPlan) -> Panels:
    count, columns = dims.product(plan.product.batch) * plan.panels, plan.tile.columns
    buffers = [
        writer.derived(
            TensorType(
                (count * lines_of(part, plan) * columns,), WORD if part.is_packed else part.dtype
            ),
            partial(
                ConstantMatrices.of(plan.product).as_panels, part, lines_of(part, plan), columns
            ),
        )
        for part in plan.parts
    ]
    bulk = plan.parts[0]
    pitch, line = lines_of(bulk, plan) * columns, max(columns // bulk.links_per_line, 1)

    def piece(batch: Index, panels: Part, steps: Part) -> Piece:
        panel = linearise(batch, plan.product.batch) * plan.panels + panels.first
        start = panel * pitch + steps.first * line
        return NarrowPiece(buffers[0], start, pitch, line, buffers, panel, steps.first)

    return piece


def column_totals(writer: KernelWriter, product: Product) -> Buffer:
    """The sum of each column of a constant right operand, by batch and column."""
    type_ = TensorType((*product.batch, product.columns), product.arithmetic.dtype)
    return writer.derived(type_, ConstantMatrices.of(product).column_sums)


def outlier_table(writer: KernelWriter, plan: ProductPlan) -> Buffer:
    make = partial(ConstantMatrices.of(plan.product).outliers, plan.tile.columns)
    return writer.derived_list("int64", make)
