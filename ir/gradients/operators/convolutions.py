"""Convolutions and their transposes as operators. Each is again one of the two tuned primitives."""

from collections.abc import Callable, Sequence

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.operators.index_maps import MOST_OVERLAPS, padded, remapped, transposed
from twinvm.ir.nodes import Atom, tensor_type
from twinvm.ir.ops.library.nn.layouts import SPATIAL_RANKS, channels_last, space_letters
from twinvm.ir.types import TensorType

_FEW_CHANNELS = 4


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
    fitting = tuple(dims.maximum(size, 1) for size in geometry.size)  # One window always must.
    after = [end - n for end, n in zip(geometry.reach(fitting, weights), space, strict=True)]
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


def _is_short(window: Sequence[Dim], geometry: Geometry, axis: int) -> bool:
    """Whether few enough windows overlap along `axis` for all of them to be written out."""
    extent = (window[axis] - 1) * geometry.dilation[axis] + 1
    return dims.provably_at_most(extent, MOST_OVERLAPS * geometry.strides[axis])


def of_input(weights: Atom, dy: Atom, geometry: Geometry, code: Code) -> Atom:
    """The gradient of a convolution's input, whose sizes `geometry` has."""
    *window, depth, _ = tensor_type(weights).shape
    are_short = all(_is_short(window, geometry, axis) for axis in range(len(window)))
    if geometry.groups == 1 and dims.provably_at_most(depth, _FEW_CHANNELS) and are_short:
        return _of_few_channels(weights, dy, geometry, code)
    if set(geometry.strides) != {1}:
        return spread(dy, swapped(weights, code), geometry, code)
    for axis in range(len(window)):  # A plain convolution need not pause between taps.
        weights = code.op("reverse", weights, axis=axis)
    axes = zip(window, geometry.dilation, geometry.padding, strict=True)
    margins = [(taps - 1) * gap - before for taps, gap, before in axes]
    if not all(dims.provably_at_most(0, each) for each in margins):
        dy = padded(dy, [(0, 0), *((each, 0) for each in margins), (0, 0)], None, code)
        margins = [0] * len(margins)
    plain = attrs.evolve(geometry, padding=tuple(margins))
    return convolved(dy, swapped(by_input(weights, geometry.groups, code), code), plain, code)


def _of_few_channels(weights: Atom, dy: Atom, geometry: Geometry, code: Code) -> Atom:
    """They would not fill a vector. So a product gives every window, and those are added up."""
    (*window, depth, outputs), (batch, *places, _) = (
        tensor_type(weights).shape,
        tensor_type(dy).shape,
    )
    rank = len(window)
    taps = code.reshape(weights, [dims.product((*window, depth)), outputs])
    pixels = swapped(code.reshape(dy, [dims.product((batch, *places)), outputs]), code)
    shape = (*window, depth, batch, *places)
    windows = code.reshape(code.op("matmul", taps, pixels), shape)
    windows = code.transpose(windows, [*range(rank + 1, len(shape)), *range(rank + 1)])
    item, *at, channel = dims.position_in(tensor_type(windows).shape)
    axes = zip(at, at[rank:], geometry.strides, geometry.dilation, geometry.padding, strict=False)
    read = [k * stride + tap * gap - before for k, tap, stride, gap, before in axes]
    own = TensorType((batch, *geometry.size, depth), tensor_type(dy).dtype)
    total = transposed(windows, own.shape, True, [item, *read, channel], code)
    return (total and total.dense) or code.zeros(own)


def of_weights(x: Atom, dy: Atom, window: Shape, geometry: Geometry, code: Code) -> Atom:
    """The gradient of a convolution's weights: `x` convolved with `dy`, summing over the batch."""
    groups, last = geometry.groups, len(window) - 1
    dual = Geometry(window, geometry.padding, geometry.dilation, geometry.strides, groups)
    if groups > 1 and dims.provably_at_most(tensor_type(dy).shape[-1], _FEW_CHANNELS * groups):
        method, unfolds = _across_groups, len(window) + 1 not in SPATIAL_RANKS
    else:
        # A stride breaks a row of `x` into runs no longer than the batch.
        method, unfolds = _across_outputs, groups == 1 and geometry.strides[last] != 1
    if unfolds and _is_short(window, geometry, last):
        return _with_rows_unfolded(method, x, dy, dual, code)
    return (_across_outputs if unfolds else method)(x, dy, dual, code)


def _across_outputs(x: Atom, dy: Atom, dual: Geometry, code: Code) -> Atom:
    """The batch and the channels exchange their parts."""
    (batch, *space, channels), groups = tensor_type(x).shape, dual.groups
    rank, axes = len(space), range(1, len(space) + 1)
    if not rank:
        return code.op("matmul", swapped(x, code), dy)
    if groups == 1:
        across = code.transpose(x, [rank + 1, *axes, 0])
    else:
        split = code.reshape(x, [batch, *space, groups, channels // groups])
        moved = code.transpose(split, [rank + 2, *axes, rank + 1, 0])
        across = code.reshape(moved, [channels // groups, *space, groups * batch])
    result = convolved(across, code.transpose(dy, [*axes, 0, rank + 1]), dual, code)
    return code.transpose(result, [*axes, 0, rank + 1])


def _across_groups(x: Atom, dy: Atom, dual: Geometry, code: Code) -> Atom:
    """For groups of few outputs. With the batch as one more axis of space, it is depthwise."""
    (*places, channels), (*taps, outputs) = tensor_type(x).shape, tensor_type(dy).shape
    depth, rank = channels // dual.groups, len(places)
    split = code.reshape(x, [*places, dual.groups, depth])
    across = code.transpose(split, [rank + 1, *range(rank + 1)])
    longer = Geometry(
        (1, *dual.size), (0, *dual.padding), (1, *dual.strides), (1, *dual.dilation), dual.groups
    )
    result = convolved(across, code.reshape(dy, [*taps, 1, outputs]), longer, code)
    result = code.reshape(result, [depth, *dual.size, outputs])
    return code.transpose(result, [*range(1, rank), 0, rank])


def _with_rows_unfolded(
    method: Callable[[Atom, Atom, Geometry, Code], Atom],
    x: Atom,
    dy: Atom,
    dual: Geometry,
    code: Code,
) -> Atom:
    """`method` with one axis less: its positions join the batch, and its taps the channels."""
    (batch, *outer, _, channels), (_, *places, length, outputs) = (
        tensor_type(each).shape for each in (x, dy)
    )
    rank, taps, depth = len(dual.size), dual.size[-1], channels // dual.groups
    shape = (batch, length, *outer, taps, channels)
    item, k, *at, tap, channel = dims.position_in(shape)
    read = k * dual.dilation[-1] + tap * dual.strides[-1] - dual.padding[-1]
    x = remapped(x, code.number(0, tensor_type(x).dtype), shape, [item, *at, read, channel], code)
    if dual.groups > 1:
        x = code.reshape(x, [*shape[:-1], dual.groups, depth])
        x = code.transpose(x, [*range(rank + 1), rank + 2, rank + 1, rank + 3])
    dy = code.transpose(dy, [0, rank, *range(1, rank), rank + 1])
    shorter = Geometry(
        dual.size[:-1], dual.padding[:-1], dual.strides[:-1], dual.dilation[:-1], dual.groups
    )
    x = code.reshape(x, [batch * length, *outer, taps * channels])
    result = method(x, code.reshape(dy, [batch * length, *places, outputs]), shorter, code)
    return code.reshape(result, [*dual.size, depth, outputs])
