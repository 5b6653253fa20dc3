"""What ONNX Runtime's optimisers write: fused products, normalisations and attention."""

import numpy as np

from tests.support.onnx_fuzz.drafts import recipe
from tests.support.onnx_fuzz.recipes.arithmetic import gemm
from tests.support.onnx_fuzz.recipes.images import conv, window_counts


def contributed(names):
    return recipe(" ".join(f"com.microsoft.{name}" for name in names.split()))


@contributed("Gelu BiasGelu FastGelu QuickGelu")
def gelu(node):
    node.optional_data(node.data(node.shape(1)).shape[-1:])


@contributed("CDist")
def distances(node):
    width = node.between(1, 4)
    for _ in range(2):
        node.data([node.size(), width])
    node.set("metric", node.pick("euclidean", "sqeuclidean"))


@contributed("FusedConv")
def fused_conv(node):
    node.set("auto_pad", "NOTSET")
    conv(node)
    x, weights = (each.value.shape for each in node.operands[:2])
    node.optional_data([x[0], weights[0], *window_counts(node, weights[2:], x[2:])])
    counts = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "LeakyRelu": 1, "Clip": 2, "HardSigmoid": 2}
    if count := counts.get(node.maybe("activation", *counts)):
        node.set("activation_params", [0.2, 0.6][:count])


@contributed("FusedGemm")
def fused_gemm(node):
    gemm(node)
    takes = dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"], "")
    takes |= dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], "alpha")
    takes |= {"HardSigmoid": "alpha beta", "Selu": "alpha gamma"}
    for name in takes[node.set("activation", node.pick(*takes))].split():
        node.set(f"activation_{name}", node.pick(0.2, 0.7))


@contributed("FusedMatMul TransposeMatMul")
def fused_matmul(node):
    batch, (rows, depth, columns) = node.shape(0, 2), node.shape(3, 3)
    for name, sides in [("A", [rows, depth]), ("B", [depth, columns])]:
        first, second = sides[::-1] if node[f"trans{name}"] else sides
        is_moved = batch and node.maybe(f"transBatch{name}", 0, 1)
        node.data([first, *batch, second] if is_moved else [*batch, first, second])


@recipe("SimplifiedLayerNormalization")
def simplified_layer_norm(node):
    node.dtypes["V"] = node.dtype()
    x = node.data(node.shape(1))
    node.data(x.shape[node.maybe("axis", node.axis(x.ndim)) :])
    node.outputs = node.pick(1, 2)


@contributed("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_layer_norm(node):
    x = node.data(node.between(1, 4, node.between(2, 3)))
    node.data(node.pick(x.shape, x.shape, x.shape[-2:], [1, *x.shape[-2:]][-x.ndim :]))
    node.data(x.shape[-1:])
    node.optional_data(x.shape[-1:])
    node.optional_data(x.shape[-1:])
    node.outputs = node.pick(1, 4)


def add_embeddings(node):
    """The identifiers, the five tables and the mask. Gives whether there are segments."""
    batch, length, width = node.between(1, 4, 3)
    node.add(node.integers(0, 5, [batch, length]), "data")
    has_segments = node.optional(node.integers(0, 1, [batch, length]), "data")
    node.data([6, width])
    node.data([5, width])
    node.data([2, width]) if has_segments else node.skip()
    node.data([width])
    node.data([width])
    node.optional(node.integers(0, 1, [batch, length]), "data")
    return has_segments


@contributed("EmbedLayerNormalization")
def embed_layer_norm(node):
    add_embeddings(node)
    batch, length = node.operands[0].value.shape
    node.optional(node.integers(0, 4, [node.pick(1, batch), length]), "data")
    node.set("epsilon", node.pick(1e-2, 0.5))


def add_mask(node, batch, queries, keys, has_bounds=True):
    """In any form. One key stays in sight, or the filter's value would round the scores."""
    masks = [node.integers(0, 1, [batch, keys]), node.integers(0, 1, [batch, queries, keys])]
    for mask in masks:
        mask[..., 0] = 1
    ends = node.integers(1, keys, [batch])
    masks += [ends, np.concatenate([ends, node.integers(0, 0, [batch])])][: 1 + has_bounds]
    node.optional(node.pick(*masks), "data")
    node.maybe("mask_filter_value", -2.0, -1e9)
    node.maybe("unidirectional", 0, 1)
    node.maybe("scale", 0.1, 1.0)


def _add_bias(node, batch, heads, queries, keys):
    node.optional_data([node.pick(1, batch), node.pick(1, heads), queries, keys])


@contributed("Attention")
def attention(node):
    batch, heads, length, width, depth, inputs, past = node.between(1, 3, 7)
    past *= node.chance()
    sizes = [heads * width] * 3
    if not past and node.chance():
        sizes = node.set("qkv_hidden_sizes", [*sizes[:2], heads * depth])
    node.set("num_heads", heads)
    node.data([batch, length, inputs])
    node.add(node.uniform(-0.7, 0.7, [inputs, sum(sizes)]), "data")
    node.data([sum(sizes)])
    add_mask(node, batch, length, past + length)
    node.data([2, batch, heads, past, width]) if past else node.skip()
    if not past:
        _add_bias(node, batch, heads, length, length)
    node.outputs = 1 + bool(past)


@contributed("MultiHeadAttention")
def multi_head_attention(node):
    batch, heads, queries, keys, width, depth, past = node.between(1, 3, 7)
    kind = node.pick("plain", "cached", "cross")
    past, depth = past * (kind == "cached"), depth if kind == "plain" else width
    keys = queries if kind == "cached" else keys
    node.set("num_heads", heads)
    node.data([batch, queries, heads * width])
    for size in (width, depth):
        node.data([batch, heads, keys, size] if kind == "cross" else [batch, keys, heads * size])
    node.optional_data([heads * (2 * width + depth)])
    add_mask(node, batch, queries, past + keys, has_bounds=False)
    if keys != queries:
        node.set("unidirectional", 0)
    _add_bias(node, batch, heads, queries, past + keys)
    for _ in range(2 * bool(past)):
        node.data([batch, heads, past, width])
    node.outputs = 3 if past else node.pick(1, 3) if kind == "plain" else 1


def _add_angles(node, pairs):
    angles = node.uniform(-3, 3, [12, pairs])
    node.add(np.cos(angles), "data")
    node.add(np.sin(angles), "data")


@contributed("RotaryEmbedding")
def rotary_embedding(node):
    batch, heads, length, pairs = node.between(1, 3, 4)
    shapes = [batch, length, heads * 2 * pairs], [batch, heads, length, 2 * pairs]
    node.data(node.pick(*shapes))
    if node.chance():
        node.set("num_heads", heads)
        pairs = node.set("rotary_embedding_dim", 2 * node.between(0, pairs)) // 2 or pairs
    node.add(node.integers(0, 8, node.pick([1], [batch, length])), "data")
    _add_angles(node, pairs)


@contributed("GroupQueryAttention")
def group_query_attention(node):
    batch, shared, share, length, past = node.between(1, 3, 5)
    heads, width, past = shared * share, 16 * node.between(1, 2), past * node.chance(0.7)
    batch = 1 if past and length > 1 else batch
    node.set("num_heads", heads)
    node.set("kv_num_heads", shared)
    node.dtypes["T_CACHE"] = node.dtype()
    counts = node.pick([heads, shared, shared], [heads + 2 * shared, 0, 0])
    for count in counts:
        node.data([batch, length, count * width]) if count else node.skip()
    total, held = past + length, past + node.pick(0, 0, length + 2)
    for _ in range(2):
        node.data([batch, shared, held, width]) if held or node.chance() else node.skip()
    last = node.integers(0 if batch > 1 else total - 1, total - 1, [batch])
    node.add(np.where(node.chance(), total - 1, last), "data")
    node.add(total)
    if node.maybe("do_rotary", 0, 1):
        node.maybe("rotary_interleaved", 0, 1)
        _add_angles(node, node.pick(8, width // 2))
    else:
        node.skip()
        node.skip()
    node.optional(node.integers(0, 5, [batch, 1]) + np.arange(length), "data")
    _add_bias(node, batch, heads, length, total)
    node.optional_data([heads])
    node.outputs = 3
    node.maybe("scale", 0.1)
    node.maybe("softcap", 0.0, 2.0)
    node.maybe("smooth_softmax", 0, 0, 1)
    if node.maybe("local_window_size", -1, 1, 1, 2) == -1:
        node.maybe("causal", 0, 1)
