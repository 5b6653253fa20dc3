"""Products, normalisations, pools and attention.

Where an operator has further results, PyTorch's backward pass reads them, so they are exact too.
"""

from typing import Any

from twinvm.importers.formulas import (
    cast,
    causal,
    merged_from,
    moments,
    moved,
    pooled,
    reshaped,
    widened,
)
from twinvm.importers.scalars import Scalar, as_tensor
from twinvm.importers.torch.node import Node, converts
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

_SAMPLING = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


@converts("mm bmm")
def _product(node: Node, a: Expr, b: Expr) -> Expr:
    return a @ b


@converts("addmm")
def _add_product(node: Node, x: Expr, a: Expr, b: Expr, beta: Any = 1, alpha: Any = 1) -> Expr:
    product = node.operand(a) @ node.operand(b)
    product = product if _is(alpha, 1) else product * node.operand(alpha)
    if _is(beta, 0):  # Even a NaN in `x` is then ignored.
        return product
    return product + (node.operand(x) if _is(beta, 1) else node.operand(x) * node.operand(beta))


def _is(value: Scalar, number: int) -> bool:
    return isinstance(value, int | float) and value == number


@converts("convolution")
def _convolution(
    node: Node,
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: list[int],
    padding: list[Scalar],
    dilation: list[int],
    transposed: bool,
    output_padding: list[Scalar],
    groups: int,
) -> Expr:
    name = f"nn.conv{len(x.shape) - 2}d" + "_transpose" * transposed
    extra = {"output_padding": node.sizes(output_padding)} if transposed else {}
    window = {"strides": stride, "padding": node.sizes(padding), "dilation": dilation}
    result = op[name](node.operand(x), node.operand(weight), groups=groups, **window, **extra)
    return result if bias is None else op.nn.bias_add(result, node.operand(bias))


def _affine(x: Expr, size: Dim, weight: Expr | None, bias: Expr | None) -> tuple[Expr, Expr]:
    """Vectors in the dtype of `x`."""
    return (
        op.ones([size], x.dtype) if weight is None else reshaped(cast(weight, x.dtype), [size]),
        op.zeros([size], x.dtype) if bias is None else reshaped(cast(bias, x.dtype), [size]),
    )


@converts("native_layer_norm")
def _layer_norm(
    node: Node, x: Expr, shape: list[Scalar], weight: Expr | None, bias: Expr | None, eps: float
) -> list[Expr]:
    x, kept = widened(x), len(x.shape) - len(shape)
    rows = merged_from(x, kept)
    result = op.nn.layer_norm(rows, *_affine(x, rows.shape[-1], weight, bias), epsilon=eps)
    mean, variance = moments(x, list(range(kept, len(x.shape))))
    return [reshaped(result, x.shape), mean, op.rsqrt(variance + eps)]


@converts("native_group_norm")
def _group_norm(node: Node, x: Expr, weight: Expr | None, bias: Expr | None, *rest: Any) -> Any:
    x, (*_, groups, eps) = widened(x), rest
    result = op.nn.group_norm(x, *_affine(x, x.shape[1], weight, bias), groups, epsilon=eps)
    grouped = reshaped(x, [x.shape[0], groups, x.shape[1] // groups * dims.product(x.shape[2:])])
    mean, variance = (op.squeeze(each, [2]) for each in moments(grouped, [2]))
    return [result, mean, op.rsqrt(variance + eps)]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    node: Node,
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr,
    variance: Expr,
    momentum: float,
    eps: float,
) -> list[Expr]:
    x = widened(x)
    running = cast(mean, x.dtype), cast(variance, x.dtype)
    result = op.nn.batch_norm(x, *_affine(x, x.shape[1], weight, bias), *running, epsilon=eps)
    return [result[0], op.zeros([0]), op.zeros([0])]


@converts("native_dropout")
def _dropout(node: Node, x: Expr, p: float, train: bool | None) -> list[Expr]:
    if train is False:
        return [x, op.ones(x.shape, "bool")]
    stays = node.bindings.bind(op.random.uniform(node.key(), shape=x.shape) >= p)
    return [widened(x) * node.operand(stays) * (1 / (1 - p) if p < 1 else 0), stays]


def _batched(node: Node, x: Expr) -> tuple[Expr, int]:
    """`x` with a batch axis, which a pool may do without, and how many axes are pooled."""
    rank = int(node.name.partition("pool")[2][0])
    return (x if len(x.shape) == rank + 2 else x[None]), rank


def _window(rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    given = {"pool_size": kernel, "strides": stride or kernel, "padding": padding}
    lists = {
        k: [v] if isinstance(v, int) else v for k, v in (given | {"dilation": dilation}).items()
    }
    return {name: list(values) * (rank // len(values)) for name, values in lists.items()}


def _like(result: Expr, x: Expr) -> Expr:
    return result if len(result.shape) == len(x.shape) else result[0]


@converts("avg_pool2d avg_pool3d")
def _average_pool(
    node: Node,
    x: Expr,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Expr:
    if divisor_override is not None:
        raise ValueError("it has a `divisor_override`, so scale the plain average instead")
    images, rank = _batched(node, x)
    window = _window(rank, kernel_size, stride, padding, 1)
    window |= {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _like(pooled("avg", images, "NC" + "DHW"[-rank:], window), x)


@converts("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    node: Node,
    x: Expr,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Expr | None]:
    images, rank = _batched(node, x)
    window = _window(rank, kernel_size, stride, padding, dilation)
    result = pooled("max", images, "NC" + "DHW"[-rank:], window | {"ceil_mode": ceil_mode})
    if not node.is_read(1):
        return [_like(result, x), None]
    shape, places = [*result.shape[2:], *window["pool_size"]], []
    for k in range(rank):
        start = op.iota(shape, k, "int64") * window["strides"][k] - window["padding"][k]
        places.append(start + op.iota(shape, rank + k, "int64") * window["dilation"][k])
    return [_like(result, x), _like(_first_places(images, result, places), x)]


def _first_places(images: Expr, best: Expr, places: list[Expr]) -> Expr:
    """Where in its image each window's `best` is, given each tap's coordinate on each axis."""
    flat, is_inside = as_tensor(0), as_tensor(True)
    for place, size in zip(places, images.shape[2:], strict=True):
        flat, is_inside = flat * size + place, is_inside & (place >= 0) & (place < size)
    count = dims.product(images.shape[2:])
    taps = op.take(reshaped(images, [*images.shape[:2], count]), flat, axis=2)
    is_best = (taps == op.expand_dims(best, -1, len(places))) | (taps != taps)
    return op.min(
        op.where(is_inside & is_best, flat, as_tensor(count)), list(range(-len(places), 0))
    )


@converts("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average(node: Node, x: Expr, output_size: list[Scalar]) -> Expr:
    images, rank = _batched(node, x)
    return _like(op[f"nn.adaptive_avg_pool{rank}d"](images, node.sizes(output_size)), x)


@converts("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_maximum(node: Node, x: Expr, output_size: list[Scalar]) -> list[Expr | None]:
    (images, rank), sizes = _batched(node, x), node.sizes(output_size)
    result = op[f"nn.adaptive_max_pool{rank}d"](images, sizes)
    if not node.is_read(1):
        return [_like(result, x), None]
    pairs, places = list(zip(images.shape[2:], sizes, strict=True)), []
    shape = [*sizes, *(dims.ceil_divide(old, new) + 1 for old, new in pairs)]
    for k, (old, new) in enumerate(pairs):
        index, tap = (op.iota(shape, axis, "int64") for axis in (k, rank + k))
        places.append(op.minimum(index * old // new + tap, ((index + 1) * old - 1) // new))
    return [_like(result, x), _like(_first_places(images, result, places), x)]


@converts("grid_sampler_2d grid_sampler_3d")
def _grid_sample(node: Node, x: Expr, grid: Expr, method: int, padding: int, corners: bool) -> Expr:
    layout = "NCHW" if len(x.shape) == 4 else "NCDHW"
    options = _SAMPLING[0][method], layout, _SAMPLING[1][padding], corners
    return op["image.grid_sample"](x, moved(grid, -1, 1), *options)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    node: Node,
    query: Expr,
    key: Expr,
    value: Expr,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Expr | None = None,
    scale: Scalar | None = None,
) -> list[Expr]:
    """A query that may attend to nothing gives zeros."""
    query, key, value = map(widened, (query, key, value))
    if (copies := query.shape[1] // key.shape[1]) != 1:
        key, value = op.repeat(key, copies, 1), op.repeat(value, copies, 1)
    factor = op.rsqrt(node.operand(query.shape[-1])) if scale is None else node.operand(scale)
    scores = query @ moved(key, -1, -2) * factor
    scores = scores if attn_mask is None else scores + node.operand(attn_mask)
    scores = node.bindings.bind(causal(scores) if is_causal else scores)
    top = op.max(scores, [-1], keepdims=True)
    if attn_mask is not None:  # Such a query's scores are kept finite, for the gradient.
        scores = op.where(top == float("-inf"), 0, scores)
    log_sum = op.log(op.sum(op.exp(scores - top), [-1], True)) + top
    result = op.nn.softmax(scores) @ value
    if attn_mask is not None:
        log_sum, result = (op.where(top == float("-inf"), 0, each) for each in (log_sum, result))
    return [result, op.squeeze(log_sum, [-1])]
