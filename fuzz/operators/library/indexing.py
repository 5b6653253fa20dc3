"""Recipes and formulas for reading and writing by index."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinvm.base.errors import BoundsError
from twinvm.fuzz.operators.cases import Case, Draw, Operand, Size, Sizes
from twinvm.fuzz.operators.library.reshaping import axis_or_none
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType, is_float


def _index_dtype(draw: Draw) -> DType:
    return draw.choice("int32", "int32", "int64", "int64", *dtypes.INTEGER)


def _index_values(draw: Draw, shape: Sequence[int], size: int, dtype: DType) -> Array:
    """Indices into an axis of `size`: valid ones, unless the draw should fail."""
    draw.assume(size > 0 or 0 in shape)
    lowest, highest = int(dtypes.lowest(dtype)), int(dtypes.highest(dtype))
    low = max(-size, lowest) * draw.flag(0.3)
    values = draw.integers(shape, low, max(min(size - 1, highest), 0)).astype(dtype)
    if values.size and size <= highest and draw.should_fail(BoundsError):
        bad = draw.choice(size, highest, *([-size - 1, lowest] if lowest else []))
        values.flat[draw.integer(0, values.size - 1)] = bad
    return values


def index_operand(draw: Draw, shape: Sequence[int], size: int) -> Operand:
    dtype = _index_dtype(draw)
    return draw.fixed(_index_values(draw, shape, size, dtype), dtype)


def _coordinates(draw: Draw, shape: Sizes, sizes: Sizes, dtype: DType) -> Array:
    return np.stack([_index_values(draw, shape, size, dtype) for size in sizes])


def _index_shape(draw: Draw, size: int) -> Sizes:
    """A shape for indices that each pick about a `size`th of the data."""
    if draw.size == Size.LARGE:
        return (draw.integer(1, 2 * size + 1),)
    return tuple(draw.extent() * bool(size) for _ in range(draw.integer(not size, 2)))


@recipe("take")
def _take_call(draw: Draw) -> Case:
    x, mode = draw.data(), draw.choice("clip", "wrap", "fast")
    axis = axis_or_none(draw, x)
    size = math.prod(x.shape) if axis is None else x.shape[axis]
    batch = 0 if axis is None or draw.flag(0.7) else draw.integer(0, axis % x.rank)
    shape = x.shape[:batch] + _index_shape(draw, size)
    free = draw.tensor(shape, _index_dtype(draw), usual=(-2, size + 1))
    indices = index_operand(draw, shape, size) if mode == "fast" else free
    return draw.call(x, indices, axis=axis, batch_dims=batch, mode=mode)


@formula("take", widens=False)
def _take(x: Array, indices: Array, *, axis: int | None, batch_dims: int, mode: str) -> Array:
    x, axis = (x.ravel(), 0) if axis is None else (x, axis % x.ndim)
    size = x.shape[axis]
    valid = [
        min(max(i, 0), size - 1) if mode == "clip" else i % size for i in indices.ravel().tolist()
    ]
    indices = np.array(valid, "int64").reshape(indices.shape)
    result = np.zeros(x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1 :], x.dtype)
    for batch in np.ndindex(x.shape[:batch_dims]):
        result[batch] = np.take(x[batch], indices[batch], axis - batch_dims)
    return result


def _element_indices(draw: Draw, x: Operand, axis: int) -> Operand:
    shape = [size - (size > 1 and draw.flag(0.2)) for size in x.shape]
    shape[axis] = draw.integer(0, x.shape[axis] + 2) * bool(x.shape[axis])
    return index_operand(draw, shape, x.shape[axis])


def _along_axis(indices: Array, axis: int) -> tuple[Array, ...]:
    where: list[Any] = list(np.indices(indices.shape))
    where[axis] = indices.astype("int64")
    return tuple(where)


@recipe("gather")
def _gather_call(draw: Draw) -> Case:
    x = draw.data(1)
    axis = draw.axis(x.rank)
    return draw.call(x, _element_indices(draw, x, axis), axis=axis)


formula("gather", widens=False)(lambda x, indices, axis: x[_along_axis(indices, axis)])


def _nd_indices(draw: Draw, x: Operand, batch: int = 0) -> Operand:
    sizes, dtype = x.shape[batch : draw.integer(batch + 1, x.rank)], _index_dtype(draw)
    shape = x.shape[:batch] + _index_shape(draw, math.prod(sizes))
    return draw.fixed(_coordinates(draw, shape, sizes, dtype), dtype, static=True)


@recipe("gather_nd")
def _gather_nd_call(draw: Draw) -> Case:
    x = draw.data(1)
    batch = draw.integer(0, x.rank - 1) * draw.flag()
    indices = _nd_indices(draw, x, batch)
    if draw.flag():
        return draw.call(x, indices, batch_dims=batch)
    loose = Operand(indices.shape, indices.dtype, indices.value)
    return draw.call(x, loose, batch_dims=batch, index_rank=indices.shape[0])


@formula("gather_nd", widens=False)
def _gather_nd(x: Array, indices: Array, *, batch_dims: int) -> Array:
    batch = np.indices(indices.shape[1:])[:batch_dims]
    return np.asarray(x[(*batch, *indices.astype("int64"))])


@recipe("adv_index")
def _adv_index_call(draw: Draw) -> Case:
    x = draw.data(1)
    sizes = x.shape[: draw.integer(1, x.rank)]
    shape = _index_shape(draw, math.prod(sizes))
    shapes = [shape, *(shape if 0 in shape else draw.broadcastable(shape) for _ in sizes[1:])]
    return draw.call([x, *(index_operand(draw, *each) for each in zip(shapes, sizes, strict=True))])


formula("adv_index", widens=False)(lambda of: of[0][tuple(i.astype("int64") for i in of[1:])])


def _reduction(draw: Draw) -> str:
    arithmetic = () if draw.dtype == "bool" else ("add", "add", "mul", "mean")
    return draw.choice("update", "update", "min", "max", *arithmetic)


def scattered(x: Array, where: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    targets = np.arange(x.size).reshape(x.shape)[where].ravel().tolist()
    seen = [[value] for value in x.ravel().tolist()]
    for target, value in zip(targets, updates.ravel().tolist(), strict=True):
        seen[target].append(value)
    if is_float(x):
        # A long product gathers error and may leave float32's range.
        unknown = [reduction == "mul" and len(values) > 12 for values in seen]
        reduce: Any = {"add": np.sum, "mul": np.prod, "mean": np.mean, "min": np.min, "max": np.max}
        results = [
            v[-1] if reduction == "update" or len(v) == 1 else reduce[reduction](v) for v in seen
        ]
        return np.ma.array(results, "float64", mask=unknown).reshape(x.shape)
    exact: Any = {
        "update": lambda values: values[-1],
        "mean": lambda values: abs(sum(values)) // len(values) * (-1 if sum(values) < 0 else 1),
        "add": sum,
        "mul": math.prod,
        "min": min,
        "max": max,
    }
    wrapped = [exact[reduction](values) % 2**64 for values in seen]
    return np.array(wrapped, "uint64").astype(x.dtype).reshape(x.shape)


def scatter_scale(x: Array, where: tuple[Array, ...], updates: Array, reduction: str) -> Any:
    if not is_float(x) or reduction not in ("add", "mean"):
        return 0
    return scattered(np.abs(x), where, np.abs(updates), reduction).data


@recipe("scatter_elements")
def _scatter_elements_call(draw: Draw) -> Case:
    x = draw.data(1)
    axis = draw.axis(x.rank)
    indices = _element_indices(draw, x, axis)
    return draw.call(x, indices, draw.tensor(indices.shape), axis=axis, reduction=_reduction(draw))


formula(
    "scatter_elements",
    ulps=8,
    scale=lambda x, i, u, axis, reduction: scatter_scale(x, _along_axis(i, axis), u, reduction),
    edges=Edges.NONFINITE,
)(lambda x, i, u, axis, reduction: scattered(x, _along_axis(i, axis), u, reduction))


@recipe("scatter_nd")
def _scatter_nd_call(draw: Draw) -> Case:
    x = draw.data(1)
    indices = _nd_indices(draw, x)
    updates = draw.tensor(indices.shape[1:] + x.shape[indices.shape[0] :])
    return draw.call(x, indices, updates, mode=_reduction(draw))


formula(
    "scatter_nd",
    ulps=8,
    scale=lambda x, i, u, mode: scatter_scale(x, tuple(i.astype("int64")), u, mode),
    edges=Edges.NONFINITE,
)(lambda x, i, u, mode: scattered(x, tuple(i.astype("int64")), u, mode))


def sparse_parts(draw: Draw) -> tuple[list[Operand], Sizes]:
    """The arguments of `sparse_to_dense`, and the shape of its result."""
    shape, dtype = draw.shape(1, 3), draw.choice(*dtypes.ALL)
    count = draw.extent() * all(shape)
    table = _coordinates(draw, (count,), shape, draw.dtype).T
    indices = draw.fixed(table[:, 0] if len(shape) == 1 and draw.flag() else table, draw.dtype)
    return [indices, draw.tensor(draw.choice([count], []), dtype), draw.tensor((), dtype)], shape


@recipe("sparse_to_dense")
def _sparse_call(draw: Draw) -> Case:
    args, shape = sparse_parts(draw)
    return draw.call(*args, output_shape=shape)


@formula("sparse_to_dense", widens=False)
def sparse_to_dense(indices: Array, values: Array, default: Array, *, output_shape: Any) -> Array:
    dense = np.full(output_shape, default)
    for index, value in zip(indices, np.broadcast_to(values, len(indices)), strict=True):
        dense[tuple(np.ravel(index))] = value
    return dense


@recipe("reverse_sequence")
def _reverse_sequence_call(draw: Draw) -> Case:
    x, dtype = draw.data(2), draw.choice("int32", "int64")
    time, batch = draw.axes(x.rank, 2)[:2]
    lengths = draw.integers([x.shape[batch]], 0, x.shape[time])
    if lengths.size and draw.should_fail(BoundsError):
        lengths[draw.axis(lengths.size)] = draw.choice(-1, x.shape[time] + 1)
    return draw.call(x, draw.fixed(lengths, dtype), seq_axis=time, batch_axis=batch)


@formula("reverse_sequence", widens=False)
def _reverse_sequence(x: Array, lengths: Array, *, seq_axis: int, batch_axis: int) -> Array:
    result = x.copy()
    sequences = np.moveaxis(result, (batch_axis, seq_axis), (0, 1))
    for sequence, length in zip(sequences, lengths, strict=True):
        sequence[:length] = sequence[:length][::-1].copy()
    return result


@recipe("unravel_index")
def _unravel_call(draw: Draw) -> Case:
    sizes = [draw.integer(1, 5) for _ in range(draw.integer(1, 3))]
    indices = _index_values(draw, draw.shape(0, 2), math.prod(sizes), draw.dtype)
    return draw.call(draw.fixed(indices, draw.dtype), draw.fixed(sizes, "int32", static=True))


@formula("unravel_index")
def _unravel_index(indices: Array, shape: Array) -> Array:
    table: Array = np.indices(shape.tolist(), indices.dtype).reshape(len(shape), -1)
    return np.take(table, indices.astype("int64"), axis=1)
