"""Formulas for rounding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from twinvm.fuzz.operators.registry import formula
from twinvm.ir.dtypes import Array, is_float


def round_half_away(x: Array) -> Any:
    fraction, whole = np.modf(x)
    return whole + np.copysign(np.abs(fraction) >= 0.5, x)


def _on_floats(rounding: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda x: rounding(x) if is_float(x) else x


formula("floor")(_on_floats(np.floor))
formula("ceil")(_on_floats(np.ceil))
formula("trunc")(_on_floats(np.trunc))
formula("rint")(_on_floats(np.rint))
formula("round")(_on_floats(round_half_away))
