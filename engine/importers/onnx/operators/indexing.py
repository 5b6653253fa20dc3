"""Operators that read, write and sort by index."""

from twinvm.importers.bindings import tensor_of
from twinvm.importers.formulas import (
    along,
    cast,
    merged_from,
    moved,
    normal_axis,
    widened,
)
from twinvm.importers.onnx.loops import Step, loop
from twinvm.importers.onnx.node import Node, converts
from twinvm.ir import dims, dtypes
from twinvm.ir.builder.derivatives import stop_gradient
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import FLOAT, SIGNED


@converts("Gather")
def _gather(node: Node, x: Expr, indices: Expr) -> Expr:
    return op.take(x, indices, axis=node["axis"], mode="fast")


@converts("GatherElements")
def _gather_elements(node: Node, x: Expr, indices: Expr) -> Expr:
    return op.gather(x, indices, axis=node["axis"])


@converts("GatherND")
def _gather_nd(node: Node, x: Expr, indices: Expr) -> Expr:
    return op.gather_nd(x, moved(indices, -1, 0), batch_dims=node["batch_dims"] or 0)


@converts("Scatter", "ScatterElements", "ScatterND")
def _scatter(node: Node, x: Expr, indices: Expr, updates: Expr) -> Expr:
    def combined(old: Expr, new: Expr, reduction: str) -> Expr:
        if node.op_type == "ScatterND":
            return op.scatter_nd(old, moved(indices, -1, 0), new, reduction)
        return op.scatter_elements(old, indices, new, node["axis"], reduction)

    name = node["reduction"] or "none"
    if name == "mean" and x.dtype in SIGNED:  # ONNX rounds down, where the library truncates.
        wide = cast(x, "int64"), cast(updates, "int64")
        counts = combined(op.ones_like(wide[0]), op.ones_like(wide[1]), "add")
        return cast(combined(*wide, "add") // counts, x.dtype)
    logical = {"add": "max", "mul": "min"} if x.dtype == "bool" else {}
    return combined(x, updates, {"none": "update", **logical}.get(name, name))


@converts("TensorScatter")
def _tensor_scatter(node: Node, cache: Expr, update: Expr, starts: Expr | None = None) -> Expr:
    axis = normal_axis(node["axis"], len(cache.shape))
    places = op.iota(update.shape, axis, "int64")
    if starts is not None:
        places += along(starts, 0, len(cache.shape))
    if node["mode"] == "circular":
        places %= tensor_of(cache.shape[axis])
    return op.scatter_elements(cache, places, update, axis)


@converts("ReverseSequence")
def _reverse_sequence(node: Node, x: Expr, lengths: Expr) -> Expr:
    return op.reverse_sequence(x, lengths, node["time_axis"], node["batch_axis"])


@converts("NonZero")
def _non_zero(node: Node, x: Expr) -> Expr:
    return op.transpose(op.argwhere(x, dtype="int64"))


@converts("Compress")
def _compress(node: Node, x: Expr, condition: Expr) -> Expr:
    axis = node["axis"]
    size = dims.product(x.shape) if axis is None else x.shape[normal_axis(axis, len(x.shape))]
    within = op.strided_slice(condition, [0], [size])
    return op.take(x, op.squeeze(op.argwhere(within, dtype="int64"), 1), axis=axis, mode="fast")


@converts("TopK")
def _top_k(node: Node, x: Expr, k: Expr | None = None) -> list[Expr]:
    count = node.either(k, "k")
    assert count is not None
    (size,), axis = node.sizes(count), normal_axis(node["axis"], len(x.shape))
    is_ascending = node["largest"] == 0
    keys = x if is_ascending else _with_nan_on_top(x)
    order = op.topk(keys, size, axis, "indices", is_ascend=is_ascending, dtype="int64")
    if order.shape[axis] != size:  # To `topk`, a count of 0 means all.
        order = op.split(order, [size], axis)[0]
    return [op.gather(x, order, axis=axis), order]


def _with_nan_on_top(x: Expr) -> Expr:
    """Integers in the order of `x`. The library's sorts would put NaN last in either direction."""
    if x.dtype not in FLOAT:
        return x
    wide = widened(stop_gradient(x))
    size = op.reinterpret(abs(wide), f"int{dtypes.bits(wide.dtype)}")
    return op.where(wide < 0, -size, size)


@converts("Unique")
def _unique(node: Node, x: Expr) -> list[Expr]:
    keys = x if node["axis"] is None else _ranks_of_rows(node, moved(x, node["axis"], 0))
    found = node.bind(
        op.unique(keys, sorted=bool(node["sorted"]), return_counts=True, dtype="int64")
    )
    firsts, inverse, counts = (found[k] for k in (1, 2, 4))
    return [op.take(x, firsts, axis=node["axis"]), firsts, inverse, counts]


def _ranks_of_rows(node: Node, x: Expr) -> Expr:
    """For each slice along the first axis, a number that orders them column by column."""
    table = node.bind(merged_from(x, 1))
    rows, columns = table.shape

    def ranks(values: Expr) -> Expr:
        return op.unique(values, dtype="int64")[2]

    def refine(column: Expr, so_far: Expr) -> Step:
        return Step([ranks(so_far * tensor_of(rows) + ranks(op.take(table, column, axis=1)))])

    return loop(node.bindings, columns, [op.zeros([rows], "int64")], refine).state[0]
