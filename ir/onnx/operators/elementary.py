"""Elementary functions and activations. Those that ONNX lacks are formulas that do not cancel."""

import math
from functools import partial
from typing import Any

from twinvm.ir.dtypes import FLOAT
from twinvm.ir.onnx.operators.bitwise import copysign, signbit
from twinvm.ir.onnx.rules import RULES, exports
from twinvm.ir.onnx.toolkit import approximately, node, pointwise
from twinvm.ir.ops.library.floats import at_least
from twinvm.ir.ops.registry import definition_of
from twinvm.ir.ops.stand_ins import standing_in
from twinvm.ir.ops.tensor import Tensor, constant, maximum, minimum, select

_SAME_NAME = "exp log sigmoid erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
for _name in _SAME_NAME.split():
    exports(_name, float16=True)(partial(node, _name.title()))


@exports("power", float16=True)
def power(x: Tensor, y: Tensor) -> Tensor | None:
    # On integers, ONNX defines neither wrapping nor negative exponents.
    return pointwise("Pow", x, y) if x.dtype in FLOAT else None


@exports("exp2", exact=False)
def exp2(x: Tensor) -> Tensor:
    return pointwise("Pow", constant(2, x.dtype), x)


@exports("expm1", exact=False)
def expm1(x: Tensor) -> Tensor:
    return node("Tanh", x * 0.5) * (node("Exp", x) + 1)


@exports("log1p", exact=False)
def log1p(x: Tensor) -> Tensor:
    total = 1 + x
    logarithm = node("Log", total)
    # `x / (total - 1)` makes up for the rounding of `total`.
    near = select(total.equal(1), x, logarithm * (x / (total - 1)))
    return select(x < 1, near, logarithm)


@exports("log2", exact=False)
def log2(x: Tensor) -> Tensor:
    return node("Log", x) / math.log(2)


@exports("log10", exact=False)
def log10(x: Tensor) -> Tensor:
    return node("Log", x) / math.log(10)


@exports("logaddexp", exact=False)
def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    gap = select(x.equal(y), 0, abs(x - y))
    return maximum(x, y) + log1p(node("Exp", -gap))


@exports("hypot", exact=False)
def hypot(x: Tensor, y: Tensor) -> Tensor:
    x, y = abs(x), abs(y)
    large = maximum(x, y)
    ratio = select(x.equal(y), 1, minimum(x, y) / large)
    is_infinite = x.equal(math.inf) | y.equal(math.inf)
    return select(is_infinite, math.inf, large * node("Sqrt", 1 + ratio * ratio))


@exports("atan2", exact=False)
def atan2(y: Tensor, x: Tensor) -> Tensor:
    rise, run = abs(y), abs(x)
    # Equal legs may be two zeros or two infinities, whose quotient is NaN.
    acute = node("Atan", select(rise.equal(run), node("Sign", rise), rise / run))
    return copysign(select(signbit(x), math.pi - acute, acute), y)


# ONNX's float attributes are float32. So nodes that have one are no use for float64.


@exports("nn.relu", float16=True)
def relu(x: Tensor) -> Tensor | None:
    return node("Relu", x) if x.dtype in (*FLOAT, "int8", "int32") else None


@exports("nn.leaky_relu", float16=True)
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor | None:
    return None if x.dtype == "float64" else node("LeakyRelu", x, alpha=float(alpha))


@exports("nn.prelu")
def prelu(x: Tensor, alpha: Tensor, *, axis: int) -> Tensor | None:
    if x.dtype != "float32":
        return None
    approximately()  # At 0, ONNX ignores the slope, and so its sign.
    return node("PRelu", x, alpha.reshape((*alpha.shape, *[1] * (x.rank - axis % x.rank - 1))))


@exports("nn.elu", float16=True)
def elu(x: Tensor, *, alpha: float) -> Tensor:
    if x.dtype != "float64":
        return node("Elu", x, alpha=float(alpha))
    approximately()
    return select(x > 0, x, expm1(x) * alpha)


@exports("nn.selu", float16=True)
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    if x.dtype == "float64":
        return elu(x, alpha=alpha) * gamma
    return node("Selu", x, alpha=float(alpha), gamma=float(gamma))


@exports("nn.gelu", float16=True)
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    return node("Gelu", x, approximate=approximate)


@exports("nn.softplus", float16=True)
def softplus(x: Tensor) -> Tensor:
    if x.dtype != "float64":
        return node("Softplus", x)
    approximately()
    return at_least(x, 0) + log1p(node("Exp", -abs(x)))


@exports("nn.log_sigmoid")
def log_sigmoid(x: Tensor) -> Tensor:
    return -softplus(-x)


@exports("nn.silu", exact=False)
def silu(x: Tensor) -> Tensor:
    return x * node("Sigmoid", x)


@exports("nn.mish", float16=True)
def mish(x: Tensor) -> Tensor:
    return x * node("Tanh", softplus(x)) if x.dtype == "float64" else node("Mish", x)


@exports("nn.softsign", float16=True)
def softsign(x: Tensor) -> Tensor | None:
    return None if x.dtype == "float64" else node("Softsign", x)


@exports("nn.hard_sigmoid", float16=True)
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor | None:
    if x.dtype == "float64":
        return None
    return node("HardSigmoid", x, alpha=float(alpha), beta=float(beta))


@exports("nn.hard_swish", float16=True)
def hard_swish(x: Tensor) -> Tensor | None:
    return None if x.dtype == "float64" else node("HardSwish", x)


def _by_parts(name: str, part: str) -> None:
    """Export an operator as its definition, but with the node of the `part` that it calls."""

    @exports(name)
    def whole(*args: Tensor, **attributes: Any) -> Tensor:
        with standing_in({definition_of(part): RULES[part].form}):
            return definition_of(name)(*args, **attributes)


for _part in ("exp", "log", "sigmoid", "tanh"):
    _by_parts(f"qnn.{_part}", _part)
_by_parts("qnn.softmax", "nn.softmax")
_by_parts("nn.cross_entropy", "log")
_by_parts("vision.multibox_transform_loc", "exp")
