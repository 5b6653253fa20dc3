"""Recipes and formulas for quantised layers, by way of those for the layers on plain numbers."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import attrs
import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw, Operand
from twinvm.fuzz.operators.library.conversion import cast
from twinvm.fuzz.operators.library.rounding import round_half_away
from twinvm.fuzz.operators.registry import FORMULAS, RECIPES, formula, recipe
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.ir.ops.catalogue import built_in_operators

_PRODUCTS = ("dense", "batch_matmul", "conv2d", "conv2d_transpose")
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "erf": np.vectorize(math.erf, [float]),
    "exp": np.exp,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "log": np.log,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}


def _scale(draw: Draw, shape: tuple[int, ...] = ()) -> Operand:
    return draw.fixed(draw.reals(shape, 0.01, 0.1), "float32")


def _zero_point(draw: Draw, shape: tuple[int, ...] = ()) -> Operand:
    return draw.fixed(draw.integers(shape, -20, 100), "int32")


def _parameters(draw: Draw, tensors: int) -> list[Operand]:
    return [make(draw) for _ in range(tensors) for make in (_scale, _zero_point)]


def _plain_call(draw: Draw, name: str) -> Case:
    return RECIPES[name](attrs.evolve(draw, operator=built_in_operators()[name]))


def _along(x: Array, parameter: Array, axis: int) -> Array:
    after = x.ndim - 1 - axis % x.ndim if parameter.ndim else 0
    return parameter.reshape(parameter.shape + (1,) * after)


def _clamped(whole: Array, like: Array) -> Any:
    return cast(np.asarray(whole, "float64"), dtype=dtype_of(like))


def _fixed_point(whole: Array, ratio: Any) -> Array:
    """`whole * ratio` with ties going up, where the ratio has 31 significant bits."""

    def one(number: int, factor: float) -> int:
        fraction, exponent = math.frexp(factor)
        significand = Fraction(math.floor(fraction * 2**31 + 0.5), 2**31)
        return math.floor(int(number) * significand * Fraction(2) ** exponent + Fraction(1, 2))

    numbers, factors = np.broadcast_arrays(whole, ratio)
    distinct, places = np.unique(numbers.ravel() + 1j * factors.ravel(), return_inverse=True)
    results = np.array([one(each.real, each.imag) for each in distinct], "int64")
    return results[places].reshape(numbers.shape)


def _requantized(x: Array, scale: Array, zero: Array, new_scale: Array, new_zero: Array) -> Any:
    return _fixed_point(x.astype("int64") - zero, scale / new_scale) + new_zero


@recipe(*(f"qnn.{name}" for name in _PRODUCTS))
def _product_call(draw: Draw) -> Case:
    plain = _plain_call(draw, draw.operator.name[1:])
    x, weights = plain.operands
    attributes = {**plain.attributes, "out_dtype": draw.choice("int32", "int32", "int64")}
    axis = attributes.get("kernel_layout", "O").index("O")
    by_channel = "batch" not in draw.operator.name and draw.flag()
    channels = (weights.shape[axis],) * by_channel
    zero_points = _zero_point(draw), _zero_point(draw, channels)
    return draw.call(x, weights, *zero_points, _scale(draw), _scale(draw, channels), **attributes)


def _declare_product(name: str) -> None:
    @formula(f"qnn.{name}")
    def product(x: Array, weights: Array, zero: Array, own: Array, *_: Array, **given: Any) -> Any:
        own = _along(weights, own, given.get("kernel_layout", "O").index("O"))
        factors = x.astype("int32") - zero, weights.astype("int32") - own
        return FORMULAS[f"nn.{name}"].compute(*factors, **given)


for _name in _PRODUCTS:
    _declare_product(_name)


@recipe("qnn.add", "qnn.subtract", "qnn.mul")
def _binary_call(draw: Draw) -> Case:
    a = draw.data(usual=(-300, 300))
    b, parameters = (
        draw.tensor(draw.broadcastable(a.shape), usual=(-300, 300)),
        _parameters(draw, 3),
    )
    if not a.rank or draw.flag():
        return draw.call(a, b, *parameters)
    axis = draw.axis(a.rank)
    own = [make(draw, (a.shape[axis],)) for make in (_scale, _zero_point)]
    return draw.call(a, b, *own, *parameters[2:], lhs_axis=axis)


def _declare_binary(name: str) -> None:
    @formula(f"qnn.{name}")
    def binary(a: Array, b: Array, *parameters: Array, lhs_axis: int, rhs_axis: int) -> Any:
        a_scale, a_zero = (_along(a, each, lhs_axis) for each in parameters[:2])
        b_scale, b_zero = (_along(b, each, rhs_axis) for each in parameters[2:4])
        scale, zero = parameters[4:]
        left, right = a.astype("int32") - a_zero, b.astype("int32") - b_zero
        if name == "mul":
            both = np.float32(a_scale * b_scale)
            return _clamped(_fixed_point(left * right, both / scale) + zero, a)
        left, right = _fixed_point(left, a_scale / scale), _fixed_point(right, b_scale / scale)
        return _clamped((left + right if name == "add" else left - right) + zero, a)


for _name in ("add", "subtract", "mul"):
    _declare_binary(_name)


@recipe("qnn.concatenate")
def _concatenate_call(draw: Draw) -> Case:
    plain = _plain_call(draw, "concatenate")
    own = _parameters(draw, len(plain.operands))
    return draw.call(plain.operands, own[::2], own[1::2], *_parameters(draw, 1), **plain.attributes)


@formula("qnn.concatenate")
def _concatenate(parts: Any, scales: Any, zeros: Any, *new: Array, axis: int) -> Any:
    alike = [_requantized(*each, *new) for each in zip(parts, scales, zeros, strict=True)]
    return _clamped(np.concatenate(alike, axis), parts[0])


@recipe("qnn.avg_pool2d")
def _pool_call(draw: Draw) -> Case:
    plain = _plain_call(draw, "nn.avg_pool2d")
    return draw.call(*plain.operands, *_parameters(draw, 2), **plain.attributes)


@formula("qnn.avg_pool2d")
def _pool(x: Array, *parameters: Array, **given: Any) -> Any:
    return _clamped(FORMULAS["nn.avg_pool2d"].compute(_requantized(x, *parameters), **given), x)


@recipe("fixed_point_multiply")
def _fixed_point_call(draw: Draw) -> Case:
    multiplier = draw.choice(1 << 30, draw.integer(1 << 30, (1 << 31) - 1), -3 << 29)
    return draw.call(draw.data(), multiplier=multiplier, shift=draw.integer(-12, 2))


@formula("fixed_point_multiply")
def _fixed_point_multiply(x: Array, *, multiplier: int, shift: int) -> Any:
    return _fixed_point(x, math.ldexp(multiplier, shift - 31)).astype("int32")


@recipe("qnn.leaky_relu")
def _leaky_relu_call(draw: Draw) -> Case:
    return draw.call(draw.data(), *_parameters(draw, 2), alpha=draw.choice(0.01, 0.25, 0.9, 1.5))


@formula("qnn.leaky_relu")
def _leaky_relu(x: Array, *parameters: Array, alpha: float) -> Any:
    plain = _requantized(x, *parameters)
    leaked = _fixed_point(plain, alpha) + _fixed_point(parameters[3], 1 - alpha)
    return _clamped(np.where(x < parameters[1], leaked, plain), x)


@recipe(*(f"qnn.{name}" for name in _FUNCTIONS))
def _unary_call(draw: Draw) -> Case:
    needs_positive = draw.operator.name.endswith(("log", "sqrt"))
    return draw.call(draw.data(usual=(90, 127) if needs_positive else None), *_parameters(draw, 2))


def _through_floats(function: Callable[[Array], Array], x: Array, *parameters: Array) -> Any:
    """A result that is nearly a tie may round either way."""
    scale, zero, new_scale, new_zero = parameters
    steps = np.asarray(function((x - zero) * scale) / new_scale)
    is_near_tie = abs(abs(steps - np.rint(steps)) - 0.5) < 1e-3
    return np.ma.array(_clamped(round_half_away(steps) + new_zero, x), mask=is_near_tie)


for _name, _function in _FUNCTIONS.items():
    formula(f"qnn.{_name}")(lambda *args, function=_function: _through_floats(function, *args))


@recipe("qnn.softmax")
def _softmax_call(draw: Draw) -> Case:
    x = draw.data(1)
    return draw.call(x, *_parameters(draw, 2), axis=draw.axis(x.rank))


@formula("qnn.softmax")
def _softmax(*args: Array, axis: int) -> Any:
    return _through_floats(lambda x: np.exp(x) / np.exp(x).sum(axis, keepdims=True), *args)


@recipe("qnn.simulated_quantize", "qnn.simulated_dequantize")
def _simulated_call(draw: Draw) -> Case:
    x = draw.data(1, usual=(-20, 20))
    axis = draw.axis(x.rank)
    shape = draw.choice((), (1,), (x.shape[axis],))
    code = draw.fixed([draw.integer(0, 3)], "int32")
    return draw.call(x, code, _scale(draw, shape), _zero_point(draw, shape), axis=axis)


@formula("qnn.simulated_quantize", widens=False)
def _simulated_quantize(x: Array, code: Array, scale: Array, zero: Array, *, axis: int) -> Any:
    if not 1 <= code.item() <= 3:
        return x
    limits = np.iinfo(("int8", "uint8", "int32")[code.item() - 1])
    whole = round_half_away(x / _along(x, scale, axis)) + _along(x, zero, axis).astype(x.dtype)
    return np.clip(whole, limits.min, limits.max).astype(x.dtype)


@formula("qnn.simulated_dequantize", widens=False)
def _simulated_dequantize(x: Array, code: Array, scale: Array, zero: Array, *, axis: int) -> Any:
    real = (x - _along(x, zero, axis).astype(x.dtype)) * _along(x, scale, axis)
    return real if 1 <= code.item() <= 3 else x
