"""Picks the results of a large product to compare: a few whole rows, and a few whole columns.

So every row and every column is met, and the first and last, where tiles are cut short, in full.
A convolution's rows are positions along its longest axis, and its columns are each group's outputs.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import PrimCall
from twinvm.ir.primitives import contraction
from twinvm.ir.primitives.primitive import Primitive

SAMPLED_LINKS = 1 << 23
"""The multiply-adds to spend on one product, unless its fewest lines take more."""
_FEWEST_LINES = 4


class Slab(NamedTuple):
    """A smaller product, which gives `result[place]` of a larger one."""

    place: tuple[Any, ...]
    call: PrimCall
    args: tuple[Array, Array]


def chain_length(primitive: Primitive, right: Sequence[int]) -> int:
    """The most terms in one result, for a right operand of this shape."""
    return right[-2] if primitive is contraction.matmul else math.prod(right[:-1])


@attrs.frozen
class Product:
    """A contraction, its operands, and the shape of its result."""

    call: PrimCall
    a: Array
    b: Array
    shape: tuple[int, ...]

    @property
    def is_large(self) -> bool:
        """Not if a sample would cover so much that it is best computed whole."""
        counts = self._height, self._width
        return self._links > SAMPLED_LINKS and sum(self._wanted(n) / n for n in counts) <= 0.5

    def slabs(self, rng: np.random.Generator) -> Iterator[Slab]:
        def lines_among(count: int) -> Array:
            inner = 1 + rng.choice(count - 2, self._wanted(count) - 2, replace=False)
            return np.array([0, *inner, count - 1])

        rows = lines_among(self._height)
        yield from [self._rows(rows)] if self._is_matmul else map(self._position, rows.tolist())
        starts = np.arange(0, self.shape[-1], self._width)
        columns = np.add.outer(starts, lines_among(self._width)).ravel()
        yield Slab((..., columns), self.call, (self.a, self.b[..., columns]))

    @property
    def _is_matmul(self) -> bool:
        return self.call.primitive is contraction.matmul

    @property
    def _links(self) -> int:
        return math.prod(self.shape) * chain_length(self.call.primitive, self.b.shape)

    @property
    def _height(self) -> int:
        if self._is_matmul:
            return math.prod(self.shape[self.b.ndim - 2 : -1])
        return max(self.shape[1:-1], default=1)

    @property
    def _width(self) -> int:
        groups: int = self.call.attributes.get("groups", 1)
        return self.shape[-1] // groups

    def _wanted(self, lines: int) -> int:
        return max(lines * SAMPLED_LINKS // (2 * self._links), _FEWEST_LINES)

    def _rows(self, rows: Array) -> Slab:
        index = np.unravel_index(rows, self.shape[self.b.ndim - 2 : -1])
        place: tuple[Any, ...] = (..., *index, slice(None))
        return Slab(place, self.call, (self.a[place], self.b))

    def _position(self, position: int) -> Slab:
        """A convolution that is one position long, and that its padding shifts there."""
        given, axis = self.call.attributes, int(np.argmax(self.shape[1:-1]))
        step = -given["strides"][axis] if self.call.primitive is contraction.conv else 1
        size, padding = list(given["size"]), list(given["padding"])
        size[axis], padding[axis] = 1, padding[axis] + step * position
        shifted = {**given, "size": tuple(size), "padding": tuple(padding)}
        place = (*[slice(None)] * (1 + axis), slice(position, position + 1))
        return Slab(place, attrs.evolve(self.call, attributes=shifted), (self.a, self.b))
