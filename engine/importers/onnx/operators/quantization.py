"""Quantised operators. Products are exact in int32, and results round to even and saturate."""

from twinvm.importers.formulas import along, cast, normal_axis, to_be_quantised, widened
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.casts import cast_as_asked
from twinvm.importers.onnx.operators.windows import convolved
from twinvm.importers.onnx.protos import dtype_for
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import FLOAT, DType, computed_in


def _spread(parameter: Expr, x: Expr, axis: int) -> Expr:
    """A scale or zero point that broadcasts against `x`. A vector lies along `axis`."""
    if dims.product(parameter.shape) == 1:
        return op.reshape(parameter, []) if parameter.shape else parameter
    return along(parameter, axis, len(x.shape)) if len(parameter.shape) == 1 else parameter


def _per_element(node: Node, parameter: Expr, x: Expr) -> Expr:
    axis = 1 if node["axis"] is None else node["axis"]
    if not node["block_size"] or dims.product(parameter.shape) == 1:
        return _spread(parameter, x, axis)
    return by_block(parameter, x, axis, node["block_size"])


def by_block(parameter: Expr, x: Expr, axis: int, block_size: int) -> Expr:
    """For each element of `x`, that of `parameter` for its block along `axis`."""
    axis = normal_axis(axis, len(x.shape))
    if len(parameter.shape) != len(x.shape):
        raise ValueError("scales and zero points for blocks need the rank of the data")
    found, needed = parameter.shape[axis], dims.ceil_divide(x.shape[axis], block_size)
    if isinstance(found, int) and isinstance(needed, int) and found != needed:
        raise ValueError(f"it has {found} scales or zero points for {needed} blocks")
    repeated = op.repeat(parameter, block_size, axis)
    is_whole = repeated.shape[axis] == x.shape[axis]
    return repeated if is_whole else op.slice_like(repeated, x, axes=[axis])


def _quantized(steps: Expr, zero: Expr | None, dtype: DType) -> Expr:
    whole = op.rint(to_be_quantised(widened(steps)))
    return cast(whole if zero is None else whole + cast(zero, whole.dtype), dtype)


def _centred(x: Expr, zero: Expr | None, axis: int) -> Expr:
    wide = cast(x, "int32")
    return wide if zero is None else wide - cast(_spread(zero, x, axis), "int32")


@converts("QuantizeLinear")
def _quantize(node: Node, x: Expr, scale: Expr, zero: Expr | None = None) -> Expr:
    precision = dtype_for(node["precision"]) if node["precision"] else scale.dtype
    steps = cast(x, precision) / cast(_per_element(node, scale, x), precision)
    if zero is None:
        dtype = dtype_for(node["output_dtype"]) if node["output_dtype"] else "uint8"
    else:
        dtype, zero = zero.dtype, _per_element(node, zero, x)
    if dtype in FLOAT:
        if zero is not None:  # It is nearly always 0, and then keeps the sign of a zero.
            steps = widened(steps) - (0 - cast(zero, computed_in(precision)))
        return cast_as_asked(node, steps, dtype)
    whole = _quantized(steps, zero, dtype)
    return op.clip(whole, *node.small_result.limits) if node.small_result else whole


@converts("DequantizeLinear")
def _dequantize(node: Node, x: Expr, scale: Expr, zero: Expr | None = None) -> Expr:
    zero = None if zero is None else _per_element(node, zero, x)
    real = dequantized(x, _per_element(node, scale, x), zero)
    return cast(real, dtype_for(node["output_dtype"]) if node["output_dtype"] else scale.dtype)


def dequantized(x: Expr, scale: Expr, zero: Expr | None) -> Expr:
    """In float32, for parameters that broadcast against `x`."""
    exact = "float32" if x.dtype in FLOAT else "int32"
    steps = cast(x, exact) if zero is None else cast(x, exact) - cast(zero, exact)
    return cast(steps, "float32") * cast(scale, "float32")


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(node: Node, x: Expr) -> list[Expr]:
    low, high = op.minimum(op.min(x), 0), op.maximum(op.max(x), 0)
    scale = op.where(op.equal(high, low), 1, (high - low) / 255)
    zero = _quantized(-low / scale, None, "uint8")
    return [_quantized(x / scale, zero, "uint8"), scale, zero]


@converts("MatMulInteger", "ConvInteger")
def _integer_layer(
    node: Node, a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    return _accumulated(node, a, b, a_zero, b_zero)


def _accumulated(node: Node, a: Expr, b: Expr, a_zero: Expr | None, b_zero: Expr | None) -> Expr:
    if "MatMul" in node.op_type:
        return op.matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))
    return convolved(node, _centred(a, a_zero, 1), _centred(b, b_zero, 0))


@converts("QLinearMatMul", "QLinearConv")
def _quantized_layer(node: Node, *inputs: Expr) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, *rest = inputs
    total = _accumulated(node, a, b, a_zero, b_zero)
    axes = (-2, -1) if node.op_type == "QLinearMatMul" else (1, 1)
    if rest and rest[0] is not None:
        total = op.nn.bias_add(total, rest[0])
    first, second, last = (
        cast(_spread(each, total, axis), "float32")
        for each, axis in zip((a_scale, b_scale, scale), (*axes, axes[0]), strict=True)
    )
    steps = cast(total, "float32") * (first * second / last)
    return _quantized(steps, _spread(zero, total, axes[0]), zero.dtype)
