"""Recipes and formulas for pooling, computed from the list of each window's indices."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from twinvm.fuzz.operators.accuracy import total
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
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import Array, dtype_of, is_float, lowest

# For each position along an axis: the indices that it reads, and how many its average counts.
Axis: TypeAlias = list[tuple[list[int], int]]

_MOST_PIXELS = 4000


def _names(*kinds: str) -> list[str]:
    return [f"nn.{kind}_pool{rank}d" for kind in kinds for rank in (1, 2, 3)]


@recipe(*_names("max", "avg", "adaptive_max", "adaptive_avg", "global_max", "global_avg"))
def _pool_call(draw: Draw) -> Case:
    x, layout, sizes = draw_image(draw)
    lengths, name = [sizes[letter] for letter in space_of(layout)], draw.operator.name
    draw.assume(math.prod(lengths) <= _MOST_PIXELS)
    attributes: dict[str, Any] = {}
    if "adaptive" in name:
        size = [draw.choice(n, n // 2, draw.integer(1, 5)) for n in lengths]
        attributes["output_size"] = draw.choice(size, size, [draw.integer(1, 3)], [])
    elif "global" not in name:
        taps, attributes = draw_windows(draw, lengths)
        attributes |= {"pool_size": taps, "ceil_mode": draw.flag(0.3)}
        if "avg" in name:
            attributes["count_include_pad"] = draw.flag()
    out_layout = draw.choice("", "", "", shuffled(draw, layout))
    return draw.call(x, layout=layout, out_layout=out_layout, **attributes)


def _sliding(
    lengths: list[int],
    *,
    pool_size: Any,
    strides: Any,
    dilation: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool = False,
) -> list[Axis]:
    def axis(n: int, taps: int, stride: int, gap: int, side: tuple[int, int]) -> Axis:
        slack = (n + sum(side) - (taps - 1) * gap - 1) / stride
        starts = range((math.ceil if ceil_mode else math.floor)(slack) + 1)
        windows = [[i * stride - side[0] + k * gap for k in range(taps)] for i in starts]
        counted = range(-side[0], n + side[1]) if count_include_pad else range(n)
        return [([i for i in w if 0 <= i < n], sum(i in counted for i in w)) for w in windows]

    columns = (per_axis(each, len(lengths)) for each in (pool_size, strides, dilation))
    return list(map(axis, lengths, *columns, sides(padding, len(lengths))))


def _adaptive(lengths: list[int], *, output_size: Any = (1,)) -> list[Axis]:
    def axis(n: int, size: int) -> Axis:
        windows = [range(i * n // size, -(-(i + 1) * n // size)) for i in range(size)]
        return [(list(window), len(window)) for window in windows]

    return list(map(axis, lengths, per_axis(output_size or lengths, len(lengths))))


def _maximum(window: Array, count: int) -> Any:
    best = window.max(axis=0, initial=lowest(dtype_of(window)))
    if not is_float(window):
        return best
    has_positive_zero = ((window == 0) & ~np.signbit(window)).any(axis=0)
    return np.where(best == 0, np.where(has_positive_zero, 0.0, -0.0), best)


def _average(window: Array, count: int) -> Any:
    if is_float(window):
        return total(window, 0) / max(count, 1)
    exact = window.astype(object).sum(axis=0)
    return np.sign(exact) * (np.abs(exact) // max(count, 1))


def _average_size(window: Array, count: int) -> Any:
    # Sequential sums gather error with the square root of their length.
    return np.abs(window).sum(axis=0) / math.sqrt(max(count, 1)) if is_float(window) else 0


def _pool(
    reduce: Callable[[Array, int], Any],
    plan: Callable[..., list[Axis]],
    x: Array,
    *,
    layout: str,
    out_layout: str,
    **attributes: Any,
) -> Array:
    inner = f"{space_of(layout)}NC"
    x = rearranged(x, layout, inner)
    axes = plan(list(x.shape[:-2]), **attributes)
    result = np.empty((*map(len, axes), *x.shape[-2:]), x.dtype)
    for at, windows in zip(np.ndindex(result.shape[:-2]), itertools.product(*axes), strict=True):
        indices, counts = zip(*windows, strict=True)
        window = x[np.ix_(*indices)].reshape(math.prod(map(len, indices)), *x.shape[-2:])
        result[at] = reduce(window, math.prod(counts))
    return rearranged(result, inner, out_layout or layout)


for _plan, _prefixes in ((_sliding, [""]), (_adaptive, ["adaptive_", "global_"])):
    formula(*_names(*(f"{prefix}max" for prefix in _prefixes)))(partial(_pool, _maximum, _plan))
    formula(
        *_names(*(f"{prefix}avg" for prefix in _prefixes)),
        ulps=3,
        scale=partial(_pool, _average_size, _plan),
        edges=Edges.NONFINITE,
    )(partial(_pool, _average, _plan))


@recipe("image.dilation2d")
def _dilation_call(draw: Draw) -> Case:
    x, layout, sizes = draw_image(draw)
    taps, attributes = draw_windows(draw, [sizes["H"], sizes["W"]])
    attributes["dilations"] = attributes.pop("dilation")
    kernel, kernel_layout = (
        dict(zip("IHW", [sizes["C"], *taps], strict=True)),
        shuffled(draw, "IHW"),
    )
    weights = draw.tensor([kernel[letter] for letter in kernel_layout])
    return draw.call(x, weights, data_layout=layout, kernel_layout=kernel_layout, **attributes)


@formula("image.dilation2d", ulps=1)
def _dilate(
    x: Array,
    weights: Array,
    *,
    strides: Any,
    padding: Any,
    dilations: Any,
    data_layout: str,
    kernel_layout: str,
) -> Array:
    x = np.pad(rearranged(x, data_layout, "NHWC"), [(0, 0), *sides(padding, 2), (0, 0)])
    weights = rearranged(weights, kernel_layout, "HWI")
    axes = zip(x.shape[1:3], weights.shape, strides, dilations, strict=False)
    size = [len(range(0, n - (k - 1) * d, s)) for n, k, s, d in axes]
    taps = np.ndindex(weights.shape[:2])
    sums = [x[:, *tap_slices(tap, size, strides, dilations)] + weights[tap] for tap in taps]
    return rearranged(np.max(sums, 0), "NHWC", data_layout)
