"""Slicing, gathering and scattering."""

from typing import TypeAlias

import numpy as np

from twinvm.importers.formulas import moved, with_sizes
from twinvm.importers.tflite.node import Node, Operand, converts
from twinvm.importers.tflite.operators.shapes import filled
from twinvm.ir import dims, dtypes
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array

_FAR = (1 << 31) - 1
"""A bound that goes all the way."""

_Bound: TypeAlias = Dim | Expr | None
"""Known at import, known only as the model runs, or open."""


@converts("SLICE")
def _slice(node: Node) -> Expr:
    x, begin, sizes = node[0].expr, node[1].sizes, node[2].sizes
    if begin is not None and sizes is not None:
        return op.strided_slice(x, begin, sizes, slice_mode="size")
    part = op.dyn.strided_slice(*node.exprs, op.ones_like(node[1].expr), slice_mode="size")
    if sizes is None:
        return part
    return with_sizes(part, [dims.ANY if n == -1 else n for n in sizes])


@converts("STRIDED_SLICE")
def _strided_slice(node: Node) -> Expr:
    x, strides = node[0].expr, np.array(node.integers(3))
    open_begin, open_end, ellipsis, is_new, shrinks = (
        (node.options[f"{name}_mask"] >> np.arange(len(strides))) & 1 == 1
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    is_new &= ~ellipsis
    # Entries after an ellipsis count their axes from the end.
    axes = np.arange(len(strides)) - len(strides) * (np.cumsum(ellipsis) > 0)
    rank = len(x.shape) + int(is_new.sum())
    for axis in sorted(axes[is_new] % rank):
        x = op.expand_dims(x, axis)
    shrinks &= ~(ellipsis | is_new)
    sliced = np.flatnonzero(
        ~(ellipsis | is_new | shrinks) & ~(open_begin & open_end & (strides == 1))
    )
    if len(sliced):
        starts, stops = _bounds(node[1], open_begin, sliced), _bounds(node[2], open_end, sliced)
        cut = _by_lengths if node.options["offset"] else _between
        x = cut(x, starts, stops, strides[sliced], axes[sliced])
    begin = node[1].sizes
    for k in reversed(np.flatnonzero(shrinks).tolist()):
        axis, index = axes[k] % rank, 0 if open_begin[k] else begin and begin[k]
        if isinstance(index, int):
            x = op.squeeze(op.strided_slice(x, [index], [index + 1 or None], axes=[axis]), [axis])
        else:
            x = op.take(x, op.take(node[1].expr, k, axis=0), axis=axis, mode="fast")
    return x


def _bounds(given: Operand, is_open: Array, entries: Array) -> list[_Bound]:
    sizes = given.sizes
    return [None if is_open[k] else sizes[k] if sizes else op.take(given.expr, k) for k in entries]


def _between(x: Expr, starts: list[_Bound], stops: list[_Bound], steps: Array, axes: Array) -> Expr:
    if not any(isinstance(each, Expr) for each in starts + stops):
        return op.strided_slice(x, starts, stops, steps, axes)

    def vector(bounds: list[_Bound], far: Array) -> Expr:
        filled = [int(k) if each is None else each for each, k in zip(bounds, far, strict=True)]
        return op.stack(
            [b.astype("int64") if isinstance(b, Expr) else op.dimensions(b) for b in filled]
        )

    far = np.sign(steps) * _FAR
    return op.dyn.strided_slice(x, vector(starts, -far), vector(stops, far), steps, axes=axes)


def _by_lengths(
    x: Expr, starts: list[_Bound], lengths: list[_Bound], steps: Array, axes: Array
) -> Expr:
    """Each axis ends a signed distance from its start, wherever that was counted from."""

    def forward(length: _Bound, sign: int) -> _Bound:
        if isinstance(length, Expr):
            return op.maximum(length * sign, 0)
        return None if length is None else dims.maximum(length * sign, 0)

    unbounded: list[_Bound] = [None] * len(axes)
    rest = _between(x, starts, unbounded, np.sign(steps), axes)
    stops = list(map(forward, lengths, np.sign(steps).tolist()))
    return _between(rest, unbounded, stops, abs(steps), axes)


@converts("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(node: Node) -> Expr:
    x, update, starts = node.exprs
    inside = const(True)
    for axis, (size, length) in enumerate(zip(x.shape, update.shape, strict=True)):
        if size != length:
            start = op.maximum(op.take(starts, axis, axis=0).astype("int64"), 0)
            offsets = op.iota([size], dtype="int64") - op.minimum(
                start, op.dimensions(size - length)
            )
            update = op.take(update, offsets, axis=axis)
            covered = (offsets >= 0) & (offsets < op.dimensions(length))
            inside = inside & op.expand_dims(covered, 1, len(x.shape) - axis - 1)
    return op.where(inside, update, x)


@converts("GATHER")
def _gather(node: Node) -> Expr:
    return op.take(*node.exprs, node.options["axis"], node.options["batch_dims"], mode="fast")


@converts("EMBEDDING_LOOKUP")
def _embedding_lookup(node: Node) -> Expr:
    ids, table = node[0].expr, node[1]
    rows = op.take(table.expr, ids, axis=0, mode="fast")
    if node.output.dtype == table.tensor.dtype:
        return rows
    scales = op.expand_dims(op.take(table.tensor.scales, ids, axis=0), -1, table.rank - 1)
    return rows.astype("int8").astype("float32") * scales


@converts("GATHER_ND")
def _gather_nd(node: Node) -> Expr:
    return op.gather_nd(node[0].expr, moved(node[1].expr, -1, 0))


@converts("SCATTER_ND")
def _scatter_nd(node: Node) -> Expr:
    indices, updates, _ = node.exprs
    zeros = filled(const(0, updates.dtype), node[2])
    mode = "max" if updates.dtype == "bool" else "add"
    return op.scatter_nd(zeros, moved(indices, -1, 0), updates, mode)


@converts("SPARSE_TO_DENSE")
def _sparse_to_dense(node: Node) -> Expr:
    indices, shape, values, default = node.exprs
    if node[1].sizes is None:
        return op.dyn.sparse_to_dense(indices, values, default, shape)
    return op.sparse_to_dense(indices, values, default, node[1].sizes)


@converts("REVERSE_SEQUENCE")
def _reverse_sequence(node: Node) -> Expr:
    return op.reverse_sequence(*node.exprs, node.options["seq_dim"], node.options["batch_dim"])


@converts("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{each}" for each in ("SUM", "PROD", "MAX", "MIN")))
def _segments(node: Node) -> Expr:
    x, ids, given = node[0].expr, node[1].expr, node.optional(2)
    limits = np.finfo(x.dtype) if x.dtype in dtypes.FLOAT else np.iinfo(x.dtype)
    mode, start = {
        "SUM": ("add", 0),
        "PROD": ("mul", 1),
        "MAX": ("max", limits.min),
        "MIN": ("min", limits.max),
    }[node.name.rpartition("_")[2]]
    count = op.reshape(given.expr if given else op.maximum(op.max(ids), -1) + 1, [1])
    # Elements with a negative segment go to an extra first row, which is then dropped.
    rest = x.shape[len(ids.shape) :]
    if given and given.sizes:
        rows = op.full(const(start, x.dtype), [given.sizes[0] + 1, *rest])
    else:
        shape = op.concatenate((count + 1, op.dimensions(rest, count.dtype)))
        rows = with_sizes(op.dyn.full(const(start, x.dtype), shape), [dims.ANY, *rest])
    rows = op.scatter_nd(rows, op.expand_dims(op.maximum(ids, -1) + 1, 0), x, mode)
    return op.strided_slice(rows, [1], [None])
