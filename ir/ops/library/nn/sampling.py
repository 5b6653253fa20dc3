"""Reading images between their pixels, at places that come at run time."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add, and_, mul
from typing import Literal, TypeAlias

from twinvm.ir import dims
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT, NUMERIC
from twinvm.ir.ops.checks import refuse, require, require_dtype, require_rank
from twinvm.ir.ops.library.arithmetic import floor_mod
from twinvm.ir.ops.library.indexing import checked, pick
from twinvm.ir.ops.library.nn.layouts import channels_last, relayout, space_letters, spread
from twinvm.ir.ops.library.nn.products import matmul
from twinvm.ir.ops.library.nn.resize import Sampler
from twinvm.ir.ops.library.nn.windows import per_axis
from twinvm.ir.ops.library.rounding import floor, rint
from twinvm.ir.ops.library.slicing import stack
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import conformed, positions, require_sizes, row
from twinvm.ir.ops.tensor import (
    Tensor,
    as_tensor,
    broadcast_shape,
    constant,
    maximum,
    minimum,
    same_dtype,
    select,
)

Taps: TypeAlias = list[tuple[Tensor, Tensor]]
"""Along one axis, the whole coordinates to read and the weight of each."""

_CUBIC = Sampler("cubic", cubic_alpha=-0.75)


def linear_taps(at: Tensor) -> Taps:
    whole = floor(at)
    return [(whole, 1 - (at - whole)), (whole + 1, at - whole)]


def clamped(at: Tensor, size: Dim) -> Tensor:
    return minimum(maximum(at, 0), size - 1)


def pixels(x: Tensor, images: Tensor, places: Sequence[Tensor]) -> Tensor:
    """The channels of the channels-last `x` at the nearest pixels to some int64 `places`."""
    shape = broadcast_shape(images.shape, *(each.shape for each in places))
    require_sizes([*shape, x.shape[-1]])
    for size in x.shape[1:-1]:
        require([dims.maximum(1 - size, 0), dims.product(shape)], "cannot read an empty image")
    inside = map(clamped, places, x.shape[1:-1])
    return pick(x, [each.stretch(shape) for each in (images, *inside)])


def for_channels(x: Tensor) -> Tensor:
    return x.reshape((*x.shape, 1))


def interpolated(x: Tensor, images: Tensor, taps: Sequence[Taps]) -> Tensor:
    """The weighted sum of `pixels`, to which those outside the image add 0."""
    shares = []
    for corner in product(*taps):
        places = [whole.cast("int64") for whole, _ in corner]
        within = ((at >= 0) & (at < n) for at, n in zip(places, x.shape[1:-1], strict=True))
        weight = reduce(mul, (each for _, each in corner)).cast(x.dtype)
        share = pixels(x, images, places) * for_channels(weight)
        shares.append(select(for_channels(reduce(and_, within)), share, 0))
    return reduce(add, shares)


@operator("image.grid_sample", FLOAT, widens=True)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    method: Literal["nearest", "bilinear", "bicubic"] = "bilinear",
    layout: Literal["NCHW", "NCDHW"] = "NCHW",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """`x` at the places in `grid`, which is (batch, coordinates, ...) with the width's first.

    An axis runs from -1 to 1: between the centres of its end pixels with `align_corners`, and
    otherwise between their outer edges. "nearest" sends ties to even.
    """
    same_dtype(x, grid)
    rank, margin = len(layout) - 2, 0.0 if align_corners else 0.5
    x = relayout(x, layout, channels_last(rank))
    require_rank(grid, x.rank, "`grid`")
    grid = conformed(grid, (x.shape[0], rank, *grid.shape[2:]), "`grid`")

    def axis_taps(unit: Tensor, size: Dim) -> Taps:
        span = as_tensor(size - 1, x.dtype) + 2 * margin

        def padded(at: Tensor) -> Tensor:
            if padding_mode == "reflection":
                at = select(
                    span > 0, span - abs(floor_mod(at + margin, 2 * span) - span) - margin, 0
                )
            return at if padding_mode == "zeros" else clamped(at, size)

        at = (unit + 1) / 2 * span - margin
        if method == "nearest":
            return [(rint(padded(at)), constant(1, x.dtype))]
        if method == "bilinear":
            return linear_taps(padded(at))
        whole = floor(at)
        return [(padded(whole + k), w) for k, w in _CUBIC.weights(whole, at - whole, size).items()]

    units = grid.transpose([1, 0, *range(2, grid.rank)])
    taps = [axis_taps(row(units, rank - 1 - k), x.shape[1 + k]) for k in range(rank)]
    result = interpolated(x, positions(units.shape[1:], 0), taps)
    return relayout(result, channels_last(rank), f"NC{space_letters(rank)}")


@operator("image.affine_grid", FLOAT, widens=True)
def affine_grid(
    theta: Tensor, *, target_shape: tuple[Dim, ...], align_corners: bool = True
) -> Tensor:
    """The grid for `image.grid_sample` that applies `theta`, of (batch, 2, 3) or (batch, 3, 4)."""
    rank = len(target_shape)
    if rank not in (2, 3):
        refuse(f"needs 2 or 3 sizes in `target_shape`, found {rank}")
    require_rank(theta, 3, "`theta`")
    require_sizes([theta.shape[0], rank + 1, *target_shape])
    theta = conformed(theta, (theta.shape[0], rank, rank + 1), "`theta`")
    units = [constant(1, theta.dtype).stretch(target_shape)]
    for axis, size in enumerate(target_shape):
        steps = positions(target_shape, axis).cast(theta.dtype) * 2
        units.append(
            (steps / dims.maximum(size - 1, 1) if align_corners else (steps + 1) / size) - 1
        )
    points = stack(tuple(units[::-1])).reshape((rank + 1, dims.product(target_shape)))
    return matmul(theta, points).reshape((*theta.shape[:2], *target_shape))


@operator("image.crop_and_resize", NUMERIC)
def crop_and_resize(
    x: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    *,
    crop_size: tuple[Dim, ...],
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    method: Literal["bilinear", "nearest_neighbor"] = "bilinear",
    extrapolation_value: float = 0.0,
    out_dtype: DTypeName | None = None,
) -> Tensor:
    """Each box of the image at its index, resized. Integer results truncate.

    A box is (top, left, bottom, right) in float32, from 0 at the first pixel to 1 at the last.
    """
    dtype, x = out_dtype or x.dtype, relayout(x, layout, "NHWC")
    require_rank(boxes, 2, "`boxes`")
    require_dtype(boxes, ["float32"], "boxes")
    count, sizes = boxes.shape[0], per_axis(crop_size, 2, "crop_size")
    edges = conformed(boxes, (count, 4), "`boxes`").transpose((1, 0))
    box_indices = conformed(box_indices, [count], "`box_indices`")
    shape, taps, inside = (count, *sizes), [], constant(True, "bool")
    require_sizes([*shape, x.shape[3]])
    for k, (new, old) in enumerate(zip(sizes, x.shape[1:3], strict=True)):
        start, end = (spread(row(edges, j), [0], shape) * (old - 1) for j in (k, k + 2))
        steps = positions(shape, k + 1).cast("float32") * ((end - start) / dims.maximum(new - 1, 1))
        at = select(as_tensor(new, "int64") > 1, start + steps, (start + end) / 2)
        inside &= (at >= 0) & (at <= old - 1)
        is_linear = method == "bilinear"
        taps.append(linear_taps(at) if is_linear else [(floor(at + 0.5), constant(1, "float32"))])
    images = spread(checked(box_indices, x.shape[0]), [0], shape)
    crops = interpolated(x if x.dtype == "float64" else x.cast("float32"), images, taps)
    beyond = constant(extrapolation_value, "float64").cast(dtype)
    return relayout(select(for_channels(inside), crops.cast(dtype), beyond), "NHWC", layout)
