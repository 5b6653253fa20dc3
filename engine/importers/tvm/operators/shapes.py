"""Operators that make tensors, read shapes, or move elements."""

from itertools import pairwise
from typing import Any

from twinvm.importers.bindings import tensor_of
from twinvm.importers.formulas import cast, moved, normal_axis, on_axis, reshaped
from twinvm.importers.scalars import Scalar, as_tensor, progression
from twinvm.importers.tvm.node import Node, converts
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim


@converts("shape_of")
def _shape_of(node: Node, x: Expr) -> list[Dim]:
    return list(x.shape)


@converts("size")
def _size(node: Node, x: Expr) -> Expr:
    return tensor_of(dims.product(x.shape))


@converts("shape_to_tensor")
def _shape_to_tensor(node: Node, shape: list[Dim]) -> Expr:
    return tensor_of(shape)


@converts("tensor_to_shape")
def _tensor_to_shape(node: Node, x: Expr) -> list[Dim]:
    return node.bindings.sizes(x)


@converts("full zeros ones full_like zeros_like ones_like")
def _full(node: Node, shape: list[Dim] | Expr, value: Scalar | None = None) -> Expr:
    value = int(node.name.startswith("ones")) if value is None else value
    sizes = shape.shape if isinstance(shape, Expr) else shape
    return op.full(as_tensor(value, node.dtype), shape=sizes)


@converts("eye eye_like")
def _eye(node: Node, *args: Any) -> Expr:
    shape = args[0].shape if node.name == "eye_like" else list(map(node.size, args[:2]))
    offsets = op.iota(shape, 1, "int64") - op.iota(shape, 0, "int64")
    return cast(offsets == as_tensor(args[-1], "int64"), node.dtype)


@converts("arange")
def _arange(node: Node, start: Scalar, end: Scalar, step: Scalar) -> Expr:
    return cast(progression(node.bindings, start, end, step), node.dtype)


@converts("tril triu")
def _triangle(node: Node, x: Expr, k: Scalar) -> Expr:
    return op.trilu(x, as_tensor(k), node.name == "triu")


@converts("one_hot")
def _one_hot(node: Node, indices: Expr, *values: Scalar) -> Expr:
    on, off = (as_tensor(each, node.dtype) for each in values)
    return op.one_hot(indices, on, off, **node.attributes("depth axis"))


@converts("reshape")
def _reshape(node: Node, x: Expr, shape: list[Dim]) -> Expr:
    return reshaped(x, shape)


@converts("flatten")
def _flatten(node: Node, x: Expr) -> Expr:
    return reshaped(x, [dims.product(x.shape)])


@converts("broadcast_to collapse_sum_to collapse_sum_like nn.batch_flatten")
def _direct(node: Node, *operands: Any) -> Expr:
    return op[node.name](*operands)


@converts("permute_dims")
def _permute(node: Node, x: Expr) -> Expr:
    return op.transpose(x, node["axes"])


@converts("expand_dims")
def _expand_dims(node: Node, x: Expr) -> Expr:
    rank, sizes = len(x.shape) + len(node["axis"]), iter(x.shape)
    new = {normal_axis(axis, rank) for axis in node["axis"]}
    return reshaped(x, [1 if axis in new else next(sizes) for axis in range(rank)])


@converts("squeeze")
def _squeeze(node: Node, x: Expr) -> Expr:
    """An axis that is known to have another size stays."""
    if node["axis"] is None:
        return op.squeeze(x)
    axes = [k for k in node["axis"] if x.shape[k] == 1 or not isinstance(x.shape[k], int)]
    return op.squeeze(x, axes) if axes else x


@converts("concat stack")
def _join(node: Node, parts: tuple[Expr, ...]) -> Expr:
    if node.name == "stack":
        return op.stack(parts, node["axis"] or 0)
    if node["axis"] is None:
        parts = tuple(_flatten(node, each) for each in parts)
    return op.concatenate(parts, node["axis"] or 0)


@converts("split")
def _split(node: Node, x: Expr) -> Any:
    """The last of several sections may be shorter."""
    cuts, axis = node["indices_or_sections"], node["axis"]
    if isinstance(cuts, int):
        cuts = [k * dims.ceil_divide(x.shape[axis], cuts) for k in range(1, cuts)]
    return tuple(x[on_axis(x, axis, slice(*each))] for each in pairwise([0, *cuts, None]))


@converts("repeat")
def _repeat(node: Node, x: Expr) -> Expr:
    return op.repeat(x, **node.attributes("repeats axis"))


@converts("tile")
def _tile(node: Node, x: Expr) -> Expr:
    return op.tile(x, node["repeats"])


@converts("flip")
def _flip(node: Node, x: Expr) -> Expr:
    return op.reverse(x, node["axis"])


@converts("reverse_sequence")
def _reverse_sequence(node: Node, x: Expr, lengths: Expr) -> Expr:
    """TVM takes a length beyond either end for that end."""
    lengths = op.minimum(op.maximum(cast(lengths, "int64"), 0), x.shape[node["seq_axis"]])
    return op.reverse_sequence(x, lengths, **node.attributes("seq_axis batch_axis"))


@converts("meshgrid")
def _meshgrid(node: Node, vectors: tuple[Expr, ...]) -> Expr:
    return op.meshgrid(vectors, node["indexing"] or "ij")


@converts("strided_slice")
def _slice(node: Node, x: Expr, axes: Any, begin: Any, end: Any, strides: Any = None) -> Expr:
    for axis, *bounds in zip(axes, begin, end, strides or [1] * len(axes), strict=True):
        x = x[on_axis(x, node.integer(axis), slice(*bounds))]
    return x


@converts("dynamic_strided_slice")
def _dynamic_slice(node: Node, *operands: Expr) -> Expr:
    return op["dyn.strided_slice"](*operands)


@converts("slice_scatter")
def _slice_scatter(node: Node, x: Expr, updates: Expr, *bounds: Scalar) -> Expr:
    return x.at[on_axis(x, node["axis"], slice(*bounds))].set(updates)


@converts("take")
def _take(node: Node, x: Expr, indices: Scalar) -> Expr:
    indices, axis = as_tensor(indices), node["axis"]
    if node["mode"] != "nan":
        return op.take(x, indices, axis=axis, mode=node["mode"])
    axis = normal_axis(axis or 0, len(x.shape))
    is_inside = (indices >= 0) & (cast(indices, "int64") < x.shape[axis])
    is_inside = reshaped(is_inside, [*indices.shape, *[1] * (len(x.shape) - axis - 1)])
    return op.where(is_inside, op.take(x, indices, axis=axis), float("nan"))


@converts("gather_elements")
def _gather(node: Node, x: Expr, indices: Expr) -> Expr:
    return op.gather(x, indices, node["axis"])


@converts("gather_nd")
def _gather_nd(node: Node, x: Expr, indices: Expr) -> Expr:
    return op.gather_nd(x, moved(indices, -1, 0), node["batch_dims"])


@converts("index_tensor")
def _index(node: Node, x: Expr, indices: tuple[Expr, ...]) -> Expr:
    return op.adv_index((x, *indices))


@converts("index_put")
def _index_put(node: Node, x: Expr, indices: Any, updates: Expr) -> Expr:
    return (x.at[indices].add if node["accumulate"] else x.at[indices].set)(updates)


@converts("scatter_elements")
def _scatter(node: Node, x: Expr, indices: Expr, updates: Expr) -> Expr:
    return op.scatter_elements(x, indices, updates, **node.attributes("axis reduction"))


@converts("scatter_nd")
def _scatter_nd(node: Node, x: Expr, indices: Expr, updates: Expr) -> Expr:
    return op.scatter_nd(x, moved(indices, -1, 0), updates, node["reduction"])
