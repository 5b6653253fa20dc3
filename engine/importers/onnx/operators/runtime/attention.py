"""`Attention` and `MultiHeadAttention`, which the transformer optimiser writes."""

import math
from itertools import accumulate
from typing import Any

from twinvm.importers.formulas import along
from twinvm.importers.onnx.node import Node
from twinvm.importers.onnx.operators.runtime.heads import (
    mixed,
    refuse_given,
    scores_of,
    split_heads,
)
from twinvm.importers.onnx.operators.runtime.standard import plus
from twinvm.importers.onnx.operators.shapes import slice_at
from twinvm.importers.onnx.schemas import declares
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import FLOAT_FORMATS

COMMON: dict[str, Any] = {
    "num_heads": int,
    "unidirectional": 0,
    "scale": 0.0,
    "mask_filter_value": -10000.0,
}
_NO_SHARING = "export the model with a cache that grows, instead of one that shares its buffer"


def _is_unmasked(mask: Expr, scores: Expr) -> Expr:
    """A vector has the end of each sequence, and may go on to have the start of each."""
    batch, keys = scores.shape[0], op.iota([scores.shape[3]])
    if len(mask.shape) == 1:
        ends = op.strided_slice(mask, [0], [batch])
        if mask.shape[0] == batch:
            return keys < along(ends, 0, 4)
        starts = op.strided_slice(op.nn.pad(mask, pad_width=[[0, batch]]), [batch], [2 * batch])
        return (keys < along(ends, 0, 4)) & (keys >= along(starts, 0, 4))
    return op.expand_dims(mask > 0, 1, 4 - len(mask.shape))


def _attended(
    node: Node, query: Expr, key: Expr, value: Expr, mask: Expr | None, bias: Expr | None
) -> tuple[Expr, Expr]:
    """The result, and the scores. The queries stand at the last positions of the keys."""
    scores = plus(scores_of(node, query, key), bias)
    if mask is not None:
        # The lowest float swallows any score, and may not fit in the scores' dtype.
        penalty, lowest = node["mask_filter_value"], -FLOAT_FORMATS[scores.dtype].largest
        masked = scores + penalty if penalty > lowest else const(lowest, scores.dtype)
        scores = op.where(_is_unmasked(mask, scores), scores, masked)
    if node["unidirectional"]:
        rows, columns = (op.iota(scores.shape[2:], axis) for axis in (0, 1))
        scores = op.where(columns - rows <= key.shape[2] - query.shape[2], scores, -math.inf)
    return mixed(op.nn.softmax(scores), value), scores


def self_attention(
    node: Node, projected: Expr, mask: Expr | None, past: Expr | None, bias: Expr | None
) -> list[Expr]:
    """From queries, keys and values side by side. A cache has the keys stacked on the values."""
    refuse_given(node, _NO_SHARING, "past_present_share_buffer")
    refuse_given(node, "only ONNX Runtime's GPU kernels define it", "do_rotary")
    cuts = list(accumulate(node["qkv_hidden_sizes"][:2])) if node["qkv_hidden_sizes"] else 3
    parts = op.split(node.bind(projected), cuts, 2)
    query, *cache = (split_heads(each, node["num_heads"]) for each in parts)
    if past is not None:
        cache = [op.concatenate([slice_at(past, const(k)), x], 2) for k, x in enumerate(cache)]
    result, _ = _attended(node, query, cache[0], cache[1], mask, bias)
    return [result, op.stack(cache)] if any(node.outputs[1:]) else [result]


@declares(
    "com.microsoft.Attention",
    **COMMON,
    qkv_hidden_sizes=list[int] | None,
    past_present_share_buffer=0,
    do_rotary=0,
    rotary_embedding_dim=0,
)
def _attention(
    node: Node,
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    past_sequence_length: Expr | None = None,
) -> list[Expr]:
    return self_attention(node, plus(op.matmul(x, weights), bias), mask, past, attention_bias)


@declares("com.microsoft.MultiHeadAttention", **COMMON)
def _multi_head_attention(
    node: Node,
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    past_sequence_length: Expr | None = None,
    cache_indirection: Expr | None = None,
) -> list[Expr]:
    refuse_given(
        node,
        _NO_SHARING,
        past_sequence_length=past_sequence_length,
        cache_indirection=cache_indirection,
    )
    if key is None or value is None:
        raise ValueError(
            "it lacks `key` or `value`; only ONNX Runtime's GPU kernels take them packed"
        )
    biases: list[Expr | None] = [None] * 3
    if bias is not None:
        biases = list(op.split(bias, [query.shape[2], 2 * query.shape[2]]))
    # Keys and values that come as heads are a cache for cross-attention, which has its bias.
    query, key, value = (
        x if len(x.shape) == 4 else split_heads(plus(x, own), node["num_heads"])
        for x, own in zip((query, key, value), biases, strict=True)
    )
    if past_key is not None and past_value is not None:
        key, value = op.concatenate([past_key, key], 2), op.concatenate([past_value, value], 2)
    key, value = node.bind(key), node.bind(value)
    result, scores = _attended(node, query, key, value, mask, attention_bias)
    return [result, key, value, scores]
