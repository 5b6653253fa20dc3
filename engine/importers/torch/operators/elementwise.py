"""Arithmetic, comparisons and activations, with operands promoted as PyTorch does."""

from typing import Any

import torch

from twinvm.importers.formulas import cast
from twinvm.importers.scalars import Scalar, as_tensor
from twinvm.importers.torch.node import Node, converts, dtype_for
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import FLOAT

_SAME = """abs acos acosh asin asinh atan atan2 atanh cos cosh erf exp exp2 expm1 hypot log log10
    log1p log2 logaddexp maximum minimum reciprocal rsqrt sigmoid sin sinh sqrt tan tanh"""
_BINARY = "bitwise_and bitwise_or bitwise_xor copysign"
_RENAMED = {
    "neg": "negative",
    "relu": "nn.relu",
    "silu": "nn.silu",
    "mish": "nn.mish",
    "hardsigmoid": "nn.hard_sigmoid",
    "hardswish": "nn.hard_swish",
    "fmod": "mod",
    "remainder": "floor_mod",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "__lshift__": "left_shift",
    "__rshift__": "right_shift",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _overloads(names: str) -> str:
    return " ".join(f"{name}.Tensor {name}.Scalar" for name in names.split())


@converts(f"{_SAME} bitwise_not neg relu silu mish hardsigmoid hardswish")
@converts(_overloads(f"{_BINARY} fmod remainder __lshift__ __rshift__"))
@converts("bitwise_left_shift.Tensor bitwise_right_shift.Tensor")
def _direct(node: Node, *operands: Scalar) -> Expr:
    return op[_RENAMED.get(node.name, node.name)](*map(node.operand, operands))


@converts("fmax fmin")
def _extreme_number(node: Node, x: Expr, other: Expr) -> Expr:
    x, other = node.operand(x), node.operand(other)
    choose = op.maximum if node.name == "fmax" else op.minimum
    return choose(op.where(x == x, x, other), op.where(other == other, other, x))


@converts("ceil floor trunc round")
def _round(node: Node, x: Expr) -> Expr:
    return op["rint" if node.name == "round" else node.name](x) if x.dtype in FLOAT else x


@converts("sign")
def _sign(node: Node, x: Expr) -> Expr:
    """Of NaN, 0."""
    return x if x.dtype == "bool" else op.where(x == x, op.sign(x), 0)


@converts("isnan isinf signbit")
def _test(node: Node, x: Expr) -> Expr:
    return op[node.name](x if x.dtype in FLOAT else cast(x, "float32"))


@converts("logical_and logical_or logical_xor logical_not")
def _logical(node: Node, *operands: Expr) -> Expr:
    return op[node.name](*(cast(each, "bool") for each in operands))


@converts(_overloads("add sub"))
def _add(node: Node, x: Scalar, other: Scalar, alpha: Scalar = 1) -> Expr:
    x, other = node.operand(x), node.operand(other)
    if not (isinstance(alpha, int | float) and alpha == 1):
        other = _multiply(node, other, alpha)
    return x | other if node.dtype == "bool" else x + other if node.name == "add" else x - other


@converts(_overloads("mul"))
def _multiply(node: Node, x: Scalar, other: Scalar) -> Expr:
    x, other = node.operand(x), node.operand(other)
    return x & other if node.dtype == "bool" else x * other


@converts(_overloads("div") + " div.Tensor_mode div.Scalar_mode")
def _divide(node: Node, x: Scalar, other: Scalar, rounding_mode: str | None = None) -> Expr:
    name = f"{rounding_mode}_divide" if rounding_mode else "divide"
    return op[name](node.operand(x), node.operand(other))


@converts("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _power(node: Node, x: Scalar, exponent: Scalar) -> Expr:
    x = node.operand(x)
    if isinstance(exponent, int | float) and exponent in (2, 3, 0.5):
        return op.sqrt(x) if exponent == 0.5 else x * x if exponent == 2 else x * x * x
    return op.power(x, node.operand(exponent))


@converts(_overloads(" ".join(COMPARISONS)))
def _compare(node: Node, x: Expr, other: Scalar) -> Expr:
    def example(arg: Any) -> Any:
        found = arg.meta["val"] if isinstance(arg, torch.fx.Node) else arg
        return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: True}.get(type(found), found)

    dtype = dtype_for(torch.result_type(*map(example, node.fx.args)))
    dtype = "uint8" if dtype == "bool" else dtype
    return op[COMPARISONS[node.name]](cast(x, dtype), as_tensor(other, dtype))


@converts("where.self")
def _where(node: Node, condition: Expr, x: Expr, other: Expr) -> Expr:
    return op.where(condition, cast(x, node.dtype), cast(other, node.dtype))


@converts("clamp clamp.Tensor")
def _clamp(node: Node, x: Expr, min: Scalar | None = None, max: Scalar | None = None) -> Expr:
    x = node.operand(x) if min is None else op.maximum(node.operand(x), node.operand(min))
    return x if max is None else op.minimum(x, node.operand(max))


@converts("hardtanh")
def _hardtanh(node: Node, x: Expr, min_val: Scalar = -1, max_val: Scalar = 1) -> Any:
    return _clamp(node, x, min_val, max_val)


@converts("gelu")
def _gelu(node: Node, x: Expr, approximate: Any = "none") -> Expr:
    return op.nn.gelu(x, approximate)


@converts("leaky_relu")
def _leaky_relu(node: Node, x: Expr, negative_slope: Scalar = 0.01) -> Expr:
    x = node.operand(x)
    return op.where(x > 0, x, x * node.operand(negative_slope))


@converts("elu")
def _elu(
    node: Node, x: Expr, alpha: Scalar = 1, scale: Scalar = 1, input_scale: Scalar = 1
) -> Expr:
    x, alpha, scale, input_scale = map(node.operand, (x, alpha, scale, input_scale))
    curve = op.expm1(op.where(x > 0, 0, x) * input_scale)  # Kept finite, for its gradient.
    return op.where(x > 0, x * scale, curve * (alpha * scale))


@converts("softplus")
def _softplus(node: Node, x: Expr, beta: Scalar = 1, threshold: Scalar = 20) -> Expr:
    x, beta, threshold = map(node.operand, (x, beta, threshold))
    return op.where(x * beta > threshold, x, op.nn.softplus(x * beta) / beta)
