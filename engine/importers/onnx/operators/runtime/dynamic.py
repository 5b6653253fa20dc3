"""Layers of floats whose weights are quantised, as are the operands that they are multiplied by."""

from collections.abc import Sequence

import attrs

from twinvm.importers.formulas import cast
from twinvm.importers.onnx.node import Node
from twinvm.importers.onnx.operators.recurrent import Product, layer
from twinvm.importers.onnx.operators.runtime.attention import COMMON, self_attention
from twinvm.importers.onnx.operators.runtime.fused import embedded, looked_up, positions_of
from twinvm.importers.onnx.operators.runtime.qlinear import real
from twinvm.importers.onnx.operators.runtime.standard import all_results, plus, standard
from twinvm.importers.onnx.operators.shapes import slice_at
from twinvm.importers.onnx.schemas import declares
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_SHARES = ((*_FP4, *(-each for each in _FP4)), _NF4)
"""What each code of 4 bits stands for, by `quant_type`."""


@declares("com.microsoft.MatMulIntegerToFloat")
def _product(
    node: Node,
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    total = standard(node, "MatMulInteger", a, b, a_zero, b_zero)
    return plus(cast(total, a_scale.dtype) * (a_scale * b_scale), bias)


@declares("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_product(
    node: Node,
    x: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    a, a_scale, a_zero = map(node.bind, all_results(node, "DynamicQuantizeLinear", node.bind(x)))
    return _product(node, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@declares(
    "com.microsoft.MatMulBnb4",
    K=int,
    N=int,
    block_size=int,
    quant_type=int,
    training_mode=0,
    transB=1,
)
def _coded_product(node: Node, x: Expr, packed: Expr, largest: Expr) -> Expr:
    """As in bitsandbytes: each half of a byte, upper first, picks a share of its block's scale."""
    count = node["N"] * node["K"]
    codes = op.reverse(op.qnn.unpack(op.reshape(packed, [-(-count // 2), 1])), 1)
    shares = op.take(const(_SHARES[node["quant_type"]], largest.dtype), op.reshape(codes, [-1]))
    scales = op.repeat(op.reshape(largest, [-(-count // node["block_size"])]), node["block_size"])
    weights = op.reshape(shares[:count] * scales[:count], [node["N"], node["K"]])
    return op.matmul(x, op.transpose(weights) if node["transB"] else weights)


@declares("com.microsoft.QAttention", **COMMON, past_present_share_buffer=0, do_rotary=0)
def _attention(
    node: Node,
    x: Expr,
    weights: Expr,
    bias: Expr,
    x_scale: Expr,
    weight_scale: Expr,
    mask: Expr | None = None,
    x_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    past: Expr | None = None,
) -> list[Expr]:
    projected = _product(node, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return self_attention(node, projected, mask, past, None)


@declares("com.microsoft.QEmbedLayerNormalization", epsilon=1e-12)
def _embed_layer_norm(
    node: Node, ids: Expr, segment_ids: Expr | None, *rest: Expr | None
) -> list[Expr]:
    """After the five tables and the mask come the tables' scales, and then their zero points."""
    tables, mask, scales, zeros = rest[:5], rest[5], rest[6:11], rest[11:]

    def part(k: int, rows: Expr | None = None) -> Expr:
        table, scale = tables[k], scales[k]
        if table is None or scale is None:
            raise ValueError("it lacks a table or its scale")
        return real(node, table if rows is None else looked_up(table, rows), scale, zeros[k])

    total = part(0, ids) + part(1, positions_of(ids))
    total = total if segment_ids is None else total + part(2, segment_ids)
    return embedded(node, total, part(3), part(4), mask)


@declares("com.microsoft.DynamicQuantizeLSTM", like="LSTM")
def _lstm(
    node: Node, x: Expr, weights: Expr, recurrence: Expr, *rest: Expr | None
) -> Expr | Sequence[Expr]:
    """The inputs of all steps are quantised together, and the state anew at each step."""
    *usual, weight_scale, weight_zero, recurrence_scale, recurrence_zero = rest

    def product(k: int, scales: Expr | None, zeros: Expr | None) -> Product:
        if scales is None or zeros is None:
            raise ValueError("it lacks a scale or a zero point")
        scale, zero = (node.bind(slice_at(each, const(k))) for each in (scales, zeros))
        return lambda x, matrix: _dynamic_product(node, x, op.transpose(matrix), scale, zero)

    def products(k: int) -> tuple[Product, Product]:
        return product(k, weight_scale, weight_zero), product(k, recurrence_scale, recurrence_zero)

    matrices = (op.transpose(each, [0, 2, 1]) for each in (weights, recurrence))
    return layer(attrs.evolve(node, op_type="LSTM"), x, *matrices, *usual, products=products)
