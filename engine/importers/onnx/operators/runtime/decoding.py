"""`GroupQueryAttention` and `RotaryEmbedding`, which the builder of generative models writes."""

import math
from collections.abc import Sequence

from twinvm.importers.bindings import tensor_of
from twinvm.importers.formulas import along, cast
from twinvm.importers.onnx.loops import branch
from twinvm.importers.onnx.node import Node
from twinvm.importers.onnx.operators.runtime.heads import (
    joined_heads,
    mixed,
    refuse_given,
    rotated,
    scores_of,
    split_heads,
)
from twinvm.importers.onnx.schemas import declares
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, ascribe
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.ops.shapes import replaced
from twinvm.ir.types import TensorType


@declares(
    "com.microsoft.RotaryEmbedding",
    interleaved=0,
    is_packed_batching=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=1.0,
)
def _rotary_embedding(node: Node, x: Expr, positions: Expr, cosines: Expr, sines: Expr) -> Expr:
    is_flat = len(x.shape) == 3
    if turned := node["rotary_embedding_dim"]:
        cosines, sines = (
            op.strided_slice(each, [0], [turned // 2], axes=[1]) for each in (cosines, sines)
        )
    if is_flat:
        x = split_heads(x, node["num_heads"] if turned else x.shape[2] // (2 * cosines.shape[1]))
    if len(positions.shape) < 2:  # It is the first position.
        positions = op.reshape(positions, []) + op.iota([1, x.shape[2]], 1, positions.dtype)
    result = rotated(x, cosines, sines, positions, node["interleaved"])
    return joined_heads(result) if is_flat else result


@declares(
    "com.microsoft.GroupQueryAttention",
    num_heads=int,
    kv_num_heads=int,
    scale=0.0,
    softcap=0.0,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    causal=1,
    smooth_softmax=-1,
    qk_output=0,
    qk_norm_epsilon=1e-6,
    sliding_window_cache=0,
    kv_cache_bit_width=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
)
def _group_query_attention(
    node: Node,
    query: Expr,
    key: Expr | None,
    value: Expr | None,
    past_key: Expr | None,
    past_value: Expr | None,
    last_positions: Expr,
    total_length: Expr,
    cosines: Expr | None = None,
    sines: Expr | None = None,
    position_ids: Expr | None = None,
    bias: Expr | None = None,
    sinks: Expr | None = None,
    k_scale: Expr | None = None,
    v_scale: Expr | None = None,
    q_norm: Expr | None = None,
    k_norm: Expr | None = None,
    query_seqlens: Expr | None = None,
) -> list[Expr]:
    """Each sequence starts at the front of its cache, and is padded on the right."""
    advice = "export the model with a cache of floats that holds the whole sequence"
    refuse_given(node, advice, "sliding_window_cache", k_scale=k_scale, v_scale=v_scale)
    advice = "export the model for ONNX Runtime's CPU provider, with the default options"
    refuse_given(
        node, advice, "qk_output", q_norm=q_norm, k_norm=k_norm, query_seqlens=query_seqlens
    )
    query, key, value = _heads(node, query, key, value)
    (total,), length = node.sizes(total_length), query.shape[2]
    ends = node.bind(op.reshape(last_positions, [-1, 1]) + 1)
    starts = node.bind(op.maximum(ends - length, 0))
    positions = node.bind(starts + op.iota([1, length], 1))
    if node["do_rotary"]:
        if cosines is None or sines is None:
            raise ValueError("it needs `cos_cache` and `sin_cache` for `do_rotary`")
        at = positions
        if position_ids is not None:  # Of a first prompt, only the very first is read.
            counted = position_ids[0, 0] + cast(positions, position_ids.dtype)
            at = op.where(op.equal(tensor_of(total), length), counted, position_ids)
        query, key = (
            rotated(x, cosines, sines, at, node["rotary_interleaved"]) for x in (query, key)
        )
    key, value = node.bind(key), node.bind(value)
    nothing = op.zeros(replaced(key.shape, 2, 0), key.dtype)
    pasts = [nothing if each is None else each for each in (past_key, past_value)]
    fits = (ends >= 1) & (ends <= total) & (starts <= pasts[0].shape[2])
    message = "needs `seqlens_k` to end within `total_sequence_length`, and to go on from its cache"
    node.bindings.require(op.all(fits), message)
    key, value = _cached(node, pasts, [key, value], starts, total)
    scores = scores_of(node, query, key)
    if cap := node["softcap"]:
        scores = op.tanh(scores / cap) * cap
    if bias is not None:
        scores += op.nn.pad(bias, pad_width=[[0, 0]] * 3 + [[0, key.shape[2] - bias.shape[3]]])
    own, others = op.expand_dims(op.expand_dims(positions, 1), 3), op.iota([key.shape[2]])
    is_seen = others < along(ends, 0, 4)
    if node["causal"]:
        is_seen &= others <= own
    if (window := node["local_window_size"]) >= 0:
        is_seen &= others > own - window
    weights = _softmax(node, op.where(is_seen, scores, -math.inf), sinks)
    if window >= 0:  # A row of padding may see no key at all.
        weights = op.where(is_seen, weights, 0)
    return [mixed(weights, value), key, value]


def _heads(node: Node, query: Expr, key: Expr | None, value: Expr | None) -> Sequence[Expr]:
    heads, shared = node["num_heads"], node["kv_num_heads"]
    if heads % shared:
        raise ValueError(f"its {heads} heads cannot share {shared} evenly")
    if key is None or value is None:
        return list(op.split(split_heads(query, heads + 2 * shared), [heads, heads + shared], 1))
    return split_heads(query, heads), split_heads(key, shared), split_heads(value, shared)


def _cached(
    node: Node, pasts: Sequence[Expr], news: Sequence[Expr], starts: Expr, total: Dim
) -> Sequence[Expr]:
    """The caches with the new rows at `starts`, and zeros after them. They never get shorter."""
    held, added = pasts[0].shape[2], news[0].shape[2]
    size = dims.maximum(held, total)

    def sized(x: Expr) -> Expr:
        return ascribe(x, TensorType(replaced(x.shape, 2, size), x.dtype))

    def appended() -> list[Expr]:
        return [op.concatenate(pair, 2) for pair in zip(pasts, news, strict=True)]

    def placed() -> list[Expr]:
        at = op.iota([1, size], 1)
        rows = op.where(at < starts, at, op.minimum(at - starts, added) + held)
        spare = [op.nn.pad(x, pad_width=[[0, 0], [0, 0], [0, 1], [0, 0]]) for x in appended()]
        return [op.take(x, rows, axis=2, batch_dims=1) for x in spare]

    # This is the usual case, in which a stream's cache can grow in place.
    only_grows = op.all(op.equal(starts, held)) & op.equal(tensor_of(size), held + added)
    return [node.bind(sized(x)) for x in branch(node.bindings, only_grows, appended, placed)]


def _softmax(node: Node, scores: Expr, sinks: Expr | None) -> Expr:
    """A sink is one more score for each head, which takes its share and has no value."""
    if sinks is None and node["smooth_softmax"] != 1:
        return op.nn.softmax(scores)
    column = [*scores.shape[:3], 1]
    sink = (
        op.zeros(column, scores.dtype)
        if sinks is None
        else op.broadcast_to(along(sinks, 1, 4), column)
    )
    return op.split(op.nn.softmax(op.concatenate([scores, sink], 3)), [scores.shape[3]], 3)[0]
