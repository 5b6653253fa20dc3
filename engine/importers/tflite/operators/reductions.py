"""Reductions, scans and searches."""

import numpy as np

from twinvm.importers.tflite import fixed_point
from twinvm.importers.tflite.fixed_point import Multiplier, packed, rescaled
from twinvm.importers.tflite.node import Node, converts
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op

_ON_BOOLS = {"prod": "all", "min": "all", "sum": "any", "max": "any"}


def _axes(node: Node) -> list[int]:
    rank = node[0].rank
    return sorted({axis + rank * (axis < 0) for axis in node.integers(1)}) if rank else []


def _reduced(node: Node, name: str, x: Expr) -> Expr:
    axes = _axes(node)
    if x.dtype == "bool":
        name = _ON_BOOLS.get(name, name)
    return op[name](x, axis=axes, keepdims=node.options["keep_dims"]) if axes else x


@converts("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL", "REDUCE_PROD")
def _reduce(node: Node) -> Expr:
    if node.name == "REDUCE_PROD":
        node.require_unquantized()
    return _reduced(node, node.name.removeprefix("REDUCE_").lower(), node[0].expr)


@converts("SUM", "MEAN")
def _sum(node: Node) -> Expr:
    x, output = node[0], node.output
    if not x.tensor.is_quantized:
        return _reduced(node, node.name.lower(), x.expr)
    total, ratio = _reduced(node, "sum", x.centred()), x.tensor.unit / output.unit
    if node.name == "SUM":
        return packed(rescaled(total, ratio), output)
    # The count goes into the multiplier, which first takes as many extra bits as it has room for.
    count = op.dimensions(dims.maximum(dims.product(x.shape[axis] for axis in _axes(node)), 1))
    factor = Multiplier.of(ratio)
    extra = op.minimum(31 - fixed_point.leading_zeros(count), min(32, 31 + factor.shift))
    significand, shift = (factor.significand << extra) / count, factor.shift - extra
    return packed(fixed_point.times_multiplier(total.astype("int64"), significand, shift), output)


@converts("ARG_MAX", "ARG_MIN")
def _arg_extreme(node: Node) -> Expr:
    locate = op.argmax if node.name == "ARG_MAX" else op.argmin
    return locate(node[0].expr, axis=node.integers(1), dtype=node.output.dtype)


@converts("CUMSUM")
def _cumsum(node: Node) -> Expr:
    [axis] = node.integers(1)

    def directed(x: Expr) -> Expr:
        return op.reverse(x, axis) if node.options["reverse"] else x

    return directed(op.cumsum(directed(node[0].expr), axis, exclusive=node.options["exclusive"]))


@converts("TOPK_V2")
def _topk(node: Node) -> list[Expr]:
    x, count, dtype = node[0].expr, node[1].sizes, node.operator.outputs[1].dtype
    # To our `topk`, a count of 0 means all.
    ranked = op.topk(x, 0, dtype=dtype)
    if count is None:
        stop = op.reshape(node[1].expr, [1]).astype("int32")
        return [op.dyn.strided_slice(each, [0], stop, [1], axes=[-1]) for each in ranked]
    return [op.strided_slice(each, [0], count, axes=[-1]) for each in ranked]


@converts("UNIQUE")
def _unique(node: Node) -> list[Expr]:
    found = op.unique(node[0].expr, sorted=False, dtype=node.operator.outputs[1].dtype)
    return [found[0], found[2]]


@converts("WHERE")
def _where(node: Node) -> Expr:
    return op.argwhere(node[0].expr, dtype="int64")


@converts("BUCKETIZE")
def _bucketize(node: Node) -> Expr:
    boundaries = const(np.asarray(node.options["boundaries"], "float64"))
    return op.searchsorted(boundaries, node[0].expr.astype("float64"), right=True)
