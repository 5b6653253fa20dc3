"""Recipes and formulas for changing dtypes."""

from typing import Any

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType, dtype_of, is_float


@recipe("cast", "cast_like")
def _cast_call(draw: Draw) -> Case:
    x = draw.data(usual=draw.choice((-4, 4), (-300, 300), (-60_000, 60_000)))
    dtype = draw.choice(*dtypes.ALL)
    if draw.operator.name == "cast":
        return draw.call(x, dtype=dtype)
    return draw.call(x, draw.tensor(draw.choice((), (2,), x.shape), dtype))


@formula("cast", widens=False)
def cast(x: Array, *, dtype: DType) -> Any:
    if not is_float(x) or dtype not in dtypes.INTEGER:
        return _nearest(x, dtype) if dtype in dtypes.ADDED_TO_NUMPY else x.astype(dtype)
    limits, wide = np.iinfo(dtype), x.astype("float64")
    below, above = wide <= limits.min, wide >= limits.max
    inside = np.where(below | above | np.isnan(wide), 0, wide).astype(dtype)
    return np.where(below, limits.min, np.where(above, limits.max, inside))


def _nearest(x: Array, dtype: DType) -> Array:
    """Rounded to a whole number of its own last place first, so that the cast is exact."""
    format_, exact = dtypes.FLOAT_FORMATS[dtype], x.astype(np.longdouble)
    exponent = np.frexp(np.fmax(abs(exact), format_.smallest_normal))[1]
    unit = np.ldexp(np.longdouble(format_.epsilon), exponent - 1)
    return np.asarray(np.rint(exact / unit) * unit).astype("float32").astype(dtype)


formula("cast_like", widens=False)(lambda x, like: cast(x, dtype=dtype_of(like)))
formula("copy", widens=False)(lambda x, differentiable: x)


@recipe("reinterpret")
def _reinterpret_call(draw: Draw) -> Case:
    alike = [each for each in dtypes.NUMERIC if dtypes.bits(each) == dtypes.bits(draw.dtype)]
    return draw.call(draw.data(), dtype=draw.choice(*alike))


@formula("reinterpret", widens=False)
def _reinterpret(x: Array, *, dtype: DType) -> Any:
    return (np.where(np.isnan(x), x.dtype.type(np.nan), x) if is_float(x) else x).view(dtype)
