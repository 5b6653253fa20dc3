"""A tensor's exact value, and how far from it rounding may have taken another engine."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from twinvm.interp.pieces import cuts
from twinvm.ir import dtypes
from twinvm.ir.dtypes import FLOAT_FORMATS, Array, DType, FloatFormat, dtype_of, is_float

_ELEMENTS_AT_ONCE = 1 << 15  # Few enough that a rule's temporaries stay in the cache.


class Undecided(Exception):
    """A near tie decides a branch or a size, so nothing can be said of what follows."""


@attrs.frozen(eq=False)
class Bounded:
    """Each element of the other engine's tensor is within `radius` of that of `value`."""

    value: Array
    """Floats that were computed are float64 here, whatever the dtype."""
    dtype: np.dtype[np.generic]
    radius: Array | None = None
    """None where all are exact. Infinite where an element may be anything, even NaN."""
    chain: int = attrs.field(default=0, kw_only=True)
    """How many terms it sums, if it is a product. What is added to one may be its first term."""
    leeway: int = attrs.field(default=0, kw_only=True)
    """The radius that rounding explains in an integer. A greater one is a near tie's."""

    @staticmethod
    def of(tensor: Array | Bounded) -> Bounded:
        """A tensor as it was given. An engine may take its subnormals for zeros."""
        if isinstance(tensor, Bounded):
            return tensor
        if dtype_of(tensor) not in dtypes.REAL:
            return Bounded(tensor, tensor.dtype)
        size = abs(tensor)
        is_subnormal = (size < FLOAT_FORMATS[dtype_of(tensor)].smallest_normal) & (size > 0)
        radius = np.where(is_subnormal, size, np.float64(0)) if is_subnormal.any() else None
        return Bounded(tensor, tensor.dtype, radius)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def type_name(self) -> DType:
        return _name_of(self.dtype)

    @property
    def is_float(self) -> bool:
        return is_float(self.value)

    @property
    def wide(self) -> Array:
        return self.value.astype(np.float64, copy=False)

    @property
    def radii(self) -> Array:
        return np.broadcast_to(0.0, self.shape) if self.radius is None else self.radius

    @property
    def is_exact(self) -> bool:
        return self.radius is None or not self.radius.any()

    def certain(self) -> Array:
        if not self.is_exact:
            raise Undecided
        return self.value.astype(self.dtype, copy=False)

    def __bool__(self) -> bool:
        return bool(self.certain())

    def __int__(self) -> int:
        return int(self.certain())

    def __str__(self) -> str:
        return str(self.value)

    def piece(self, part: tuple[int | slice, ...]) -> Bounded:
        if not self.shape:
            return self
        radius = None if self.radius is None else self.radius[part]
        return attrs.evolve(self, value=self.value[part], radius=radius)

    def opened(self, where: Array) -> Bounded:
        """With any value allowed at some places."""
        if not where.any():
            return self
        return attrs.evolve(self, radius=np.where(where, np.inf, self.radii))


@functools.cache
def _name_of(dtype: np.dtype[np.generic]) -> DType:
    """NumPy works it out anew each time."""
    return dtype.name


Known: TypeAlias = Bounded | list[Bounded] | None
"""A tensor, a sequence of them, or nothing where not even a shape is known."""


def total(radii: Iterable[Array | None]) -> Array | None:
    present = [each for each in radii if each is not None]
    return functools.reduce(np.add, present) if present else None


def anywhere(masks: Iterable[Array]) -> Array:
    return np.asarray(functools.reduce(np.logical_or, masks, np.zeros((), bool)))


def bounded(value: Array, dtype: DType, radius: Array | None) -> Bounded:
    """A radius that came out as NaN says nothing, and so allows anything."""
    value = np.asarray(value)
    if radius is None or (greatest := radius.max(initial=0)) == 0:
        return Bounded(value, np.dtype(dtype))
    radius = np.where(np.isnan(radius), np.inf, radius) if np.isnan(greatest) else radius
    fits = radius.shape == value.shape and radius.ndim
    return Bounded(value, np.dtype(dtype), radius if fits else np.broadcast_to(radius, value.shape))


def in_pieces(rule: Callable[..., Bounded], args: Sequence[Bounded]) -> Bounded:
    """`rule(*args)`, for one that works element by element on scalars and tensors of one shape."""
    shape = max(each.shape for each in args)
    if math.prod(shape) <= _ELEMENTS_AT_ONCE:
        return rule(*args)
    value, radius = None, None
    for part in parts(shape):
        pieces = {each: each.piece(part) for each in args}  # So that `x != x` has one operand.
        piece = rule(*(pieces[each] for each in args))
        value = np.empty(shape, piece.value.dtype) if value is None else value
        value[part] = piece.value
        if piece.radius is not None:
            radius = np.zeros(shape) if radius is None else radius
            radius[part] = piece.radius
    return Bounded(np.asarray(value), piece.dtype, radius)


def parts(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cut a tensor into pieces small enough for the cache."""
    return cuts(shape, _ELEMENTS_AT_ONCE)


def swing(function: Callable[..., Array], operands: Sequence[Bounded], at: Array) -> Array | None:
    """How far `function` moves from `at` as each operand in turn goes to the ends of its range."""

    def with_ends(moved: int, radius: Array) -> Array:
        centres = [each.wide for each in operands]
        ends = [
            function(*centres[:moved], end(centres[moved], radius), *centres[moved + 1 :])
            for end in (np.subtract, np.add)
        ]
        gap = np.maximum(*(distance(end, at) for end in ends))
        return np.where(np.isinf(radius), np.inf, gap) if np.isinf(radius).any() else gap

    return total(with_ends(k, x.radius) for k, x in enumerate(operands) if x.radius is not None)


def distance(a: Array, b: Array) -> Array:
    """Between floats. Equal infinities and two NaNs are at none, and NaN is far from all else."""
    gap = np.asarray(abs(a - b))
    if not np.isnan(gap).any():
        return gap
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))


@attrs.frozen
class Rounding:
    """That of a step whose result is a `dtype`, in an engine that may compute it in `format`."""

    dtype: DType
    format: FloatFormat
    saturates: bool = False
    """Whether a float beyond an integer's range gives the nearest one, as in quantising."""

    @property
    def unit(self) -> float:
        """The relative error of one rounding."""
        return self.format.epsilon / 2

    @property
    def underflow(self) -> float:
        """Hardware may flush subnormals to zero, but not those that are normal as it computes."""
        is_stored = self.format.bias < FLOAT_FORMATS[self.format.computed_in].bias
        return self.format.smallest_normal * (self.format.epsilon if is_stored else 1)

    def result(self, value: Array, inherited: Array | None, roundings: Array) -> Bounded:
        """`roundings` sums the sizes of all that is rounded on the way to `value`."""
        radius = roundings * self.unit
        radius += self.underflow
        if inherited is not None:
            radius += inherited
        largest = self.format.largest
        if -largest <= value.min(initial=0) and value.max(initial=0) <= largest:
            return bounded(value, self.dtype, radius)
        # After an overflow there is an infinity, or with more precision none.
        radius = np.where(abs(value) <= largest, radius, np.inf)
        special = 0 if inherited is None else np.where(np.isfinite(inherited), 0, np.inf)
        result = bounded(value, self.dtype, np.where(np.isfinite(value), radius, special))
        return result if self.format.has_infinities else result.opened(np.isinf(value))

    def is_plain(self, x: Array) -> Array:
        """Whether a number has so few digits that no order of steps rounds it, as 3 and 0.25."""
        scaled = x * 2.0 ** (self.format.fraction_bits // 4)
        return np.asarray((np.rint(scaled) == scaled) & (abs(scaled) <= 1 / self.format.epsilon))
