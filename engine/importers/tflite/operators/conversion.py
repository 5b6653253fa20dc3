"""Casts, and going to and from quantised values."""

import numpy as np

from twinvm.importers.formulas import to_be_quantised
from twinvm.importers.tflite.fixed_point import packed, rescaled
from twinvm.importers.tflite.model import Tensor
from twinvm.importers.tflite.node import Node, Result, converts
from twinvm.importers.tflite.operators.spectral import complex_of, parts_of
from twinvm.ir import dtypes
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import Array


@converts("CAST")
def _cast(node: Node) -> Expr:
    x, was_complex = node[0].expr, node[0].tensor.kind == "complex64"
    if node.output.kind == "complex64":
        real = x.astype("float32")
        return x if was_complex else complex_of(real, op.zeros_like(real))
    x = parts_of(x)[0] if was_complex else x
    return _narrowed(x.astype(node.output.dtype), node.output)


def _narrowed(x: Expr, output: Tensor) -> Expr:
    """Four-bit integers are held in eight bits, so their own limits need enforcing."""
    return op.clip(x, *output.limits) if output.kind == "int4" else x


@converts("BITCAST")
def _bitcast(node: Node) -> Expr:
    """Between widths, the narrow type has an extra last axis, with the low bits first."""
    x, dtype = node[0].expr, node.output.dtype
    if {node[0].tensor.kind, node.output.kind} & {"int4", "bool"}:
        node.refuse("is not supported on int4 or bool")
    old, new = dtypes.bits(x.dtype), dtypes.bits(dtype)
    bits = op.reinterpret(x, f"uint{old}")
    places = np.arange(0, max(old, new), min(old, new), dtype=f"uint{max(old, new)}")
    if old > new:
        bits = (op.expand_dims(bits, -1) >> places).astype(f"uint{new}")
    elif old < new:
        bits = op.sum(bits.astype(f"uint{new}") << places, axis=-1)
    return op.reinterpret(bits, dtype)


def quantization_of(tensor: Tensor) -> dict[str, Array | np.generic | int]:
    """As the `qnn` operators take it."""
    if len(tensor.scales) == 1:
        return {"scale": tensor.scale, "zero_point": np.int32(tensor.zero_point)}
    return {"scale": tensor.scales, "zero_point": tensor.zero_points, "axis": tensor.channel_axis}


@converts("QUANTIZE")
def _quantize(node: Node) -> Expr:
    x, output = node[0], node.output
    if x.tensor.dtype == "float32":
        steps = op.qnn.quantize(x.expr, **quantization_of(output), out_dtype=output.dtype)
        return _narrowed(steps, output)
    return packed(rescaled(x.centred(), x.tensor.unit / output.unit), output)


@converts("DEQUANTIZE")
def _dequantize(node: Node) -> Result:
    x = node[0]
    if x.tensor.dtype != "float16":
        return op.qnn.dequantize(x.expr, **quantization_of(x.tensor))
    return x.expr.astype("float32")


@converts("DENSIFY")
def _densify(node: Node) -> Result:
    """Sparse tensors were expanded as they were read."""
    return node[0].value


@converts("FAKE_QUANT")
def _fake_quant(node: Node) -> Expr:
    low, high = np.float32(node.options["min"]), np.float32(node.options["max"])
    if not 2 <= node.options["num_bits"] <= 16 or node.options["narrow_range"]:
        node.refuse("needs from 2 to 16 bits, and their full range")
    steps = np.float32(2 ** node.options["num_bits"] - 1)
    scale = (high - low) / steps
    zero = np.clip(np.floor(-low / scale + 0.5), 0, steps)
    low, high = -zero * scale, (steps - zero) * scale
    clipped = op.clip(to_be_quantised(node[0].expr), low, high)
    return op.round((clipped - low) * (1 / scale)) * const(scale) + const(low)
