"""Convolutions and pooling."""

from collections.abc import Sequence
from functools import partial

import tflite

from twinvm.importers.tflite.fixed_point import quantized_bounds
from twinvm.importers.tflite.node import Node, Operand, converts
from twinvm.importers.tflite.operators.activations import activated, bounds
from twinvm.importers.tflite.operators.arithmetic import requantized
from twinvm.importers.tflite.operators.products import (
    Product,
    accumulated,
    factors,
    real_product,
    without_offset,
)
from twinvm.ir import dims, dtypes
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

_EXACT_IN_FLOAT32 = 1 << 14
"""Up to this many 8-bit integers, a float32 average rounds to the right whole number."""


def _space(x: Operand) -> str:
    return "dhw"[5 - x.rank :]


def _channels(x: Operand) -> int:
    return x.shape[-1] if isinstance(x.shape[-1], int) else x.tensor.shape[-1]


def steps_of(node: Node, x: Operand) -> tuple[list[int], list[int]]:
    """The strides and the dilation."""
    strides = [node.options[f"stride_{axis}"] for axis in _space(x)]
    if min(strides) < 1:
        node.refuse(f"needs strides of at least 1, found {strides}")
    return strides, [node.options[f"dilation_{axis}_factor"] or 1 for axis in _space(x)]


def _extents(window: Sequence[Dim], dilation: Sequence[int]) -> list[Dim]:
    return [(taps - 1) * step + 1 for taps, step in zip(window, dilation, strict=True)]


def padding_of(
    node: Node, sizes: Sequence[Dim], extents: Sequence[Dim], strides: Sequence[int]
) -> list[Dim]:
    """Every axis's start, and then every end, which gets the odd one."""
    if node.options["padding"] == tflite.Padding.VALID:
        return [0] * (2 * len(sizes))
    totals = [
        dims.maximum((dims.ceil_divide(size, stride) - 1) * stride + extent - size, 0)
        for size, extent, stride in zip(sizes, extents, strides, strict=True)
    ]
    return [*(total // 2 for total in totals), *(total - total // 2 for total in totals)]


def _layer(node: Node, multiply: Product, x: Operand, w: Operand, bias: Operand | None) -> Expr:
    if not x.tensor.is_quantized:
        is_plain = node.name == "CONV_2D" and _channels(x) == w.shape[-1]
        is_asymmetric = len(set(w.tensor.scales)) > 1 or not is_plain
        total = real_product(multiply, x.expr, w, is_asymmetric, range(1, x.rank))
        return activated(node, total + bias.expr if bias else total)
    total = accumulated(node, multiply, x, without_offset(w), bias)
    return requantized(node, total, *factors(node, x, w))


@converts("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def _conv(node: Node) -> Expr:
    x, weights = node[0], node[1]
    layout = {"CONV_2D": "OHWI", "DEPTHWISE_CONV_2D": "IHWO", "CONV_3D": "DHWIO"}[node.name]
    sizes = dict(zip(layout.lower(), weights.shape, strict=True))
    strides, dilation = steps_of(node, x)
    extents = _extents([sizes[axis] for axis in _space(x)], dilation)
    multiply = partial(
        op.nn[f"conv{x.rank - 2}d"],
        strides=strides,
        padding=padding_of(node, x.shape[1:-1], extents, strides),
        dilation=dilation,
        groups=_channels(x) // sizes["i"],
        data_layout=f"N{_space(x).upper()}C",
        kernel_layout=layout,
    )
    return _layer(node, multiply, x, weights, node.optional(2))


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def _transpose_conv(node: Node) -> Expr:
    if (shape := node[0].sizes) is None:
        node.refuse("needs an output shape that follows from constants and other shapes")
    return transposed_conv(node, shape, node[2], node[1], node.optional(3))


def transposed_conv(
    node: Node, shape: Sequence[Dim], x: Operand, weights: Operand, bias: Operand | None
) -> Expr:
    layout = "DHWOI" if node.name == "CONV_3D_TRANSPOSE" else "OHWI"
    strides, dilation = steps_of(node, x)
    extents = _extents([weights.shape[layout.lower().index(axis)] for axis in _space(x)], dilation)
    before = padding_of(node, shape[1:-1], extents, strides)[: len(strides)]
    axes = zip(x.shape[1:-1], strides, extents, before, shape[1:-1], strict=True)
    excess = [(size - 1) * stride + extent - cut - kept for size, stride, extent, cut, kept in axes]
    multiply = partial(
        op.nn[f"conv{x.rank - 2}d_transpose"],
        strides=strides,
        padding=[*before, *(dims.maximum(each, 0) for each in excess)],
        output_padding=[dims.maximum(-each, 0) for each in excess],
        dilation=dilation,
        data_layout=f"N{_space(x).upper()}C",
        kernel_layout=layout,
    )
    return _layer(node, multiply, x, weights, bias)


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pool(node: Node) -> Expr:
    x, window = node[0].expr, [node.options["filter_height"], node.options["filter_width"]]
    strides, _ = steps_of(node, node[0])
    padding = padding_of(node, x.shape[1:-1], window, strides)
    geometry = {"pool_size": window, "strides": strides, "padding": padding, "layout": "NHWC"}
    if node.name == "L2_POOL_2D":
        return activated(node, op.sqrt(op.nn.avg_pool2d(op.square(x), **geometry)))
    if node.name == "MAX_POOL_2D":
        pooled = op.nn.max_pool2d(x, **geometry)
    elif x.dtype not in dtypes.FLOAT:
        is_small = x.dtype != "int16" and dims.product(window) in range(_EXACT_IN_FLOAT32)
        real = x.astype("float32" if is_small else "float64")
        pooled = op.round(op.nn.avg_pool2d(real, **geometry)).astype(x.dtype)
    else:
        pooled = op.nn.avg_pool2d(x, **geometry)
    if node.output.is_quantized:
        return op.clip(pooled, *quantized_bounds(node.output, bounds(node)))
    return activated(node, pooled)
