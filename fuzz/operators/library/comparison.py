"""Recipes and formulas for comparisons, tests and `where`."""

from typing import Any

import numpy as np

from twinvm.base.errors import ShapeError
from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array

for _name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    formula(_name)(getattr(np, _name))
formula("isnan")(np.isnan)
formula("isinf")(np.isinf)
formula("isfinite")(np.isfinite)
formula("where")(lambda condition, x, y: np.where(condition, x, y))


@formula("signbit")
def is_negative(x: Array) -> Any:
    return np.signbit(x) & ~np.isnan(x)


@recipe("where")
def _where_call(draw: Draw) -> Case:
    condition = draw.data(usual=(-1, 1))
    dtype = draw.choice(draw.dtype, *dtypes.ALL)
    sides = [draw.tensor(draw.broadcastable(condition.shape), dtype) for _ in range(2)]
    return draw.call(condition, *sides)


recipe("require")(lambda draw: draw.call(draw.fixed(not draw.should_fail(ShapeError), "bool")))
formula("require")(lambda condition, message: condition)
