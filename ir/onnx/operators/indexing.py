"""Reading and writing elements by index."""

import numpy as np

from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import filled, fit, is_empty, literal, moved, node, result_shape
from twinvm.ir.ops.library.reshaping import along
from twinvm.ir.ops.library.slicing import stack
from twinvm.ir.ops.shapes import as_int64, inserted, positions, replaced, scalar
from twinvm.ir.ops.tensor import Tensor, constant, select
from twinvm.ir.primitives import indexing

_REDUCTIONS = {"add": "add", "multiply": "mul", "minimum": "min", "maximum": "max"}


def _indices(x: Tensor) -> Tensor:
    return x if x.dtype == "int32" else x.cast("int64")


@exports(indexing.take)
def gather_slices(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return node("Gather", x, indices, shape=replaced(x.shape, axis, *indices.shape), axis=axis)


@exports("take")
def take(
    x: Tensor, indices: Tensor, *, axis: int | None, batch_dims: int, mode: str
) -> Tensor | None:
    if batch_dims or mode != "fast":
        return None
    x, axis = along(x, axis)
    return gather_slices(x, _indices(indices), axis=axis)


@exports("gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return node("GatherElements", x, _indices(indices), shape=indices.shape, axis=axis)


@exports("gather_nd")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int, **_: object) -> Tensor | None:
    if not isinstance(indices.shape[0], int):
        return None
    rows = moved(indices, 0, -1).cast("int64")
    return node("GatherND", x, rows, shape=result_shape(), batch_dims=batch_dims)


@exports(indexing.scatter)
def scatter(x: Tensor, indices: Tensor, rows: Tensor, *, combine: str) -> Tensor:
    if combine == "replace" and not _are_distinct(indices):
        # ONNX does not say which write to one place wins, so each is made to write the last value.
        turns = positions(indices.shape, 0)
        lasts = scatter(filled(0, "int64", x.shape[:1]), indices, turns, combine="maximum")
        rows = gather_slices(rows, gather_slices(lasts, indices, axis=0), axis=0)
    places = indices.reshape((*indices.shape, 1))
    return _scattered("ScatterND", x, places, rows, _REDUCTIONS.get(combine, "update"))


@exports("scatter_elements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str
) -> Tensor | None:
    may_clash = indices.shape[axis] != 1 and not _are_distinct(indices)
    if reduction == "mean" or (reduction == "update" and may_clash):
        return None
    return _scattered("ScatterElements", x, _indices(indices), updates, reduction, axis)


def _are_distinct(indices: Tensor) -> bool:
    known = literal(indices)
    if known is None:
        return indices.size in (0, 1)
    return bool((known >= 0).all()) and np.unique(known).size == known.size


def _scattered(
    op_type: str, x: Tensor, indices: Tensor, new: Tensor, reduction: str, axis: int | None = None
) -> Tensor:
    if is_empty(new):
        return x
    mode = None if reduction == "update" else reduction
    result = node(op_type, fit(op_type, x), indices, fit(op_type, new), axis=axis, reduction=mode)
    return result.cast(x.dtype)


@exports("reverse_sequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, seq_axis: int, batch_axis: int
) -> Tensor | None:
    time, batch = seq_axis % x.rank, batch_axis % x.rank
    if {time, batch} != {0, 1}:
        return None
    return node("ReverseSequence", x, lengths.cast("int64"), time_axis=time, batch_axis=batch)


@exports("one_hot")
def one_hot(
    indices: Tensor, *given: Tensor, depth: Dim, axis: int, dtype: DType | None
) -> Tensor | None:
    on, off = given or (constant(1, "float32"), constant(0, "float32"))
    dtype = dtype or on.dtype
    is_usual = dtype in ("float32", "int64") and indices.rank > 0
    if not is_usual or not isinstance(depth, int) or depth < 1:
        return None
    values = stack(tuple(scalar(each, "each value").cast(dtype) for each in (off, on)))
    wide = as_int64(indices, "indices")
    # ONNX counts a negative index from the end.
    inputs = select(wide < 0, depth, wide), constant(depth, "int64"), values
    shape = inserted(indices.shape, axis % (indices.rank + 1), depth)
    return node("OneHot", *inputs, shape=shape, dtype=dtype, axis=axis)
