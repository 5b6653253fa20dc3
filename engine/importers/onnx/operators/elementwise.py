"""Elementwise operators, activations and casts."""

from functools import reduce

from twinvm.importers.formulas import cast, widened
from twinvm.importers.onnx.node import Node, converts
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import FLOAT, FLOAT_FORMATS

_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor Greater
    IsNaN Less Log Log1p Reciprocal Sigmoid Sign Sin Sinh Sqrt Tan Tanh Where"""
_DIRECT = {name: name.lower() for name in _SAME_NAME.split()} | {
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Div": "divide",
    "Elu": "nn.elu",
    "Gelu": "nn.gelu",
    "GreaterOrEqual": "greater_equal",
    "HardSigmoid": "nn.hard_sigmoid",
    "HardSwish": "nn.hard_swish",
    "LeakyRelu": "nn.leaky_relu",
    "LessOrEqual": "less_equal",
    "Mish": "nn.mish",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Relu": "nn.relu",
    "Round": "rint",
    "Selu": "nn.selu",
    "Softplus": "nn.softplus",
    "Softsign": "nn.softsign",
    "Sub": "subtract",
    "Xor": "logical_xor",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add", "Mean": "add"}


def as_real(x: Expr) -> Expr:
    """For a formula over real numbers."""
    return widened(x) if x.dtype in FLOAT else cast(x, "float64")


@converts(*_DIRECT)
def _direct(node: Node, *inputs: Expr) -> Expr:
    return op[_DIRECT[node.op_type]](*inputs, **node.attributes)


@converts(*_VARIADIC)
def _variadic(node: Node, *inputs: Expr) -> Expr:
    result = reduce(op[_VARIADIC[node.op_type]], inputs)
    return result / len(inputs) if node.op_type == "Mean" else result


@converts("Identity")
def _identity(node: Node, x: Expr) -> Expr:
    return x


@converts("BitShift")
def _shift(node: Node, x: Expr, count: Expr) -> Expr:
    return {"LEFT": op.left_shift, "RIGHT": op.right_shift}[node["direction"]](x, count)


@converts("Mod")
def _mod(node: Node, x: Expr, y: Expr) -> Expr:
    return op.mod(x, y) if node["fmod"] else op.floor_mod(x, y)


@converts("Pow")
def _pow(node: Node, x: Expr, y: Expr) -> Expr:
    """In a dtype that holds the exponent too, since rounding it could change even the sign."""
    exponents = node.known(y)
    is_small_and_whole = exponents is not None and all(each in range(128) for each in exponents)
    if x.dtype == y.dtype or is_small_and_whole:
        dtype = x.dtype
    else:
        dtype = "float64" if x.dtype in FLOAT or y.dtype in FLOAT else "int64"
    return cast(op.power(cast(x, dtype), cast(y, dtype)), x.dtype)


@converts("Erf")
def _erf(node: Node, x: Expr) -> Expr:
    return op.erf(x) if x.dtype in FLOAT else cast(op.erf(cast(x, "float64")), x.dtype)


@converts("IsInf")
def _is_inf(node: Node, x: Expr) -> Expr:
    found = op.isinf(x)
    found = found if node["detect_negative"] else found & (x > 0)
    return found if node["detect_positive"] else found & (x < 0)


@converts("Clip")
def _clip(node: Node, x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    for bound, name, limit, sign in [(low, "min", op.maximum, -1), (high, "max", op.minimum, 1)]:
        if (bound := node.either(bound, name, x.dtype)) is not None:
            x = limit(x, op.reshape(bound, []) if bound.shape else bound)
        elif x.dtype in FLOAT:  # A bound that is left out is the largest finite number.
            x = limit(x, sign * FLOAT_FORMATS[x.dtype].largest)
    return x


@converts("PRelu")
def _prelu(node: Node, x: Expr, slope: Expr) -> Expr:
    return op.where(x < 0, x * slope, x)


@converts("Celu")
def _celu(node: Node, x: Expr) -> Expr:
    wide, alpha = widened(x), node["alpha"]
    curve = op.expm1(op.where(x > 0, 0, wide) / alpha) * alpha  # Kept finite, for its gradient.
    return cast(op.where(x > 0, wide, curve), x.dtype)


@converts("Shrink")
def _shrink(node: Node, x: Expr) -> Expr:
    """ONNX's own function would round `bias` and `lambd` for integers, against its formula."""
    real, bias, limit = as_real(x), node["bias"], node["lambd"]
    return cast(
        op.where(real < -limit, real + bias, op.where(real > limit, real - bias, 0)), x.dtype
    )


@converts("ThresholdedRelu")
def _thresholded_relu(node: Node, x: Expr) -> Expr:
    return op.where(x > node["alpha"], x, const(0, x.dtype))
