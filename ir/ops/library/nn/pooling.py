"""Pooling. Each window is folded in row-major order, and padding never changes its maximum.

A window that holds no element has the average 0, and the dtype's lowest value as its maximum.
"""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import ALL, NUMERIC
from twinvm.ir.ops.checks import refuse
from twinvm.ir.ops.library.nn.layouts import (
    SPATIAL_RANKS,
    relayout,
    space_letters,
    spatial_axes,
    spread,
)
from twinvm.ir.ops.library.nn.windows import Window, per_axis, windows
from twinvm.ir.ops.library.reductions import average, fold_over
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import conformed, is_positive, require_sizes
from twinvm.ir.ops.stand_ins import replaceable
from twinvm.ir.ops.tensor import Operand, Tensor, iota, same_dtype

Kind: TypeAlias = Literal["max", "avg"]

_FEW_TAPS = 16
"""A window of no more keeps its static size on an axis of any length."""


@attrs.frozen
class PooledAxis:
    """How one axis is pooled down to `size` positions of `taps` taps each."""

    axis: int
    size: Dim
    taps: Dim
    source: Callable[[Dim, Dim], Dim]
    """The index that a position's tap reads, which is out of range for a tap on no element."""
    count: Callable[[Dim], Dim]
    """How many taps a position's average counts."""


def sliding(
    axis: int, length: Dim, window: Window, ceil_mode: bool = False, counts_padding: bool = False
) -> PooledAxis:
    low, high = (-window.before, length + window.after) if counts_padding else (0, length)
    counts_all = not ceil_mode and (low, high) == (-window.before, length + window.after)
    size = window.positions(length, overhang=ceil_mode)
    # Padding changes no sum or maximum, so a window that dwarfs the axis is cut down to fit it.
    fitting = dims.maximum(dims.ceil_divide(length, window.dilation), _FEW_TAPS)
    taps = dims.minimum(window.taps, fitting)

    def source(position: Dim, tap: Dim) -> Dim:
        start = window.start(position)
        if taps != window.taps:
            on_padding = dims.maximum(dims.ceil_divide(-start, window.dilation), 0)
            tap += dims.minimum(on_padding, window.taps - taps)
        return start + tap * window.dilation

    def count(position: Dim) -> Dim:
        return window.taps if counts_all else window.taps_within(position, low, high)

    return PooledAxis(axis, size, taps, source, count)


def adaptive(axis: int, length: Dim, size: Dim) -> PooledAxis:
    parts = dims.maximum(size, 1)
    unevenness = is_positive(length % parts)

    def start(position: Dim) -> Dim:
        return position * length // parts

    def count(position: Dim) -> Dim:
        return dims.ceil_divide((position + 1) * length, parts) - start(position)

    def source(position: Dim, tap: Dim) -> Dim:
        is_spare = unevenness * is_positive(tap + 1 - count(position))
        return start(position) + tap + is_spare * length

    return PooledAxis(axis, size, dims.ceil_divide(length, parts) + unevenness, source, count)


def over_windows(x: Tensor, pooled: Sequence[PooledAxis], fill: Operand) -> Tensor:
    """The result's axes, followed by one axis of taps for each pooled axis."""

    def index(*position: Dim) -> list[Dim]:
        source = list(position[: x.rank])
        for each, tap in zip(pooled, position[x.rank :], strict=True):
            source[each.axis] = each.source(position[each.axis], tap)
        return source

    taps = [each.taps for each in pooled]
    require_sizes([*(each.size for each in pooled), *taps])
    return x.remap((*_pooled_shape(x, pooled), *taps), index, fill)


@replaceable
def maxima(x: Tensor, pooled: Sequence[PooledAxis]) -> Tensor:
    taps = range(x.rank, x.rank + len(pooled))
    return fold_over(over_windows(x, pooled, dtypes.lowest(x.dtype)), taps, "maximum")


def pool(kind: Kind, x: Tensor, pooled: Sequence[PooledAxis]) -> Tensor:
    if kind == "max":
        return maxima(x, pooled)
    taps = range(x.rank, x.rank + len(pooled))

    def total(part: Tensor) -> Tensor:
        return fold_over(over_windows(part, pooled, 0), taps, "add")

    return average(total, window_counts(x, pooled), x)


def window_counts(x: Tensor, pooled: Sequence[PooledAxis]) -> Operand:
    """What each window's sum is divided by: one number where that is the same for all."""

    def count(*position: Dim) -> Dim:
        counts = (each.count(at) for each, at in zip(pooled, position, strict=True))
        return dims.maximum(dims.product(counts), 1)

    anywhere = [dims.axis_index(k) for k in range(len(pooled))]
    if count(*anywhere) == count(*[0] * len(pooled)):
        return count(*anywhere)
    counts = iota([each.size for each in pooled], count)
    counts = counts.cast(x.dtype) if x.dtype in dtypes.FLOAT else counts
    return spread(counts, [each.axis for each in pooled], _pooled_shape(x, pooled))


def _pooled_shape(x: Tensor, pooled: Sequence[PooledAxis]) -> Shape:
    sizes = {each.axis: each.size for each in pooled}
    return tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape))


def _declare_sliding(rank: int) -> None:
    def slide(
        kind: Kind, x: Tensor, layout: str, along: list[Window], ceil_mode: bool, padding: bool
    ) -> Tensor:
        pairs = zip(spatial_axes(x, layout, rank), along, strict=True)
        return pool(
            kind, x, [sliding(k, x.shape[k], each, ceil_mode, padding) for k, each in pairs]
        )

    @operator(f"nn.max_pool{rank}d", widens=True)
    def max_pool(
        x: Tensor,
        *,
        pool_size: tuple[Dim, ...],
        strides: tuple[int, ...] = (1,) * rank,
        dilation: tuple[int, ...] = (1,) * rank,
        padding: tuple[Dim, ...] = (0,) * rank,
        layout: str = f"NC{space_letters(rank)}",
        out_layout: str = "",
        ceil_mode: bool = False,
    ) -> Tensor:
        """The maximum of each window. With `ceil_mode`, the last may overhang the padding."""
        along = windows(per_axis(pool_size, rank, "pool_size"), strides, dilation, padding)
        result = slide("max", x, layout, along, ceil_mode, False)
        return relayout(result, layout, out_layout or layout)

    @operator(f"nn.avg_pool{rank}d", NUMERIC, widens=True)
    def avg_pool(
        x: Tensor,
        *,
        pool_size: tuple[Dim, ...],
        strides: tuple[int, ...] = (1,) * rank,
        dilation: tuple[int, ...] = (1,) * rank,
        padding: tuple[Dim, ...] = (0,) * rank,
        layout: str = f"NC{space_letters(rank)}",
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Tensor:
        """The average of each window. Integers do not overflow, and truncate toward zero.

        `count_include_pad` counts the padding, but never the overhang that `ceil_mode` allows.
        """
        along = windows(per_axis(pool_size, rank, "pool_size"), strides, dilation, padding)
        result = slide("avg", x, layout, along, ceil_mode, count_include_pad)
        return relayout(result, layout, out_layout or layout)


def _declare_adaptive(kind: Kind, rank: int) -> None:
    accepts, noun = (ALL, "maximum") if kind == "max" else (NUMERIC, "average")
    default_layout = f"NC{space_letters(rank)}"

    @operator(f"nn.adaptive_{kind}_pool{rank}d", accepts, widens=True)
    def adaptive_pool(
        x: Tensor,
        *,
        output_size: tuple[Dim, ...] | None = None,
        layout: str = default_layout,
        out_layout: str = "",
    ) -> Tensor:
        axes = spatial_axes(x, layout, rank)
        lengths = [x.shape[axis] for axis in axes]
        sizes = per_axis(output_size, rank, "output_size", least=0) if output_size else lengths
        result = pool(kind, x, list(map(adaptive, axes, lengths, sizes)))
        return relayout(result, layout, out_layout or layout)

    @operator(f"nn.global_{kind}_pool{rank}d", accepts, widens=True)
    def global_pool(x: Tensor, *, layout: str = default_layout, out_layout: str = "") -> Tensor:
        return adaptive_pool(x, output_size=(1,), layout=layout, out_layout=out_layout)

    global_pool.__doc__ = f"The {noun} over the spatial axes, which stay, with size 1."
    adaptive_pool.__doc__ = (
        f"Position i is the {noun} from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`."
    )


for _rank in SPATIAL_RANKS:
    _declare_sliding(_rank)
    _declare_adaptive("max", _rank)
    _declare_adaptive("avg", _rank)


@operator("image.dilation2d", NUMERIC, widens=True)
def dilation2d(
    x: Tensor,
    weights: Tensor,
    *,
    strides: tuple[int, ...] = (1, 1),
    padding: tuple[Dim, ...] = (0, 0),
    dilations: tuple[int, ...] = (1, 1),
    data_layout: str = "NCHW",
    kernel_layout: str = "IHW",
    out_dtype: DTypeName | None = None,
) -> Tensor:
    """The maximum of each window plus its channel's `weights`. The padding is 0, as in TVM."""
    same_dtype(x, weights)
    dtype = x.dtype if out_dtype is None else out_dtype
    if (dtype in dtypes.FLOAT) != (x.dtype in dtypes.FLOAT) or dtype == "bool":
        refuse(f"cannot give {dtype} from operands of dtype {x.dtype}")
    x, weights = relayout(x, data_layout, "NHWC"), relayout(weights, kernel_layout, "IHW")
    weights = conformed(weights, (x.shape[3], *weights.shape[1:]), "`weights`")
    down, across = windows(weights.shape[1:], strides, dilations, padding)
    n, height, width, _ = x.shape
    shape = (n, down.positions(height), across.positions(width), *weights.shape)
    require_sizes(shape)

    def index(n: Dim, i: Dim, j: Dim, c: Dim, u: Dim, v: Dim) -> list[Dim]:
        return [n, down.start(i) + u * down.dilation, across.start(j) + v * across.dilation, c]

    wide = dtypes.computed_in(dtype) if dtype in dtypes.FLOAT else dtype
    sums = x.cast(wide).remap(shape, index, 0) + weights.cast(wide)
    return relayout(fold_over(sums, [4, 5], "maximum").cast(dtype), "NHWC", data_layout)
