"""Normalisations, recurrent layers, attention, losses and signals."""

import numpy as np

from tests.support.onnx_fuzz.drafts import code_of, recipe

_ACTIVATIONS = """Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu
    Softsign Softplus"""


@recipe("BatchNormalization")
def batch_norm(node):
    x = node.data(node.shape(1, 5))
    shape = x.shape[1:] if node.maybe("spatial", 0, 1) == 0 else x.shape[1:2]
    for _ in range(3):
        node.data(shape or [1])
    node.add(node.uniform(0.1, 2, shape or [1]), "data")
    node.outputs = 3 if node.maybe("training_mode", 0, 1) else 1


@recipe("InstanceNormalization GroupNormalization")
def group_norm(node):
    groups = node.set("num_groups", node.between(1, 3)) or 1
    x = node.data([node.size(2), groups * node.size(3), *node.shape(1, 3)])
    for _ in range(2):
        node.data([groups if node.has("num_groups") and node.version < 21 else x.shape[1]])


@recipe("LayerNormalization RMSNormalization")
def layer_norm(node):
    x = node.data(node.shape(1))
    shape = x.shape[node.maybe("axis", node.axis(x.ndim)) :]
    node.data(node.pick(shape, shape, node.broadcastable(x.shape)))
    node.optional_data(node.pick(shape, shape, node.broadcastable(x.shape)))
    node.maybe("epsilon", 1e-2)


@recipe("LpNormalization")
def lp_norm(node):
    node.maybe("axis", node.axis(node.data(node.shape(1)).ndim))
    node.maybe("p", 1, 2)


@recipe("MeanVarianceNormalization")
def mean_variance_norm(node):
    node.data(node.shape(4, 4))
    node.maybe("axes", node.axes(4))


@recipe("LRN")
def lrn(node):
    node.data(node.shape(4, 4))
    node.set("size", node.between(1, 7))


@recipe("RNN GRU LSTM")
def recurrent(node):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[node.op_type]
    direction = node.set("direction", node.pick("forward", "reverse", "bidirectional"))
    ways, hidden = 1 + (direction == "bidirectional"), node.set("hidden_size", node.between(1, 3))
    steps, batch, width = node.size(3), node.size(3), node.between(1, 3)

    def weights(*shape):
        return node.uniform(-0.7, 0.7, [ways, *shape])

    node.data([steps, batch, width])
    node.add(weights(gates * hidden, width), "data")
    node.add(weights(gates * hidden, hidden), "data")
    node.optional(weights(2 * gates * hidden), "data")
    node.optional(node.integers(0, steps, [batch]), "data")
    for shape in [(batch, hidden), (batch, hidden), (3 * hidden,)]:
        node.optional(weights(*shape), "data")
    node.outputs = max(node.outputs, 1)
    if node.chance(0.3):
        node.set("clip", node.pick(0.3, 2.0))
    if node.chance(0.4):
        node.set("activations", [node.pick(*_ACTIVATIONS.split()) for _ in range(ways * functions)])
        for name in ("activation_alpha", "activation_beta"):
            node.maybe(name, node.uniform(0.1, 1, ways * functions).tolist())


@recipe("Attention")
def attention(node):
    batch, heads, share, queries, keys, past, width, depth = node.between(1, 3, 8)
    is_packed = node.chance()
    if is_packed:
        node.set("q_num_heads", heads * share)
        node.set("kv_num_heads", heads)
    node.dtypes["T2"] = node.dtypes["U"] = node.dtype()
    for count, length, size in [(heads * share, queries, width), *[(heads, keys, width)] * 2]:
        size = depth if len(node.operands) == 2 else size
        node.data([batch, length, count * size] if is_packed else [batch, count, length, size])
    has_past = node.chance()
    node.dtypes["U"] = node.pick("bool", node.dtypes["U"])
    node.optional_data([*node.pick([], [batch, 1]), queries, keys + past * has_past])
    if has_past:
        node.data([batch, heads, past, width])
        node.data([batch, heads, past, depth])
    node.outputs = node.pick(3, 4) if has_past else 1
    node.maybe("scale", 0.1, 1.0)
    node.maybe("softcap", 0.0, 2.0)
    node.maybe("qk_matmul_output_mode", 0, 1, 2, 3)


@recipe("LinearAttention")
def linear_attention(node):
    batch, steps, heads, share, width, depth = node.between(1, 2, 6)
    node.set("q_num_heads", heads * share)
    node.set("kv_num_heads", heads)
    rule = node.maybe("update_rule", "linear", "gated", "delta", "gated_delta")
    node.dtypes["S"] = node.dtype()
    for size in (share * width, width, depth):
        node.add(node.uniform(-1, 1, [batch, steps, heads * size]), "data")
    node.optional_data([batch, heads, width, depth])
    for word, low in [("gated", -1), ("delta", 0)]:
        if word in rule:
            node.add(node.uniform(low, low + 1, [batch, steps, heads]), "data")
        else:
            node.skip()
    node.outputs = 2


@recipe("CausalConvWithState")
def causal_conv(node):
    batch, channels, length, taps = node.between(1, 3, 4)
    node.data([batch, channels, length])
    node.data([channels, 1, taps])
    node.optional_data([channels])
    node.optional_data([batch, channels, (taps - 1) * (node.maybe("dilation", 1, 2) or 1)])
    node.maybe("activation", "none", "silu", "swish")


@recipe("GroupedMatMul")
def grouped_matmul(node):
    rows, depth, columns, groups, picks = node.between(1, 3, 5)
    node.data([rows, depth])
    node.data([groups, columns, depth] if node["transB"] else [groups, depth, columns])
    node.add(node.integers(0, groups - 1, [rows, picks]), "data")
    node.optional_data([groups, columns])


@recipe("RotaryEmbedding")
def rotary_embedding(node):
    batch, heads, length, half = node.between(1, 3, 4)
    if node.chance():
        node.data([batch, length, node.set("num_heads", heads) * 2 * half])
    else:
        node.data([batch, heads, length, 2 * half])
    turned = node.maybe("rotary_embedding_dim", 2 * node.between(0, half)) // 2 or half
    has_positions = node.chance()
    for _ in range(2):
        node.data([5, turned] if has_positions else [batch, length, turned])
    if has_positions:
        node.add(node.integers(0, 4, [batch, length]), "data")


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(node):
    batch, classes, *rest = node.data(node.between(1, 4, node.between(2, 4))).shape
    labels = node.integers(0, classes - 1, [batch, *rest])
    if (ignored := node.maybe("ignore_index", 0, -1, 100)) is not None:
        labels.flat[0] = ignored
    node.add(labels, "data")
    node.optional(node.uniform(0.5, 2, [classes]), "data")
    node.maybe("reduction", "none", "sum", "mean")


@recipe("BlackmanWindow HammingWindow HannWindow")
def window(node):
    node.add(node.between(2, 12))
    node.maybe("output_datatype", code_of("float32"), code_of("float64"))


@recipe("DFT")
def dft(node):
    is_real = node["onesided"] and not node["inverse"]
    x = node.data([*node.between(1, 6, node.between(2, 3)), 1 if is_real else node.pick(1, 2)])
    axis = node.pick(node.between(1, x.ndim - 2), -2)
    node.optional(node.between(1, 9))
    node.maybe("axis", axis)
    node.optional(axis, "axes")


@recipe("STFT")
def stft(node):
    length = node.between(1, 8)
    node.data(
        [node.size(2), length + node.between(0, 9), 1 if node["onesided"] else node.pick(1, 2)]
    )
    node.add(node.between(1, 4))
    if not node.optional_data([length]) or node.chance():
        node.add(length)


@recipe("MelWeightMatrix")
def mel_weights(node):
    rate = node.pick(8000, 16000, 22050)
    edges = np.sort(node.uniform(0, rate / 2, 2))
    for value in (node.between(1, 8), node.pick(8, 16, 33), rate, *edges):
        node.add(value)
    node.maybe("output_datatype", code_of("float32"), code_of("float64"))
