"""Recipes and formulas for operators that make tensors."""

from typing import Any

import numpy as np

from twinvm.base.errors import ShapeError
from twinvm.fuzz.operators.cases import Case, Draw, Operand, Size
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, is_float

recipe("zeros", "ones")(lambda draw: draw.call(shape=draw.shape(), dtype=draw.dtype))
formula("zeros", widens=False)(lambda shape, dtype: np.zeros(shape, dtype))
formula("ones", widens=False)(lambda shape, dtype: np.ones(shape, dtype))
formula("zeros_like", widens=False)(np.zeros_like)
formula("ones_like", widens=False)(np.ones_like)


@recipe("full")
def _full_call(draw: Draw) -> Case:
    dtype = draw.choice(None, draw.dtype, "float64")
    return draw.call(draw.data(0, 0), shape=draw.shape(), dtype=dtype)


formula("full", widens=False)(lambda value, shape, dtype: np.full(shape, value, dtype))


@recipe("full_like")
def _full_like_call(draw: Draw) -> Case:
    return draw.call(draw.data(), draw.tensor((), draw.choice(draw.dtype, "uint8")))


formula("full_like", widens=False)(
    lambda like, value: np.full(like.shape, value.astype(like.dtype))
)


@recipe("dimensions")
def _dimensions_call(draw: Draw) -> Case:
    values = [draw.integer(0, 99) for _ in range(min(draw.extent(), 6))]
    return draw.call(values=draw.integer(0, 99) if draw.flag(0.3) else values, dtype=draw.dtype)


formula("dimensions", widens=False)(lambda values, dtype: np.array(values, dtype))


@recipe("iota")
def _iota_call(draw: Draw) -> Case:
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    if draw.dtype in dtypes.FLOAT:
        draw.assume(shape[axis] <= dtypes.FLOAT_FORMATS[draw.dtype].largest + 1)
    draw.assume(draw.dtype not in dtypes.INTEGER or shape[axis] <= dtypes.highest(draw.dtype) + 1)
    return draw.call(shape=shape, axis=axis, dtype=draw.dtype)


formula("iota", widens=False)(lambda shape, axis, dtype: np.indices(shape)[axis].astype(dtype))


@recipe("arange")
def _arange_call(draw: Draw) -> Case:
    dtype, (length,) = draw.dtype, draw.shape(1, 1)
    step: float
    if dtype in dtypes.FLOAT:
        start, step = draw.integer(-20, 20) / 4, draw.choice(1, 0.25, -0.5, 3)
        stop = start + step * (
            min(length, 500 if dtypes.bits(dtype) > 8 else 100) - draw.choice(0, 0.5)
        )
    else:
        low, high = int(dtypes.lowest(dtype)), int(dtypes.highest(dtype))
        step = draw.choice(1, 1, 3, high // 2, *([-1, -2, low] if low else []))
        start = draw.choice(0, 5, low if step > 0 else high)
        stop = min(max(start + step * length - draw.integer(0, 1), low), high)
    if draw.should_fail(ShapeError):
        step = 0
    values = [draw.fixed(value, dtype) for value in (start, stop, step)]
    return draw.call(*values, dtype=draw.choice(dtype, None))


@formula("arange", widens=False)
def _arange(first: Array, limit: Array, stride: Array) -> Array:
    if is_float(first):
        return np.arange(float(first), float(limit), float(stride)).astype(first.dtype)
    return np.array(range(int(first), int(limit), int(stride)), first.dtype)


@recipe("meshgrid")
def _meshgrid_call(draw: Draw) -> Case:
    others = [draw.tensor([min(draw.extent(), 3)], "int16") for _ in range(draw.integer(0, 2))]
    return draw.call([draw.data(0, 1), *others], indexing=draw.choice("ij", "xy"))


@formula("meshgrid", widens=False)
def _meshgrid(vectors: tuple[Array, ...], *, indexing: Any) -> tuple[Array, ...]:
    return tuple(np.meshgrid(*vectors, indexing=indexing))


def one_hot_parts(draw: Draw) -> tuple[list[Operand], int, dict[str, Any]]:
    """The arguments of `one_hot`, its depth, and its other attributes."""
    depth = draw.integer(1, 4) if draw.size == Size.LARGE else draw.extent()
    indices, dtype = draw.data(0, 3, usual=(-1, depth)), draw.choice(*dtypes.ALL)
    attributes = {"axis": draw.axis(indices.rank + 1), "dtype": draw.choice(dtype, None)}
    return [indices, draw.tensor((), dtype), draw.tensor((), dtype)], depth, attributes


@recipe("one_hot")
def _one_hot_call(draw: Draw) -> Case:
    args, depth, attributes = one_hot_parts(draw)
    return draw.call(*args, depth=depth, **attributes)


@formula("one_hot", widens=False)
def one_hot(indices: Array, on: Array, off: Array, *, depth: int, axis: int) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis)


@recipe("trilu")
def _trilu_call(draw: Draw) -> Case:
    k = [draw.tensor((), draw.choice("int32", "int64"), usual=(-3, 3))] * draw.flag(0.8)
    return draw.call(draw.data(2), *k, upper=draw.flag())


@formula("trilu", widens=False)
def _trilu(x: Array, k: Any = 0, *, upper: bool) -> Array:
    return (np.triu if upper else np.tril)(x, min(max(int(k), -x.shape[-2]), x.shape[-1]))


@recipe("sequence_mask")
def _sequence_mask_call(draw: Draw) -> Case:
    x, axis = draw.data(2), draw.integer(0, 1)
    lengths = draw.tensor([x.shape[1 - axis]], "int32", usual=(0, x.shape[axis]))
    return draw.call(x, lengths, mask_value=draw.choice(0, 1, 7), axis=axis)


@formula("sequence_mask", widens=False)
def _sequence_mask(x: Array, lengths: Array, *, mask_value: float, axis: int) -> Array:
    masked = x.copy()
    for sequence, length in zip(np.moveaxis(masked, 1 - axis, 0), lengths, strict=True):
        sequence[max(length, 0) :] = mask_value
    return masked
