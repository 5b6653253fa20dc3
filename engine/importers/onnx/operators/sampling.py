"""Operators that read images between their pixels, and the one that picks among boxes."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

from twinvm.importers.bindings import tensor_of
from twinvm.importers.formulas import along, cast, merged_from, moved, reshaped, widened
from twinvm.importers.onnx.loops import Step, loop
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.elementwise import as_real
from twinvm.importers.onnx.operators.resize import cubic_weight
from twinvm.importers.onnx.operators.windows import kernel_of, stated_windows
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

Taps = list[tuple[Expr, Expr]]
"""Along one axis, the whole coordinates to read and the weight of each."""


def _taps(at: Expr, method: str) -> Taps:
    if method == "nearest":
        return [(op.rint(at), op.ones_like(at))]
    whole = op.floor(at)
    if method == "linear":
        return [(whole, 1 - (at - whole)), (whole + 1, at - whole)]
    return [(whole + k, cubic_weight(abs(whole + k - at), -0.75)) for k in (-1, 0, 1, 2)]


def _weighted(x: Expr, taps: Sequence[Taps]) -> list[Expr]:
    """Each tap's share, for `x` of (batch, channels, *space) and coordinates of (batch, ...).

    The shares are (batch, channels, ...). Outside the image, they are 0.
    """
    pixels = merged_from(x, 2)
    shares = []
    for corner in product(*taps):
        index, inside = const(0, "int64"), const(True)
        for (whole, _), size in zip(corner, x.shape[2:], strict=True):
            place = cast(whole, "int64")
            index, inside = index * tensor_of(size) + place, inside & _within(place, size)
        weight = cast(reduce(op.multiply, (each for _, each in corner)), x.dtype)
        read = op.take(pixels, index, axis=2, batch_dims=1) * op.expand_dims(weight, 1)
        shares.append(op.where(op.expand_dims(inside, 1), read, 0))
    return shares


def _within(place: Expr, size: Dim) -> Expr:
    return (place >= 0) & (place < tensor_of(size))


def _columns(x: Expr, count: int) -> list[Expr]:
    """The slices of `x` along its last axis."""
    return [op.squeeze(each, -1) for each in op.split(x, count, -1)]


@converts("GridSample")
def _grid_sample(node: Node, x: Expr, grid: Expr) -> Expr:
    method = node["mode"].removeprefix("bi")
    margin = 0.0 if node["align_corners"] else 0.5

    def axis_taps(unit: Expr, size: Dim) -> Taps:
        last = cast(tensor_of(size - 1), unit.dtype)
        span = last + 2 * margin

        def padded(at: Expr) -> Expr:
            if node["padding_mode"] == "reflection":
                at = op.where(span > 0, span - abs((at + margin) % (2 * span) - span) - margin, 0)
            return at if node["padding_mode"] == "zeros" else op.minimum(op.maximum(at, 0), last)

        at = (unit + 1) / 2 * span - margin
        if method == "linear":
            return _taps(padded(at), method)
        return [(padded(whole), weight) for whole, weight in _taps(at, method)]

    units = _columns(widened(grid), len(x.shape) - 2)[::-1]
    shares = _weighted(as_real(x), list(map(axis_taps, units, x.shape[2:])))
    return cast(reduce(op.add, shares), x.dtype)


@converts("AffineGrid")
def _affine_grid(node: Node, theta: Expr, size: Expr) -> Expr:
    _, _, *space = node.sizes(size)
    transform = widened(theta)
    units = [op.ones(space, transform.dtype)]
    for axis, length in enumerate(space):
        steps = op.iota(space, axis, transform.dtype) * 2
        if node["align_corners"]:
            units.append(steps / cast(tensor_of(dims.maximum(length - 1, 1)), steps.dtype) - 1)
        else:
            units.append((steps + 1) / cast(tensor_of(length), steps.dtype) - 1)
    points = reshaped(op.stack(units[::-1], -1), [dims.product(space), len(units)])
    grid = points @ moved(transform, 1, 2)
    return cast(reshaped(grid, [theta.shape[0], *space, len(space)]), theta.dtype)


@converts("DeformConv")
def _deformable_convolution(
    node: Node,
    x: Expr,
    weights: Expr,
    offsets: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
) -> Expr:
    (batch, channels, *space), outputs, kernel = x.shape, weights.shape[0], kernel_of(node, weights)
    rank, sizes, parts, groups = len(space), offsets.shape[2:], node["offset_group"], node["group"]
    shifts = reshaped(offsets, [batch * parts, *kernel, rank, *sizes])
    taps = []
    for k, window in enumerate(stated_windows(node, kernel)):
        tap, position = (op.iota([*kernel, *sizes], axis, "int64") for axis in (k, rank + k))
        base = position * window.stride + tap * window.dilation - tensor_of(window.before)
        shift = widened(op.take(shifts, k, axis=rank + 1))
        taps.append(_taps(cast(base, shift.dtype) + shift, "linear"))
    planes = reshaped(widened(x), [batch * parts, channels // parts, *space])
    patches = reduce(op.add, _weighted(planes, taps))
    if mask is not None:
        patches *= reshaped(widened(mask), [batch * parts, 1, *kernel, *sizes])
    depth = dims.product(weights.shape[1:])
    filters = reshaped(widened(weights), [groups, outputs // groups, depth])
    result = filters @ reshaped(patches, [batch, groups, depth, dims.product(sizes)])
    result = cast(reshaped(result, [batch, outputs, *sizes]), x.dtype)
    return result if bias is None else op.nn.bias_add(result, bias)


@converts("RoiAlign")
def _roi_align(node: Node, x: Expr, regions: Expr, images: Expr) -> Expr:
    is_centred = node["coordinate_transformation_mode"] == "half_pixel"
    corners = node.bind(widened(regions) * node["spatial_scale"] - 0.5 * is_centred)
    bins = node["output_height"], node["output_width"]
    if regions.shape[0] == 0:
        return op.zeros([0, x.shape[1], *bins], x.dtype)

    def axis_taps(start: Expr, end: Expr, axis: int) -> Taps:
        """Of shape (1, bins, samples, 1, 1) for rows, and (1, 1, 1, bins, samples) for columns."""
        width = (end - start if is_centred else op.maximum(end - start, 1)) / bins[axis]
        (count,) = (
            [node["sampling_ratio"]]
            if node["sampling_ratio"]
            else node.sizes(op.maximum(op.ceil(width), 0))
        )
        shape = [1, bins[0], count, 1, 1] if axis == 0 else [1, 1, 1, bins[1], count]
        cell, sample = (op.iota(shape, 2 * axis + k, start.dtype) for k in (1, 2))
        at = start + (cell + (sample + 0.5) / cast(tensor_of(count), start.dtype)) * width
        size = cast(tensor_of(x.shape[2 + axis]), at.dtype)
        near = op.where((at < -1) | (at > size), -2, op.minimum(op.maximum(at, 0), size - 1))
        return _taps(near, "linear")

    def pooled(index: Expr) -> Step:
        left, top, right, bottom = _columns(op.take(corners, index, axis=0), 4)
        image = op.take(x, op.take(images, op.reshape(index, [1])), axis=0, mode="fast")
        shares = _weighted(widened(image), [axis_taps(top, bottom, 0), axis_taps(left, right, 1)])
        samples = tensor_of(dims.product(shares[0].shape[3::2]))
        if node["mode"] == "max":
            result = op.max(reduce(op.maximum, shares), [0, 3, 5])
        else:
            result = op.mean(reduce(op.add, shares), [0, 3, 5])
        return Step([], [cast(op.where(samples > 0, result, 0), x.dtype)])

    return loop(node.bindings, regions.shape[0], [], pooled).stacked(0)


@converts("NonMaxSuppression")
def _suppress(node: Node, boxes: Expr, scores: Expr, *options: Expr | None) -> Expr:
    """Each round takes the best box left, for every image and class at once."""
    limit, overlap, threshold = (
        None if each is None or 0 in each.shape else op.reshape(each, [])
        for each in [*options, None, None, None][:3]
    )
    if 0 in scores.shape:
        return op.zeros([0, 3], "int64")
    first, second = op.split(op.expand_dims(boxes, 1), 2, -1)
    if node["center_point_box"]:
        first, second = first - second / 2, first + second / 2
    low, high = node.bind(op.minimum(first, second)), node.bind(op.maximum(first, second))
    numbers = op.iota(scores.shape, 2)

    def take_best(_: Expr, left: Expr) -> Step:
        top = op.max(op.where(left, scores, float("-inf")), [2], keepdims=True)
        best = op.argmax(left & op.equal(scores, top), [2], keepdims=True)
        own_low, own_high = (
            op.take(op.squeeze(e, 1), best, axis=1, batch_dims=1) for e in (low, high)
        )
        shared = op.prod(op.maximum(op.minimum(high, own_high) - op.maximum(low, own_low), 0), [3])
        union = op.prod(high - low, [3]) + op.prod(own_high - own_low, [3]) - shared
        is_near = (shared > 0) & (shared / union > (0 if overlap is None else overlap))
        chosen = op.where(op.any(left, [2]), op.squeeze(best, 2), -1)
        left = left & ~is_near & op.not_equal(numbers, best)
        return Step([left], [chosen], op.any(left))

    eligible = op.equal(scores, scores) if threshold is None else scores > threshold
    trips = const(0, "int64") if limit is None else limit
    rounds = loop(node.bindings, trips, [eligible], take_best, op.any(eligible)).stacked(0)
    chosen = moved(rounds, 0, 2)
    places = node.bind(op.argwhere(chosen >= 0))
    picked = op.gather_nd(chosen, op.transpose(places))
    return cast(op.concatenate([op.split(places, [2], 1)[0], along(picked, 0, 2)], 1), "int64")
