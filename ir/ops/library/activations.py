"""Activation functions."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from twinvm.ir import dtypes
from twinvm.ir.dtypes import FLOAT, NUMERIC, DType
from twinvm.ir.ops.checks import normal_axis
from twinvm.ir.ops.library.elementary.coefficients import GELU, GELU_TANH
from twinvm.ir.ops.library.elementary.exponential import exp_nonpositive, expm1, sigmoid
from twinvm.ir.ops.library.elementary.hyperbolic import tanh
from twinvm.ir.ops.library.elementary.logarithm import log1p
from twinvm.ir.ops.library.elementary.toolkit import polynomial
from twinvm.ir.ops.library.floats import at_least, at_most
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import conformed
from twinvm.ir.ops.stand_ins import replaceable
from twinvm.ir.ops.tensor import Tensor, constant, fma, maximum, select

# Each form's polynomial, and the size beyond which it is `relu` to within rounding.
_GELU_FORMS: dict[str, tuple[Mapping[DType, Sequence[float]], Mapping[DType, float]]] = {
    "none": (GELU, {"float32": 5.5, "float64": 8.5}),
    "tanh": (GELU_TANH, {"float32": 5.5}),
}


@operator("nn.relu", NUMERIC, widens=True)
def relu(x: Tensor) -> Tensor:
    """`maximum(x, 0)`."""
    return maximum(x, 0)


@operator("nn.leaky_relu", FLOAT, widens=True)
def leaky_relu(x: Tensor, *, alpha: float = 0.25) -> Tensor:
    """`x` where it is above 0, and `alpha * x` elsewhere."""
    return select(x > 0, x, x * alpha)


@operator("nn.prelu", NUMERIC, widens=True)
def prelu(x: Tensor, alpha: Tensor, *, axis: int = 1) -> Tensor:
    """`nn.leaky_relu` with a slope for each position along `axis`."""
    axis = normal_axis(axis, x.rank)
    slopes = conformed(alpha, [x.shape[axis]], "the slopes")
    return select(x > 0, x, x * slopes.remap(x.shape, lambda *position: [position[axis]]))


@operator("nn.elu", FLOAT, widens=True)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """`x` where it is above 0, and `alpha * (exp(x) - 1)` elsewhere."""
    return select(x > 0, x, expm1(x) * alpha)


@operator("nn.selu", FLOAT, widens=True)
def selu(
    x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Tensor:
    """`gamma * elu(x, alpha)`."""
    return elu(x, alpha=alpha) * gamma


@operator("nn.gelu", FLOAT, widens=True)
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`x / 2 * (1 + erf(x / sqrt(2)))`.

    With `approximate="tanh"` it is `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`.
    """
    if approximate == "tanh" and x.dtype == "float64":
        # A polynomial long enough for this would cancel badly.
        return gated(x, sigmoid(x * fma(x * x, 0.044715, 1) * math.sqrt(8 / math.pi)))
    coefficients, reach = _GELU_FORMS[approximate]
    size = abs(x)
    # Both forms fall short of `relu` by an even function, whose fourth root is nearly polynomial.
    root = polynomial(size, (1, *coefficients[x.dtype]))
    square = root * root
    shortfall = select(size < reach[x.dtype], size * square * square, 0)
    return fma(shortfall, -0.5, at_least(x, 0))


@operator("nn.silu", FLOAT, widens=True)
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`, also known as swish."""
    return gated(x, sigmoid(x))


@operator("nn.mish", FLOAT, widens=True)
def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return gated(x, tanh(softplus(x)))


@operator("nn.softplus", FLOAT, widens=True)
def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    return at_least(x, 0) + log1p(exp_nonpositive(-abs(x)))


@operator("nn.log_sigmoid", FLOAT, widens=True)
def log_sigmoid(x: Tensor) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-x)


@operator("nn.softsign", FLOAT, widens=True)
def softsign(x: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    x = at_most(at_least(x, -(2.0**60)), 2.0**60)
    return x / (1 + abs(x))


@operator("nn.hard_sigmoid", FLOAT, widens=True)
def hard_sigmoid(x: Tensor, *, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    """`alpha * x + beta`, clipped to [0, 1]."""
    return at_most(at_least(fma(x, alpha, beta), 0), 1)


@operator("nn.hard_swish", FLOAT, widens=True)
def hard_swish(x: Tensor) -> Tensor:
    """`x * hard_sigmoid(x)`."""
    return gated(x, hard_sigmoid(x))


@operator("nn.dropout", FLOAT)
def dropout(x: Tensor, *, rate: float = 0.5) -> tuple[Tensor, Tensor]:
    """`x` and a mask of ones: at inference nothing is dropped, whatever the `rate`."""
    return x, constant(1, x.dtype).stretch(x.shape)


@replaceable
def gated(x: Tensor, gate: Tensor) -> Tensor:
    """`x * gate`, where a gate that has closed gives 0 even at minus infinity."""
    return at_least(x, -dtypes.FLOAT_FORMATS[x.dtype].largest) * gate
