"""Recipes and formulas for reading images between their pixels, one sample at a time.

Places are multiples of 1/8 that every float holds, so that no rounding decides which pixel is read.
"""

import math
from itertools import product
from typing import Any

import numpy as np

from twinvm.base.errors import BoundsError
from twinvm.fuzz.operators.cases import Case, Draw, Operand
from twinvm.fuzz.operators.library.nn.layouts import rearranged
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import Array, is_float

LONGEST_SIDE = 600


def largest(x: Array, *_: Array) -> Any:
    return np.abs(x.astype("float64")).max(initial=0)


def eighths(draw: Draw, shape: Any, low: int, high: int, dtype: str | None = None) -> Operand:
    return draw.fixed(draw.integers(shape, low, high) / 8, dtype or draw.dtype)


def linear(at: float) -> dict[int, float]:
    return {math.floor(at): 1 - at % 1, math.floor(at) + 1: at % 1}


def blend(image: Array, *weights: dict[int, float]) -> Any:
    """The channels of an image of (channels, ...), given each axis's weight for each pixel."""
    result = np.zeros(len(image))
    for place in product(*weights):
        if all(0 <= i < n for i, n in zip(place, image.shape[1:], strict=True)):
            result += np.moveaxis(image, 0, -1)[place] * math.prod(
                w[i] for w, i in zip(weights, place, strict=True)
            )
    return result


@recipe("image.grid_sample")
def _grid_sample_call(draw: Draw) -> Case:
    x = draw.data(4, 4 + draw.flag(0.3))
    draw.assume(min(x.shape[2:]) > 0 and x.shape[0] <= 70 and max(x.shape[2:]) <= LONGEST_SIDE)
    shape = (x.shape[0], x.rank - 2, *(draw.integer(1, 3) for _ in x.shape[2:]))
    return draw.call(
        x,
        eighths(draw, shape, -14, 14),
        method=draw.choice("nearest", "bilinear", "bilinear", *["bicubic"] * (x.rank == 4)),
        layout="NCHW" if x.rank == 4 else "NCDHW",
        padding_mode=draw.choice("zeros", "border", "reflection"),
        align_corners=draw.flag(),
    )


@formula("image.grid_sample", ulps=64, scale=largest, edges=Edges.MILD)
def _grid_sample(
    x: Array, grid: Array, *, method: str, padding_mode: str, align_corners: bool
) -> Array:
    def weights(unit: float, size: int) -> dict[int, float]:
        low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)

        def padded(at: float) -> float:
            while padding_mode == "reflection" and low < high and not low <= at <= high:
                at = 2 * (low if at < low else high) - at
            return at if padding_mode == "zeros" else min(max(at, 0), size - 1)

        at = low + (unit + 1) / 2 * (high - low)
        if method != "bicubic":
            return linear(padded(at)) if method == "bilinear" else {round(padded(at)): 1}
        found: dict[int, float] = {}
        for pixel in range(math.floor(at) - 1, math.floor(at) + 3):
            d, source = abs(at - pixel), int(padded(pixel))
            weight = 1.25 * d**3 - 2.25 * d**2 + 1 if d <= 1 else -0.75 * (d - 1) * (d - 2) ** 2
            found[source] = found.get(source, 0) + weight
        return found

    result = np.zeros((*x.shape[:2], *grid.shape[2:]))
    for n, *place in np.ndindex(len(x), *grid.shape[2:]):
        result[n, :, *place] = blend(x[n], *map(weights, grid[n, ::-1, *place], x.shape[2:]))
    return result


@recipe("image.affine_grid")
def _affine_grid_call(draw: Draw) -> Case:
    rank = draw.choice(2, 2, 3)
    theta = draw.tensor((min(draw.extent(), 3), rank, rank + 1))
    sizes = [min(draw.extent(), 20) for _ in range(rank)]
    return draw.call(theta, target_shape=sizes, align_corners=draw.flag())


@formula("image.affine_grid", ulps=16, scale=largest, edges=Edges.MILD)
def _affine_grid(theta: Array, *, target_shape: Any, align_corners: bool) -> Any:
    ends = [1 if align_corners else 1 - 1 / max(n, 1) for n in target_shape]
    axes = [np.linspace(-end, end, n) for end, n in zip(ends, target_shape, strict=True)]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(target_shape)])
    return np.tensordot(theta, points, 1)


@recipe("image.crop_and_resize")
def _crop_call(draw: Draw) -> Case:
    x, count = draw.data(4, 4), draw.integer(1, 3)
    draw.assume(min(x.shape) > 0 and max(x.shape) <= LONGEST_SIDE)
    indices = draw.integers([count], 0, x.shape[0] - 1) + x.shape[0] * draw.should_fail(BoundsError)
    return draw.call(
        x,
        eighths(draw, (count, 4), -1, 9, "float32"),
        draw.fixed(indices, "int32"),
        crop_size=[draw.choice(1, 2, 3, 5) for _ in range(2)],
        layout=draw.choice("NCHW", "NHWC"),
        method=draw.choice("bilinear", "nearest_neighbor"),
        extrapolation_value=draw.choice(0.0, 7.0),
    )


@formula("image.crop_and_resize", ulps=16, scale=largest, edges=Edges.MILD)
def _crop(
    x: Array,
    boxes: Array,
    indices: Array,
    *,
    crop_size: Any,
    layout: str,
    method: str,
    extrapolation_value: float,
) -> Any:
    x = rearranged(x, layout, "NCHW")
    result, last = np.zeros((len(boxes), x.shape[1], *crop_size)), np.array(x.shape[2:]) - 1
    for n, *place in np.ndindex(len(boxes), *crop_size):
        share = [
            i / (size - 1) if size > 1 else 0.5 for i, size in zip(place, crop_size, strict=True)
        ]
        at = (boxes[n, :2] + (boxes[n, 2:] - boxes[n, :2]) * share) * last
        weights = [linear(a) if method == "bilinear" else {math.floor(a + 0.5): 1.0} for a in at]
        is_inside = ((at >= 0) & (at <= last)).all()
        result[n, :, *place] = blend(x[indices[n]], *weights) if is_inside else extrapolation_value
    result = rearranged(result, "NCHW", layout)
    if is_float(x):
        return result
    # float32 holds only the smaller integers, and so decides how a larger one truncates.
    return np.ma.array(result.astype(x.dtype), mask=np.full(result.shape, largest(x) > 2**12))
