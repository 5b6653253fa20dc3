"""Elementwise operators, reductions and sorts."""

from typing import Any

from twinvm.importers.formulas import cast, reshaped, widened
from twinvm.importers.scalars import Scalar, as_tensor
from twinvm.importers.tvm.node import Node, converts
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import FLOAT

_SAME = """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or
    bitwise_xor cos cosh divide equal erf exp floor_divide floor_mod greater greater_equal
    left_shift less less_equal log maximum minimum mod multiply negative not_equal power
    right_shift rsqrt sigmoid sign sin sinh sqrt square subtract tan tanh
    nn.gelu nn.relu nn.selu nn.silu"""
_RENAMED = {"log_add_exp": "logaddexp", "ewise_fma": "fma"}


@converts(f"{_SAME} {' '.join(_RENAMED)}")
def _direct(node: Node, *operands: Scalar) -> Expr:
    return op[_RENAMED.get(node.name, node.name)](*map(as_tensor, operands))


@converts("logical_and logical_or logical_xor logical_not")
def _logical(node: Node, *operands: Expr) -> Expr:
    return cast(op[node.name](*(cast(each, "bool") for each in operands)), node.dtype)


@converts("ceil floor trunc round")
def _round(node: Node, x: Expr) -> Expr:
    return op["rint" if node.name == "round" else node.name](x) if x.dtype in FLOAT else x


@converts("isfinite isinf isnan")
def _test(node: Node, x: Expr) -> Expr:
    return op[node.name](x if x.dtype in FLOAT else cast(x, "float32"))


@converts("astype wrap_param")
def _cast(node: Node, x: Expr) -> Expr:
    return cast(x, node["dtype"])


@converts("clip")
def _clip(node: Node, x: Expr, low: Scalar, high: Scalar) -> Expr:
    return op.maximum(op.minimum(x, as_tensor(high, x.dtype)), as_tensor(low, x.dtype))


@converts("where")
def _where(node: Node, condition: Expr, x: Expr, y: Expr) -> Expr:
    return op.where(condition, x, y)


@converts("quantize dequantize")
def _quantize(node: Node, x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    scale, zero_point = (
        reshaped(each, [-1]) if each.shape else each for each in (scale, zero_point)
    )
    parameters = cast(scale, "float32"), cast(zero_point, "int32")
    if node.name == "dequantize":
        return op.qnn.dequantize(x, *parameters, node["out_dtype"], node["axis"])
    return op.qnn.quantize(widened(x), *parameters, node["out_dtype"], node["axis"], "TOEVEN")


@converts("sum prod max min mean variance std")
def _reduce(node: Node, x: Expr) -> Expr:
    axes, keepdims = node["axis"], node["keepdims"]
    if axes == []:  # This reduces nothing, where ours would reduce everything.
        x, axes, keepdims = x[None], [0], False
    if node.name not in ("variance", "std"):
        return op[node.name](x, axes, keepdims)
    variance = op.variance(x, op.mean(x, axes, True), axes, keepdims)
    return op.sqrt(variance) if node.name == "std" else variance


@converts("argmax argmin")
def _locate(node: Node, x: Expr) -> Expr:
    return op[node.name](x, node["axis"], node["keepdims"], dtype=node.dtype)


@converts("median")
def _median(node: Node, x: Expr) -> Any:
    """The lower one, with its position if it is along one axis."""
    if not node["axis"]:
        middle = op.sort(op.reshape(x, [-1]))[(dims.product(x.shape) - 1) // 2]
        return reshaped(middle, [1] * len(x.shape) * node["keepdims"])
    (axis,) = node["axis"]
    middle = as_tensor((x.shape[axis] - 1) // 2)[None]
    place = op.take(op.argsort(x, axis, dtype="int64"), middle, axis=axis)
    results = op.gather(x, place, axis), place
    return results if node["keepdims"] else tuple(op.squeeze(each, [axis]) for each in results)


@converts("cumsum cumprod")
def _scan(node: Node, x: Expr) -> Expr:
    return op[node.name](x, **node.attributes("axis dtype exclusive"))


@converts("sort argsort")
def _sort(node: Node, x: Expr) -> Expr:
    return op[node.name](x, node["axis"], not node["descending"], node.dtype)


@converts("topk")
def _top(node: Node, x: Expr) -> Expr:
    return op.topk(x, is_ascend=not node["largest"], **node.attributes("k axis ret_type dtype"))


@converts("bucketize")
def _bucketize(node: Node, x: Expr, boundaries: Expr) -> Expr:
    return op.searchsorted(boundaries, x, node["right"], node.dtype)


@converts("unique")
def _unique(node: Node, x: Expr, is_sorted: Scalar, *wanted: Scalar) -> Any:
    if len(wanted) > 3:
        raise ValueError("it has an `axis`, and only the elements of a whole tensor are supported")
    values, firsts, inverse, _, counts = op.unique(x, bool(node.integer(is_sorted)), True, "int64")
    others = [
        x for x, flag in zip((firsts, inverse, counts), wanted, strict=True) if node.integer(flag)
    ]
    return (values, *others) if others else values


@converts("nonzero")
def _nonzero(node: Node, x: Expr) -> Expr:
    return op.transpose(op.argwhere(x if x.shape else x[None], "int64"))
