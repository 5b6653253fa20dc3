"""Recipes and formulas for resizing: one matrix of weights per axis, from fractions."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from twinvm.base.errors import ShapeError
from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.library.nn.layouts import draw_image, per_axis, space_of
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import FLOAT, Array

_RESIZES = [f"image.resize{rank}d" for rank in (1, 2, 3)]
_ALIGNMENTS = (
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
)
_HALF = Fraction(1, 2)
_ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round": lambda at: math.floor(at + _HALF),
    "round_prefer_ceil": lambda at: math.floor(at + _HALF),
    "round_prefer_floor": lambda at: math.ceil(at - _HALF),
}
_LONGEST_AXIS = 600


@recipe(*_RESIZES)
def _resize_call(draw: Draw) -> Case:
    x, layout, sizes = draw_image(draw)
    lengths = [sizes[letter] for letter in space_of(layout)]
    draw.assume(max(lengths) <= _LONGEST_AXIS)
    size = [n and draw.choice(1, n, 2 * n, n // 2, draw.integer(1, 9)) for n in lengths]
    attributes: dict[str, Any] = {
        "method": draw.choice("nearest_neighbor", "linear", "cubic"),
        "coordinate_transformation_mode": draw.choice(*_ALIGNMENTS),
        "rounding_method": draw.choice("", *_ROUNDINGS),
        "cubic_alpha": draw.choice(-0.5, -0.75),
        "cubic_exclude": draw.flag(0.3),
    }
    if draw.flag(0.15):
        # With a power of two between samples, coordinates are exact and never a hair outside.
        size = [n and draw.choice(1, 2, 3, 5, 9) for n in lengths]
        attributes["coordinate_transformation_mode"] = "tf_crop_and_resize"
        attributes["roi"] = [draw.integer(-2, 10) / 8 for _ in lengths * 2]
        attributes["extrapolation_value"] = draw.choice(0.0, 7.0)
    if draw.dtype in FLOAT and draw.flag(0.2):
        attributes["out_dtype"] = draw.choice("float16", "float32")
    return draw.call(x, size=size, layout=layout, **attributes)


@recipe("nn.upsampling", "nn.upsampling3d")
def _upsampling_call(draw: Draw) -> Case:
    x, layout, sizes = draw_image(draw)
    space = space_of(layout)
    draw.assume(max(sizes[letter] for letter in space) <= _LONGEST_AXIS)
    attributes: dict[str, Any] = {
        f"scale_{letter.lower()}": draw.choice(1.0, 2.0, 2.0, 1.5, 0.5) for letter in space
    }
    if space == "HW":
        attributes["method"] = draw.choice("nearest_neighbor", "bilinear", "bicubic")
        attributes["align_corners"] = draw.flag()
    else:
        attributes["method"] = draw.choice("nearest_neighbor", "trilinear")
        attributes["coordinate_transformation_mode"] = draw.choice(*_ALIGNMENTS[:3])
    return draw.call(x, layout=layout, **attributes)


def _quotient(top: Fraction | int, bottom: int) -> Fraction:
    """Rounded to float64 as the operators' are, which on a long axis moves it by many epsilons."""
    return Fraction(float(Fraction(top, bottom)))


def _coordinate(mode: str, i: int, old: int, new: int, start: float, end: float) -> Fraction:
    along = Fraction(i, new - 1) if new > 1 else Fraction(0)
    centre = _quotient((i + _HALF) * old, new)
    share = Fraction(start) + Fraction(end - start) * (along if new > 1 else _HALF)
    return {
        "half_pixel": centre - _HALF,
        "pytorch_half_pixel": (centre - _HALF) * (new > 1),
        "tf_half_pixel_for_nn": centre,
        "asymmetric": _quotient(i * old, new),
        "align_corners": _quotient(along * (old - 1), 1),
        "tf_crop_and_resize": share * (old - 1),
    }[mode]


def _weights(at: Fraction, old: int, method: str, alpha: float, exclude: bool) -> Array:
    row = np.zeros(old)
    for pixel in range(math.floor(at) - 1, math.floor(at) + 3):
        d = float(abs(at - pixel))
        near, far = (alpha + 2) * d**3 - (alpha + 3) * d**2 + 1, alpha * (d - 1) * (d - 2) ** 2
        weight = max(1 - d, 0) if method == "linear" else near if d <= 1 else far
        if 0 <= pixel < old or not (exclude and method == "cubic"):
            row[min(max(pixel, 0), old - 1)] += weight
    return np.asarray(row / (row.sum() or 1))


def _largest(x: Array, **_: Any) -> Any:
    return np.abs(x).max(initial=0)


@formula(*_RESIZES, ulps=16, scale=_largest, edges=Edges.MILD)
def _resize(
    x: Array,
    *,
    size: Any,
    layout: str,
    method: str,
    coordinate_transformation_mode: str,
    roi: Any = None,
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: bool = False,
    extrapolation_value: float = 0,
) -> Array:
    mode, space, dtype = coordinate_transformation_mode, space_of(layout), x.dtype
    rounded = _ROUNDINGS[rounding_method or ("round" if mode == "align_corners" else "floor")]
    largest = float(np.abs(x.astype("float64")).max(initial=0))
    outside = np.zeros((1,) * x.ndim, bool)
    for k, new in enumerate(per_axis(size, len(space))):
        axis = layout.index(space[k])
        old, (start, end) = x.shape[axis], roi[k :: len(space)] if roi else (0, 1)
        places = [_coordinate(mode, i, old, new, start, end) for i in range(new)]
        if method == "nearest_neighbor":
            x = x.take(np.array([min(max(rounded(at), 0), old - 1) for at in places], int), axis)
        else:
            rows = [_weights(at, old, method, cubic_alpha, cubic_exclude) for at in places]
            x = np.moveaxis(np.tensordot(np.reshape(rows, (new, old)), x, (1, axis)), 0, axis)
        if mode == "tf_crop_and_resize":
            beyond = np.array([not 0 <= at <= old - 1 for at in places], bool)
            outside = outside | np.expand_dims(beyond, [a for a in range(x.ndim) if a != axis])
    if x.dtype == dtype:
        return np.where(outside, dtype.type(extrapolation_value), x)
    # A value within rounding error of a whole number may truncate either way.
    limits = np.iinfo(dtype)
    is_close = (np.abs(x - np.rint(x)) <= largest * 1e-5) & ~outside
    whole = np.where(outside, extrapolation_value, x).clip(limits.min, limits.max)
    return np.ma.array(whole.astype(dtype), mask=is_close)


@formula("nn.upsampling", "nn.upsampling3d", ulps=16, scale=_largest, edges=Edges.MILD)
def _upsample(x: Array, *, layout: str, method: str, **attributes: Any) -> Array:
    scaled = (x.shape[layout.index(c)] * attributes[f"scale_{c.lower()}"] for c in space_of(layout))
    mode = "align_corners" if attributes.get("align_corners") else "asymmetric"
    return _resize(
        x,
        size=[math.floor(n + 0.5) for n in scaled],
        layout=layout,
        method=method.removeprefix("bi").removeprefix("tri"),
        coordinate_transformation_mode=attributes.get("coordinate_transformation_mode", mode),
    )


@recipe("dyn.image.resize2d")
def _dynamic_resize_call(draw: Draw) -> Case:
    static = _resize_call(draw)
    attributes = dict(static.attributes)
    sizes = draw.fixed(attributes.pop("size"), draw.choice("int32", "int64"))
    region = draw.fixed(attributes.pop("roi", [0] * 4), "float32")
    return draw.call(*static.operands, sizes, region, **attributes)


@formula("dyn.image.resize2d", ulps=16, scale=lambda x, *_: _largest(x), edges=Edges.MILD)
def _dynamic_resize(x: Array, sizes: Array, region: Any = None, **attributes: Any) -> Array:
    del attributes["out_dtype"]
    roi = None if region is None else region.tolist()
    return _resize(x, **{**attributes, "size": sizes.tolist(), "roi": roi})


@recipe("dyn.nn.upsampling", "dyn.nn.upsampling3d")
def _dynamic_upsampling_call(draw: Draw) -> Case:
    static = _upsampling_call(draw)
    attributes = dict(static.attributes)
    scales = [attributes.pop(f"scale_{c.lower()}") for c in space_of(attributes["layout"])]
    scales = [scale * float(draw.reals((), 0.7, 1.3)) for scale in scales]
    if draw.should_fail(ShapeError):
        scales[-1] = draw.choice(0.0, -2.0)
    return draw.call(*static.operands, *(draw.fixed(s, "float32") for s in scales), **attributes)


@formula(
    "dyn.nn.upsampling",
    "dyn.nn.upsampling3d",
    ulps=16,
    scale=lambda x, *_: _largest(x),
    edges=Edges.MILD,
)
def _dynamic_upsample(x: Array, *scales: Array, **attributes: Any) -> Array:
    names = [f"scale_{letter.lower()}" for letter in space_of(attributes["layout"])]
    return _upsample(x, **{**attributes, **dict(zip(names, scales, strict=True))})
