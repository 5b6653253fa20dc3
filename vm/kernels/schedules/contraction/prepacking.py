"""Lays a constant right operand out as panels, at compile time."""

import math
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.schedules.contraction.arithmetic import Arithmetic
from twinvm.vm.kernels.schedules.contraction.constants import WORD, Box, Stored
from twinvm.vm.kernels.schedules.contraction.operands import guess
from twinvm.vm.kernels.schedules.contraction.outliers import outliers_in
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.llvm.machine import CACHE_LINE

_ELEMENTS_AT_ONCE = 1 << 17  # Few enough that the temporaries stay in the cache.


@attrs.frozen
class ConstantMatrices:
    """What packing needs of a `Product`, as plain data."""

    right: Formula
    batch: tuple[int, ...]
    segments: int
    links: int
    columns: int
    arithmetic: Arithmetic
    is_plain: bool

    @staticmethod
    def of(product: Product) -> "ConstantMatrices":
        return ConstantMatrices(
            product.right,
            tuple(map(guess, product.batch)),
            guess(product.segments),
            guess(product.segments * product.run),
            guess(product.columns),
            product.arithmetic,
            product.is_plain_matrix,
        )

    def as_panels(
        self, part: Stored, lines: int, width: int, constants: Mapping[int, Array]
    ) -> Array:
        """By batch, panel, line, column and link, filled out with zeros to so many `lines`."""
        depth = dtypes.itemsize(WORD) if part.is_packed else self.arithmetic.depth
        batch, count = math.prod(self.batch), math.ceil(self.columns / width)
        panels = _aligned_zeros((batch, count, lines, width, depth), part.dtype)
        for first, values in self._strips(part, width, constants):
            if self.arithmetic.bunch:
                values = values.astype(part.dtype)
                values[outliers_in(values, self.arithmetic.bunch)] = 0
            if part.is_packed:
                values = _in_bytes(values, part.bits)
            elif depth > 1:  # Each segment starts a step.
                values = values.reshape(batch, self.segments, -1, values.shape[-1])
            values = _filled_out(values, depth, width)
            split = values.reshape(batch, -1, depth, values.shape[-1] // width, width)
            lined = split.transpose(0, 3, 1, 4, 2)
            _copy_lines(panels[:, first : first + lined.shape[1], : split.shape[1]], lined)
        return panels.reshape(-1).view(WORD if part.is_packed else part.dtype)

    def outliers(self, width: int, constants: Mapping[int, Array]) -> Array:
        """The weights that the panels leave out.

        First comes the number of each panel's first triple, and of the one after the last. Then
        come triples of link, column and weight.
        """
        whole, count = Stored(len(self.right.steps) - 1, "int8", 8), math.ceil(self.columns / width)
        found = []
        for first, values in self._strips(whole, width, constants):
            batch, link, column = at = outliers_in(values, self.arithmetic.bunch)
            panel = batch * count + first + column // width
            found.append(np.stack([panel, link, first * width + column, values[at]], axis=1))
        entries = np.concatenate(found)
        entries = entries[entries[:, 0].argsort(kind="stable")]
        starts = entries[:, 0].searchsorted(np.arange(math.prod(self.batch) * count + 1))
        return np.concatenate([starts, entries[:, 1:].reshape(-1)]).astype(np.int64)

    def column_sums(self, constants: Mapping[int, Array]) -> Array:
        dtype = self.arithmetic.dtype
        whole = Stored(len(self.right.steps) - 1, dtype, dtypes.bits(dtype))
        sums = self._values(whole, constants, slice(None)).sum(axis=1, dtype=dtype)
        return np.asarray(sums.reshape([*self.batch, -1]))

    def _strips(
        self, part: Stored, width: int, constants: Mapping[int, Array]
    ) -> Iterator[tuple[int, Array]]:
        """The values of a few panels at a time, with the number of the first."""
        batch, count = math.prod(self.batch), math.ceil(self.columns / width)
        at_once = max(_ELEMENTS_AT_ONCE * part.grain // (batch * self.links * width), 1)
        at_once = at_once if self.right.shape[-1] == self.columns else count
        for first in range(0, count, at_once):
            columns = slice(first * width, (first + at_once) * width)
            yield first, self._values(part, constants, columns)

    def _values(self, part: Stored, constants: Mapping[int, Array], columns: slice) -> Array:
        """By batch, link and column, with only the first link of each grain."""
        *outer, depth, across = (range(guess(size)) for size in self.right.shape)
        groups = len(across) // self.columns
        if part.grain > len(depth) and not self.is_plain:  # No tap makes a difference.
            outer = [range(1)] * len(outer)
        ranges = [*outer, depth[:: part.grain], across[columns] if groups == 1 else across]
        box = Box(self.right, constants, ranges)
        values, width = np.broadcast_to(box.values(part.step), box.shape), box.shape[-1] // groups
        by_group = values.reshape(-1, math.ceil(self.links / part.grain), groups, width)
        return np.moveaxis(by_group, 2, 1).reshape(-1, by_group.shape[1], width)


def _copy_lines(target: Array, lines: Array) -> None:
    """NumPy copies a dense line three times as fast if it is told that it is one element."""
    *_, width, depth = lines.shape
    if depth == 1 and lines.dtype == target.dtype and lines.strides[-2] == lines.itemsize:
        target, lines = (x[..., 0].view(f"V{width * x.itemsize}") for x in (target, lines))
    target[...] = lines


def _in_bytes(matrices: Array, bits: int) -> Array:
    count = 8 // bits
    fields = _filled_out(matrices.astype(np.uint8) & ((1 << bits) - 1), count, 1)
    return np.asarray(sum(fields[:, k::count] << (k * bits) for k in range(count)))


def _filled_out(matrices: Array, depth: int, width: int) -> Array:
    *outer, links, columns = matrices.shape
    if not (links % depth or columns % width):
        return matrices
    filled = np.zeros((*outer, links + -links % depth, columns + -columns % width), matrices.dtype)
    filled[..., :links, :columns] = matrices
    return filled


def _aligned_zeros(shape: tuple[int, ...], dtype: str) -> Array:
    """Constants are used where they lie, and a vector that straddles cache lines loads slowly."""
    size = math.prod(shape)
    memory = np.zeros(size + CACHE_LINE, dtype)
    return memory[-memory.ctypes.data % CACHE_LINE // memory.itemsize :][:size].reshape(shape)
