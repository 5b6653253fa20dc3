"""Softmax and the normalisations, at inference.

Each computes one reciprocal per row or channel and multiplies by it. Variances are of the
deviations from the mean, so they stay accurate far from zero.
"""

from collections.abc import Sequence

from twinvm.ir.dtypes import FLOAT
from twinvm.ir.ops.checks import normal_axes, normal_axis
from twinvm.ir.ops.library.elementary.exponential import exp_nonpositive
from twinvm.ir.ops.library.elementary.logarithm import log1p
from twinvm.ir.ops.library.elementary.power import power
from twinvm.ir.ops.library.nn.layouts import channel_vector, per_channel, spread
from twinvm.ir.ops.library.nn.pooling import PooledAxis, over_windows
from twinvm.ir.ops.library.nn.windows import per_axis, per_group
from twinvm.ir.ops.library.reductions import fold_over, mean_over, sum_over
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import replaced
from twinvm.ir.ops.stand_ins import replaceable
from twinvm.ir.ops.tensor import Tensor, constant, emit, fma, maximum, select
from twinvm.ir.primitives import elementwise


def _sqrt(x: Tensor) -> Tensor:
    return emit(elementwise.sqrt, x)


def _back(reduced: Tensor, axes: Sequence[int], x: Tensor) -> Tensor:
    """What was reduced from `x` over `axes`, in the shape of `x` again."""
    return spread(reduced, [axis for axis in range(x.rank) if axis not in axes], x.shape)


@operator("nn.softmax", FLOAT, widens=True)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """`e * (1 / sum(e))` along `axis`, where `e` is `exp(x - max(x))`."""
    axes = [normal_axis(axis, x.rank)]
    powers = exp_nonpositive(x - _back(fold_over(x, axes, "maximum"), axes, x))
    return powers * _back(1 / sum_over(powers, axes), axes, x)


@operator("nn.log_softmax", FLOAT, widens=True)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """`s - log1p(sum(exp(s)) - 1)` along `axis`, where `s` is `x - max(x)`.

    The 1s of the maxima are summed apart from the other terms, so that a result near 0 is accurate.
    """
    axes = [normal_axis(axis, x.rank)]
    shifted = x - _back(fold_over(x, axes, "maximum"), axes, x)
    is_top = shifted.equal(0)
    others = sum_over(select(is_top, 0, exp_nonpositive(shifted)), axes)
    ties = sum_over(is_top.cast(x.dtype), axes) - 1
    return shifted - _back(log1p(others + ties), axes, x)


@operator("nn.batch_norm", FLOAT, widens=True)
def batch_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> tuple[Tensor, ...]:
    """`fma(x, s, fma(-mean, s, beta))`, where `s` is `gamma / sqrt(variance + epsilon)`.

    The result is a tuple of that, `mean` and `variance`. Without `scale`, `gamma` counts as 1, and
    without `center`, `beta` counts as 0.
    """
    axis = normal_axis(axis, x.rank)
    named = {"gamma": gamma, "beta": beta, "mean": mean, "variance": variance}
    gamma, beta, mean, variance = (channel_vector(v, x, axis, f"`{k}`") for k, v in named.items())
    slope = (gamma if scale else 1) / _sqrt(variance + epsilon)
    offset = fma(-mean, slope, beta if center else 0)
    return fma(x, spread(slope, [axis], x.shape), spread(offset, [axis], x.shape)), mean, variance


def unit_rms(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """`x`, scaled to a root mean square of 1 over `axes`."""
    return x * _back(1 / _sqrt(mean_over(x * x, axes) + epsilon), axes, x)


@replaceable
def standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """`x`, brought to mean 0 and variance 1 over `axes`."""
    return unit_rms(x - _back(mean_over(x, axes), axes, x), axes, epsilon)


def _affine(x: Tensor, axis: int, gamma: Tensor, beta: Tensor, scale: bool, center: bool) -> Tensor:
    gamma, beta = per_channel(gamma, x, axis, "`gamma`"), per_channel(beta, x, axis, "`beta`")
    if scale:
        return fma(x, gamma, beta) if center else x * gamma
    return x + beta if center else x


@operator("nn.layer_norm", FLOAT, widens=True)
def layer_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """`fma(d * (1 / sqrt(mean(d * d) + epsilon)), gamma, beta)`, where `d` is `x - mean(x)`.

    Means run along `axis`. Without `scale` there is no `gamma`, and without `center` no `beta`.
    """
    axis = normal_axis(axis, x.rank)
    return _affine(standardized(x, [axis], epsilon), axis, gamma, beta, scale, center)


@operator("nn.instance_norm", FLOAT, widens=True)
def instance_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """As `nn.layer_norm`, with means over every axis but the first and the channel `axis`."""
    axis = normal_axis(axis, x.rank)
    others = [k for k in range(1, x.rank) if k != axis]
    return _affine(standardized(x, others, epsilon), axis, gamma, beta, scale, center)


@operator("nn.group_norm", FLOAT, widens=True)
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """As `nn.layer_norm`, with means over each group of channels and every axis after `axis`."""
    axis = normal_axis(axis, x.rank)
    size = per_group(x.shape[axis], num_groups, "channels")
    grouped = x.reshape(replaced(x.shape, axis, num_groups, size))
    normal = standardized(grouped, range(axis + 1, grouped.rank), epsilon).reshape(x.shape)
    return _affine(normal, axis, gamma, beta, scale, center)


@operator("nn.rms_norm", FLOAT, widens=True)
def rms_norm(x: Tensor, gamma: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    """`x * (1 / sqrt(mean(x * x) + epsilon)) * gamma` along `axis`."""
    axis = normal_axis(axis, x.rank)
    return unit_rms(x, [axis], epsilon) * per_channel(gamma, x, axis, "`gamma`")


@operator("nn.l2_normalize", FLOAT, widens=True)
def l2_normalize(x: Tensor, *, eps: float, axis: tuple[int, ...] | None = None) -> Tensor:
    """`x * (1 / sqrt(max(sum(x * x), eps)))` over the axes in `axis`, or all of them."""
    axes = range(x.rank) if axis is None else sorted(normal_axes(axis, x.rank))
    return x * _back(1 / _sqrt(maximum(sum_over(x * x, axes), eps)), axes, x)


@operator("nn.lrn", FLOAT, widens=True)
def lrn(
    x: Tensor,
    *,
    size: int = 5,
    axis: int = 1,
    bias: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
) -> Tensor:
    """`x / (bias + alpha * s / size) ^ beta`, where `s` sums `size` squares along `axis`.

    The sum starts `size / 2` channels before, rounded down.
    """
    axis = normal_axis(axis, x.rank)
    per_axis([size], 1, "size")
    neighbours = PooledAxis(
        axis, x.shape[axis], size, lambda i, k: i + k - size // 2, lambda _: size
    )
    squares = fold_over(over_windows(x * x, [neighbours], 0), [x.rank], "add")
    return x / power(fma(squares, alpha / size, bias), constant(beta, x.dtype))
