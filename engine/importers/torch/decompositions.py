"""How PyTorch is to write the operators that we lack in terms of those that we have."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn import functional

from twinvm.base.discovery import import_all
from twinvm.importers.torch import operators
from twinvm.importers.torch.node import CONVERTERS

_BEYOND_CORE = """_native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d
    upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d addmv dist _euclidean_dist"""
_PADDING_MASK = 1


@cache
def decompositions() -> dict[Any, Any]:
    import_all(operators)
    aten = torch.ops.aten
    known = {
        **get_decompositions([getattr(aten, name) for name in _BEYOND_CORE.split()]),
        **dict(core_aten_decompositions().items()),
        aten._cdist_forward.default: _distances,
        aten._native_multi_head_attention.default: _attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
    return {each: rule for each, rule in known.items() if str(each) not in CONVERTERS.by_name}


def _distances(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], p, -1)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` calls when it is not training. Any nonzero masks a key."""
    projected = map(functional.linear, (query, key, value), weight.chunk(3), bias.chunk(3))
    query, key, value = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in projected)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(mask.bool(), float("-inf"))
    shares = scores.softmax(-1)
    result = functional.linear((shares @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (shares.mean(1) if average_attn_weights else shares) if need_weights else None


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *rest: Any,
) -> Tensor:
    """The same for `nn.TransformerEncoderLayer`."""
    first_norm, second_norm, up, down = (rest[k : k + 2] for k in range(0, 8, 2))
    mask, mask_type, *_ = *rest[8:], None, None

    def attend(h: Tensor) -> Tensor:
        weights = weight, bias, out_weight, out_bias
        return _attention(h, h, h, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed(h: Tensor) -> Tensor:
        activate = functional.gelu if use_gelu else functional.relu
        return functional.linear(activate(functional.linear(h, *up)), *down)

    for block, (gamma, beta) in ((attend, first_norm), (feed, second_norm)):
        norm = partial(
            functional.layer_norm, normalized_shape=[width], weight=gamma, bias=beta, eps=eps
        )
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x
