"""Products, activations and normalisations with their neighbours fused in."""

from collections.abc import Mapping
from typing import Any

import onnx

from twinvm.importers.formulas import cast, moved, normal_axis
from twinvm.importers.onnx.node import Node
from twinvm.importers.onnx.operators.runtime.standard import all_results, plus, standard
from twinvm.importers.onnx.schemas import declares
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op


@declares("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(node: Node, x: Expr, bias: Expr | None = None) -> Expr:
    return op.nn.gelu(plus(x, bias), approximate="tanh" if node.op_type == "FastGelu" else "none")


@declares("com.microsoft.QuickGelu", alpha=1.702)
def _quick_gelu(node: Node, x: Expr) -> Expr:
    return op.nn.silu(x) if node["alpha"] == 1 else x * op.sigmoid(x * node["alpha"])


def _activated(node: Node, x: Expr, parameters: Mapping[str, float | None]) -> Expr:
    if not (name := node["activation"]):
        return x
    known = onnx.defs.get_schema(name).attributes
    given = {key: each for key, each in parameters.items() if each is not None}
    if name == "Clip":
        return op.clip(x, given["alpha"], given["beta"])
    # A `Gemm` has an `alpha` and a `beta` of its own, which are not the activation's.
    usual = {key: each.default_value.f for key, each in known.items()}
    return standard(node, name, x, **{key: given.get(key, usual[key]) for key in known})


@declares(
    "com.microsoft.FusedConv",
    like="Conv",
    activation=str | None,
    activation_params=list[float] | None,
)
def _fused_conv(
    node: Node, x: Expr, weights: Expr, bias: Expr | None = None, residual: Expr | None = None
) -> Expr:
    total = plus(standard(node, "Conv", x, weights, bias), residual)
    parameters = zip(("alpha", "beta"), node["activation_params"] or (), strict=False)
    return _activated(node, total, dict(parameters))


@declares(
    "com.microsoft.FusedGemm",
    like="Gemm",
    activation=str | None,
    activation_alpha=float | None,
    activation_beta=float | None,
    activation_gamma=float | None,
)
def _fused_gemm(node: Node, a: Expr, b: Expr, c: Expr | None = None) -> Expr:
    parameters = {name: node[f"activation_{name}"] for name in ("alpha", "beta", "gamma")}
    return _activated(node, standard(node, "Gemm", a, b, c), parameters)


@declares(
    *("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul"),
    alpha=1.0,
    transA=0,
    transB=0,
    transBatchA=0,
    transBatchB=0,
)
def _fused_matmul(node: Node, a: Expr, b: Expr) -> Expr:
    def arranged(x: Expr, name: str) -> Expr:
        x = moved(x, 0, -2) if node[f"transBatch{name}"] else x
        return moved(x, -1, -2) if node[f"trans{name}"] and len(x.shape) > 1 else x

    product = op.matmul(arranged(a, "A"), arranged(b, "B"))
    return product if node["alpha"] == 1 else product * node["alpha"]


@declares("com.microsoft.NhwcMaxPool", like="MaxPool")
def _max_pool(node: Node, x: Expr) -> Expr:
    return moved(standard(node, "MaxPool", moved(x, -1, 1)), 1, -1)


def _inverse_rms(node: Node, x: Expr) -> Expr:
    wide, axes = cast(x, "float32"), range(normal_axis(node["axis"], len(x.shape)), len(x.shape))
    return op.rsqrt(op.mean(wide * wide, list(axes), keepdims=True) + node["epsilon"])


@declares("SimplifiedLayerNormalization", like="RMSNormalization", results="TU")
def _simplified_layer_norm(node: Node, x: Expr, gamma: Expr) -> list[Expr]:
    return [standard(node, "RMSNormalization", x, gamma), _inverse_rms(node, x)]


_SKIPPING: dict[str, Any] = {"like": "LayerNormalization", "results": "TUUT", "epsilon": 1e-12}


@declares("com.microsoft.SkipLayerNormalization", **_SKIPPING)
def _skip_layer_norm(
    node: Node, x: Expr, skip: Expr, gamma: Expr, beta: Expr | None = None, bias: Expr | None = None
) -> list[Expr]:
    total = node.bind(plus(x + skip, bias))
    return [*all_results(node, "LayerNormalization", total, gamma, beta), total]


@declares("com.microsoft.SkipSimplifiedLayerNormalization", **_SKIPPING)
def _skip_simplified_layer_norm(
    node: Node, x: Expr, skip: Expr, gamma: Expr, bias: Expr | None = None
) -> list[Expr]:
    total = node.bind(plus(x + skip, bias))
    result, inverse = _simplified_layer_norm(node, total, gamma)
    return [result, op.zeros(inverse.shape, inverse.dtype), inverse, total]


def looked_up(table: Expr, ids: Expr) -> Expr:
    return op.take(table, ids, axis=0, mode="fast")


def positions_of(ids: Expr) -> Expr:
    return op.iota([1, ids.shape[1]], 1)


def embedded(node: Node, total: Expr, gamma: Expr, beta: Expr, mask: Expr | None) -> list[Expr]:
    """The normalised sum of the embeddings, the length of each sentence, and the sum itself."""
    total = node.bind(total)
    result = op.nn.layer_norm(total, gamma, beta, epsilon=node["epsilon"])
    if mask is None:
        return [result, op.zeros(total.shape[:1], "int32"), total]
    return [result, op.sum(cast(op.equal(mask, 1), "int32"), [1]), total]


@declares("com.microsoft.EmbedLayerNormalization", epsilon=1e-12, mask_index_type=int | None)
def _embed_layer_norm(
    node: Node,
    ids: Expr,
    segment_ids: Expr | None,
    words: Expr,
    positions: Expr,
    segments: Expr | None,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None = None,
    position_ids: Expr | None = None,
) -> list[Expr]:
    total = looked_up(words, ids)
    total += looked_up(positions, positions_of(ids) if position_ids is None else position_ids)
    if segments is not None and segment_ids is not None:
        total += looked_up(segments, segment_ids)
    return embedded(node, total, gamma, beta, mask)
