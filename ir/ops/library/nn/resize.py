"""Resizing images, one axis at a time from width to depth.

Coordinates are float64 quotients of whole numbers, so a sample that falls on a pixel, or halfway
between two, does so exactly. A sample starts from the pixel at or before it, `base`, and then takes
`fma(weight, pixel - base, sample)` for each other pixel in order. That is done in float32 for
float32 data and for dtypes of up to 16 bits, and otherwise in float64.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, TypeAlias

import attrs

from twinvm.base.errors import ShapeError
from twinvm.ir import dims, dtypes
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import NUMERIC, DType
from twinvm.ir.ops.checks import check, measure, refuse, require
from twinvm.ir.ops.library.nn.layouts import SPATIAL_RANKS, space_letters, spatial_axes, spread
from twinvm.ir.ops.library.nn.windows import per_axis
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import require_sizes, scalar
from twinvm.ir.ops.tensor import (
    Tensor,
    as_tensor,
    constant,
    emit,
    fma,
    iota,
    maximum,
    minimum,
    select,
)
from twinvm.ir.primitives import elementwise, indexing

Method: TypeAlias = Literal["nearest_neighbor", "linear", "cubic"]
Rounding: TypeAlias = Literal[
    "", "round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
]
Alignment: TypeAlias = Literal[
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
UpsamplingMethod: TypeAlias = Literal[
    "nearest_neighbor", "linear", "bilinear", "trilinear", "cubic", "bicubic"
]

_LARGEST_SCALE = 2**15
_SCALES_NEEDED = f"needs scales above 0 and at most {_LARGEST_SCALE}"
_UPSAMPLING_METHODS: dict[UpsamplingMethod, Method] = {
    "nearest_neighbor": "nearest_neighbor",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}


@attrs.frozen
class Sampler:
    """How to read an axis between its pixels. Beyond its ends, the edge pixel repeats."""

    method: Method
    rounding: Rounding = "floor"
    cubic_alpha: float = -0.5
    excludes_outside: bool = False

    def sample(self, x: Tensor, axis: int, coordinates: Tensor) -> Tensor:
        """`x` along `axis` at a vector of float64 `coordinates`."""
        require(
            [dims.maximum(1 - x.shape[axis], 0), coordinates.size], "cannot enlarge an empty axis"
        )
        if self.method == "nearest_neighbor":
            return _pixels(x, axis, self._rounded(coordinates))
        whole = emit(elementwise.floor, coordinates)
        # Weights sum to 1, so they can apply to differences, which keeps flat regions exact.
        result = base = _pixels(x, axis, whole)
        for offset, weight in self.weights(whole, coordinates - whole, x.shape[axis]).items():
            if offset:
                difference = _pixels(x, axis, whole + offset) - base
                result = fma(spread(weight.cast(x.dtype), [axis], base.shape), difference, result)
        return result

    def _rounded(self, coordinates: Tensor) -> Tensor:
        match self.rounding:
            case "round" | "round_prefer_ceil":  # These differ only below 0, where both clamp.
                return emit(elementwise.floor, coordinates + 0.5)
            case "round_prefer_floor":
                return emit(elementwise.ceil, coordinates - 0.5)
        return emit(elementwise.ceil if self.rounding == "ceil" else elementwise.floor, coordinates)

    def weights(self, whole: Tensor, t: Tensor, length: Dim) -> dict[int, Tensor]:
        """The weight of each pixel by its offset from `whole`, for a sample `t` beyond that."""
        if self.method == "linear":
            return {0: 1 - t, 1: t}
        alpha, u = self.cubic_alpha, 1 - t
        weights = {
            -1: alpha * t * u * u,
            0: ((alpha + 2) * t - (alpha + 3)) * t * t + 1,
            1: ((alpha + 2) * u - (alpha + 3)) * u * u + 1,
            2: alpha * u * t * t,
        }
        if not self.excludes_outside:
            return weights
        kept = {k: select(_within(whole + k, length), w, 0) for k, w in weights.items()}
        total = kept[-1] + kept[0] + kept[1] + kept[2]
        return {k: weight / total for k, weight in kept.items()}


def _within(coordinates: Tensor, length: Dim) -> Tensor:
    return (coordinates >= 0) & (coordinates <= length - 1)


def _pixels(x: Tensor, axis: int, whole: Tensor) -> Tensor:
    indices = maximum(minimum(whole.cast("int64"), x.shape[axis] - 1), 0)
    return emit(indexing.take, x, indices, axis=axis)


def _coordinates(alignment: Alignment, old: Dim, new: Dim, start: float, end: float) -> Tensor:
    """Where each of `new` pixels lies among `old` ones."""
    i = iota([new], lambda i: i).cast("float64")
    is_single = as_tensor(new, "int64").equal(1)
    match alignment:
        case "asymmetric":
            return i * old / new
        case "align_corners":
            return i * (old - 1) / dims.maximum(new - 1, 1)
        case "tf_half_pixel_for_nn":
            return (i + 0.5) * old / new
        case "tf_crop_and_resize":
            share = select(is_single, 0.5, i / dims.maximum(new - 1, 1))
            return ((1 - share) * start + share * end) * (old - 1)
    centred = (i + 0.5) * old / new - 0.5
    return select(is_single, 0, centred) if alignment == "pytorch_half_pixel" else centred


def _resized(
    x: Tensor,
    axes: Sequence[int],
    sizes: Sequence[Dim],
    sampler: Sampler,
    alignment: Alignment,
    dtype: DType,
    roi: Sequence[float] = (),
    beyond: float = 0,
) -> Tensor:
    require_sizes([*sizes, *(n for axis, n in enumerate(x.shape) if axis not in axes)])
    if not sampler.rounding:
        rounding: Rounding = "round" if alignment == "align_corners" else "floor"
        sampler = attrs.evolve(sampler, rounding=rounding)
    if sampler.method != "nearest_neighbor":
        fits_float32 = x.dtype == "float32" or dtypes.bits(x.dtype) <= 16
        x = x.cast("float32" if fits_float32 and dtype != "float64" else "float64")
    insides = {}
    for k, axis in reversed(list(enumerate(axes))):
        start, end = roi[k :: len(axes)] or (0, 1)
        coordinates = _coordinates(alignment, x.shape[axis], sizes[k], start, end)
        if alignment == "tf_crop_and_resize":
            insides[axis] = _within(coordinates, x.shape[axis])
        x = sampler.sample(x, axis, coordinates)
    x = x.cast(dtype)
    for axis, inside in insides.items():
        x = select(spread(inside, [axis], x.shape), x, constant(beyond, "float64").cast(dtype))
    return x


def _declare(rank: int) -> None:
    @operator(f"image.resize{rank}d", NUMERIC)
    def resize(
        x: Tensor,
        *,
        size: tuple[Dim, ...],
        roi: tuple[float, ...] | None = None,
        layout: str = f"NC{space_letters(rank)}",
        method: Method = "linear",
        coordinate_transformation_mode: Alignment = "half_pixel",
        rounding_method: Rounding = "round",
        cubic_alpha: float = -0.5,
        cubic_exclude: bool = False,
        extrapolation_value: float = 0.0,
        out_dtype: DTypeName | None = None,
    ) -> Tensor:
        """Resample to the spatial shape `size`. Integer results truncate.

        An empty `rounding_method` is "floor", or "round" with "align_corners". Only
        "tf_crop_and_resize" uses `extrapolation_value` and `roi`: every start, then every end.
        """
        axes = spatial_axes(x, layout, rank)
        sizes = per_axis(size, rank, "size", least=0)
        alignment = coordinate_transformation_mode
        region = roi if roi and alignment == "tf_crop_and_resize" else ()
        if len(region) not in (0, 2 * rank):
            refuse(f"needs {2 * rank} values of `roi`, found {len(region)}")
        sampler = Sampler(method, rounding_method, cubic_alpha, cubic_exclude)
        dtype = out_dtype or x.dtype
        return _resized(x, axes, sizes, sampler, alignment, dtype, region, extrapolation_value)


for _rank in SPATIAL_RANKS:
    _declare(_rank)


def upsampled(
    x: Tensor,
    layout: str,
    scales: Sequence[float | Tensor],
    method: UpsamplingMethod,
    alignment: Alignment,
) -> Tensor:
    axes = spatial_axes(x, layout, len(scales))
    sizes = []
    for axis, scale in zip(axes, scales, strict=True):
        if isinstance(scale, Tensor):
            scale = scalar(scale, "a scale").cast("float64")
            check((scale > 0) & (scale <= _LARGEST_SCALE), ShapeError, _SCALES_NEEDED)
            sizes.append(measure(scale * x.shape[axis] + 0.5))
            continue
        if not 0 < scale <= _LARGEST_SCALE:
            refuse(f"{_SCALES_NEEDED}, found {scale}")
        top, bottom = Fraction(scale).limit_denominator(_LARGEST_SCALE).as_integer_ratio()
        sizes.append((2 * top * x.shape[axis] + bottom) // (2 * bottom))
    return _resized(x, axes, sizes, Sampler(_UPSAMPLING_METHODS[method], ""), alignment, x.dtype)


@operator("nn.upsampling", NUMERIC)
def upsampling(
    x: Tensor,
    *,
    scale_h: float = 1.0,
    scale_w: float = 1.0,
    layout: str = "NCHW",
    method: UpsamplingMethod = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    """`image.resize2d` to the scaled and rounded size, "asymmetric" unless `align_corners`."""
    alignment: Alignment = "align_corners" if align_corners else "asymmetric"
    return upsampled(x, layout, (scale_h, scale_w), method, alignment)


@operator("nn.upsampling3d", NUMERIC)
def upsampling3d(
    x: Tensor,
    *,
    scale_d: float = 1.0,
    scale_h: float = 1.0,
    scale_w: float = 1.0,
    layout: str = "NCDHW",
    method: UpsamplingMethod = "nearest_neighbor",
    coordinate_transformation_mode: Alignment = "half_pixel",
) -> Tensor:
    """`image.resize3d` to the scaled and rounded size."""
    scales = (scale_d, scale_h, scale_w)
    return upsampled(x, layout, scales, method, coordinate_transformation_mode)
