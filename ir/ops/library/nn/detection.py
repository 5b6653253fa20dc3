"""The layers of object detectors. A region is a row of (image, left, top, right, bottom)."""

import math
from typing import Literal

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT
from twinvm.ir.ops.checks import measure, refuse, require, require_at_most, require_rank
from twinvm.ir.ops.library.elementary.exponential import exp
from twinvm.ir.ops.library.indexing import checked, take
from twinvm.ir.ops.library.nn.layouts import relayout, spread
from twinvm.ir.ops.library.nn.sampling import (
    clamped,
    for_channels,
    interpolated,
    linear_taps,
    pixels,
)
from twinvm.ir.ops.library.nn.windows import LARGEST_STEP, per_axis
from twinvm.ir.ops.library.reductions import fold_over, sum_over
from twinvm.ir.ops.library.rounding import ceil, floor
from twinvm.ir.ops.library.slicing import slice_axis, stack
from twinvm.ir.ops.library.sorting import argsort
from twinvm.ir.ops.registry import definition_of, operator
from twinvm.ir.ops.shapes import conformed, positions, require_sizes, scalar
from twinvm.ir.ops.tensor import Tensor, as_tensor, constant, maximum, minimum, same_dtype, select

_SAMPLES = (3, 4)
"""The axes of a bin's samples, in a tensor of (regions, rows, columns, samples, samples)."""


def _column(x: Tensor, index: int) -> Tensor:
    return x.remap(x.shape[:-1], lambda *position: (*position, index))


def _regions(
    x: Tensor, regions: Tensor, scale: float
) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """Each one's image, and its start and end along the height and the width."""
    same_dtype(x, regions)
    require_rank(regions, 2, "regions")
    regions = conformed(regions, (regions.shape[0], 5), "regions")
    images, *corners = (
        _column(regions, k).reshape((regions.shape[0], 1, 1, 1, 1)) for k in range(5)
    )
    left, top, right, bottom = (each * scale for each in corners)
    return checked(images.cast("int64"), x.shape[0]), [(top, bottom), (left, right)]


def _counting(size: Dim, axis: int, like: Tensor) -> Tensor:
    return positions([size if k == axis else 1 for k in range(5)], axis).cast(like.dtype)


def _most(counts: Tensor) -> Dim:
    return measure(maximum(fold_over(counts.cast("int64"), range(counts.rank), "maximum"), 1))


@operator("vision.roi_align", FLOAT, widens=True)
def roi_align(
    x: Tensor,
    regions: Tensor,
    *,
    pooled_size: tuple[Dim, ...],
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    mode: Literal["avg", "max"] = "avg",
    aligned: bool = False,
) -> Tensor:
    """Cut each scaled region into bins, and pool bilinear samples in each.

    A bin has `sample_ratio` samples each way or, if that is not positive, about one for each
    pixel. A region counts as at least one pixel wide and high unless `aligned`.
    """
    x, bins = relayout(x, layout, "NHWC"), per_axis(pooled_size, 2, "pooled_size")
    images, extents = _regions(x, regions, spatial_scale)
    taps, exists, count = [], constant(True, "bool"), constant(1, x.dtype)
    for k, (start, end) in enumerate(extents):
        size, width = (
            x.shape[1 + k],
            (end - start if aligned else maximum(end - start, 1)) / bins[k],
        )
        samples = constant(sample_ratio, x.dtype) if sample_ratio > 0 else ceil(width)
        most = sample_ratio if sample_ratio > 0 else _most(samples)
        require_sizes([most])
        sample = _counting(most, _SAMPLES[k], x)
        at = start + _counting(bins[k], 1 + k, x) * width + (sample + 0.5) * width / samples
        taps.append(linear_taps(select((at >= -1) & (at <= size), clamped(at, size), -2)))
        exists, count = exists & (sample < samples), count * samples
    values, exists = interpolated(x, images, taps), for_channels(exists)
    if mode == "max":
        result = fold_over(select(exists, values, -math.inf), _SAMPLES, "maximum")
    else:
        result = sum_over(select(exists, values / for_channels(count), 0), _SAMPLES)
    return relayout(result, "NHWC", layout)


@operator("vision.roi_pool", FLOAT, widens=True)
def roi_pool(
    x: Tensor,
    regions: Tensor,
    *,
    pooled_size: tuple[Dim, ...],
    spatial_scale: float,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
) -> Tensor:
    """Round each scaled region to pixels, and take the maximum of each bin, or 0 if it is empty."""
    x, bins = relayout(x, layout, "NHWC"), per_axis(pooled_size, 2, "pooled_size")
    images, extents = _regions(x, regions, spatial_scale)
    places, exists = [], constant(True, "bool")
    for k, corners in enumerate(extents):
        first, last = (floor(each + 0.5) for each in corners)
        width, index = maximum(last - first + 1, 1) / bins[k], _counting(bins[k], 1 + k, x)
        start, end = (
            clamped((first + each).cast("int64"), x.shape[1 + k] + 1)
            for each in (floor(index * width), ceil((index + 1) * width))
        )
        places.append(start + _counting(_most(end - start), _SAMPLES[k], start))
        exists &= places[-1] < end
    values = select(for_channels(exists), pixels(x, images, places), -math.inf)
    is_filled = for_channels(fold_over(exists, _SAMPLES, "maximum"))
    return relayout(select(is_filled, fold_over(values, _SAMPLES, "maximum"), 0), "NHWC", layout)


@operator("vision.yolo_reorg")
def yolo_reorg(x: Tensor, *, stride: int = 1) -> Tensor:
    """Darknet's shuffle of (n, c, h, w) into (n, c * stride^2, h / stride, w / stride)."""
    require_rank(x, 4, "data")
    if not 1 <= stride * stride <= LARGEST_STEP or stride < 0:
        refuse(f"cannot take a stride of {stride}")
    n, c, h, w = x.shape
    for size, part in ((c, stride * stride), (h, stride), (w, stride)):
        require([size % part], "cannot divide size ", size, f" by {part}")
    cut = x.reshape((n, c // stride**2, h, stride, w, stride)).transpose((0, 3, 5, 1, 2, 4))
    return cut.reshape((n, c * stride**2, h // stride, w // stride))


def _packed(rows: Tensor, is_valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """How many are valid, those rows first and then rows of -1, and where each came from."""
    count = sum_over(is_valid.cast("int32"), [1])
    order = argsort(~is_valid, axis=1)
    stays = positions(order.shape, 1) < spread(count.cast("int64"), [0], order.shape)
    moved = take(rows, order, axis=1, batch_dims=1)
    return count, select(for_channels(stays), moved, -1), select(stays, order, -1)


@operator("vision.get_valid_counts", FLOAT, widens=True)
def get_valid_counts(
    boxes: Tensor,
    threshold: Tensor | None = None,
    *,
    score_threshold: float | None = 0.0,
    id_index: int = 0,
    score_index: int = 1,
) -> tuple[Tensor, ...]:
    """For each image: how many boxes are valid, those boxes first, and their indices; then -1s.

    A box is a row. It is valid if its score is above `threshold`, or else `score_threshold`, and
    its class is not negative. With a negative `id_index` it has no class.
    """
    require_rank(boxes, 3, "boxes")
    if score_index < 0:
        refuse(f"has no column {score_index}")
    last = max(id_index, score_index)
    require_at_most(last, boxes.shape[2] - 1, f"has no column {last} in rows of ", boxes.shape[2])
    least = (score_threshold or 0.0) if threshold is None else scalar(threshold, "`threshold`")
    is_valid = _column(boxes, score_index) > as_tensor(least, boxes.dtype).cast(boxes.dtype)
    return _packed(boxes, is_valid & (_column(boxes, id_index) >= 0) if id_index >= 0 else is_valid)


def _unit(x: Tensor, clip: bool) -> Tensor:
    return minimum(maximum(x, 0), 1) if clip else x


@operator("vision.multibox_prior", ("float32",))
def multibox_prior(
    x: Tensor,
    *,
    sizes: tuple[float, ...] = (1.0,),
    ratios: tuple[float, ...] = (1.0,),
    steps: tuple[float, ...] = (-1.0, -1.0),
    offsets: tuple[float, ...] = (0.5, 0.5),
    clip: bool = False,
) -> Tensor:
    """SSD's anchors for the pixels of an NCHW `x`, as (1, anchors, 4): left, top, right, bottom.

    A pixel has one for each size, and one of the first size for each further ratio.
    """
    require_rank(x, 4, "data")
    if not sizes or len(steps) != 2 or len(offsets) != 2 or not min(ratios, default=0) > 0:
        refuse("needs a size, positive ratios, and two each of `steps` and `offsets`")
    kinds = [(size, 1.0) for size in sizes] + [(sizes[0], math.sqrt(r)) for r in ratios[1:]]
    height, width = x.shape[2:]
    shape = (height, width, len(kinds))
    tall = constant([size / root / 2 for size, root in kinds], "float32")
    wide = constant([size * root / 2 for size, root in kinds], "float32") * height / width
    indices = (positions(shape, k).cast("float32") + offsets[k] for k in range(2))
    y, x = (
        i * step if step > 0 else i / n for i, step, n in zip(indices, steps, shape, strict=False)
    )
    corners = stack((x - wide, y - tall, x + wide, y + tall), axis=3)
    return _unit(corners, clip).reshape((1, dims.product(shape), 4))


@operator("vision.multibox_transform_loc", ("float32",))
def multibox_transform_loc(
    scores: Tensor,
    shifts: Tensor,
    anchors: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2),
    keep_background: bool = False,
) -> tuple[Tensor, ...]:
    """SSD's detections, as rows of (class, score, left, top, right, bottom), and their number.

    `scores` is (images, classes, anchors). Class 0 is the background unless `keep_background`.
    Each anchor whose best score reaches `threshold` is moved by its four `shifts`, and the other
    rows come last and hold -1.
    """
    same_dtype(scores, shifts, anchors)
    require_rank(scores, 3, "scores")
    if len(variances) != 4:
        refuse(f"needs 4 variances, found {len(variances)}")
    (images, classes, count), skipped = scores.shape, int(not keep_background)
    require_at_most(skipped + 1, classes, "needs a class besides the background")
    shifts = conformed(shifts, (images, 4 * count), "`shifts`").reshape((images, count, 4))
    anchors = conformed(anchors, (1, count, 4), "`anchors`")
    scores = slice_axis(scores, 1, skipped, classes - skipped)
    best, sides = fold_over(scores, [1], "maximum"), []
    for k in range(2):
        low, high = _column(anchors, k), _column(anchors, k + 2)
        centre = _column(shifts, k) * variances[k] * (high - low) + (low + high) / 2
        half = exp(_column(shifts, k + 2) * variances[k + 2]) * (high - low) / 2
        sides.append((_unit(centre - half, clip), _unit(centre + half, clip)))
    chosen = definition_of("argmax")(scores, axis=1).cast("float32")
    rows = stack((chosen, best, *(pair[k] for k in range(2) for pair in sides)), axis=2)
    number, packed, _ = _packed(rows, best >= threshold)
    return packed, number
