"""The custom operators of MediaPipe's segmentation and hand models. All take float32 images."""

import math

import tflite

from twinvm.importers.tflite.model import MEDIAPIPE
from twinvm.importers.tflite.node import Node, converts
from twinvm.importers.tflite.operators.activations import activated
from twinvm.importers.tflite.operators.windows import padding_of, steps_of, transposed_conv
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op

_TRANSPOSED_CONV, _POOL, _UNPOOL = MEDIAPIPE


def _require_floats(node: Node) -> None:
    if any(each.dtype != "float32" for each in node.exprs):
        node.refuse("is supported only on float32")


def _window(node: Node) -> list[int]:
    return [node.options["filter_height"], node.options["filter_width"]]


@converts(_TRANSPOSED_CONV)
def _transposed_conv(node: Node) -> Expr:
    """Runtimes size its result in different ways, so the file has the say where it can."""
    _require_floats(node)
    x, weights, shape = node[0], node[1], node.output.signature
    if len(shape) == 4 and x.shape[1:3] == x.tensor.signature[1:3]:
        return transposed_conv(node, [x.shape[0], *shape[1:]], x, weights, node[2])
    is_valid = node.options["padding"] == tflite.Padding.VALID
    axes = zip(x.shape[1:3], steps_of(node, x)[0], weights.shape[1:3], strict=True)
    sizes = [(size - 1) * stride + (taps if is_valid else stride) for size, stride, taps in axes]
    return transposed_conv(node, [x.shape[0], *sizes, weights.shape[0]], x, weights, node[2])


@converts(_POOL)
def _pool(node: Node) -> list[Expr]:
    """Each maximum, and its position in its window, as a float that is a tenth too large."""
    _require_floats(node)
    x, window, strides = node[0].expr, _window(node), steps_of(node, node[0])[0]
    top, left, bottom, right = padding_of(node, x.shape[1:3], window, strides)
    padded = op.nn.pad(x, -math.inf, [(0, 0), (top, bottom), (left, right), (0, 0)])
    windows = op.sliding_window(padded, 1, [*window, 1], [*strides, 1])
    cells = op.reshape(windows, [*windows.shape[:4], math.prod(window)], allowzero=True)
    return [activated(node, op.max(cells, [4])), op.argmax(cells, [4]).astype("float32") + 0.1]


@converts(_UNPOOL)
def _unpool(node: Node) -> Expr:
    """Each element goes back to its position in its window, among zeros."""
    _require_floats(node)
    x, places, window = node[0].expr, node[1].expr.astype("int64"), _window(node)
    batch, rows, columns, channels = x.shape
    sizes = [rows * window[0], columns * window[1]]
    row, column = (
        op.iota(x.shape, 1 + k, "int64") * stride
        - op.dimensions(dims.maximum((x.shape[1 + k] - 1) * (stride - window[k]), 0) // 2, "int64")
        for k, stride in enumerate(steps_of(node, node[0])[0])
    )
    flat = (row + places // window[1]) * op.dimensions(sizes[1], "int64")
    flat += column + places % window[1]
    pixels = [op.reshape(each, [batch, rows * columns, channels]) for each in (flat, x)]
    zeros = op.zeros([batch, dims.product(sizes), channels], "float32")
    return op.reshape(op.scatter_elements(zeros, *pixels, 1), [batch, *sizes, channels])
