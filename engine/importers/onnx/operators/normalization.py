"""Normalisations."""

from twinvm.importers.formulas import cast, merged_from, moments, normal_axis, reshaped, widened
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.protos import Unsupported, dtype_for
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op


@converts("BatchNormalization")
def _batch_norm(node: Node, x: Expr, *statistics: Expr) -> list[Expr]:
    if node.version < 14 and any(node.outputs[1:]):
        raise Unsupported("is in a training mode that ONNX has since dropped")
    data, parameters = widened(x), statistics
    if node["spatial"] == 0 or len(x.shape) == 1:  # Each element of a sample is then a channel.
        data = merged_from(data, 1)
        parameters = tuple(op.reshape(each, [-1]) for each in statistics)
    gamma, beta, mean, variance = (cast(each, data.dtype) for each in parameters)
    running = []
    if node["training_mode"]:
        olds, momentum = (mean, variance), node["momentum"]
        mean = op.mean(data, [1], exclude=True)
        variance = op.variance(data, op.mean(data, [1], True, True), [1], exclude=True)
        for old, new in zip(olds, (mean, variance), strict=True):
            running.append(cast(old * momentum + new * (1 - momentum), statistics[2].dtype))
    result = op.nn.batch_norm(data, gamma, beta, mean, variance, epsilon=node["epsilon"])[0]
    return [cast(reshaped(result, x.shape), x.dtype), *running]


@converts("InstanceNormalization")
def _instance_norm(node: Node, x: Expr, gamma: Expr, beta: Expr) -> Expr:
    return op.nn.instance_norm(x, gamma, beta, epsilon=node["epsilon"])


@converts("GroupNormalization")
def _group_norm(node: Node, x: Expr, gamma: Expr, beta: Expr) -> Expr:
    groups = node["num_groups"]
    if node.version < 21:  # There was one of each for a whole group.
        gamma, beta = (op.repeat(each, x.shape[1] // groups) for each in (gamma, beta))
    return op.nn.group_norm(x, gamma, beta, num_groups=groups, epsilon=node["epsilon"])


def _rows(node: Node, x: Expr) -> Expr:
    """`x` with the axes to normalise over as one."""
    return merged_from(x, normal_axis(node["axis"], len(x.shape)))


def _is_per_column(rows: Expr, x: Expr, *parameters: Expr) -> bool:
    """Whether the library's operator can apply the parameters itself."""
    return all(
        each.shape == rows.shape[-1:] == x.shape[-1:] and each.dtype == x.dtype
        for each in parameters
    )


@converts("LayerNormalization")
def _layer_norm(node: Node, x: Expr, gamma: Expr, beta: Expr | None = None) -> list[Expr]:
    rows, epsilon = _rows(node, x), node["epsilon"]
    if beta is not None and _is_per_column(rows, x, gamma, beta):
        result = reshaped(op.nn.layer_norm(rows, gamma, beta, epsilon=epsilon), x.shape)
    else:
        unused = op.ones(rows.shape[-1:], x.dtype)
        plain = op.nn.layer_norm(rows, unused, unused, epsilon=epsilon, center=False, scale=False)
        result = reshaped(plain, x.shape) * gamma
        result = result if beta is None else result + beta
    if not any(node.outputs[1:]):
        return [result]
    mean, variance = moments(widened(x), list(range(len(rows.shape) - 1, len(x.shape))))
    inverse = op.rsqrt(variance + epsilon)
    return [result, *(cast(each, dtype_for(node["stash_type"])) for each in (mean, inverse))]


@converts("RMSNormalization")
def _rms_norm(node: Node, x: Expr, gamma: Expr) -> Expr:
    rows, epsilon = _rows(node, x), node["epsilon"]
    if _is_per_column(rows, x, gamma):
        return reshaped(op.nn.rms_norm(rows, gamma, epsilon=epsilon), x.shape)
    plain = op.nn.rms_norm(rows, op.ones(rows.shape[-1:], x.dtype), epsilon=epsilon)
    return cast(reshaped(plain, x.shape), gamma.dtype) * gamma


@converts("LpNormalization")
def _lp_norm(node: Node, x: Expr) -> Expr:
    wide = widened(x)
    total = op.sum({1: abs(wide), 2: wide * wide}[node["p"]], [node["axis"]], keepdims=True)
    is_zero = op.equal(total, 0)
    total = op.where(is_zero, 1, total)  # Dividing by 0 would spoil the gradient.
    norm = op.sqrt(total) if node["p"] == 2 else total
    return cast(op.where(is_zero, 0, wide / norm), x.dtype)


@converts("MeanVarianceNormalization")
def _mean_variance_norm(node: Node, x: Expr) -> Expr:
    """As opset 29 defines it. The older function takes only float32, and cancels badly."""
    wide, axes = widened(x), node["axes"] or list(range(len(x.shape)))
    mean, variance = moments(wide, axes)
    return cast((wide - mean) / (op.sqrt(variance) + node.attributes.get("epsilon", 1e-9)), x.dtype)


@converts("LRN")
def _lrn(node: Node, x: Expr) -> Expr:
    # An even window leans toward later channels in ONNX, and earlier ones in the library.
    def turned(value: Expr) -> Expr:
        return value if node["size"] % 2 else op.reverse(value, 1)

    return turned(op.nn.lrn(turned(x), **node.attributes))
