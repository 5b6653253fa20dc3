"""Dense layers and matrix products, in floats, in integers, or on floats with integer weights."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs
import numpy as np
import tflite

from twinvm.importers.formulas import moved, to_be_quantised
from twinvm.importers.tflite.fixed_point import packed
from twinvm.importers.tflite.node import Node, Operand, converts
from twinvm.importers.tflite.operators.activations import activated, bounds
from twinvm.importers.tflite.operators.arithmetic import requantized
from twinvm.ir import dtypes
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op

Product: TypeAlias = Callable[[Expr, Expr], Expr]


def accumulated(
    node: Node, multiply: Product, x: Operand, w: Operand, bias: Operand | None
) -> Expr:
    """The exact product of two quantised operands, plus the bias."""
    stated = node.options["quantized_bias_type"] == tflite.TensorType.INT32
    is_narrow = x.tensor.dtype != "int16" or (bias.tensor.dtype == "int32" if bias else stated)
    dtype = "int32" if is_narrow else "int64"
    total = multiply(x.centred(dtype), w.centred(dtype))
    return total + bias.expr if bias else total


def without_offset(weights: Operand) -> Operand:
    """For the kernels that take the zero point of signed weights to be 0, as it has to be."""
    if weights.tensor.dtype == "uint8":
        return weights
    tensor = attrs.evolve(weights.tensor, zero_points=np.zeros(1, "int32"))
    return attrs.evolve(weights, tensor=tensor)


def real_product(
    multiply: Product, x: Expr, w: Operand, is_asymmetric: bool, axes: Sequence[int] = (-1,)
) -> Expr:
    """A product of floats. Integer weights make it quantise each slice of `x` over `axes` first."""
    if not w.tensor.is_quantized:
        return multiply(x, w.expr)
    steps, scale = (_asymmetric if is_asymmetric else _symmetric)(to_be_quantised(x), list(axes))
    # Old converters marked these weights as unsigned, but stored them signed.
    total = multiply(steps, w.expr.astype("int8").astype("int32"))
    return total.astype("float32") * (scale * np.squeeze(w.tensor.scales))


def _symmetric(x: Expr, axes: list[int]) -> tuple[Expr, Expr]:
    reach = op.max(abs(x), axis=axes, keepdims=True)
    steps = op.clip(op.round(x * (127 / reach)), -127, 127)
    return steps.astype("int8").astype("int32"), reach / 127


def _asymmetric(x: Expr, axes: list[int]) -> tuple[Expr, Expr]:
    low = op.minimum(op.min(x, axis=axes, keepdims=True), 0).astype("float64")
    high = op.maximum(op.max(x, axis=axes, keepdims=True), 0).astype("float64")
    scale = op.where(low == high, 1, (high - low) / 255)
    low, high = low / scale, high / scale
    zero = op.where(128 - low < 127 + high, -128 - low, 127 - high)
    zero, scale = op.clip(op.round(zero), -128, 127).astype("float32"), scale.astype("float32")
    steps = (op.round(x * (1 / scale)) + zero).astype("int8")
    return steps.astype("int32") - zero.astype("int32"), scale


def factors(node: Node, x: Operand, w: Operand) -> list[float]:
    """From the units of a product to those of the output: one, or one for each channel."""
    return [x.tensor.unit * scale / node.output.unit for scale in w.tensor.scales.tolist()]


@converts("FULLY_CONNECTED")
def _fully_connected(node: Node) -> Expr:
    x, weights, bias = node[0], node[1], node.optional(2)
    if node.options["weights_format"]:
        node.refuse("is not supported with shuffled weights")
    if not node.options["keep_num_dims"] and x.shape[1:] != weights.shape[1:]:
        x = Operand(x.tensor, op.reshape(x.expr, [-1, weights.shape[1]]))
    if not x.tensor.is_quantized:
        is_asymmetric = node.options["asymmetric_quantize_inputs"]
        total = real_product(op.nn.dense, x.expr, weights, is_asymmetric)
        return activated(node, total + bias.expr if bias else total)
    if len(weights.tensor.scales) > 1:
        weights = without_offset(weights)
    total = accumulated(node, op.nn.dense, x, weights, bias)
    # Alone among the products, this one rounds just once.
    steps = op.round(total.astype("float64") * np.squeeze(factors(node, x, weights)))
    return packed(steps.astype("int32"), node.output, bounds(node))


@converts("BATCH_MATMUL")
def _batch_matmul(node: Node) -> Expr:
    x, y = (
        Operand(each.tensor, moved(each.expr, -1, -2)) if node.options[option] else each
        for each, option in ((node[0], "adj_x"), (node[1], "adj_y"))
    )
    if x.tensor.dtype in dtypes.FLOAT:
        return real_product(op.matmul, x.expr, y, node.options["asymmetric_quantize_inputs"])
    if node.output.dtype == "int32":  # This kernel ignores zero points.
        return op.matmul(x.expr.astype("int32"), y.expr.astype("int32"))
    return requantized(node, accumulated(node, op.matmul, x, y, None), *factors(node, x, y))
