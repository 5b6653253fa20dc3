"""Recipes and formulas for slicing, joining and splitting."""

from itertools import zip_longest
from typing import Any

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw, Operand, Sizes
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.ir.dtypes import Array


def slices(draw: Draw, x: Operand) -> dict[str, Any]:
    """Attributes for `strided_slice`, with lists of one length."""
    axes = draw.axes(x.rank, 1) if draw.flag() else None
    mode = draw.choice("end", "end", "size")
    begin, end, strides = [], [], []
    for axis in axes or range(draw.integer(1, x.rank)):
        size, stride = x.shape[axis], draw.choice(1, 1, 1, 2, 3, -1, -1, -2)
        low, high = draw.integer(0, size // 3), size - draw.integer(0, size // 3)
        bounds = [low, high] if stride > 0 or mode == "size" else [high, low]
        for k, bound in enumerate(bounds):
            anything = draw.integer(-size - 2, size + 2)
            far = draw.choice(2**31 - 1, -(2**31), 2**63 - 1)
            bounds[k] = draw.choice(bound, bound, bound, bound, bound - size, anything, far)
        begin.append(bounds[0])
        end.append(bounds[1])
        strides.append(stride)
    return {"begin": begin, "end": end, "strides": strides, "axes": axes, "slice_mode": mode}


@recipe("strided_slice")
def _slice_call(draw: Draw) -> Case:
    x = draw.data(1)
    attributes = slices(draw, x)
    if draw.flag(0.3):
        attributes[draw.choice("begin", "end", "strides")].pop()
    return draw.call(x, **attributes)


@formula("strided_slice", widens=False)
def strided_slice(
    x: Array, *, begin: Any, end: Any, strides: Any, axes: Sizes | None, slice_mode: str
) -> Array:
    for k, (first, last, step) in enumerate(zip_longest(begin, end, strides or ())):
        x = np.swapaxes(x, 0, axes[k] if axes else k)
        if slice_mode == "size":
            x = x[first:][: None if last is None or last < 0 else last]
        else:
            x = x[first:last:step]
        x = np.swapaxes(x, 0, axes[k] if axes else k)
    return x


@recipe("slice_like")
def _slice_like_call(draw: Draw) -> Case:
    x = draw.data(1)
    shape = [size - draw.integer(0, size // 2) for size in x.shape]
    if draw.flag():
        return draw.call(x, draw.tensor(shape[: draw.integer(1, x.rank)]), axes=None)
    return draw.call(x, draw.tensor(shape, "bool"), axes=draw.axes(x.rank, 1))


@formula("slice_like", widens=False)
def _slice_like(x: Array, like: Array, *, axes: Sizes | None) -> Array:
    for axis in axes or range(like.ndim):
        x = np.take(x, np.arange(like.shape[axis]), axis)
    return x


@recipe("reverse")
def _reverse_call(draw: Draw) -> Case:
    x = draw.data(1)
    return draw.call(x, axis=draw.axis(x.rank))


formula("reverse", widens=False)(lambda x, axis: np.flip(x, axis))


@recipe("roll")
def _roll_call(draw: Draw) -> Case:
    x = draw.data(1)
    return draw.call(x, shift=draw.integer(-9, 9), axis=draw.axis(x.rank))


formula("roll", widens=False)(lambda x, shift, axis: np.roll(x, shift, axis))


@recipe("sliding_window")
def _window_call(draw: Draw) -> Case:
    x = draw.data(1)
    axis = draw.integer(-min(x.rank, 2), -1)
    window = [min(size, draw.integer(1, 3)) for size in x.shape[axis:]]
    strides = [draw.integer(1, 3) for _ in window]
    return draw.call(x, axis=axis, window_shape=window, strides=strides)


@formula("sliding_window", widens=False)
def _sliding_window(x: Array, *, axis: int, window_shape: Sizes, strides: Sizes) -> Array:
    axes: Any = tuple(range(axis % x.ndim, x.ndim))
    bits = x.view(f"u{x.itemsize}")  # NumPy's stride tricks take only its own dtypes.
    windows = np.lib.stride_tricks.sliding_window_view(bits, window_shape, axes).view(x.dtype)
    return windows[(*[slice(None)] * axes[0], *(slice(None, None, step) for step in strides))]


@recipe("concatenate")
def _concatenate_call(draw: Draw) -> Case:
    parts = [draw.data(1)]
    shape, axis = list(parts[0].shape), draw.axis(parts[0].rank)
    for _ in range(draw.integer(0, 3)):
        shape[axis] = draw.integer(0, parts[0].shape[axis] + 2)
        parts.append(draw.tensor(shape))
    return draw.call(parts, axis=axis)


formula("concatenate", widens=False)(lambda parts, axis: np.concatenate(parts, axis))


@recipe("stack")
def _stack_call(draw: Draw) -> Case:
    x = draw.data()
    others = [draw.tensor(x.shape) for _ in range(draw.integer(0, 3))]
    return draw.call([x, *others], axis=draw.axis(x.rank + 1))


formula("stack", widens=False)(lambda parts, axis: np.stack(parts, axis))


@recipe("split")
def _split_call(draw: Draw) -> Case:
    x = draw.data(1)
    axis = draw.axis(x.rank)
    size = x.shape[axis]
    sections = draw.choice(*(k for k in range(1, 6) if size % k == 0))
    indices = sorted(draw.integer(0, size) for _ in range(draw.integer(0, 3)))
    return draw.call(x, indices_or_sections=sections if draw.flag() else indices, axis=axis)


@formula("split", widens=False)
def _split(x: Array, *, indices_or_sections: Any, axis: int) -> tuple[Array, ...]:
    return tuple(np.split(x, indices_or_sections, axis))
