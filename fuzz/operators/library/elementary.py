"""Recipes and formulas for the elementary functions. The tolerance allows for NumPy's error."""

import math
from typing import Any

import numpy as np

from twinvm.fuzz.operators.registry import elementwise, formula, recipe
from twinvm.ir.dtypes import Array, is_float

ULPS = 4

for _name in (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "hypot"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
):
    formula(_name, ulps=ULPS)(getattr(np, _name))
formula("logaddexp", ulps=ULPS, scale=1)(np.logaddexp)
recipe("log", "log2", "log10")(elementwise((0.01, 9)))
recipe("log1p")(elementwise((-0.9, 4)))
recipe("asin", "acos", "atanh")(elementwise((-0.99, 0.99)))
recipe("acosh")(elementwise((1, 9)))
recipe("power")(elementwise((-0.5, 5), (-3, 5)))


@formula("erf", ulps=ULPS)
def erf(x: Array) -> Any:
    return np.vectorize(math.erf, ["float64"])(x)


@formula("sigmoid", ulps=ULPS)
def sigmoid(x: Array) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


@formula("power", ulps=ULPS)
def _power(x: Array, y: Array) -> Any:
    if is_float(x):
        # Given one exponent of 0.5, NumPy takes a square root, which differs at -0 and -inf.
        return np.where(y == 0.5, np.power(np.where(np.isinf(x), np.inf, x + 0), y), np.power(x, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))
