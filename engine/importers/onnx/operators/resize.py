"""`Resize` and `Upsample`: as the library's `image.resize` where that means the same, or else as a
weighted sum of taps along one axis after another."""

import math
from collections.abc import Sequence
from functools import reduce

import attrs

from twinvm.importers.bindings import tensor_of
from twinvm.importers.formulas import along, cast, normal_axis, reshaped
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.elementwise import as_real
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT, DType

_METHODS = {
    "nearest": "nearest_neighbor",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
}
_LIBRARY_ALIGNMENTS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_TIE = 1e-6
"""How near a coordinate must be to halfway between two pixels to count as halfway."""


@attrs.frozen
class _Axis:
    axis: int
    old: Dim
    new: Dim
    scale: Expr | None = None
    """A float32 scalar, if it may differ from `new / old`."""


def _real(size: Dim, dtype: DType = "float64") -> Expr:
    return cast(tensor_of(size), dtype)


def _alignment(node: Node) -> str:
    return node["coordinate_transformation_mode"] or "asymmetric"


@converts("Resize", "Upsample")
def _resize(node: Node, x: Expr, *rest: Expr | None) -> Expr:
    given = [None if each is None or 0 in each.shape else each for each in rest]
    is_old = node.op_type == "Upsample" or node.version < 11
    roi, scales, sizes = [*[None] * is_old, *given, None, None, None][:3]
    chosen = [normal_axis(k, len(x.shape)) for k in node["axes"] or range(len(x.shape))]
    if sizes is not None:
        axes = _by_sizes(node, x, chosen, node.sizes(sizes))
    elif (scales := node.either(scales, "scales", "float32")) is not None:
        factors = op.split(cast(scales, "float32"), len(chosen))
        axes = [
            _by_scale(node, x, k, op.reshape(s, [])) for k, s in zip(chosen, factors, strict=True)
        ]
    else:
        raise ValueError("it has neither `scales` nor `sizes`")
    if _alignment(node) != "tf_crop_and_resize":
        axes = [each for each in axes if each.scale is not None or each.new != each.old]
        return (
            _by_library(node, x, axes)
            if _suits_library(node, x, axes)
            else _by_taps(node, x, axes, {})
        )
    if roi is None:
        raise ValueError("it needs `roi`")
    edges = [op.reshape(each, []) for each in op.split(cast(roi, "float64"), 2 * len(chosen))]
    return _by_taps(node, x, axes, {k: edges[i :: len(chosen)] for i, k in enumerate(chosen)})


def _by_scale(node: Node, x: Expr, axis: int, scale: Expr) -> _Axis:
    old = x.shape[axis]
    if known := node.known(scale):
        if not 0 < known[0] < math.inf:
            raise ValueError(f"its `scales` must be positive and finite, found {known[0]}")
        top, bottom = float(known[0]).as_integer_ratio()
        if old * top % bottom == 0:
            return _Axis(axis, old, old * top // bottom)
        if bottom <= 1024:
            return _Axis(axis, old, old * top // bottom, scale)
    # Runtimes multiply in float32, where 10 * 0.7 is 7.
    (new,) = node.sizes(_real(old, "float32") * scale)
    return _Axis(axis, old, new, scale)


def _by_sizes(node: Node, x: Expr, chosen: Sequence[int], sizes: Sequence[Dim]) -> list[_Axis]:
    axes = [_Axis(k, x.shape[k], size) for k, size in zip(chosen, sizes, strict=True)]
    policy = node["keep_aspect_ratio_policy"] or "stretch"
    if policy == "stretch":
        return axes
    best = {"not_larger": op.minimum, "not_smaller": op.maximum}[policy]
    scale = cast(reduce(best, map(_scale_of, axes)), "float32")
    sizes = [node.sizes(op.round(_real(each.old, "float32") * scale))[0] for each in axes]
    return [_Axis(a.axis, a.old, size, scale) for a, size in zip(axes, sizes, strict=True)]


def _suits_library(node: Node, x: Expr, axes: Sequence[_Axis]) -> bool:
    is_plain = not node["antialias"] and _alignment(node) in _LIBRARY_ALIGNMENTS
    is_spatial = 3 <= len(x.shape) <= 5 and all(a.axis >= 2 and a.scale is None for a in axes)
    if node["mode"] != "nearest":
        return is_plain and is_spatial and x.dtype in FLOAT
    never_shrinks = all(dims.provably_at_most(a.old, a.new) for a in axes)
    return is_plain and is_spatial and (bool(node["nearest_mode"]) or never_shrinks)


def _by_library(node: Node, x: Expr, axes: Sequence[_Axis]) -> Expr:
    sizes = dict(enumerate(x.shape)) | {each.axis: each.new for each in axes}
    return op.image[f"resize{len(x.shape) - 2}d"](
        x,
        size=list(sizes.values())[2:],
        method=_METHODS[node["mode"]],
        coordinate_transformation_mode=_alignment(node),
        rounding_method=node["nearest_mode"] or "floor",
        cubic_alpha=node["cubic_coeff_a"] or 0.0,
        cubic_exclude=bool(node["exclude_outside"]),
    )


def _by_taps(node: Node, x: Expr, axes: Sequence[_Axis], regions: dict[int, list[Expr]]) -> Expr:
    is_nearest = _METHODS[node["mode"]] == "nearest_neighbor"
    result, insides = x if is_nearest else as_real(x), []
    # A scale too near 1 to change any size changes nothing, as in PyTorch and ONNX Runtime.
    change = dims.total(dims.maximum(a.new - a.old, a.old - a.new) for a in axes)
    for each in axes:
        at = _coordinates(_alignment(node), each, regions.get(each.axis, ()))
        if regions:
            inside = (at >= 0) & (at <= _real(each.old - 1, at.dtype))
            insides.append(along(inside, each.axis, len(x.shape)))
        else:
            # `tf_half_pixel_for_nn` would shift an axis whose scale turns out to be 1.
            is_kept = op.equal(tensor_of(change), 0) | op.equal(_scale_of(each), 1)
            at = op.where(is_kept, op.iota([each.new], dtype=at.dtype), at)
        if is_nearest:
            result = op.take(result, cast(_rounded(node, each, at), "int64"), axis=each.axis)
        else:
            result = _filtered(node, result, each, cast(at, "float64"))
    for inside in insides:
        result = op.where(inside, result, cast(const(node["extrapolation_value"]), result.dtype))
    return cast(result if is_nearest or x.dtype in FLOAT else op.rint(result), x.dtype)


def _coordinates(alignment: str, axis: _Axis, region: Sequence[Expr]) -> Expr:
    """Where each new element lies among the old ones.

    A ratio of sizes is exact in float64. A scale is only the float32 nearest to the one meant, and
    dividing in float32 mostly undoes that: 4 / 0.8 is 5 there, and just below 5 in float64.
    """
    dtype: DType = "float64" if axis.scale is None else "float32"
    i, old, new = op.iota([axis.new], dtype=dtype), _real(axis.old, dtype), _real(axis.new, dtype)

    def unscaled(position: Expr) -> Expr:
        return position * old / new if axis.scale is None else position / axis.scale

    match alignment:
        case "asymmetric":
            return unscaled(i)
        case "tf_half_pixel_for_nn":
            return unscaled(i + 0.5)
        case "half_pixel_symmetric" if axis.scale is not None:
            margin = cast(old / 2 * (1 - new / (old * axis.scale)), "float64")
            return cast(margin + cast(i + 0.5, "float64") / _scale_of(axis) - 0.5, dtype)
        case "half_pixel" | "half_pixel_symmetric":
            return unscaled(i + 0.5) - 0.5
        case "pytorch_half_pixel":
            return op.where(new > 1, unscaled(i + 0.5) - 0.5, 0)
        case "align_corners":
            return op.where(new > 1, i * (old - 1) / (new - 1), 0)
        case "tf_crop_and_resize":
            start, end = (cast(each, dtype) for each in region)
            spread = start * (old - 1) + i * (end - start) * (old - 1) / (new - 1)
            return op.where(new > 1, spread, 0.5 * (start + end) * (old - 1))
    raise ValueError(f"there is no coordinate transformation {alignment!r}")


def _rounded(node: Node, axis: _Axis, at: Expr) -> Expr:
    below, above = op.floor(at), op.ceil(at)
    match node["nearest_mode"]:
        case "floor":
            return below
        case "ceil":
            return above
        case "round_prefer_floor":
            return op.where(at - below - 0.5 > _TIE, above, below)
        case "round_prefer_ceil":
            return op.where(at - below - 0.5 < -_TIE, below, above)
    # Before opset 11 ONNX names no rule. This is ONNX Runtime's.
    return op.where(_scale_of(axis) < 1, above, below)


def _scale_of(axis: _Axis) -> Expr:
    if axis.scale is not None:
        return cast(axis.scale, "float64")
    return op.where(_real(axis.old) > 0, _real(axis.new) / _real(axis.old), 1)


def cubic_weight(distance: Expr, a: float) -> Expr:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return op.where(distance <= 1, near, op.where(distance < 2, far, 0))


def _filtered(node: Node, x: Expr, axis: _Axis, at: Expr) -> Expr:
    reach: Dim = 2 if node["mode"] == "cubic" else 1
    squeeze = const(1, "float64")
    if node["antialias"]:
        scale = _scale_of(axis)
        squeeze = op.minimum(op.where(scale > 0, scale, 1), 1)
        (reach,) = node.sizes(op.ceil(_real(reach) / squeeze))
    at = op.expand_dims(at, 1)
    taps = op.floor(at) + op.iota([2 * reach], dtype="float64") - _real(reach - 1)
    distance = abs(taps - at) * squeeze
    if node["mode"] == "cubic":
        weights = cubic_weight(distance, node["cubic_coeff_a"])
    else:
        weights = op.maximum(1 - distance, 0)
    if node["exclude_outside"]:
        weights = op.where((taps >= 0) & (taps < _real(axis.old)), weights, 0)
    weights = cast(weights / op.sum(weights, [1], keepdims=True), x.dtype)
    spread = reshaped(weights, [*weights.shape, *[1] * (len(x.shape) - axis.axis - 1)])
    return op.sum(op.take(x, cast(taps, "int64"), axis=axis.axis) * spread, [axis.axis + 1])
