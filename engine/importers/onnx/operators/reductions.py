"""Reductions, scans and softmax."""

from collections.abc import Callable

from twinvm.importers.formulas import (
    cast,
    merged_from,
    normal_axis,
    reshaped,
    root_of_squares,
    widened,
)
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.elementwise import as_real
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op

_PLAIN = {
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceSum": "sum",
}
Total = Callable[[Expr], Expr]
_OF_SUMS: dict[str, Callable[[Expr, Total], Expr]] = {
    "ReduceL1": lambda x, total: total(abs(x)),
    "ReduceL2": lambda x, total: root_of_squares(total(as_real(x) * as_real(x))),
    "ReduceLogSum": lambda x, total: op.log(total(as_real(x))),
    "ReduceSumSquare": lambda x, total: total(x * x),
}


def _axes(node: Node, x: Expr, axes: Expr | None) -> list[int]:
    rank = len(x.shape)
    return node.axes(axes, "axes", rank) or list(range(rank * (not node["noop_with_empty_axes"])))


def reduced(name: str, x: Expr, axes: list[int], keepdims: object) -> Expr:
    """To the library's operators, no axes would mean all of them."""
    return op[name](x, axes, bool(keepdims)) if axes else x


@converts(*_PLAIN)
def _reduce(node: Node, x: Expr, axes: Expr | None = None) -> Expr:
    return reduced(_PLAIN[node.op_type], x, _axes(node, x, axes), node["keepdims"])


@converts(*_OF_SUMS)
def _reduce_sums(node: Node, x: Expr, axes: Expr | None = None) -> Expr:
    def total(terms: Expr) -> Expr:
        return reduced("sum", terms, _axes(node, x, axes), node["keepdims"])

    return cast(_OF_SUMS[node.op_type](widened(x), total), x.dtype)


@converts("ReduceLogSumExp")
def _log_sum_exp(node: Node, x: Expr, axes: Expr | None = None) -> Expr:
    over, real = _axes(node, x, axes), as_real(x)
    peak = reduced("max", real, over, keepdims=True)
    shift = op.where(op.isfinite(peak), peak, 0)
    result = op.log(reduced("sum", op.exp(real - shift), over, keepdims=True)) + shift
    return cast(result if node["keepdims"] else op.squeeze(result, over), x.dtype)


@converts("ArgMax", "ArgMin")
def _locate(node: Node, x: Expr) -> Expr:
    flags = {
        "keepdims": bool(node["keepdims"]),
        "select_last_index": bool(node["select_last_index"]),
    }
    return op[node.op_type.lower()](x, [node["axis"]], **flags, dtype="int64")


@converts("CumSum", "CumProd")
def _scan(node: Node, x: Expr, axis: Expr) -> Expr:
    (along,) = node.axes(axis, "axis", len(x.shape)) or []

    def turned(value: Expr) -> Expr:
        return op.reverse(value, along) if node["reverse"] else value

    return turned(op[node.op_type.lower()](turned(x), along, exclusive=bool(node["exclusive"])))


@converts("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node, x: Expr) -> Expr:
    axis, rows = normal_axis(node["axis"], len(x.shape)), x
    if node.version < 13:  # Every axis from `axis` on counted as one.
        rows = merged_from(x, axis)
    if node.op_type == "Hardmax":
        best = op.argmax(rows, [axis], True, dtype="int64")
        result = cast(op.equal(op.iota(rows.shape, axis, "int64"), best), x.dtype)
    else:
        result = (op.nn.softmax if node.op_type == "Softmax" else op.nn.log_softmax)(rows, axis)
    return reshaped(result, x.shape)
