"""Pooling and resizing, in the cases where ONNX's nodes mean what the operators do."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import DType
from twinvm.ir.onnx.operators.products import sliding_attributes
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import approximately, are_static, is_empty, node, result_shape
from twinvm.ir.ops.library.nn.layouts import SPATIAL_RANKS, relayout, space_letters, spatial_axes
from twinvm.ir.ops.library.nn.windows import Window, per_axis, windows
from twinvm.ir.ops.shapes import inserted, vector
from twinvm.ir.ops.tensor import Tensor

_USUAL = ("float16", "float32")
_POOLED = {"MaxPool": (*_USUAL, "float64", "int8", "uint8"), "AveragePool": _USUAL}
_ALIGNMENTS = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")


def _pool(
    op_type: str,
    rank: int,
    x: Tensor,
    *,
    pool_size: Shape,
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
    padding: Shape,
    layout: str,
    out_layout: str,
    ceil_mode: bool,
    **averaging: bool,
) -> Tensor | None:
    if x.dtype not in _POOLED[op_type] or is_empty(x) or not are_static(*pool_size, *padding):
        return None
    plain = f"NC{space_letters(rank)}"
    x = relayout(x, layout, plain)
    sliding = windows(per_axis(pool_size, rank, "pool_size"), strides, dilation, padding)
    along = list(zip(sliding, x.shape[2:], strict=True))
    if not all(_always_meets_data(window, length, ceil_mode) for window, length in along):
        return None
    size = [window.positions(length, overhang=ceil_mode) for window, length in along]
    attributes: dict[str, Any] = {**sliding_attributes(sliding), **averaging}
    taps = [window.taps for window in sliding]
    shape = (*x.shape[:2], *size)
    pooled = node(op_type, x, shape=shape, kernel_shape=taps, ceil_mode=ceil_mode, **attributes)
    return relayout(pooled, plain, out_layout or layout)


def _always_meets_data(window: Window, length: Dim, ceil_mode: bool) -> bool:
    """ONNX drops a last window that starts on padding, and gives other empty ones no value."""
    at_most = dims.provably_at_most
    if not at_most(dims.maximum(window.before, window.after), window.taps - 1):
        return False
    if window.dilation > 1 and window.before != 0 and not at_most(window.dilation, length):
        return False
    if not ceil_mode:
        return True
    last = window.start(window.positions(length, overhang=True) - 1)
    return at_most(last, length - 1) and at_most(
        window.extent, window.before + length + window.after
    )


def _global_pool(
    op_type: str, rank: int, x: Tensor, *, layout: str, out_layout: str
) -> Tensor | None:
    if x.dtype not in _USUAL or is_empty(x):
        return None
    plain = f"NC{space_letters(rank)}"
    x = relayout(x, layout, plain)
    pooled = node(op_type, x, shape=(*x.shape[:2], *[1] * rank))
    return relayout(pooled, plain, out_layout or layout)


def _resize(
    rank: int,
    x: Tensor,
    *,
    layout: str,
    method: str,
    coordinate_transformation_mode: str,
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: bool = False,
    out_dtype: DType | None = None,
    **_: object,
) -> Tensor | None:
    alignment, shape = coordinate_transformation_mode, result_shape()
    mode = next(each for each in ("nearest", "linear", "cubic") if each in method)
    taken = (*_USUAL, "int8", "uint8", "int32") if mode == "nearest" else _USUAL
    if x.dtype not in taken or out_dtype not in (None, x.dtype) or alignment not in _ALIGNMENTS:
        return None
    size = [shape[axis] for axis in spatial_axes(x, layout, rank)]
    least = 2 if alignment == "align_corners" else 1  # Its formula divides by one less.
    if dims.ANY in size or not all(dims.provably_at_most(least, n) for n in size):
        return None
    if is_empty(x) or (mode, rank) == ("cubic", 3):
        return None
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": alignment}
    if mode == "nearest":
        rounding = rounding_method or ("round" if alignment == "align_corners" else "floor")
        attributes["nearest_mode"] = "round_prefer_ceil" if rounding == "round" else rounding
    else:
        approximately()
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": float(cubic_alpha), "exclude_outside": cubic_exclude}
    plain = f"NC{space_letters(rank)}"
    return relayout(_resized(relayout(x, layout, plain), size, attributes), plain, layout)


def _resized(x: Tensor, size: Sequence[Dim], attributes: dict[str, Any]) -> Tensor:
    shape = (*x.shape[:2], *size)
    if len(size) == 1 and attributes["mode"] != "nearest":  # Engines interpolate only images.
        return _resized(x.reshape(inserted(x.shape, 2, 1)), (1, *size), attributes).reshape(shape)
    return node("Resize", x, None, None, vector(shape), shape=shape, **attributes)


@exports("nn.upsampling")
def upsampling(x: Tensor, *, align_corners: bool, **attributes: Any) -> Tensor | None:
    alignment = "align_corners" if align_corners else "asymmetric"
    return _resize(2, x, coordinate_transformation_mode=alignment, **attributes)


exports("nn.upsampling3d")(partial(_resize, 3))
for _rank in SPATIAL_RANKS:
    exports(f"image.resize{_rank}d")(partial(_resize, _rank))
    for _name, _op_type in ("max", "MaxPool"), ("avg", "AveragePool"):
        exports(f"nn.{_name}_pool{_rank}d", float16=True)(partial(_pool, _op_type, _rank))
        exports(f"nn.global_{_name}_pool{_rank}d", exact=_name == "max", float16=True)(
            partial(_global_pool, f"Global{_op_type}", _rank)
        )
