"""The `QLinear` family: operators of floats, between tensors with a scale and a zero point."""

from twinvm.importers.formulas import cast, moved, normal_axis, reshaped
from twinvm.importers.onnx.node import Node
from twinvm.importers.onnx.operators.runtime.standard import plus, standard
from twinvm.importers.onnx.schemas import declares
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op


def real(node: Node, x: Expr, scale: Expr, zero: Expr | None) -> Expr:
    return standard(node, "DequantizeLinear", x, scale, zero)


def _quantized(node: Node, x: Expr, scale: Expr, zero: Expr | None, like: Expr) -> Expr:
    return standard(
        node, "QuantizeLinear", x, scale, op.zeros([], like.dtype) if zero is None else zero
    )


@declares("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _binary(
    node: Node,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr | None,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
) -> Expr:
    x, y = real(node, a, a_scale, a_zero), real(node, b, b_scale, b_zero)
    return _quantized(node, x + y if node.op_type == "QLinearAdd" else x * y, scale, zero, a)


@declares("com.microsoft.QLinearSigmoid")
@declares("com.microsoft.QLinearLeakyRelu", like="LeakyRelu")
@declares("com.microsoft.QLinearAveragePool", like="AveragePool", channels_last=0)
@declares("com.microsoft.QLinearGlobalAveragePool", channels_last=0)
def _unary(
    node: Node, x: Expr, x_scale: Expr, x_zero: Expr | None, scale: Expr, zero: Expr | None = None
) -> Expr:
    channels = -1 if node["channels_last"] else 1
    values = real(node, x, x_scale, x_zero)
    values = moved(values, channels, 1) if node["channels_last"] else values
    result = standard(node, node.op_type.removeprefix("QLinear"), values)
    return _quantized(
        node, moved(result, 1, -1) if node["channels_last"] else result, scale, zero, x
    )


@declares("com.microsoft.QLinearSoftmax", axis=-1, opset=int)
def _softmax(
    node: Node, x: Expr, x_scale: Expr, x_zero: Expr | None, scale: Expr, zero: Expr | None = None
) -> Expr:
    values, axis = real(node, x, x_scale, x_zero), normal_axis(node["axis"], len(x.shape))
    if node["opset"] < 13:  # Softmax then ran over all the axes from `axis` on.
        values = reshaped(values, [*x.shape[:axis], dims.product(x.shape[axis:])])
    return _quantized(node, reshaped(op.nn.softmax(values, axis=axis), x.shape), scale, zero, x)


@declares("com.microsoft.QLinearConcat", axis=int)
def _concat(node: Node, scale: Expr, zero: Expr, *triples: Expr) -> Expr:
    if len(triples) % 3:
        raise ValueError("it needs a scale and a zero point for each part")
    parts = [real(node, *triples[k : k + 3]) for k in range(0, len(triples), 3)]
    return op.concatenate([_quantized(node, x, scale, zero, zero) for x in parts], node["axis"])


@declares("com.microsoft.QLinearWhere")
def _where(
    node: Node,
    condition: Expr,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    scale: Expr,
    zero: Expr,
) -> Expr:
    chosen = op.where(condition, real(node, a, a_scale, a_zero), real(node, b, b_scale, b_zero))
    return _quantized(node, chosen, scale, zero, a)


@declares("com.microsoft.QLinearConv", like="QLinearConv", channels_last=0)
def _conv(node: Node, x: Expr, *rest: Expr | None) -> Expr:
    channels = -1 if node["channels_last"] else 1
    return moved(standard(node, "QLinearConv", moved(x, channels, 1), *rest), 1, channels)


@declares("com.microsoft.QGemm", alpha=1.0, transA=0, transB=0)
def _gemm(
    node: Node,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    bias: Expr | None = None,
    scale: Expr | None = None,
    zero: Expr | None = None,
) -> Expr:
    """The result is of floats, unless it has a scale."""
    a, b = (op.transpose(x) if node[flag] else x for x, flag in [(a, "transA"), (b, "transB")])
    total = cast(plus(standard(node, "MatMulInteger", a, b, a_zero, b_zero), bias), "float32")
    step: Expr = a_scale * node["alpha"] * b_scale
    if scale is None:
        return total * step
    return _quantized(node, total * (step / scale), op.ones([], "float32"), zero, a)
