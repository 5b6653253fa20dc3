"""What a kernel computes, apart from how: one element, as a function of its position.

Transposes, broadcasts, slices and reshapes have dissolved into the offsets at which it reads. A
schedule is free to visit the positions in any order, on any threads, at any vector width.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Quotient, Shape, position_in
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.nodes import Literal
from twinvm.ir.primitives.primitive import Primitive
from twinvm.ir.symbol_names import PositionName
from twinvm.vm.kernels.index_algebra import axes_in, axis_name, by_axis, linearise, simplify, stride


@attrs.frozen
class Read:
    """An element of the tensor in `slot`. Memory is touched only where step `guard` is true."""

    slot: int
    offset: Dim
    dtype: DType
    guard: int | None = None


@attrs.frozen
class Position:
    """An index map, as an int64."""

    offset: Dim
    dtype = "int64"


@attrs.frozen
class Apply:
    """An elementwise primitive on the results of earlier steps, by their numbers."""

    primitive: Primitive
    args: tuple[int, ...]
    dtype: DType


class StepName(PositionName):
    """What a `Name` binds. Nothing is known of how it moves with the position."""


@attrs.frozen
class Name:
    """Let later offsets use the int64 result of step `value`."""

    symbol: StepName
    value: int
    dtype = "int64"


@attrs.frozen
class Accumulated:
    """In an epilogue, the contraction's result at this position."""

    dtype: DType


Step: TypeAlias = Read | Position | Literal | Apply | Name | Accumulated


@attrs.frozen(cache_hash=True)
class Formula:
    """At each position in `shape`, the last step's result belongs at offset `destination`."""

    shape: Shape
    steps: tuple[Step, ...]
    destination: Dim = attrs.field()

    @destination.default
    def _row_major(self) -> Dim:
        return linearise(position_in(self.shape), self.shape)

    @property
    def dtype(self) -> DType:
        return self.steps[-1].dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def reads(self) -> tuple[Read, ...]:
        return tuple(step for step in self.steps if isinstance(step, Read))

    @cached_property
    def in_step_reads(self) -> tuple[Read, ...]:
        """Those that go through a tensor in row-major order, as the positions do."""
        return tuple(read for read in self.reads if read.offset == self._row_major())

    @cached_property
    def writes_in_step(self) -> bool:
        """Whether the destinations follow one another without gaps, wherever they start."""
        return not axes_in(self.destination - self._row_major(), self.rank)

    @cached_property
    def cost(self) -> int:
        """Roughly the instructions for one element."""
        return 1 + sum(not isinstance(step, Literal) for step in self.steps)

    @cached_property
    def offsets(self) -> tuple[Dim, ...]:
        found = (step.offset for step in self.steps if isinstance(step, Read | Position))
        return tuple(dict.fromkeys((self.destination, *found)))

    def strides(self, offset: Dim) -> tuple[Dim | None, ...]:
        return tuple(stride(offset, axis) for axis in range(self.rank))

    def main_strides(self) -> tuple[Dim | None, ...]:
        """The strides of the read that moves along the most axes, and so matters most."""
        offsets = [read.offset for read in self.reads] or [0]
        return self.strides(max(offsets, key=lambda offset: len(axes_in(offset, self.rank))))

    def with_offsets(self, shape: Shape, change: Callable[[Dim], Dim]) -> Formula:
        changed = {offset: change(offset) for offset in self.offsets}
        steps = tuple(
            attrs.evolve(step, offset=changed[step.offset])
            if isinstance(step, Read | Position)
            else step
            for step in self.steps
        )
        return Formula(shape, steps, changed[self.destination])

    def over(self, shape: Sequence[Dim], index: Callable[..., Sequence[Dim]]) -> Formula:
        """The same work laid out over `shape`, whose positions `index` maps to this formula's."""
        shape = tuple(shape)
        old, extents = by_axis(index(*position_in(shape))), by_axis(shape)
        return self.with_offsets(shape, lambda d: simplify(dims.substitute(d, old), extents))

    def transposed(self, axes: Sequence[int]) -> Formula:
        """With its axes in the order given. Those left out are held at 0."""
        if list(axes) == list(range(self.rank)):
            return self
        return self.over(
            [self.shape[axis] for axis in axes],
            lambda *new: [new[axes.index(old)] if old in axes else 0 for old in range(self.rank)],
        )

    def with_last(self, *axes: int) -> Formula:
        return self.transposed([*(axis for axis in range(self.rank) if axis not in axes), *axes])

    def regular(self) -> Formula:
        """In the same order, over the fewest axes along which offsets move evenly."""
        formula = self
        while split := next(formula._even_splits(), None):
            formula = formula.split(*split)
        formula = formula.transposed([k for k, size in enumerate(formula.shape) if size != 1])
        for axis in reversed(range(formula.rank - 1)):
            if formula._can_merge(axis):
                formula = formula._merged(axis)
        return formula

    def _even_splits(self) -> Iterator[tuple[int, Dim]]:
        for factor in (factor for offset in self.offsets for factor in dims.factors(offset)):
            if isinstance(factor, Quotient) and not axes_in(factor.denominator, self.rank):
                for axis, size in enumerate(self.shape):
                    inner = factor.denominator
                    even = dims.floor_divide(size, inner) * inner == size
                    if even and size != inner and factor.numerator == dims.axis_index(axis):
                        yield axis, inner

    def split(self, axis: int, inner: Dim) -> Formula:
        """With two axes for `axis`, of which the second has the size `inner`."""
        before, (size, *after) = self.shape[:axis], self.shape[axis:]
        return self.over(
            (*before, dims.floor_divide(size, inner), inner, *after),
            lambda *new: (*new[:axis], new[axis] * inner + new[axis + 1], *new[axis + 2 :]),
        )

    def _can_merge(self, axis: int) -> bool:
        joined = dims.axis_index(axis) * self.shape[axis + 1] + dims.axis_index(axis + 1)
        carried = {axis_name(axis): 0, axis_name(axis + 1): joined}
        return all(dims.substitute(offset, carried) == offset for offset in self.offsets)

    def _merged(self, axis: int) -> Formula:
        before, (outer, inner, *after) = self.shape[:axis], self.shape[axis:]
        return self.over(
            (*before, outer * inner, *after), lambda *new: (*new[:axis], 0, *new[axis:])
        )
