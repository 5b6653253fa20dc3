"""The operators that have derivatives of their own, and those that have none.

Their definitions read the bits of floats, or would give a derivative that is slow, overflows or
differs from JAX's at a kink. While an operator is traced, a call of one of these is kept whole.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from twinvm.ir import dims, dtypes
from twinvm.ir.gradients.operators.tangents import RULES, overruled, partials
from twinvm.ir.inference.operators import exact_operator_type
from twinvm.ir.nodes import OpCall
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.ops.checks import normal_axis
from twinvm.ir.ops.library import activations, floats
from twinvm.ir.ops.library.arithmetic import floor_divide, sqrt
from twinvm.ir.ops.library.comparison import isinf, signbit
from twinvm.ir.ops.library.elementary.erf import erf
from twinvm.ir.ops.library.elementary.exponential import exp, exp_nonpositive, sigmoid
from twinvm.ir.ops.library.elementary.hyperbolic import cosh, sinh, tanh
from twinvm.ir.ops.library.elementary.logarithm import log
from twinvm.ir.ops.library.elementary.power import hypot, power
from twinvm.ir.ops.library.elementary.trigonometric import cos, sin
from twinvm.ir.ops.library.nn import normalization, pooling
from twinvm.ir.ops.library.nn.layouts import spread
from twinvm.ir.ops.library.reductions import fold_over, mean_over, sum_over
from twinvm.ir.ops.shapes import flat_index
from twinvm.ir.ops.stand_ins import StandIns, standing_in
from twinvm.ir.ops.tensor import Operand, Tensor, as_tensor, constant, iota, select
from twinvm.ir.ops.trace import current_trace
from twinvm.ir.types import TensorType

WITHOUT_DERIVATIVE = {
    "reinterpret": "the bits of a float do not change smoothly",
    "qnn.quantize": "differentiate the model before it is quantised",
    "qnn.simulated_quantize": "to pass gradients through, write `x + stop_gradient(q - x)`",
}
"""Their results stand for the floats that they were given, so a gradient of 0 would mislead."""


def _slope(name: str, slope: Callable[..., Tensor]) -> None:
    """For a function of one operand. `slope` takes the result, the operand and the attributes."""
    partials(name, lambda t, y, x, **attributes: t * slope(y, x, **attributes))


def _either(condition: Tensor, then: float, otherwise: Operand, like: Tensor) -> Tensor:
    return select(condition, constant(then, like.dtype), otherwise)


# Elementary functions

_slope("exp", lambda y, x: y)
_slope("exp2", lambda y, x: y * math.log(2))
_slope("expm1", lambda y, x: exp(x))
_slope("sigmoid", lambda y, x: y * (1 - y))
partials("log", lambda t, y, x: t / x)
partials("log1p", lambda t, y, x: t / (1 + x))
partials("log2", lambda t, y, x: t / (x * math.log(2)))
partials("log10", lambda t, y, x: t / (x * math.log(10)))
_slope("sin", lambda y, x: cos(x))
_slope("cos", lambda y, x: -sin(x))
_slope("tan", lambda y, x: 1 + y * y)
partials("asin", lambda t, y, x: t / sqrt((1 - x) * (1 + x)))
partials("acos", lambda t, y, x: t / -sqrt((1 - x) * (1 + x)))
partials("atan", lambda t, y, x: t / (1 + x * x))
_slope("sinh", lambda y, x: cosh(x))
_slope("cosh", lambda y, x: sinh(x))
_slope("tanh", lambda y, x: (1 - y) * (1 + y))
partials("asinh", lambda t, y, x: t / hypot(x, constant(1, x.dtype)))
partials("acosh", lambda t, y, x: t / (sqrt(x - 1) * sqrt(x + 1)))
partials("atanh", lambda t, y, x: t / ((1 - x) * (1 + x)))
_slope("erf", lambda y, x: exp(-(x * x)) * (2 / math.sqrt(math.pi)))


def _by_first(
    change: Callable[[Tensor, Tensor, Tensor], Tensor], sign: int = 1
) -> Sequence[Callable[..., Tensor]]:
    """The rules of a function that at most changes its `sign` when its operands are swapped."""
    return lambda t, y, a, b: t * change(y, a, b), lambda t, y, a, b: t * (change(y, b, a) * sign)


def _of_hypot(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _either(y.equal(0), 0.5, a / _either(y.equal(0), 1, y, y), y)


def _of_logaddexp(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return sigmoid(select(isinf(a) & a.equal(b), 0, a - b))


partials("hypot", *_by_first(_of_hypot))
partials("logaddexp", *_by_first(_of_logaddexp))
partials("atan2", *_by_first(lambda y, a, b: b / hypot(a, b) / hypot(a, b), -1))
partials(
    "power",
    lambda t, y, a, b: t * (b * power(_either(a.equal(0) & b.equal(0), 1, a, a), b - 1)),
    lambda t, y, a, b: t * (y * log(_either(a.equal(0), 1, a, a))),
)
partials("floor_mod", lambda t, *_: t, lambda t, y, a, b: t * -floor_divide(a, b))


# Activations


def _of_gelu(y: Tensor, x: Tensor, approximate: str) -> Tensor:
    x = floats.at_most(floats.at_least(x, -40), 40)  # Beyond that it is 0 or 1 in every dtype.
    if approximate == "none":
        density = exp(x * x * -0.5) * math.sqrt(0.5 / math.pi)
        return (1 + erf(x * math.sqrt(0.5))) * 0.5 + x * density
    scale = math.sqrt(2 / math.pi)
    gate = tanh(x * (1 + x * x * 0.044715) * scale)
    return (1 + gate) * (0.5 + x * (1 - gate) * (1 + x * x * (3 * 0.044715)) * (scale / 2))


def _of_prelu(
    given: Sequence[Tensor | None], y: Tensor, x: Tensor, alpha: Tensor, axis: int
) -> Tensor:
    def along(slopes: Tensor) -> Tensor:
        return spread(slopes, [normal_axis(axis, x.rank)], x.shape)

    terms = [] if given[0] is None else [given[0] * _either(x >= 0, 1, along(alpha), x)]
    terms += [] if given[1] is None else [along(given[1]) * select(x >= 0, 0, x)]
    return sum(terms[1:], terms[0])


def _of_hard_sigmoid(y: Tensor, x: Tensor, alpha: float, beta: float) -> Tensor:
    line = x * alpha + beta
    return _either((line > 0) & (line < 1), alpha, 0, x)


partials("nn.relu", lambda t, y, x: select(y > 0, t, 0))
_slope("nn.leaky_relu", lambda y, x, alpha: _either(x >= 0, 1, alpha, x))
RULES["nn.prelu"] = _of_prelu
_slope("nn.elu", lambda y, x, alpha: _either(x > 0, 1, exp(select(x > 0, 0, x)) * alpha, x))
_slope("nn.gelu", _of_gelu)
_slope("nn.softplus", lambda y, x: sigmoid(x))
_slope("nn.softsign", lambda y, x: 1 / ((1 + abs(x)) * (1 + abs(x))))
_slope("nn.hard_sigmoid", _of_hard_sigmoid)


def _row_sums(x: Tensor, axis: int) -> Tensor:
    axis = normal_axis(axis, x.rank)
    return spread(sum_over(x, [axis]), [k for k in range(x.rank) if k != axis], x.shape)


def _unmasked(t: Tensor, x: Tensor) -> Tensor:
    """No change moves -inf. A row of nothing else gives NaNs, which attention goes on to drop."""
    return select(x.equal(-math.inf), 0, t)


def _of_softmax(t: Tensor, y: Tensor, x: Tensor, axis: int) -> Tensor:
    t = _unmasked(t, x)
    return y * (t - _row_sums(y * t, axis))


partials("nn.softmax", _of_softmax)
partials("nn.log_softmax", lambda t, y, x, axis: t - _row_sums(exp(y) * _unmasked(t, x), axis))


# What stands in for parts of definitions


def _whole(name: str, *args: Tensor, **attributes: Any) -> Tensor:
    trace, operator = current_trace(), built_in_operators()[name]
    atoms = tuple(arg.atom for arg in args)
    call = OpCall(operator, atoms, operator.bind(attributes, trace.span), span=trace.span)
    with standing_in({}):
        type_ = exact_operator_type(call)
    assert isinstance(type_, TensorType)
    return Tensor(trace.bind(call, type_), type_)


def _times_sign(y: Operand, x: Tensor) -> Tensor:
    y = as_tensor(y, x.dtype)
    return select(signbit(x), -y, y)


def _first_maxima(x: Tensor, pooled: Sequence[pooling.PooledAxis]) -> Tensor:
    """Of the elements that tie in a window, only the first counts."""
    windows = pooling.over_windows(x, pooled, -math.inf)
    kept, taps, window = range(x.rank), range(x.rank, windows.rank), windows.shape[x.rank :]
    dtype = "int32" if dims.provably_at_most(dims.product(window), 2**31 - 1) else "int64"

    def change(t: Tensor, y: Tensor) -> Tensor:
        tap = iota(window, lambda *at: flat_index(at, window)).cast(dtype).stretch(windows.shape)
        is_best = windows.equal(spread(y, kept, windows.shape)) | windows.not_equal(windows)
        first = fold_over(select(is_best, tap, dtypes.highest(dtype)), taps, "minimum")
        return sum_over(select(tap.equal(spread(first, kept, windows.shape)), t, 0), taps)

    return overruled(fold_over(windows, taps, "maximum"), windows, change)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """Its change is had from the result, in one pass over each row."""
    kept = [axis for axis in range(x.rank) if axis not in axes]

    def everywhere(statistic: Tensor) -> Tensor:
        return spread(statistic, kept, x.shape)

    def change(t: Tensor, y: Tensor) -> Tensor:
        t *= scale
        t += y * everywhere(-mean_over(y * t, axes))
        return t + everywhere(-mean_over(t, axes))

    deviation = x - everywhere(mean_over(x, axes))
    scale = everywhere(1 / sqrt(mean_over(deviation * deviation, axes) + epsilon))
    return overruled(deviation * scale, x, change)


@cache
def stand_ins() -> StandIns:
    whole = {
        built_in_operators()[name].definition: partial(_whole, name)
        for name in RULES
        if isinstance(name, str)
    }
    return {
        **whole,
        exp_nonpositive: partial(_whole, "exp"),
        floats.times_sign: _times_sign,
        activations.gated: lambda x, gate: x * gate,
        normalization.standardized: _standardized,
        pooling.maxima: _first_maxima,
    }
