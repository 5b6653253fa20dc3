"""Recipes and formulas for running sums and products."""

from typing import Any

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.library.reshaping import axis_or_none
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, is_float


@recipe("cumsum", "cumprod")
def _scan_call(draw: Draw) -> Case:
    is_float = draw.dtype in dtypes.FLOAT
    x = draw.data(usual=(0.5, 1.6) if is_float and draw.operator.name == "cumprod" else None)
    others = ["float64"] if is_float else ["int32", "int64", "uint8"]
    dtype = draw.choice(*others) if x.dtype == "bool" or draw.flag(0.3) else None
    return draw.call(x, axis=axis_or_none(draw, x), dtype=dtype, exclusive=draw.flag(0.3))


def _running(step: np.ufunc, x: Array, *, axis: int | None, dtype: Any, exclusive: bool) -> Array:
    x = x.astype(dtype or x.dtype)
    rows = np.moveaxis(x.ravel() if axis is None else x, axis or 0, 0)
    start = np.full((1, *rows.shape[1:]), step.identity, x.dtype)
    running = step.accumulate(np.concatenate([start, rows]), axis=0, dtype=x.dtype)
    return np.moveaxis(running[:-1] if exclusive else running[1:], 0, axis or 0)


def _sum_scale(x: Array, **attributes: Any) -> Array:
    """Each step adds the error of rounding the sum so far."""
    sizes = np.abs(_running(np.add, x, **attributes)).astype("float64")
    return np.cumsum(sizes, attributes["axis"] or 0)


@formula("cumsum", ulps=1, scale=_sum_scale, edges=Edges.NONFINITE)
def _cumsum(x: Array, **attributes: Any) -> Array:
    return _running(np.add, x, **attributes)


@formula("cumprod", ulps=32, edges=Edges.NONFINITE)
def _cumprod(x: Array, **attributes: Any) -> Array:
    running, axis = _running(np.multiply, x, **attributes), attributes["axis"] or 0
    if not is_float(running):
        return running
    # A long product gathers error, and one that strays far may leave float32's range on the way.
    sizes = np.abs(running)
    strays = ((sizes > 1e30) & np.isfinite(sizes)) | ((sizes < 1e-30) & (sizes != 0))
    is_late = np.indices(running.shape)[axis] > 1000
    return np.ma.array(running, mask=np.logical_or.accumulate(strays, axis) | is_late)
