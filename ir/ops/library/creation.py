"""Operators that make tensors: filled, counted, or masked by position."""

from typing import Literal

import numpy as np

from twinvm.base.errors import ShapeError
from twinvm.ir import dims, dtypes
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT, INTEGER, NUMERIC, DType
from twinvm.ir.ops.checks import check, measure, normal_axis, refuse
from twinvm.ir.ops.library.reductions import widened
from twinvm.ir.ops.narrowing import as_sizes
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import (
    MAX_ELEMENTS,
    as_int64,
    conformed,
    inserted,
    positions,
    replaced,
    require_sizes,
    scalar,
    vector,
)
from twinvm.ir.ops.tensor import Tensor, constant, emit, iota, maximum, select
from twinvm.ir.primitives import elementwise
from twinvm.ir.rounding import converted


@operator("full")
def full(value: Tensor, *, shape: tuple[Dim, ...], dtype: DTypeName | None = None) -> Tensor:
    """The scalar `value` everywhere, cast to `dtype` if one is given."""
    require_sizes(shape)
    return scalar(value, "`value`").cast(dtype or value.dtype).stretch(shape)


@operator("zeros")
def zeros(*, shape: tuple[Dim, ...], dtype: DTypeName = "float32") -> Tensor:
    """0 everywhere."""
    return full(constant(0, dtype), shape=shape)


@operator("ones")
def ones(*, shape: tuple[Dim, ...], dtype: DTypeName = "float32") -> Tensor:
    """1 everywhere."""
    return full(constant(1, dtype), shape=shape)


@operator("full_like")
def full_like(like: Tensor, value: Tensor) -> Tensor:
    """The scalar `value` everywhere, in the shape and dtype of `like`."""
    return scalar(value, "`value`").cast(like.dtype).stretch(like.shape)


@operator("zeros_like")
def zeros_like(like: Tensor) -> Tensor:
    """0 everywhere, in the shape and dtype of `like`."""
    return full_like(like, constant(0, like.dtype))


@operator("ones_like")
def ones_like(like: Tensor) -> Tensor:
    """1 everywhere, in the shape and dtype of `like`."""
    return full_like(like, constant(1, like.dtype))


@operator("dimensions")
def dimensions(*, values: tuple[Dim, ...] | Dim, dtype: DTypeName = "int64") -> Tensor:
    """The value of a symbolic dimension as a scalar, or those of a list of them as a vector."""
    sizes = values if isinstance(values, tuple) else (values,)
    wide = vector(values) if isinstance(values, tuple) else iota((), lambda: values)
    return as_sizes(wide, dtype, sizes)


@operator("iota")
def iota_(*, shape: tuple[Dim, ...], axis: int = 0, dtype: DTypeName = "int32") -> Tensor:
    """Each element is its own position along `axis`. Unlike `arange`, it keeps sizes symbolic."""
    require_sizes(shape)
    axis = normal_axis(axis, len(shape))
    return as_sizes(positions(shape, axis), dtype, [dims.maximum(shape[axis] - 1, 0)])


@operator(
    "arange", NUMERIC, reads_literals=True, advice="to count up to `n`, write `arange(0, n, 1)`"
)
def arange(
    first: Tensor,
    limit: Tensor,
    stride: Tensor,
    *,
    dtype: DTypeName | None = None,
    start: float | None = None,
    stop: float | None = None,
    step: float | None = None,
) -> Tensor:
    """`first + i * stride` for as long as that stays short of `limit`, all first cast to `dtype`.

    The length is `ceil((limit - first) / stride)`, and is static if the arguments are literals. A
    stride of 0 is an error, and so is an argument beyond the range of an integer `dtype`. Relay
    repeats the arguments as `start`, `stop` and `step`, which are ignored.
    """
    given, result = (first, limit, stride), dtype or first.dtype
    if result == "bool":
        refuse("cannot count in bool")
    scalars = [scalar(each, "each argument") for each in given]
    first, limit, stride = (widened(_cast_in_range(each, result)) for each in scalars)
    length = _literal_length(given, result)
    if length is None:
        is_truncated = result in INTEGER and given[2].dtype in FLOAT
        why = f" in {result}: give it a float `dtype`" if is_truncated else ""
        check(stride.not_equal(0), ShapeError, f"needs a stride other than 0{why}")
        length = _measured_length(first, limit, stride)
    return (first + positions((length,), 0).cast(first.dtype) * stride).cast(result)


def _cast_in_range(value: Tensor, dtype: DType) -> Tensor:
    cast = value.cast(dtype)
    if dtype in INTEGER and not np.can_cast(value.dtype, dtype):
        if value.dtype in FLOAT:
            whole = emit(elementwise.trunc, widened(value).cast("float64"))
            fits = (whole >= dtypes.lowest(dtype)) & (whole < float(dtypes.highest(dtype) + 1))
        else:
            fits = cast.cast(value.dtype).equal(value) & (cast < 0).equal(value < 0)
        check(fits, ShapeError, f"has an argument that {dtype} cannot hold")
    return cast


def _literal_length(given: tuple[Tensor, ...], dtype: DType) -> Dim | None:
    """What `_measured_length` would find, if that is known now and is no error."""
    literals = [each.literal for each in given if each.literal is not None]
    if len(literals) < 3 or not all(np.can_cast(v.dtype, dtype, "same_kind") for v in literals):
        return None
    with np.errstate(all="ignore"):
        values = np.array([converted(each, dtype).reshape(()) for each in literals])
        if dtype in FLOAT:
            first, limit, stride = values.astype(dtypes.computed_in(dtype))
            steps = np.ceil((limit - first) / stride)
        else:
            first, limit, stride = values.tolist()
            steps = -((first - limit) // (stride or 1))
    return int(max(steps, 0)) if stride != 0 and steps <= MAX_ELEMENTS else None


def _measured_length(first: Tensor, limit: Tensor, stride: Tensor) -> Dim:
    if first.dtype in FLOAT:
        steps = emit(elementwise.ceil, (limit - first) / stride)
    else:
        # The distance between two integers always fits the unsigned dtype of their width.
        rises, unsigned = stride > 0, dtypes.FORMATS[first.dtype].unsigned
        low, high = select(rises, first, limit), select(rises, limit, first)
        distance, pace = ((high - low).cast(unsigned), abs(stride).cast(unsigned))
        steps = select(low < high, (distance - 1) / pace + 1, 0).cast("uint64")
    check(steps <= MAX_ELEMENTS, ShapeError, "needs a finite length of at most 2^48")
    return measure(maximum(steps, 0))


@operator("meshgrid")
def meshgrid(
    vectors: tuple[Tensor, ...], *, indexing: Literal["ij", "xy"] = "ij"
) -> tuple[Tensor, ...]:
    """Each vector, repeated along the axes of all the others. "xy" swaps the first two axes."""
    if any(each.rank > 1 for each in vectors):
        refuse("needs vectors or scalars")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [vectors[axis].size for axis in axes]
    require_sizes(shape)

    def spread(each: Tensor, axis: int) -> Tensor:
        return each.remap(shape, lambda *position: [position[axis]] * each.rank)

    return tuple(map(spread, vectors, axes))


@operator("one_hot", INTEGER)
def one_hot(
    indices: Tensor,
    on_value: Tensor | None = None,
    off_value: Tensor | None = None,
    *,
    depth: Dim = 1,
    axis: int = -1,
    dtype: DTypeName | None = None,
) -> Tensor:
    """A new `axis` of size `depth`, with `on_value` at each index. One out of range marks none.

    Without the two values, they are 1 and 0 in float32.
    """
    if on_value is None:
        on_value, off_value = constant(1, "float32"), constant(0, "float32")
    if off_value is None:
        refuse("needs both values or neither", "give the depth by name: `one_hot(%i, depth=10)`")
    axis = normal_axis(axis, indices.rank + 1)
    shape = inserted(indices.shape, axis, depth)
    require_sizes(shape)
    result = dtype or on_value.dtype
    on, off = (scalar(each, "each value").cast(result) for each in (on_value, off_value))
    wanted = as_int64(indices, "indices").remap(shape, lambda *position: replaced(position, axis))
    return select(wanted.equal(positions(shape, axis)), on, off)


@operator("trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: bool = True) -> Tensor:
    """In each matrix, keep diagonal `k` (by default 0) and what is above it, or else below it."""
    if x.rank < 2:
        refuse("needs matrices")
    offset = 0 if k is None else as_int64(scalar(k, "`k`"), "`k`")
    diagonal = iota(x.shape[-2:], lambda row, column: column - row)
    return select(diagonal >= offset if upper else diagonal <= offset, x, 0)


@operator("sequence_mask")
def sequence_mask(x: Tensor, lengths: Tensor, *, mask_value: float = 0.0, axis: int = 0) -> Tensor:
    """Put `mask_value` past each sequence's length. Time is `axis`, 0 or 1, and batch the other."""
    if axis not in (0, 1) or x.rank < 2:
        refuse("needs time and batch as its first two axes")
    lengths = as_int64(conformed(lengths, [x.shape[1 - axis]], "`lengths`"), "`lengths`")
    limit = lengths.remap(x.shape, lambda *position: [position[1 - axis]])
    return select(
        positions(x.shape, axis) < limit, x, constant(mask_value, "float64").cast(x.dtype)
    )
