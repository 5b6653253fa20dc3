"""The right operand as panels: where they are kept, and when they are made."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.loops.nodes import Buffer
from twinvm.ir.types import TensorType
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.index_algebra import Index, linearise
from twinvm.vm.kernels.schedules.contraction.blocking import packed_lines
from twinvm.vm.kernels.schedules.contraction.operands import fits, guess, range_of, value_of
from twinvm.vm.kernels.schedules.contraction.packer import Packer, Piece, transposes
from twinvm.vm.kernels.schedules.contraction.plan import Packing, Part, ProductPlan
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.writer import KernelWriter
from twinvm.vm.llvm.machine import CACHE_LINE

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
        case Packing.CONSTANT:
            return _packed_constant(writer, plan)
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
    buffer = writer.derived(
        TensorType((dims.product(product.batch) * plan.panels * pitch,), stored),
        lambda constants: _as_panels(_matrices(product, constants), width, depth, stored),
    )
    return _within(plan, buffer, pitch)


def column_totals(writer: KernelWriter, product: Product) -> Buffer:
    """The sum of each column of a constant right operand, by batch and column."""
    dtype = product.arithmetic.dtype
    return writer.derived(
        TensorType((*product.batch, product.columns), dtype),
        lambda constants: (
            _matrices(product, constants)
            .sum(axis=(1, 2), dtype=dtype)
            .reshape([*map(guess, product.batch), -1])
        ),
    )


def _matrices(product: Product, constants: Mapping[int, Array]) -> Array:
    """By batch, segment, link and column."""
    values, columns = value_of(product.right, constants), guess(product.columns)
    segments, run = guess(product.segments), guess(product.run)
    groups = values.shape[-1] // columns
    by_group = np.moveaxis(values.reshape(-1, segments, run, groups, columns), 3, 1)
    return by_group.reshape(-1, segments, run, columns)


def _as_panels(matrices: Array, width: int, depth: int, dtype: DType) -> Array:
    """By batch, panel, segment, step, column and link, filled out with zeros."""
    batch, segments, run, columns = matrices.shape
    if run % depth or columns % width:
        matrices = np.pad(matrices, [(0, 0), (0, 0), (0, -run % depth), (0, -columns % width)])
    split = matrices.reshape(batch, segments, -1, depth, -(-columns // width), width)
    ordered = split.transpose(0, 4, 1, 2, 5, 3)
    # Constants are used where they lie, and a vector that straddles cache lines loads slowly.
    memory = np.empty(ordered.size + CACHE_LINE, dtype)
    panels = memory[-memory.ctypes.data % CACHE_LINE // memory.itemsize :][: ordered.size]
    panels.reshape(ordered.shape)[...] = ordered
    return panels
