"""Recipes and formulas for convolutions, computed one tap at a time."""

import math
from typing import Any

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.library.nn.layouts import (
    draw_image,
    draw_windows,
    per_axis,
    rearranged,
    shuffled,
    sides,
    space_of,
    tap_slices,
)
from twinvm.fuzz.operators.library.nn.products import (
    LONGEST_CHAIN,
    bilinear_formula,
    draw_out_dtype,
)
from twinvm.fuzz.operators.registry import recipe
from twinvm.ir.dtypes import Array

_FORWARD = [f"nn.conv{rank}d" for rank in (1, 2, 3)]
_TRANSPOSED = [f"{name}_transpose" for name in _FORWARD]
_MOST_WORK = 10**7


@recipe(*_FORWARD, *_TRANSPOSED)
def _convolution_call(draw: Draw) -> Case:
    x, layout, sizes = draw_image(draw)
    space, channels = space_of(layout), sizes["C"]
    lengths = [sizes[letter] for letter in space]
    taps, attributes = draw_windows(draw, lengths)
    divisors = [n for n in (2, 3, channels, channels) if n and channels % n == 0]
    groups = draw.choice(1, *divisors) if draw.flag() else 1
    depth = channels // groups
    width = draw.choice(1, 1, 2) if groups == channels > 1 else draw.extent()
    chain = math.prod(taps) * depth
    draw.assume(chain <= LONGEST_CHAIN and math.prod([*x.shape, *taps, width]) <= _MOST_WORK)

    kernel = dict(zip(space, taps, strict=True), I=depth, O=groups * width)
    if draw.operator.name in _TRANSPOSED:
        kernel |= {"I": channels, "O": width}
        extra = attributes["output_padding"] = [draw.choice(0, 0, 1, 2) for _ in space]
        size = _transposed_size(lengths, taps, attributes["strides"], attributes["dilation"])
        cut = map(sum, sides(attributes["padding"], len(space)))
        draw.assume(all(n + more >= less for n, more, less in zip(size, extra, cut, strict=True)))
    elif groups == channels > 1 and draw.flag():
        kernel |= {"I": width, "O": channels}
    kernel_layout = draw.choice(f"OI{space}", f"{space}IO", shuffled(draw, f"{space}IO"))
    if draw.flag(0.3):
        attributes |= {"channels": groups * width, "kernel_size": taps}
    return draw.call(
        x,
        draw.tensor([kernel[letter] for letter in kernel_layout]),
        groups=groups,
        data_layout=layout,
        kernel_layout=kernel_layout,
        out_layout=draw.choice("", "", "", shuffled(draw, layout)),
        **attributes,
        **draw_out_dtype(draw),
    )


def _transposed_size(lengths: Any, taps: Any, strides: Any, dilation: Any) -> list[int]:
    steps = per_axis(strides, len(taps)), per_axis(dilation, len(taps))
    axes = zip(lengths, taps, *steps, strict=True)
    return [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes]


def _mix(x: Array, weights: Array, groups: int) -> Array:
    """Channels-last `x` through one (inputs, outputs) matrix for each group."""
    parts = np.split(x, groups, axis=-1)
    return np.concatenate(list(map(np.matmul, parts, weights)), axis=-1)


@bilinear_formula(*_FORWARD)
def _convolve(
    x: Array,
    weights: Array,
    *,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str,
    **_: Any,
) -> Array:
    space = space_of(data_layout)
    x = rearranged(x, data_layout, f"N{space}C")
    weights = rearranged(weights, kernel_layout, f"{space}OI")
    taps, depth = weights.shape[:-2], x.shape[-1] // groups
    width = weights.shape[-1] if weights.shape[-1] != depth else weights.shape[-2] // groups
    weights = weights.reshape(*taps, groups, width, depth).mT
    steps = per_axis(strides, len(space)), per_axis(dilation, len(space))
    read = list(map(_places_read, x.shape[1:-1], taps, sides(padding, len(space)), *steps))
    x = np.pad(x, [(0, 0), *[(0, 1)] * len(space), (0, 0)])
    result = np.zeros((len(x), *map(len, read), groups * width), x.dtype)
    for tap in np.ndindex(taps):
        places: Any = np.ix_(*(each[:, at] for each, at in zip(read, tap, strict=True)))
        result += _mix(x[:, *places], weights[tap], groups)
    return rearranged(result, f"N{space}C", out_layout or data_layout)


def _places_read(length: int, taps: int, border: Any, stride: int, dilation: int) -> Array:
    """By window and tap. All the padding, which may be vast, is one zero at `length`."""
    starts = np.arange(-border[0], length + border[1] - (taps - 1) * dilation, stride)
    places = starts[:, None] + np.arange(taps) * dilation
    return np.where((places >= 0) & (places < length), places, length)


@bilinear_formula(*_TRANSPOSED)
def _spread(
    x: Array,
    weights: Array,
    *,
    strides: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str,
    **_: Any,
) -> Array:
    space = space_of(data_layout)
    x = rearranged(x, data_layout, f"N{space}C")
    weights = rearranged(weights, kernel_layout, f"{space}IO")
    *taps, inputs, width = weights.shape
    weights = weights.reshape(*taps, groups, inputs // groups, width)
    lengths = x.shape[1:-1]
    size = np.add(_transposed_size(lengths, taps, strides, dilation), output_padding)
    result = np.zeros((len(x), *size, groups * width), x.dtype)
    for tap in np.ndindex(*taps):
        result[:, *tap_slices(tap, lengths, strides, dilation)] += _mix(x, weights[tap], groups)
    cuts = zip(size, sides(padding, len(space)), strict=True)
    result = result[:, *(slice(before, n - after) for n, (before, after) in cuts)]
    return rearranged(result, f"N{space}C", out_layout or data_layout)
