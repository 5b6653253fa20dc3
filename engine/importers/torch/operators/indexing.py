"""Operators that read and write elements by index."""

from typing import Any

from twinvm.importers.formulas import cast, constant_where, reshaped
from twinvm.importers.scalars import Scalar, as_tensor
from twinvm.importers.torch.node import Node, converts
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT

_REDUCTIONS: dict[str, Any] = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _from_front(node: Node, index: Expr) -> Expr:
    """Only a subscript may count from the end."""
    node.bindings.require(op.all(index >= 0), f"found a negative index in `{node.name}`")
    return index


def _of_rank_one(x: Expr) -> Expr:
    return x if x.shape else reshaped(x, [1])


def _subscript(indices: list[Expr | None]) -> tuple[Any, ...]:
    return tuple(
        slice(None) if each is None else cast(each, "bool") if each.dtype == "uint8" else each
        for each in indices
    )


@converts("index.Tensor _unsafe_index.Tensor")
def _index(node: Node, x: Expr, indices: list[Expr | None]) -> Expr:
    return x[_subscript(indices)]


@converts("index_put _unsafe_index_put")
def _index_put(
    node: Node, x: Expr, indices: list[Expr | None], values: Expr, accumulate: bool = False
) -> Expr:
    places = x.at[_subscript(indices)]
    return (places.add if accumulate else places.set)(cast(values, x.dtype))


@converts("embedding")
def _embedding(node: Node, weight: Expr, indices: Expr, padding_idx: int = -1, *_: Any) -> Expr:
    rows = op.take(weight, _from_front(node, indices), axis=0, mode="fast")
    if padding_idx < 0:
        return rows
    return constant_where(op.equal(indices, padding_idx)[..., None], rows)


@converts("index_select")
def _index_select(node: Node, x: Expr, dim: int, index: Expr) -> Expr:
    picked = op.take(_of_rank_one(x), _of_rank_one(_from_front(node, index)), axis=dim, mode="fast")
    return picked if x.shape else reshaped(picked, [])


@converts("gather")
def _gather(node: Node, x: Expr, dim: int, index: Expr, sparse_grad: bool = False) -> Expr:
    picked = op.gather(_of_rank_one(x), _of_rank_one(_from_front(node, index)), dim)
    return reshaped(picked, index.shape)


def _scattered(node: Node, x: Expr, dim: int, index: Expr, src: Scalar, reduction: Any) -> Expr:
    index, src = _of_rank_one(_from_front(node, index)), as_tensor(src, x.dtype)
    updates = op.slice_like(src, index) if src.shape else op.full(src, shape=index.shape)
    return reshaped(op.scatter_elements(_of_rank_one(x), index, updates, dim, reduction), x.shape)


@converts("scatter.src scatter.value scatter_add")
def _scatter(node: Node, x: Expr, dim: int, index: Expr, src: Scalar) -> Expr:
    return _scattered(node, x, dim, index, src, "add" if node.name == "scatter_add" else "update")


@converts("scatter_reduce.two")
def _scatter_reduce(
    node: Node, x: Expr, dim: int, index: Expr, src: Expr, reduce: str, include_self: bool = True
) -> Expr:
    if not include_self:  # What a place starts from is then one of its updates, or has no effect.
        start: Scalar = src if reduce in ("amax", "amin") else int(reduce == "prod")
        x = _scattered(node, x, dim, index, start, "update")
    result = _scattered(node, x, dim, index, src, _REDUCTIONS.get(reduce, "add"))
    if reduce != "mean":
        return result
    counts = _scattered(node, op.zeros_like(x), dim, index, 1, "add") + int(include_self)
    divide = op.divide if x.dtype in FLOAT else op.floor_divide
    return divide(result, op.maximum(counts, 1))


@converts("nonzero")
def _nonzero(node: Node, x: Expr) -> Expr:
    return op.argwhere(x, "int64")


@converts("masked_select")
def _masked_select(node: Node, x: Expr, mask: Expr) -> Expr:
    mask = mask | op.zeros(x.shape, "bool")
    return op.reshape(op.broadcast_to(x, mask.shape), [-1])[op.reshape(mask, [-1])]


@converts("masked_scatter")
def _masked_scatter(node: Node, x: Expr, mask: Expr, source: Expr) -> Expr:
    count = op.sum(cast(mask := mask | op.zeros(x.shape, "bool"), "int64"))
    node.bindings.require(
        count <= dims.product(source.shape), "found too short a source to scatter"
    )
    before = op.cumsum(mask, dtype="int64", exclusive=True)
    spare = op.concatenate((op.reshape(source, [-1]), op.zeros([1], x.dtype)))
    return op.where(mask, reshaped(op.take(spare, before), mask.shape), x)


@converts("searchsorted.Tensor bucketize.Tensor")
def _search(node: Node, a: Expr, b: Expr, right: bool = False, **options: Any) -> Expr:
    sequence, values = (b, a) if node.name == "bucketize" else (a, b)
    if (order := options.get("sorter")) is not None:
        sequence = op.gather(sequence, order, -1)
    return op.searchsorted(sequence, values, right or options.get("side") == "right", "int64")


@converts("repeat_interleave.Tensor")
def _repeat_interleave(node: Node, repeats: Expr, output_size: Dim | None = None) -> Expr:
    ends = op.cumsum(cast(_from_front(node, repeats), "int64"))
    count = node.size(op.sum(cast(repeats, "int64")))
    return op.searchsorted(ends, op.iota([count], 0, "int64"), True, "int64")
