"""Reductions.

`axis` names the axes to reduce, or with `exclude` those to keep; None reduces them all, and so
does an empty list, as in Relay. With `keepdims`, reduced axes stay, with size 1. Results keep the
dtype of the data, so integers wrap.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import BOOL, FLOAT, NUMERIC, SIGNED, bits
from twinvm.ir.ops.checks import normal_axes, refuse, require, require_at_most
from twinvm.ir.ops.narrowing import IndexName, as_positions
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import flat_index, is_positive, stretched
from twinvm.ir.ops.stand_ins import replaceable
from twinvm.ir.ops.tensor import Operand, Tensor, as_tensor, emit, iota, select
from twinvm.ir.primitives import reduction
from twinvm.ir.primitives.reduction import Combine

Axes: TypeAlias = tuple[int, ...] | int | None


def sum_over(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    """The blocked sum over `axes`, which are counted from the front and ascend."""
    if not axes:
        return x
    total = emit(reduction.blocked_sum, x, axes=tuple(axes))
    return total.reshape(_kept_shape(x, axes)) if keepdims else total


def fold_over(x: Tensor, axes: Sequence[int], combine: Combine, keepdims: bool = False) -> Tensor:
    if not axes:
        return x
    total = emit(reduction.fold, x, axes=tuple(axes), combine=combine)
    return total.reshape(_kept_shape(x, axes)) if keepdims else total


def mean_over(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    return average(lambda part: sum_over(part, axes, keepdims), count_over(x, axes), x)


def count_over(x: Tensor, axes: Sequence[int]) -> Dim:
    return dims.product(x.shape[axis] for axis in axes)


def average(total: Callable[..., Tensor], count: Operand, *addends: Tensor) -> Tensor:
    """`total(*addends) / count`, where `total` only adds. Integers truncate, and never overflow."""
    dtype = addends[0].dtype
    wide = dtype if dtype in FLOAT else "int64" if dtype in SIGNED else "uint64"
    divisor = as_tensor(count, wide).cast(wide)
    if dtype in FLOAT or bits(dtype) < 64:
        return (total(*(each.cast(wide) for each in addends)) / divisor).cast(dtype)
    # Long division of a 96-bit sum, rounding down, in two digits of 32 bits.
    high = total(*(each >> 32 for each in addends))
    low = total(*(each & 0xFFFFFFFF for each in addends))
    upper = high / divisor - (high % divisor < 0).cast(wide)
    rest = ((high - upper * divisor) << 32) + low
    floor = (upper << 32) + rest / divisor
    return floor + ((floor < 0) & (rest % divisor).not_equal(0)).cast(wide)


def _kept_shape(x: Tensor, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def reduced_axes(x: Tensor, axis: Axes, exclude: bool) -> list[int]:
    if axis is None or axis == ():
        return list(range(x.rank))
    named = normal_axes((axis,) if isinstance(axis, int) else axis, x.rank)
    return [k for k in range(x.rank) if (k in named) != exclude]


@operator("sum", NUMERIC, widens=True)
def sum_(x: Tensor, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """The sum, in the blocked order that every engine shares. Of nothing, 0."""
    return sum_over(x, reduced_axes(x, axis, exclude), keepdims)


@operator("prod", NUMERIC, widens=True)
def prod(x: Tensor, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """The product, taken in row-major order. Of nothing, 1."""
    return fold_over(x, reduced_axes(x, axis, exclude), "multiply", keepdims)


@operator(
    "max", widens=True, advice="`max` reduces one tensor: to compare two, write `maximum(a, b)`"
)
def max_(x: Tensor, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one. Of nothing, the dtype's lowest value."""
    return fold_over(x, reduced_axes(x, axis, exclude), "maximum", keepdims)


@operator(
    "min", widens=True, advice="`min` reduces one tensor: to compare two, write `minimum(a, b)`"
)
def min_(x: Tensor, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """The least element, or NaN if there is one. Of nothing, the dtype's highest value."""
    return fold_over(x, reduced_axes(x, axis, exclude), "minimum", keepdims)


@operator("all", BOOL)
def all_(x: Tensor, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """Whether every element is true."""
    return fold_over(x, reduced_axes(x, axis, exclude), "minimum", keepdims)


@operator("any", BOOL)
def any_(x: Tensor, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """Whether some element is true."""
    return fold_over(x, reduced_axes(x, axis, exclude), "maximum", keepdims)


@operator("mean", NUMERIC, widens=True)
def mean(x: Tensor, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """The sum divided by the count. Integers do not overflow, and truncate toward zero."""
    return mean_over(x, reduced_axes(x, axis, exclude), keepdims)


@operator("variance", FLOAT, widens=True)
def variance(
    x: Tensor,
    mean: Tensor,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Tensor:
    """The sum of `(x - mean)^2` divided by the count, or by one less if `unbiased`."""
    axes = reduced_axes(x, axis, exclude)
    deviation = x - stretched(mean, x.shape)
    count = dims.maximum(count_over(x, axes) - int(unbiased), 0)
    return sum_over(deviation * deviation, axes, keepdims) / count


@operator("argmax", widens=True)
def argmax(
    x: Tensor,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
    dtype: IndexName = "int32",
) -> Tensor:
    """Where the first NaN or greatest element is, as an index into the reduced axes."""
    return _locate(x, reduced_axes(x, axis, exclude), "maximum", keepdims, select_last_index, dtype)


@operator("argmin", widens=True)
def argmin(
    x: Tensor,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
    dtype: IndexName = "int32",
) -> Tensor:
    """Where the first NaN or least element is, as an index into the reduced axes."""
    return _locate(x, reduced_axes(x, axis, exclude), "minimum", keepdims, select_last_index, dtype)


@replaceable
def is_extreme(x: Tensor, axes: Sequence[int], combine: Combine) -> Tensor:
    """Which elements are NaN, or the greatest or the least along `axes`."""
    is_best = x.equal(fold_over(x, axes, combine, keepdims=True))
    return is_best | x.not_equal(x) if x.dtype in FLOAT else is_best


def _locate(
    x: Tensor, axes: list[int], combine: Combine, keepdims: bool, last: bool, dtype: IndexName
) -> Tensor:
    count = count_over(x, axes)
    require_at_most(1, count, "needs at least one element to choose from")
    is_best = is_extreme(x, axes, combine)
    sizes = [x.shape[axis] for axis in axes]
    index = iota(x.shape, lambda *position: flat_index([position[k] for k in axes], sizes))
    candidates = select(is_best, index, 0 if last else count)
    found = fold_over(candidates, axes, "maximum" if last else "minimum", keepdims)
    return as_positions(found, dtype, count - 1)


@operator("collapse_sum_to", NUMERIC, widens=True)
def collapse_sum_to(x: Tensor, *, shape: tuple[Dim, ...]) -> Tensor:
    """Sum `x` down to a `shape` that broadcasts to its own: the gradient of `broadcast_to`."""
    if len(shape) > x.rank:
        refuse(f"cannot sum rank {x.rank} down to rank {len(shape)}")
    # Whether an axis is summed may be known only at run time, so each becomes two, one of size 1.
    split: list[Dim] = []
    for own, size in zip(x.shape, (1,) * (x.rank - len(shape)) + shape, strict=True):
        require([size - own, size - 1], "cannot sum size ", own, " down to ", size)
        is_summed = 0 if size == own else is_positive(size) - is_positive(size - 1)
        split += [size, 1 + (own - 1) * is_summed]
    return sum_over(x.reshape(split), range(1, 2 * x.rank, 2)).reshape(shape)


@operator("collapse_sum_like", NUMERIC)
def collapse_sum_like(x: Tensor, like: Tensor) -> Tensor:
    """`collapse_sum_to` the shape of `like`."""
    return collapse_sum_to(widened(x), shape=like.shape).cast(x.dtype)


def widened(x: Tensor) -> Tensor:
    """`x` in a dtype that has arithmetic, for an operator whose other operands must stay as is."""
    return x.cast(dtypes.computed_in(x.dtype))
