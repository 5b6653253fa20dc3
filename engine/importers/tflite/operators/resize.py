"""Resizing images, with LiteRT's coordinates: float32, or fixed point with 10 bits."""

from functools import reduce
from itertools import product
from typing import NamedTuple

from twinvm.importers.tflite.fixed_point import halved
from twinvm.importers.tflite.node import Node, converts
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

_POINT = 10


class _Axis(NamedTuple):
    """The result's positions, and the ratio `old / new` that turns them into the input's."""

    positions: Expr
    old: Expr
    new: Expr


class _Tap(NamedTuple):
    indices: Expr
    weights: Expr


def _axes(node: Node, dtype: str) -> list[_Axis]:
    def axis(k: int, length: Dim, wanted: Dim | None) -> _Axis:
        if wanted is None:
            new = op.take(node[1].expr, k, axis=0)
            positions = op.arange(0, new, 1, dtype="int32")
        else:
            new, positions = op.dimensions(wanted, "int32"), op.iota([wanted])
        old = op.dimensions(length, "int32")
        if node.options["align_corners"]:
            old, new = (op.where(new > 1, each - 1, each) for each in (old, new))
        return _Axis(*(each.astype(dtype) for each in (positions, old, new)))

    sizes = node[1].sizes
    return [axis(k, node[0].shape[1 + k], sizes[k] if sizes else None) for k in range(2)]


def _pixels(x: Expr, rows: Expr, columns: Expr) -> Expr:
    """Indices beyond an edge are clipped to it."""
    return op.take(op.take(x, rows, axis=1), columns, axis=2)


@converts("RESIZE_NEAREST_NEIGHBOR")
def _resize_nearest_neighbor(node: Node) -> Expr:
    offset = 0.5 * node.options["half_pixel_centers"]
    rounding = op.round if node.options["align_corners"] else op.floor
    places = [(at + offset) * (old / new) for at, old, new in _axes(node, "float32")]
    return _pixels(node[0].expr, *(rounding(each).astype("int32") for each in places))


@converts("RESIZE_BILINEAR")
def _resize_bilinear(node: Node) -> Expr:
    if node.options["align_corners"] and node.options["half_pixel_centers"]:
        node.refuse("cannot both align corners and centre pixels")
    x = node[0].expr
    is_fixed_point = x.dtype in ("int8", "int16")
    dtype = {"int8": "int32", "int16": "int64"}.get(x.dtype, "float32")
    taps = _fixed_point_taps if is_fixed_point else _float_taps
    rows, columns = (taps(each, node.options["half_pixel_centers"]) for each in _axes(node, dtype))
    terms = [
        _pixels(x, row.indices, column.indices).astype(dtype)
        * op.expand_dims(row.weights, 1, 2)
        * op.expand_dims(column.weights, 1)
        for column, row in product(columns, rows)
    ]
    total = reduce(op.add, terms)
    if is_fixed_point:
        return halved(total, 2 * _POINT).astype(x.dtype)
    return (total + 0.5 if x.dtype == "uint8" else total).astype(x.dtype)


def _float_taps(axis: _Axis, is_centred: bool) -> list[_Tap]:
    ratio = axis.old / axis.new
    places = (axis.positions + 0.5) * ratio - 0.5 if is_centred else axis.positions * ratio
    low = op.maximum(op.floor(places), 0)
    share = places - low
    return [_Tap(low.astype("int32"), 1 - share), _Tap(op.ceil(places).astype("int32"), share)]


def _fixed_point_taps(axis: _Axis, is_centred: bool) -> list[_Tap]:
    one = 1 << _POINT
    ratio = (axis.old * one + axis.new / 2) / axis.new
    places = axis.positions * ratio + (ratio / 2 - one // 2 if is_centred else 0)
    low = op.maximum(places / one, 0)
    share = places - low * one
    return [_Tap(low, one - share), _Tap((places + (one - 1)) / one, share)]
