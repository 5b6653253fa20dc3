"""Convolutions and their transposes as operators. Each is again one of the two tuned primitives."""

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.operators.index_maps import padded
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


def of_weights(x: Atom, dy: Atom, window: Shape, geometry: Geometry, code: Code) -> Atom:
    """The gradient of a convolution's weights: `x` convolved with `dy`, summing over the batch."""
    (batch, *space, channels), groups = tensor_type(x).shape, geometry.groups
    rank, axes = len(space), range(1, len(space) + 1)
    if groups == 1:
        across = code.transpose(x, [rank + 1, *axes, 0])
    else:
        split = code.reshape(x, [batch, *space, groups, channels // groups])
        moved = code.transpose(split, [rank + 2, *axes, rank + 1, 0])
        across = code.reshape(moved, [channels // groups, *space, groups * batch])
    dual = Geometry(window, geometry.padding, geometry.dilation, geometry.strides, groups)
    result = convolved(across, code.transpose(dy, [*axes, 0, rank + 1]), dual, code)
    return code.transpose(result, [*axes, 0, rank + 1])
