"""Convolutions and transposed convolutions, brought to the channels-last primitives."""

from collections.abc import Sequence

from twinvm.ir import dims
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import NUMERIC
from twinvm.ir.ops.checks import require, require_at_most, require_equal
from twinvm.ir.ops.library.nn.layouts import SPATIAL_RANKS, channels_last, relayout, space_letters
from twinvm.ir.ops.library.nn.products import as_factors
from twinvm.ir.ops.library.nn.windows import Window, per_axis, per_group, windows
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import require_sizes
from twinvm.ir.ops.tensor import Tensor, emit
from twinvm.ir.primitives import contraction
from twinvm.ir.primitives.primitive import Primitive


def convolve(x: Tensor, weights: Tensor, sliding: Sequence[Window], groups: int) -> Tensor:
    """Convolve channels-last `x` with `weights` of shape (*window, I, O)."""
    depth = per_group(x.shape[-1], groups, "input channels")
    weights = _with_multiplier_unfolded(weights, depth, groups)
    per_group(weights.shape[-1], groups, "output channels")
    size = [window.positions(n) for window, n in zip(sliding, x.shape[1:-1], strict=True)]
    return _contract(contraction.conv, x, weights, size, sliding, groups)


def convolve_transposed(
    x: Tensor, weights: Tensor, sliding: Sequence[Window], groups: int, extra: Sequence[Dim]
) -> Tensor:
    """The transpose of `convolve`. `weights` is (*window, input channels, outputs per group)."""
    *window, inputs, outputs = weights.shape
    require_equal(x.shape[-1], inputs, "input channels in the data and the weights")
    depth = per_group(inputs, groups, "input channels")
    rank = len(window)
    weights = (
        weights.reshape((*window, groups, depth, outputs))
        .transpose([*range(rank), rank + 1, rank, rank + 2])
        .reshape((*window, depth, groups * outputs))
        if groups > 1
        else weights
    )
    size = [
        (n - 1) * each.stride + each.extent - each.before - each.after + more
        for each, n, more in zip(sliding, x.shape[1:-1], extra, strict=True)
    ]
    for n in size:
        require_at_most(0, n, "has so much padding that its result would have size ", n)
    return _contract(contraction.conv_transpose, x, weights, size, sliding, groups)


def _with_multiplier_unfolded(weights: Tensor, depth: Dim, groups: int) -> Tensor:
    """Relay may give depthwise weights one O per channel, and the multiplier as I."""
    *window, inputs, outputs = weights.shape
    message = ("needs weights for ", depth, " input channels per group, found ", inputs)
    is_plain = inputs - depth
    if groups == 1:
        require([is_plain], *message)
        return weights
    is_depthwise = dims.maximum(
        depth - 1, 1 - depth, outputs - groups, groups - outputs, 1 - inputs
    )
    require([is_plain, is_depthwise], *message)
    if dims.bounds(is_depthwise)[0] > 0 or inputs == 1:
        return weights
    multiplier = dims.maximum(inputs, 1) // dims.maximum(depth, 1)
    return weights.remap(
        (*window, depth, outputs * multiplier),
        lambda *at: (*at[:-2], at[-2] + at[-1] % multiplier, at[-1] // multiplier),
    )


def _contract(
    primitive: Primitive,
    x: Tensor,
    weights: Tensor,
    size: Sequence[Dim],
    sliding: Sequence[Window],
    groups: int,
) -> Tensor:
    require_sizes([x.shape[0], *size, weights.shape[-1]])
    return emit(
        primitive,
        x,
        weights,
        size=tuple(size),
        padding=tuple(window.before for window in sliding),
        strides=tuple(window.stride for window in sliding),
        dilation=tuple(window.dilation for window in sliding),
        groups=groups,
    )


def _require_as_declared(
    result: Tensor, weights: Tensor, channels: Dim | None, kernel_size: Sequence[Dim] | None
) -> None:
    if channels is not None:
        require_equal(channels, result.shape[-1], "`channels` and output channels")
    if kernel_size is not None:
        declared = per_axis(kernel_size, weights.rank - 2, "kernel_size")
        for size, found in zip(declared, weights.shape[:-2], strict=True):
            require_equal(size, found, "`kernel_size` and window of the weights")


def _declare(rank: int) -> None:
    space, inner = space_letters(rank), channels_last(rank)

    @operator(f"nn.conv{rank}d", NUMERIC)
    def conv(
        x: Tensor,
        weights: Tensor,
        *,
        strides: tuple[int, ...] = (1,) * rank,
        padding: tuple[Dim, ...] = (0,) * rank,
        dilation: tuple[int, ...] = (1,) * rank,
        groups: int = 1,
        channels: Dim | None = None,
        kernel_size: tuple[Dim, ...] | None = None,
        data_layout: str = f"NC{space}",
        kernel_layout: str = f"OI{space}",
        out_layout: str = "",
        out_dtype: DTypeName | None = None,
    ) -> Tensor:
        """Cross-correlate `x` with `weights`.

        `padding` holds one value, one per axis, or every axis's start and then every end.
        Depthwise weights may have the channels as O and the multiplier as I.
        """
        dtype = out_dtype or x.dtype
        x = relayout(x, data_layout, inner)
        x, weights = as_factors(x, relayout(weights, kernel_layout, f"{space}IO"), out_dtype)
        sliding = windows(weights.shape[:rank], strides, dilation, padding)
        result = convolve(x, weights, sliding, groups)
        _require_as_declared(result, weights, channels, kernel_size)
        return relayout(result.cast(dtype), inner, out_layout or data_layout)

    @operator(f"nn.conv{rank}d_transpose", NUMERIC)
    def conv_transpose(
        x: Tensor,
        weights: Tensor,
        *,
        strides: tuple[int, ...] = (1,) * rank,
        padding: tuple[Dim, ...] = (0,) * rank,
        output_padding: tuple[Dim, ...] = (0,) * rank,
        dilation: tuple[int, ...] = (1,) * rank,
        groups: int = 1,
        channels: Dim | None = None,
        kernel_size: tuple[Dim, ...] | None = None,
        data_layout: str = f"NC{space}",
        kernel_layout: str = f"IO{space}",
        out_layout: str = "",
        out_dtype: DTypeName | None = None,
    ) -> Tensor:
        """The transpose of a convolution: each element of `x` spreads over a window.

        I is all the input channels and O the outputs per group. `padding` is cut from the
        result, and `output_padding` lengthens its end.
        """
        dtype = out_dtype or x.dtype
        x = relayout(x, data_layout, inner)
        x, weights = as_factors(x, relayout(weights, kernel_layout, f"{space}IO"), out_dtype)
        sliding = windows(weights.shape[:rank], strides, dilation, padding)
        extra = per_axis(output_padding, rank, "output_padding", least=0)
        result = convolve_transposed(x, weights, sliding, groups, extra)
        _require_as_declared(result, weights, channels, kernel_size)
        return relayout(result.cast(dtype), inner, out_layout or data_layout)


for _rank in SPATIAL_RANKS:
    _declare(_rank)
