"""Recipes and formulas for the layers of object detectors, one bin or box at a time."""

import math
from itertools import product
from typing import Any

import numpy as np

from twinvm.base.errors import BoundsError
from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.library.nn.layouts import rearranged
from twinvm.fuzz.operators.library.nn.sampling import blend, largest, linear
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import Array


@recipe("vision.roi_align", "vision.roi_pool")
def _regions_call(draw: Draw) -> Case:
    x, count = draw.data(4, 4), draw.integer(1, 3)
    draw.assume(min(x.shape) > 0 and max(x.shape) <= 600)
    images = draw.integers((count, 1), 0, min(x.shape[0] - 1, 3))
    if draw.should_fail(BoundsError):
        images = images - 1024
    corners = np.sort(draw.integers((count, 2, 2), -2, 7), 1).reshape(count, 4)
    attributes: dict[str, Any] = {
        "pooled_size": [draw.choice(1, 2, 4) for _ in range(2)],
        "spatial_scale": draw.choice(1.0, 0.5),
        "layout": draw.choice("NCHW", "NHWC"),
    }
    if draw.operator.name == "vision.roi_align":
        attributes["sample_ratio"] = draw.choice(-1, -1, 1, 2)
        attributes |= {"mode": draw.choice("avg", "avg", "max"), "aligned": draw.flag(0.3)}
    return draw.call(x, draw.fixed(np.hstack([images, corners]), draw.dtype), **attributes)


def _pooled(x: Array, regions: Array, bins: Any, scale: float, layout: str, pool: Any) -> Array:
    """`pool` takes an image, and for each axis a region's start and end, a bin and their number."""
    x = rearranged(x, layout, "NCHW")
    result = np.zeros((len(regions), x.shape[1], *bins))
    is_nowhere = ~np.isfinite(regions).all(1, keepdims=True)
    regions = np.where(is_nowhere, 0, regions)
    for n, i, j in np.ndindex(len(regions), *bins):
        left, top, right, bottom = regions[n, 1:] * scale
        axes = (top, bottom, i, bins[0]), (left, right, j, bins[1])
        result[n, :, i, j] = pool(x[int(regions[n, 0])], *axes)
    found = np.ma.array(rearranged(result, "NCHW", layout))
    found[np.ravel(is_nowhere)] = np.ma.masked
    return found


@formula("vision.roi_align", ulps=32, scale=largest, edges=Edges.MILD)
def _roi_align(
    x: Array,
    regions: Array,
    *,
    pooled_size: Any,
    spatial_scale: float,
    sample_ratio: int,
    layout: str,
    mode: str,
    aligned: bool,
) -> Array:
    def samples(size: int, start: float, end: float, index: int, bins: int) -> list[Any]:
        width = (end - start if aligned else max(end - start, 1)) / bins
        count = sample_ratio if sample_ratio > 0 else math.ceil(width)
        places = [start + index * width + (k + 0.5) * width / count for k in range(count)]
        return [linear(min(max(at, 0), size - 1)) if -1 <= at <= size else {} for at in places]

    def pool(image: Array, rows: Any, columns: Any) -> Any:
        pairs = product(samples(image.shape[1], *rows), samples(image.shape[2], *columns))
        values = [blend(image, *pair) for pair in pairs]
        if mode == "max":
            return np.max(values, 0, initial=-np.inf)
        return np.sum(values, 0) / max(len(values), 1)

    return _pooled(x, regions, pooled_size, spatial_scale, layout, pool)


@formula("vision.roi_pool", ulps=1)
def _roi_pool(
    x: Array, regions: Array, *, pooled_size: Any, spatial_scale: float, layout: str
) -> Array:
    def cut(start: float, end: float, index: int, bins: int) -> slice:
        first, last = math.floor(start + 0.5), math.floor(end + 0.5)
        width = max(last - first + 1, 1) / bins
        ends = math.floor(index * width), math.ceil((index + 1) * width)
        return slice(*(max(first + each, 0) for each in ends))

    def pool(image: Array, rows: Any, columns: Any) -> Any:
        part = image[:, cut(*rows), cut(*columns)]
        return part.max((1, 2)) if part.size else 0

    return _pooled(x, regions, pooled_size, spatial_scale, layout, pool)


@recipe("vision.yolo_reorg")
def _reorg_call(draw: Draw) -> Case:
    stride, (n, c, h, w) = draw.choice(1, 2, 2, 3), draw.shape(4, 4)
    draw.assume(n * c * h * w <= 5000)
    return draw.call(draw.tensor((n, c * stride**2, h * stride, w * stride)), stride=stride)


@formula("vision.yolo_reorg", widens=False)
def _reorg(x: Array, *, stride: int) -> Any:
    n, c, h, w = x.shape
    image, channel, row, column = np.indices(x.shape)
    offset, source = np.divmod(channel, max(c // stride**2, 1))
    wide = x.reshape(n, c // stride**2, h * stride, w * stride)
    moved = wide[image, source, row * stride + offset // stride, column * stride + offset % stride]
    return moved.reshape(n, c * stride**2, h // stride, w // stride)


@recipe("vision.get_valid_counts")
def _valid_counts_call(draw: Draw) -> Case:
    boxes = draw.data(3, 3, usual=(-1, 2))
    draw.assume(boxes.shape[2] > 0)
    last = boxes.shape[2] - 1
    columns = {"id_index": draw.integer(-1, last), "score_index": draw.integer(0, last)}
    if draw.flag():
        return draw.call(boxes, score_threshold=0.25, **columns)
    return draw.call(boxes, draw.fixed(0.5, draw.dtype), **columns)


def _packed(rows: Array, is_valid: Array) -> tuple[Array, Array, Array]:
    packed, indices = np.full_like(rows, -1), np.full(is_valid.shape, -1, "int32")
    for n, mask in enumerate(is_valid):
        packed[n, : mask.sum()], indices[n, : mask.sum()] = rows[n, mask], np.flatnonzero(mask)
    return is_valid.sum(1, "int32"), packed, indices


@formula("vision.get_valid_counts")
def _valid_counts(
    boxes: Array, threshold: Any = None, *, score_threshold: float, id_index: int, score_index: int
) -> Any:
    is_valid = boxes[..., score_index] > (score_threshold if threshold is None else threshold)
    return _packed(boxes, is_valid & ((id_index < 0) | (boxes[..., id_index] >= 0)))


@recipe("vision.multibox_prior")
def _prior_call(draw: Draw) -> Case:
    x = draw.data(4, 4)
    draw.assume(x.shape[2] * x.shape[3] <= 2000)
    return draw.call(
        x,
        sizes=draw.choice([0.5], [0.2, 0.3]),
        ratios=draw.choice([1.0], [1.0, 2.0, 0.5]),
        steps=draw.choice([-1.0, -1.0], [0.1, 0.2]),
        offsets=draw.choice([0.5, 0.5], [0.0, 0.25]),
        clip=draw.flag(),
    )


@formula("vision.multibox_prior", ulps=8, scale=lambda x: max(x.shape[2:]))
def _prior(x: Array, *, sizes: Any, ratios: Any, steps: Any, offsets: Any, clip: bool) -> Array:
    height, width = x.shape[2:]
    kinds = [(size, 1) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    boxes = []
    for i, j, (size, ratio) in product(range(height), range(width), kinds):
        y = (i + offsets[0]) * (steps[0] if steps[0] > 0 else 1 / height)
        centre = np.array([(j + offsets[1]) * (steps[1] if steps[1] > 0 else 1 / width), y])
        half = np.array([height / width * ratio**0.5, ratio**-0.5]) * size / 2
        boxes.append([*(centre - half), *(centre + half)])
    anchors = np.reshape(boxes, (1, len(boxes), 4))
    return anchors.clip(0, 1) if clip else anchors


@recipe("vision.multibox_transform_loc")
def _transform_call(draw: Draw) -> Case:
    images, classes, count = draw.shape(3, 3)
    return draw.call(
        draw.fixed(draw.reals((images, classes + 2, count), 0, 1), "float32"),
        draw.fixed(draw.reals((images, 4 * count), -2, 2), "float32"),
        draw.fixed(draw.reals((1, count, 4), 0, 1), "float32"),
        clip=draw.flag(),
        threshold=draw.choice(0.0, 0.75),
        keep_background=draw.flag(0.3),
    )


@formula("vision.multibox_transform_loc", ulps=16, scale=1, edges=Edges.MILD)
def _transform(
    scores: Array,
    shifts: Array,
    anchors: Array,
    *,
    clip: bool,
    threshold: float,
    variances: Any,
    keep_background: bool,
) -> Any:
    scores = scores if keep_background else scores[:, 1:]
    shifts = shifts.reshape(len(scores), scores.shape[2], 4) * variances
    size = anchors[..., 2:] - anchors[..., :2]
    centre = anchors[..., :2] + size / 2 + shifts[..., :2] * size
    half = np.exp(shifts[..., 2:]) * size / 2
    corners = np.concatenate([centre - half, centre + half], 2)
    best = np.stack([scores.argmax(1), scores.max(1)], 2)
    rows = np.concatenate([best, corners.clip(0, 1) if clip else corners], 2)
    return _packed(rows, best[..., 1] >= threshold)[1::-1]
