"""Recipes and formulas for evenly spaced numbers and identity matrices."""

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import Array


@recipe("linspace")
def _linspace_call(draw: Draw) -> Case:
    (num,) = draw.shape(1, 1)
    return draw.call(draw.data(0, 0), draw.tensor(()), num=num, endpoint=draw.flag(0.7))


@formula("linspace", edges=Edges.MILD)
def _linspace(start: Array, stop: Array, *, num: int, endpoint: bool) -> Array:
    return np.linspace(start, stop, num, endpoint)


@recipe("eye")
def _eye_call(draw: Draw) -> Case:
    columns = draw.choice(None, draw.extent())
    return draw.call(n=draw.extent(), m=columns, k=draw.integer(-2, 2), dtype=draw.dtype)


formula("eye", widens=False)(lambda n, m, k, dtype: np.eye(n, m, k, dtype))
