"""Slicing, reversing, joining and splitting."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.ops.checks import normal_axes, normal_axis, refuse, require, require_at_most
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import (
    MAX_ELEMENTS,
    common_shape,
    inserted,
    is_positive,
    replaced,
    require_sizes,
    viewed_as,
)
from twinvm.ir.ops.tensor import Tensor, emit, same_dtype
from twinvm.ir.primitives import movement

SliceMode: TypeAlias = Literal["end", "size"]

_INT32_ENDS = (2**31 - 1, -(2**31 - 1), -(2**31))
"""Exporters write these to mean "all the way"."""
_MAX_SECTIONS = 1 << 16


def slice_axis(x: Tensor, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Tensor:
    """`length` slices along `axis`, all known to be in range."""
    return x.remap(
        replaced(x.shape, axis, length),
        lambda *position: replaced(position, axis, start + position[axis] * step),
    )


@operator("strided_slice")
def strided_slice(
    x: Tensor,
    *,
    begin: tuple[Dim | None, ...],
    end: tuple[Dim | None, ...],
    strides: tuple[int, ...] | None = None,
    axes: tuple[int, ...] | None = None,
    slice_mode: SliceMode = "end",
) -> Tensor:
    """`x[begin:end:strides]` on each of `axes`, by default the leading ones, clamped as in Python.

    A bound that is None, missing, 2^31 - 1, -(2^31 - 1) or -2^31 goes all the way; a missing
    stride is 1. With `slice_mode="size"`, `end` holds lengths, a negative one takes the rest, and
    strides are ignored.
    """
    strides = () if slice_mode == "size" else strides or ()
    count = max(len(begin), len(end), len(strides))
    chosen = normal_axes(range(count) if axes is None else axes, x.rank)
    if count > len(chosen):
        refuse(f"has {count} bounds for {len(chosen)} axes")
    if 0 in strides:
        refuse("cannot take a stride of 0")
    for k, axis in enumerate(chosen):
        first, last = (bounds[k] if k < len(bounds) else None for bounds in (begin, end))
        step = strides[k] if k < len(strides) else 1
        x = slice_axis(x, axis, *slice_extent(x.shape[axis], first, last, step, slice_mode))
    return x


def slice_extent(
    size: Dim, first: Dim | None, last: Dim | None, step: int, slice_mode: SliceMode = "end"
) -> tuple[Dim, Dim, Dim]:
    """The start, length and step of a slice of an axis of `size`."""
    step = max(-MAX_ELEMENTS, min(step, MAX_ELEMENTS))
    onward = MAX_ELEMENTS if step > 0 else -MAX_ELEMENTS
    start = _position(-onward if first is None else first, size)
    if last is not None and slice_mode == "size":
        stop = dims.maximum(start, 0) + _length(last, size)
    else:
        stop = _position(onward if last is None else last, size)
    low, high = (start, stop) if step > 0 else (stop + 1, start + 1)
    # This is `min(high, size) - max(low, 0)`, in the form that simplifies best.
    distance = dims.maximum(dims.minimum(high - low, high, size - low, size), 0)
    start = dims.maximum(start, 0) if step > 0 else dims.minimum(start, size - 1)
    return start, dims.ceil_divide(distance, abs(step)), step


def _is_far(bound: int) -> bool:
    return bound in _INT32_ENDS or abs(bound) >= MAX_ELEMENTS


def _position(bound: Dim, size: Dim) -> Dim:
    """A bound counted from the front. It may lie beyond either end."""
    if isinstance(bound, int) and _is_far(bound):
        return size if bound > 0 else -1
    return bound + size * is_positive(-bound)


def _length(stated: Dim, size: Dim) -> Dim:
    if isinstance(stated, int) and _is_far(stated):
        return size
    return dims.maximum(stated, size * is_positive(-stated))


@operator("slice_like")
def slice_like(x: Tensor, like: Tensor, *, axes: tuple[int, ...] | None = None) -> Tensor:
    """Cut `x` down to the sizes of `like` on `axes`, by default the leading ones that both have."""
    shape = x.shape
    for axis in normal_axes(range(min(x.rank, like.rank)) if axes is None else axes, x.rank):
        size = like.shape[normal_axis(axis, like.rank)]
        require_at_most(size, shape[axis], "cannot cut size ", shape[axis], " down to ", size)
        shape = replaced(shape, axis, size)
    return viewed_as(x, shape)


@operator("reverse")
def reverse(x: Tensor, *, axis: int = 0) -> Tensor:
    """The slices along `axis`, last first."""
    axis = normal_axis(axis, x.rank)
    return slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


@operator("roll")
def roll(x: Tensor, *, shift: Dim, axis: int = 0) -> Tensor:
    """Move the slices along `axis` up by `shift`; those that fall off the end come back in."""
    axis = normal_axis(axis, x.rank)
    size = dims.maximum(x.shape[axis], 1)
    if isinstance(shift, int) and abs(shift) > MAX_ELEMENTS:
        refuse(f"cannot shift by {shift}")
    return x.remap(x.shape, lambda *i: replaced(i, axis, (i[axis] - shift) % size))


@operator("sliding_window")
def sliding_window(
    x: Tensor, *, axis: int, window_shape: tuple[Dim, ...], strides: tuple[int, ...]
) -> Tensor:
    """Every window over the axes from `axis` on: first their positions, then their contents."""
    axis = normal_axis(axis, x.rank)
    if not len(window_shape) == len(strides) == x.rank - axis:
        refuse(f"needs a window size and a stride for each of {x.rank - axis} axes")
    if not all(1 <= stride <= MAX_ELEMENTS for stride in strides):
        refuse(f"needs strides from 1 to 2^48, found {list(strides)}")
    counts = []
    for size, window, stride in zip(x.shape[axis:], window_shape, strides, strict=True):
        require_at_most(0, window, "needs window sizes of at least 0, found ", window)
        require_at_most(window, size, "cannot fit a window of ", window, " in size ", size)
        counts.append((size - window) // stride + 1)
    shape = (*x.shape[:axis], *counts, *window_shape)
    require_sizes(shape)

    def index(*position: Dim) -> list[Dim]:
        windows = zip(position[axis : x.rank], strides, position[x.rank :], strict=True)
        return [*position[:axis], *(i * stride + tap for i, stride, tap in windows)]

    return x.remap(shape, index)


@operator("concatenate")
def concatenate(parts: tuple[Tensor, ...], *, axis: int = 0) -> Tensor:
    """The parts end to end along `axis`. Their other sizes must be equal."""
    same_dtype(*parts)
    if len({part.rank for part in parts}) > 1:
        refuse("needs parts of one rank")
    axis = normal_axis(axis, parts[0].rank)
    others = common_shape([replaced(part.shape, axis) for part in parts], "the other axes")
    return joined([viewed_as(p, inserted(others, axis, p.shape[axis])) for p in parts], axis)


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """`concatenate`, for parts that are known to fit."""
    return parts[0] if len(parts) == 1 else emit(movement.concat, *parts, axis=axis)


@operator("stack")
def stack(parts: tuple[Tensor, ...], *, axis: int = 0) -> Tensor:
    """Parts of one shape, side by side along a new `axis`."""
    same_dtype(*parts)
    shape = common_shape([part.shape for part in parts], "the parts")
    axis = normal_axis(axis, len(shape) + 1)
    return joined([viewed_as(p, shape).reshape(inserted(shape, axis, 1)) for p in parts], axis)


@operator("split")
def split(
    x: Tensor, *, indices_or_sections: int | tuple[Dim, ...], axis: int = 0
) -> tuple[Tensor, ...]:
    """A tuple of that many equal parts, or of the parts between the ascending indices listed."""
    axis = normal_axis(axis, x.rank)
    size = x.shape[axis]
    if isinstance(indices_or_sections, tuple):
        cuts = [0, *indices_or_sections, size]
        for start, stop in pairwise(cuts):
            require_at_most(start, stop, "needs indices that ascend from 0 to ", size)
    else:
        sections = indices_or_sections
        if not 1 <= sections <= _MAX_SECTIONS:
            refuse(f"needs from 1 to {_MAX_SECTIONS} sections, found {sections}")
        require([size % sections], "cannot split size ", size, f" into {sections} equal parts")
        cuts = [k * (size // sections) for k in range(sections + 1)]
    return tuple(slice_axis(x, axis, start, stop - start) for start, stop in pairwise(cuts))
