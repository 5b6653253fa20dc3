"""Recipes and formulas for elementwise arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.library.comparison import is_negative
from twinvm.fuzz.operators.registry import elementwise, formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import Array, is_float

formula("add")(np.add)
formula("subtract")(np.subtract)
formula("multiply")(np.multiply)
formula("negative")(np.negative)
formula("abs")(np.abs)
formula("sign")(np.sign)
formula("square")(np.square)
formula("reciprocal")(np.reciprocal)
formula("sqrt")(np.sqrt)
formula("rsqrt", ulps=2)(lambda x: 1 / np.sqrt(x))
formula("mod", "trunc_mod")(np.fmod)
# Which whole number a quotient is near depends on the precision, so these stay in their dtype.
formula("floor_divide", widens=False)(np.floor_divide)
formula("floor_mod", widens=False)(np.mod)
formula("copysign")(lambda x, y: np.where(is_negative(y), -np.abs(x), np.abs(x)))
formula("fma", ulps=1, scale=lambda x, y, z: x * y, edges=Edges.NONFINITE)(
    lambda x, y, z: x * y + z
)
recipe("sqrt", "rsqrt")(elementwise((0, 9)))


@formula("divide")
def _divide(x: Array, y: Array) -> Any:
    return x / y if is_float(x) else (x - np.fmod(x, y)) // y


@formula("trunc_divide", widens=False)
def _trunc_divide(x: Array, y: Array) -> Any:
    if not is_float(x):
        return _divide(x, y)
    return np.trunc(np.divide(x, y, dtype=np.promote_types(x.dtype, "float32"))).astype(x.dtype)


def _extreme(pick: np.ufunc) -> Callable[[Array, Array], Any]:
    def compute(x: Array, y: Array) -> Any:
        if not is_float(x):
            return pick(x, y)
        # NumPy does not say which zero wins.
        return np.copysign(pick(x, y), pick(np.copysign(1, x), np.copysign(1, y)))

    return compute


maximum = formula("maximum")(_extreme(np.maximum))
minimum = formula("minimum")(_extreme(np.minimum))


@recipe("clip")
def _clip_call(draw: Draw) -> Case:
    low = draw.choice(-math.inf, -1e30, -200, -2.5, -1, -0.0, 0, 1.5)
    return draw.call(draw.data(), a_min=low, a_max=draw.choice(0, 1, 2.5, 6, 300, 1e30, math.inf))


@formula("clip")
def _clip(x: Array, *, a_min: float, a_max: float) -> Any:
    bounds = [a_min, a_max]
    if not is_float(x):
        limits = np.iinfo(x.dtype)
        bounds = [int(min(max(bound, limits.min), limits.max)) for bound in bounds]
    low, high = np.array(bounds, x.dtype)
    return minimum(maximum(x, low), high)
