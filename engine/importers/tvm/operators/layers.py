"""The layers of networks."""

from typing import Any

from twinvm.importers.formulas import (
    along,
    cast,
    causal,
    moments,
    moved,
    normal_axis,
    pooled,
    reshaped,
    widened,
)
from twinvm.importers.scalars import as_tensor
from twinvm.importers.tvm.node import Node, converts
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

_CONVOLUTION = "strides padding dilation groups data_layout kernel_layout out_layout out_dtype"
_RESIZE = """roi layout method coordinate_transformation_mode rounding_method cubic_alpha
    cubic_exclude extrapolation_value out_dtype"""
_ALIKE = {
    **{f"nn.conv{rank}d": _CONVOLUTION for rank in (1, 2, 3)},
    **{f"nn.conv{rank}d_transpose": f"{_CONVOLUTION} output_padding" for rank in (1, 2, 3)},
    **{f"nn.adaptive_avg_pool{rank}d": "output_size layout out_layout" for rank in (1, 2, 3)},
    "matmul": "out_dtype",
    "nn.softmax": "axis",
    "nn.log_softmax": "axis",
    "nn.nll_loss": "reduction ignore_index",
    "image.grid_sample": "method layout padding_mode align_corners",
    "vision.get_valid_counts": "score_threshold id_index score_index",
    "vision.roi_align": "pooled_size spatial_scale sample_ratio layout mode aligned",
    "vision.roi_pool": "pooled_size spatial_scale layout",
}
"""The operators that are ours too, with the names of their attributes."""
_PAD_MODES = {"replicate": "edge", "circular": "wrap"}


@converts(" ".join(_ALIKE))
def _alike(node: Node, *operands: Expr) -> Expr:
    return op[node.name](*operands, **node.attributes(_ALIKE[node.name]))


@converts("image.resize2d image.resize3d")
def _resize(node: Node, x: Expr, size: list[Dim]) -> Expr:
    return op[node.name](x, size, **node.attributes(_RESIZE))


@converts("image.affine_grid")
def _affine_grid(node: Node, theta: Expr, size: list[Dim]) -> Expr:
    return op[node.name](theta, size, node["align_corners"])


@converts("einsum")
def _einsum(node: Node, operands: tuple[Expr, ...]) -> Expr:
    return op.einsum(operands, node["subscripts"])


@converts("outer")
def _outer(node: Node, a: Expr, b: Expr) -> Expr:
    return a[:, None] * b


@converts(" ".join(f"nn.{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)))
def _pool(node: Node, x: Expr) -> Expr:
    kind = node.name[3:6]
    names = "pool_size strides dilation padding ceil_mode" + " count_include_pad" * (kind == "avg")
    result = pooled(kind, x, node["layout"], node.attributes(names))
    return op.layout_transform(result, node["layout"], node["out_layout"])


@converts("nn.pad")
def _pad(node: Node, x: Expr) -> Expr:
    widths, mode = node["pad_width"], _PAD_MODES.get(node["pad_mode"], node["pad_mode"])
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    return op["nn.pad"](x, as_tensor(node["pad_value"], x.dtype), pairs, mode)


@converts("nn.pixel_shuffle")
def _pixel_shuffle(node: Node, x: Expr) -> Expr:
    images = reshaped(x, [dims.product(x.shape[:-3]), *x.shape[-3:]])
    result = op.nn.depth_to_space(images, node["upscale_factor"], mode="CRD")
    return reshaped(result, [*x.shape[:-3], *result.shape[1:]])


@converts("nn.gelu_tanh")
def _gelu_tanh(node: Node, x: Expr) -> Expr:
    return op.nn.gelu(x, "tanh")


@converts("nn.leakyrelu")
def _leaky_relu(node: Node, x: Expr) -> Expr:
    return op.nn.leaky_relu(x, node["alpha"])


@converts("nn.prelu")
def _prelu(node: Node, x: Expr, slopes: Expr) -> Expr:
    return op.where(x > 0, x, x * along(slopes, node["axis"], len(x.shape)))


@converts("nn.softplus")
def _softplus(node: Node, x: Expr) -> Expr:
    scaled = widened(x) * node["beta"]
    return op.where(
        scaled > node["threshold"], x, cast(op.nn.softplus(scaled) / node["beta"], x.dtype)
    )


@converts("nn.dropout")
def _dropout(node: Node, x: Expr) -> tuple[Expr, Expr]:
    return x, op.ones_like(x)


@converts("nn.cross_entropy_with_logits")
def _cross_entropy(node: Node, *operands: Expr) -> Expr:
    return op[node.name](*(each if len(each.shape) > 1 else each[None] for each in operands))


@converts("nn.batch_norm")
def _batch_norm(node: Node, x: Expr, gamma: Expr, beta: Expr, *running: Expr) -> Any:
    options = node.attributes("axis epsilon center scale")
    if not node["training"]:
        return op["nn.batch_norm"](x, gamma, beta, *running, **options)
    others = [k for k in range(len(x.shape)) if k != normal_axis(node["axis"], len(x.shape))]
    own = [op.squeeze(each, others) for each in moments(x, others)]
    share = node["momentum"]
    updated = (old * (1 - share) + new * share for old, new in zip(running, own, strict=True))
    return op["nn.batch_norm"](x, gamma, beta, *own, **options)[0], *updated


@converts("nn.layer_norm nn.rms_norm")
def _layer_norm(node: Node, x: Expr, *weights: Expr) -> Expr:
    """The weights have the sizes of `axes`, in that order."""
    axes = [normal_axis(axis, len(x.shape)) for axis in node["axes"]]
    order = [*(k for k in range(len(x.shape)) if k not in axes), *axes]
    last = op.transpose(x, order)
    width = dims.product(last.shape[-len(axes) :])
    rows, *vectors = (
        reshaped(last, [*last.shape[: -len(axes)], width]),
        *(reshaped(w, [width]) for w in weights),
    )
    options = node.attributes("epsilon" + " center scale" * (node.name == "nn.layer_norm"))
    result = reshaped(op[node.name](rows, *vectors, **options), last.shape)
    return op.transpose(result, [order.index(k) for k in range(len(order))])


@converts("nn.group_norm nn.instance_norm")
def _group_norm(node: Node, x: Expr, gamma: Expr, beta: Expr) -> Expr:
    rank, is_grouped = len(x.shape), node.name == "nn.group_norm"
    channel = normal_axis(node["channel_axis"], rank)
    groups = node["num_groups"] if is_grouped else x.shape[channel]
    parts = [*x.shape[:channel], groups, x.shape[channel] // groups, *x.shape[channel + 1 :]]
    axes = [normal_axis(axis, rank) for axis in node["axes"]]
    grouped = reshaped(widened(x), parts)
    mean, variance = moments(grouped, sorted({channel + 1, *(k + (k > channel) for k in axes)}))
    result = reshaped((grouped - mean) / op.sqrt(variance + node["epsilon"]), x.shape)
    result = result * along(widened(gamma), channel, rank) if node["scale"] else result
    return cast(result + along(widened(beta), channel, rank) if node["center"] else result, x.dtype)


@converts("nn.attention nn.attention_bias")
def _attention(node: Node, query: Expr, key: Expr, value: Expr, bias: Expr | None = None) -> Expr:
    if node["window_size"] is not None:
        raise ValueError("it has a `window_size`, so pass that mask as its `bias` instead")
    dtype, (query, key, value) = query.dtype, (moved(widened(x), 1, 2) for x in (query, key, value))
    if (copies := query.shape[1] // key.shape[1]) != 1:
        key, value = op.repeat(key, copies, 1), op.repeat(value, copies, 1)
    scale = node["scale"]
    factor = op.rsqrt(as_tensor(query.shape[-1], query.dtype)) if scale is None else scale
    scores = query @ moved(key, -1, -2) * factor
    scores = scores if bias is None else scores + widened(bias)
    if mask := node["causal_mask"]:
        scores = causal(scores, {"TopLeft": 0, "BottomRight": key.shape[2] - query.shape[2]}[mask])
    return cast(moved(op.nn.softmax(scores) @ value, 1, 2), dtype)
