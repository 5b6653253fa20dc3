"""Recipes and formulas for the `dyn.` forms, by way of those for their namesakes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twinvm.base.errors import ShapeError
from twinvm.fuzz.operators.cases import Case, Draw, Operand
from twinvm.fuzz.operators.library import (
    creation,
    indexing,
    padding,
    random,
    reshaping,
    slicing,
    sorting,
)
from twinvm.fuzz.operators.registry import Recipe, formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType


def _sizes(draw: Draw, sizes: Sequence[int], dtype: DType | None = None) -> Operand:
    """`sizes` as a vector, with one of them made impossible if the draw should fail."""
    dtype, values = dtype or draw.choice("int32", "int64"), list(sizes)
    if values and dtype in dtypes.SIGNED and draw.should_fail(ShapeError):
        values[draw.axis(len(values))] = draw.choice(-5, *[2**62] * (dtype == "int64"))
    return draw.fixed(values, dtype, static=True)


def _number(draw: Draw, value: int, bad: int) -> Operand:
    return draw.fixed(bad if draw.should_fail(ShapeError) else value, draw.choice("int32", "int64"))


@recipe("dyn.reshape")
def _reshape_call(draw: Draw) -> Case:
    x = draw.data()
    sizes, allowzero = reshaping.newshape(draw, x.shape)
    return draw.call(x, _sizes(draw, sizes), allowzero=allowzero)


@formula("dyn.reshape", widens=False)
def _reshape(x: Array, sizes: Array, *, allowzero: bool) -> Array:
    return reshaping.reshape(x, newshape=sizes.tolist(), allowzero=allowzero)


@recipe("dyn.expand_dims")
def _expand_dims_call(draw: Draw) -> Case:
    x = draw.data()
    axis = _number(draw, draw.axis(x.rank + 1), draw.choice(x.rank + 1, -x.rank - 2))
    return draw.call(x, axis, num_newaxis=draw.integer(0, 2))


@formula("dyn.expand_dims", widens=False)
def _expand_dims(x: Array, axis: Array, *, num_newaxis: int) -> Array:
    return reshaping.expand_dims(x, axis=int(axis), num_newaxis=num_newaxis)


@recipe("dyn.squeeze")
def _squeeze_call(draw: Draw) -> Case:
    x = draw.data()
    return draw.call(x, _sizes(draw, reshaping.unit_axes(draw, x)))


formula("dyn.squeeze", widens=False)(lambda x, axes: np.squeeze(x, tuple(axes)))


@recipe("dyn.broadcast_to")
def _broadcast_call(draw: Draw) -> Case:
    x = draw.data()
    return draw.call(x, _sizes(draw, reshaping.grown(draw, x.shape)))


formula("dyn.broadcast_to", widens=False)(lambda x, sizes: np.broadcast_to(x, sizes))


@recipe("dyn.tile")
def _tile_call(draw: Draw) -> Case:
    counts = [reshaping.few(draw) for _ in range(draw.integer(1, 3))]
    return draw.call(draw.data(), _sizes(draw, counts))


formula("dyn.tile", widens=False)(lambda x, counts: np.tile(x, counts))

recipe("dyn.full")(lambda draw: draw.call(draw.data(0, 0), _sizes(draw, draw.shape())))
formula("dyn.full", widens=False)(lambda value, sizes, dtype: np.full(sizes, value, dtype))


@recipe("dyn.zeros", "dyn.ones")
def _filled_call(draw: Draw) -> Case:
    shape = [min(size, int(dtypes.highest(draw.dtype))) for size in draw.shape()]
    return draw.call(_sizes(draw, shape, draw.dtype), dtype=draw.choice(*dtypes.ALL))


formula("dyn.zeros", widens=False)(lambda sizes, dtype: np.zeros(sizes, dtype))
formula("dyn.ones", widens=False)(lambda sizes, dtype: np.ones(sizes, dtype))


@recipe("dyn.one_hot")
def _one_hot_call(draw: Draw) -> Case:
    args, depth, attributes = creation.one_hot_parts(draw)
    return draw.call(*args, _number(draw, depth, -1), **attributes)


@formula("dyn.one_hot", widens=False)
def _one_hot(indices: Array, on: Array, off: Array, size: Array, *, axis: int) -> Array:
    return creation.one_hot(indices, on, off, depth=int(size), axis=axis)


@recipe("dyn.sparse_to_dense")
def _sparse_call(draw: Draw) -> Case:
    args, shape = indexing.sparse_parts(draw)
    return draw.call(*args, _sizes(draw, shape))


@formula("dyn.sparse_to_dense", widens=False)
def _sparse_to_dense(indices: Array, values: Array, default: Array, sizes: Array) -> Array:
    return indexing.sparse_to_dense(indices, values, default, output_shape=sizes)


@recipe("dyn.topk")
def _topk_call(draw: Draw) -> Case:
    x = draw.data(1)
    attributes = sorting.topk_attributes(draw, x)
    count = _number(draw, attributes.pop("k"), x.shape[attributes["axis"]] + 1)
    return draw.call(x, count, **attributes)


@formula("dyn.topk", widens=False)
def _topk(x: Array, count: Array, **attributes: Any) -> Any:
    attributes["k"] = int(count)
    return sorting.topk(x, **attributes)


@recipe("dyn.nn.pad")
def _pad_call(draw: Draw) -> Case:
    x, mode = draw.data(), draw.choice(*padding.MODES)
    widths = np.array(padding.widths(draw, x, mode), "int64").reshape(x.rank, 2)
    if x.rank and draw.should_fail(ShapeError):
        widths[0] = draw.choice((-x.shape[0], -1), (2**63 - 1, 1))
    return draw.call(x, draw.fixed(widths, "int64"), draw.tensor(()), pad_mode=mode)


@formula("dyn.nn.pad", widens=False)
def _pad(x: Array, widths: Array, value: Array, *, pad_mode: str) -> Array:
    return padding.pad(x, value, pad_width=widths, pad_mode=pad_mode)


@recipe("dyn.strided_slice")
def _slice_call(draw: Draw) -> Case:
    x = draw.data(1)
    attributes = slicing.slices(draw, x)
    if attributes["slice_mode"] == "end" and draw.should_fail(ShapeError):
        attributes["strides"][-1] = 0
    bounds = [
        draw.fixed(attributes.pop(k), "int64", static=True) for k in ("begin", "end", "strides")
    ]
    return draw.call(x, *bounds, **attributes)


@formula("dyn.strided_slice", widens=False)
def _strided_slice(x: Array, *bounds: Array, axes: Any, slice_mode: str) -> Array:
    begin, end, strides = (each.tolist() for each in bounds)
    return slicing.strided_slice(
        x, begin=begin, end=end, strides=strides, axes=axes, slice_mode=slice_mode
    )


@recipe("dyn.linspace")
def _linspace_call(draw: Draw) -> Case:
    count = _number(draw, draw.extent(), -1)
    return draw.call(draw.data(0, 0), draw.tensor(()), count, endpoint=draw.flag(0.7))


formula("dyn.linspace", edges=Edges.MILD)(
    lambda start, stop, count, endpoint: np.linspace(start, stop, int(count), endpoint)
)
recipe("dyn.eye")(
    lambda draw: draw.call(draw.fixed(draw.extent(), draw.dtype), k=draw.integer(-2, 2))
)
formula("dyn.eye")(lambda rows, m, k, dtype: np.eye(int(rows), m, k, dtype))


def _with_shape_last(namesake: Recipe) -> Recipe:
    def draw_call(draw: Draw) -> Case:
        case = namesake(draw)
        attributes = dict(case.attributes)
        sizes = _sizes(draw, attributes.pop("shape"))
        return draw.call(*case.operands, sizes, **attributes)

    return draw_call


recipe("dyn.random.bits")(_with_shape_last(random.bits_call))
recipe("dyn.random.uniform")(_with_shape_last(random.uniform_call))
recipe("dyn.random.normal")(_with_shape_last(random.normal_call))
recipe("dyn.random.randint")(_with_shape_last(random.randint_call))
formula("dyn.random.bits")(lambda key, sizes, dtype: random.bits(key, shape=sizes, dtype=dtype))
formula("dyn.random.uniform")(lambda key, sizes, **rest: random.uniform(key, shape=sizes, **rest))
formula("dyn.random.normal", ulps=4, scale=4)(
    lambda key, sizes, dtype: random.normal(key, shape=sizes, dtype=dtype)
)
formula("dyn.random.randint")(
    lambda key, low, high, sizes: random.randint(key, low, high, shape=sizes)
)
