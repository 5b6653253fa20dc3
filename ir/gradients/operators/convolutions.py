"""Convolutions and their transposes as operators. Each is again one of the two tuned primitives."""

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.operators.index_maps import padded, remapped, with_gaps
from twinvm.ir.nodes import Atom, tensor_type
from twinvm.ir.ops.library.nn.layouts import channels_last, space_letters
from twinvm.ir.types import TensorType


@attrs.frozen
class Geometry:
    """The attributes of `conv` and `conv_transpose`."""

    size: Shape
    padding: Shape
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    def reach(self, positions: Shape, weights: Atom) -> list[Dim]:
        """How far the last of that many windows extends past the padding at the start."""
        axes = zip(
            positions,
            tensor_type(weights).shape,
            self.strides,
            self.dilation,
            self.padding,
            strict=False,
        )
        return [
            (n - 1) * stride + (taps - 1) * gap + 1 - before
            for n, taps, stride, gap, before in axes
        ]

    def call(
        self, suffix: str, x: Atom, weights: Atom, after: list[Dim], code: Code, **more: object
    ) -> Atom:
        rank = len(self.size)
        return code.op(
            f"nn.conv{rank}d{suffix}",
            x,
            weights,
            strides=self.strides,
            padding=(*self.padding, *(dims.maximum(each, 0) for each in after)),
            dilation=self.dilation,
            groups=self.groups,
            data_layout=channels_last(rank),
            kernel_layout=f"{space_letters(rank)}IO",
            **more,
        )


def convolved(x: Atom, weights: Atom, geometry: Geometry, code: Code) -> Atom:
    space = tensor_type(x).shape[1:-1]
    after = [end - n for end, n in zip(geometry.reach(geometry.size, weights), space, strict=True)]
    result = code.opened(geometry.call("", x, weights, after, code))
    found = tensor_type(result).shape[1:-1]
    # More windows may fit than are wanted.
    widths = [(0, size - n) for size, n in zip(geometry.size, found, strict=True)]
    return padded(result, [(0, 0), *widths, (0, 0)], None, code)


def spread(x: Atom, weights: Atom, geometry: Geometry, code: Code) -> Atom:
    """`conv_transpose`, with `weights` of shape (*window, inputs, outputs per group)."""
    reach = geometry.reach(tensor_type(x).shape[1:-1], weights)
    after = [end - size for end, size in zip(reach, geometry.size, strict=True)]
    extra = tuple(dims.maximum(-each, 0) for each in after)
    result = geometry.call("_transpose", x, weights, after, code, output_padding=extra)
    (batch, *_), dtype = tensor_type(x).shape, tensor_type(x).dtype
    channels = tensor_type(weights).shape[-1] * geometry.groups
    return code.seen_as(result, TensorType((batch, *geometry.size, channels), dtype))


def swapped(x: Atom, code: Code) -> Atom:
    """With its last two axes exchanged."""
    rank = tensor_type(x).rank
    return code.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def by_input(weights: Atom, groups: int, code: Code) -> Atom:
    """From (*window, inputs per group, outputs) to (*window, inputs, outputs per group)."""
    if groups == 1:
        return weights
    *window, depth, outputs = tensor_type(weights).shape
    split, rank = code.reshape(weights, [*window, depth, groups, outputs // groups]), len(window)
    moved = code.transpose(split, [*range(rank), rank + 1, rank, rank + 2])
    return code.reshape(moved, [*window, groups * depth, outputs // groups])


def of_input(weights: Atom, dy: Atom, geometry: Geometry, code: Code) -> Atom:
    """The gradient of a convolution's input, whose sizes `geometry` has.

    Plain convolutions have kernels for few channels, which transposed ones lack. A stride becomes
    zeros between the elements of `dy`, and only for single channels is that worth the waste.
    """
    *window, depth, _ = tensor_type(weights).shape
    is_depthwise = depth == 1 and geometry.groups > 1
    if not (is_depthwise or set(geometry.strides) == {1}):
        return spread(dy, swapped(weights, code), geometry, code)
    for axis, stride in enumerate(geometry.strides):
        weights, dy = code.op("reverse", weights, axis=axis), with_gaps(dy, axis + 1, stride, code)
    axes = zip(window, geometry.dilation, geometry.padding, strict=True)
    margins = [(taps - 1) * gap - before for taps, gap, before in axes]
    if not all(dims.provably_at_most(0, each) for each in margins):
        dy = padded(dy, [(0, 0), *((each, 0) for each in margins), (0, 0)], None, code)
        margins = [0] * len(margins)
    plain = attrs.evolve(geometry, padding=tuple(margins), strides=(1,) * len(window))
    return convolved(dy, swapped(by_input(weights, geometry.groups, code), code), plain, code)


def of_weights(x: Atom, dy: Atom, window: Shape, geometry: Geometry, code: Code) -> Atom:
    """The gradient of a convolution's weights: `x` convolved with `dy`, summing over the batch."""
    (batch, *space, channels), groups = tensor_type(x).shape, geometry.groups
    rank, axes = len(space), range(1, len(space) + 1)
    if groups > 1 and channels == tensor_type(dy).shape[-1] == groups:
        return _of_depthwise_weights(x, dy, window, geometry, code)
    if groups == 1:
        across = code.transpose(x, [rank + 1, *axes, 0])
    else:
        split = code.reshape(x, [batch, *space, groups, channels // groups])
        moved = code.transpose(split, [rank + 2, *axes, rank + 1, 0])
        across = code.reshape(moved, [channels // groups, *space, groups * batch])
    dual = Geometry(window, geometry.padding, geometry.dilation, geometry.strides, groups)
    result = convolved(across, code.transpose(dy, [*axes, 0, rank + 1]), dual, code)
    return code.transpose(result, [*axes, 0, rank + 1])


def _of_depthwise_weights(x: Atom, dy: Atom, window: Shape, geometry: Geometry, code: Code) -> Atom:
    """Sums, which run across channels. A convolution would run across the one output of a group."""
    *places, channels = tensor_type(dy).shape
    shape, rank = (*places, *window, channels), len(window)
    item, *at, channel = dims.position_in(shape)
    axes = zip(at, at[rank:], geometry.strides, geometry.dilation, geometry.padding, strict=False)
    index = [
        item,
        *(k * stride + tap * gap - before for k, tap, stride, gap, before in axes),
        channel,
    ]
    windows = remapped(x, code.number(0, tensor_type(x).dtype), shape, index, code)
    terms = code.op("multiply", windows, code.reshape(dy, [*places, *[1] * rank, channels]))
    return code.reshape(code.op("sum", terms, axis=list(range(rank + 1))), [*window, 1, channels])
