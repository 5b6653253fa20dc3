"""Recipes and formulas for softmax and the normalisations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from twinvm.fuzz.operators.accuracy import total
from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import Array


def _along(vector: Array, axis: int, x: Array) -> Array:
    return vector.reshape(len(vector), *[1] * (x.ndim - 1 - axis % x.ndim))


def _mean(x: Array, axes: Any) -> Any:
    return total(x, axes, keepdims=True) / np.ones_like(x).sum(axes, keepdims=True)


@recipe("nn.softmax", "nn.log_softmax")
def _softmax_call(draw: Draw) -> Case:
    x = draw.data(1)
    return draw.call(x, axis=draw.choice(-1, draw.axis(x.rank)))


def _shifted(x: Array, axis: int) -> Any:
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def _softmax_size(x: Array, *, axis: int) -> Any:
    # The exponential magnifies the rounding of its argument.
    return _softmax(x, axis=axis) * np.abs(np.nan_to_num(_shifted(x, axis)))


@formula("nn.softmax", ulps=8, scale=_softmax_size, edges=Edges.NONFINITE)
def _softmax(x: Array, *, axis: int) -> Any:
    powers = np.exp(_shifted(x, axis))
    return powers / total(powers, axis, keepdims=True)


@formula("nn.log_softmax", ulps=8, scale=1, edges=Edges.NONFINITE)
def _log_softmax(x: Array, *, axis: int) -> Any:
    return _shifted(x, axis) - np.log(total(np.exp(_shifted(x, axis)), axis, keepdims=True))


@recipe("nn.batch_norm", "nn.layer_norm", "nn.instance_norm", "nn.group_norm", "nn.rms_norm")
def _norm_call(draw: Draw) -> Case:
    x, name = draw.data(1), draw.operator.name
    axis = draw.choice(-1, draw.axis(x.rank))
    channels = x.shape[axis]
    attributes: dict[str, Any] = {"axis": axis, "epsilon": draw.choice(1e-5, 0.25)}
    if name == "nn.rms_norm":
        return draw.call(x, draw.tensor([channels]), **attributes)
    vectors = [draw.tensor([channels]), draw.tensor([channels])]
    if name == "nn.batch_norm":
        vectors += [draw.tensor([channels]), draw.tensor([channels], usual=(0.1, 4))]
    if name == "nn.group_norm":
        divisors = [n for n in (1, 2, 3, channels) if n and channels % n == 0]
        attributes["num_groups"] = draw.choice(*divisors)
    return draw.call(x, *vectors, center=draw.flag(0.8), scale=draw.flag(0.8), **attributes)


def _batch_norm_size(x: Array, *vectors: Array, **attributes: Any) -> Any:
    gamma, beta, mean, variance = vectors
    sizes = np.abs(x), np.abs(gamma), np.abs(beta), -np.abs(mean), variance
    return _batch_norm(*sizes, **attributes)[0], 0, 0


@formula("nn.batch_norm", ulps=4, scale=_batch_norm_size, edges=Edges.MILD)
def _batch_norm(
    x: Array, *vectors: Array, axis: int, epsilon: float, center: bool, scale: bool
) -> Any:
    gamma, beta, mean, variance = (_along(vector, axis, x) for vector in vectors)
    root, gain, shift = np.sqrt(variance + epsilon), gamma if scale else 1, beta if center else 0
    # With an infinite slope, it matters that the operator scales `x` and `mean` apart.
    normal = np.where(root == 0, x / root - mean / root, (x - mean) / root)
    return normal * gain + shift, *vectors[2:]


def _standardizing(name: str, group: Callable[..., tuple[Array, Any]]) -> None:
    """`group` gives the data in some shape, and the axes of that which means run over."""

    def parts(
        x: Array, gamma: Array, beta: Array, *, epsilon: float, center: bool, scale: bool, **at: Any
    ) -> tuple[Array, Array]:
        axis = at.pop("axis") % x.ndim
        grouped, axes = group(x, axis, **at)
        deviation = grouped - _mean(grouped, axes)
        spread = np.sqrt(_mean(deviation**2, axes) + epsilon)
        size = (np.abs(deviation) + _mean(np.abs(grouped), axes)) / spread
        slope, offset = _along(gamma, axis, x) if scale else 1, _along(beta, axis, x) * center
        value = (deviation / spread).reshape(x.shape) * slope + offset
        return value, size.reshape(x.shape) * np.abs(slope) + np.abs(offset)

    formula(name, ulps=12, scale=lambda *args, **named: parts(*args, **named)[1], edges=Edges.MILD)(
        lambda *args, **named: parts(*args, **named)[0]
    )


def _groups(x: Array, axis: int, num_groups: int) -> tuple[Array, Any]:
    grouped = np.stack(np.split(x, num_groups, axis), axis)
    return grouped, tuple(range(axis + 1, grouped.ndim))


_standardizing("nn.layer_norm", lambda x, axis: (x, axis))
_standardizing("nn.instance_norm", lambda x, axis: (x, tuple({*range(1, x.ndim)} - {axis})))
_standardizing("nn.group_norm", _groups)


@formula("nn.rms_norm", ulps=8, edges=Edges.MILD)
def _rms_norm(x: Array, gamma: Array, *, axis: int, epsilon: float) -> Any:
    return x / np.sqrt(_mean(x**2, axis) + epsilon) * _along(gamma, axis, x)


@recipe("nn.l2_normalize")
def _l2_call(draw: Draw) -> Case:
    x = draw.data()
    return draw.call(x, eps=draw.choice(1e-6, 2.0), axis=draw.choice(None, draw.axes(x.rank)))


@formula("nn.l2_normalize", ulps=8, edges=Edges.MILD)
def _l2_normalize(x: Array, *, eps: float, axis: Any) -> Any:
    return x / np.sqrt(np.maximum(total(x**2, axis, keepdims=True), eps))


@recipe("nn.lrn")
def _lrn_call(draw: Draw) -> Case:
    x = draw.data(1)
    shape = {"bias": draw.choice(1.0, 2.0), "alpha": 0.25, "beta": draw.choice(0.75, 0.5)}
    return draw.call(x, size=draw.integer(1, 5), axis=draw.axis(x.rank), **shape)


@formula("nn.lrn", ulps=8, edges=Edges.MILD)
def _lrn(x: Array, *, size: int, axis: int, bias: float, alpha: float, beta: float) -> Any:
    last = np.moveaxis(x, axis, -1)
    squares = np.pad(last**2, [(0, 0)] * (x.ndim - 1) + [(size // 2, size)])
    near = sum(squares[..., k : k + last.shape[-1]] for k in range(size))
    return np.moveaxis(last / (bias + alpha * near / size) ** beta, -1, axis)
