"""What ONNX Runtime's quantisers write."""

import attrs
import numpy as np

from tests.support.onnx_fuzz.recipes.arithmetic import add_scale
from tests.support.onnx_fuzz.recipes.images import pooled_shape, quantized_conv
from tests.support.onnx_fuzz.recipes.runtime import add_embeddings, add_mask, contributed


def _add_parameters(node, shape=()):
    add_scale(node, shape)
    if node.op_type in ("QLinearSigmoid", "QLinearLeakyRelu"):  # It crashes without a zero point.
        node.add(node.values(shape))
    else:
        node.optional(lambda: node.values(shape))


def _add_quantized(node, shape, parameters=()):
    node.data(shape, edges=True)
    _add_parameters(node, parameters)


def _store_parameters(node):
    """ONNX Runtime makes a table from them, and crashes if they come later."""
    for k, each in enumerate(node.operands):
        if each and each.role == "parameter":
            node.operands[k] = attrs.evolve(each, role="constant")


def _in_layout(node, shape):
    return [shape[0], *shape[2:], shape[1]] if node.maybe("channels_last", 0, 1) else shape


@contributed("QuantizeLinear DequantizeLinear")
def conversion(node):
    shape = node.shape(1)
    _add_quantized(node, shape, node.pick([], [shape[node.set("axis", node.axis(len(shape)))]]))


@contributed("QLinearAdd QLinearMul")
def binary(node):
    shape = node.shape()
    for _ in range(2):
        _add_quantized(node, node.broadcastable(shape))
    _add_parameters(node)


@contributed("QLinearSigmoid QLinearLeakyRelu")
def activation(node):
    _add_quantized(node, node.shape(1))
    _add_parameters(node)
    _store_parameters(node)


@contributed("QLinearSoftmax")
def softmax(node):
    _add_quantized(node, shape := node.between(1, 4, node.between(1, 3)))
    node.set("axis", node.axis(len(shape)))
    node.set("opset", node.pick(11, 13))
    node.add(1 / 256)
    node.add(np.iinfo(node.dtype()).min)


@contributed("QLinearAveragePool QLinearGlobalAveragePool")
def average_pool(node):
    shape = (
        pooled_shape(node) if node.has("kernel_shape") else node.between(1, 4, node.between(3, 5))
    )
    _add_quantized(node, _in_layout(node, shape))
    _add_parameters(node)


@contributed("NhwcMaxPool")
def max_pool(node):
    batch, channels, *space = pooled_shape(node)
    node.data([batch, *space, channels], edges=True)


@contributed("QLinearConcat")
def concat(node):
    _add_parameters(node)
    shape, dtype = node.between(1, 3, node.between(1, 3)), node.dtypes["T8"]
    axis = node.set("axis", node.axis(len(shape)))
    for _ in range(node.between(1, 3)):
        shape[axis], node.dtypes["TV"] = node.between(1, 3), dtype
        node.data(shape, edges=True)
        node.dtypes["TV"] = "float32"
        add_scale(node)
        node.dtypes["TV"] = dtype
        node.add(node.values([]))


@contributed("QLinearWhere")
def where(node):
    shape = node.data(node.shape(1)).shape
    for _ in range(2):
        _add_quantized(node, node.broadcastable(shape))
    _add_parameters(node)
    _store_parameters(node)


@contributed("QLinearConv")
def conv(node):
    node.dtypes["T3"] = node.dtype()
    quantized_conv(node)
    x = node.operands[0].value
    node.replace(0, x.reshape(_in_layout(node, x.shape)))


@contributed("QGemm")
def gemm(node):
    rows, depth, columns = node.between(1, 4, 3)
    node.dtypes["TYZ"] = node.dtype()
    _add_quantized(node, [depth, rows] if node["transA"] else [rows, depth])
    per_column = node.pick([], [columns])
    _add_quantized(node, [columns, depth] if node["transB"] else [depth, columns], per_column)
    node.optional_data(node.broadcastable([rows, columns]))
    if node.chance():
        add_scale(node)
        node.add(node.values([]))


@contributed("MatMulIntegerToFloat DynamicQuantizeMatMul")
def product(node):
    node.dtypes["T3"] = "float32"
    depth, columns = node.between(1, 4, 2)
    node.data([*node.between(1, 3, node.between(1, 2)), depth])
    node.data([depth, columns])
    shapes = [[], node.pick([], [1], [columns])][node.op_type == "DynamicQuantizeMatMul" :]
    for shape in shapes:
        node.add(node.uniform(0.002, 0.02, shape))
    for shape in shapes:
        node.optional(lambda shape=shape: node.values(shape))
    node.optional_data([columns])


@contributed("MatMulBnb4")
def coded_product(node):
    depth, columns = node.set("K", node.between(1, 20)), node.set("N", node.between(1, 4))
    node.set("quant_type", node.pick(0, 1))
    node.data([*node.between(1, 3, node.between(1, 2)), depth])
    node.add(node.integers(0, 255, [-(-depth * columns // 2)]), "data")
    node.data([-(-depth * columns // node.set("block_size", node.pick(16, 32)))])
    node.set("transB", 1)


@contributed("QAttention")
def attention(node):
    batch, heads, length, width, inputs, past = node.between(1, 3, 6)
    past, columns = past * node.chance(), 3 * node.set("num_heads", heads) * width
    node.data([batch, length, inputs])
    node.data([inputs, columns])
    node.data([columns])
    shapes = [[], node.pick([], [columns])]
    for shape in shapes:
        node.add(node.uniform(0.002, 0.02, shape))
    add_mask(node, batch, length, past + length)
    for shape in shapes:
        node.optional(lambda shape=shape: node.values(shape))
    if past:
        node.data([2, batch, heads, past, width])
    node.outputs = 1 + bool(past)


@contributed("QEmbedLayerNormalization")
def embed_layer_norm(node):
    has_segments = add_embeddings(node)
    for add in (add_scale, lambda node: node.add(node.values([]))):
        for table in range(5):
            add(node) if has_segments or table != 2 else node.skip()
    node.set("epsilon", node.pick(1e-2, 0.5))


@contributed("DynamicQuantizeLSTM")
def lstm(node):
    direction = node.set("direction", node.pick("forward", "reverse", "bidirectional"))
    ways, hidden = 1 + (direction == "bidirectional"), node.set("hidden_size", node.between(1, 3))
    steps, batch, width = node.between(1, 3, 3)
    node.data([steps, batch, width])
    node.data([ways, width, 4 * hidden])
    node.data([ways, hidden, 4 * hidden])
    node.optional_data([ways, 8 * hidden])
    node.optional(np.full([batch], steps), "data")
    for shape in [(batch, hidden), (batch, hidden), (3 * hidden,)]:
        node.optional(node.uniform(-0.7, 0.7, [ways, *shape]), "data")
    for _ in range(2):
        shape = node.pick([ways], [ways, 4 * hidden])
        node.add(node.uniform(0.002, 0.02, shape))
        node.add(np.full(shape, node.between(0, 9) * (node.dtype() == "uint8")))
    node.outputs = max(node.outputs, 1)
    node.maybe("clip", 0.3, 2.0)
