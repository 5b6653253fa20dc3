"""Rounds numbers to a dtype exactly once, and finds the fewest digits that round to a float."""

from typing import Any

import numpy as np
import numpy.typing as npt

from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType

_BEYOND_FLOAT64 = 64 - 53
"""How many of a 64-bit integer's low bits float64 may lack."""


def converted(values: npt.ArrayLike, dtype: DType) -> Array:
    """A new C-contiguous array, as from `np.array(values, dtype)`.

    Before 0.7, ml_dtypes casts by way of float32, and so would round twice. Rounding to odd on the
    way keeps the last rounding from seeing a tie that is not there.
    """
    if dtype in dtypes.ADDED_TO_NUMPY or dtypes.is_added_to_numpy(values):
        values = np.asarray(values)
        if values.dtype != dtype:
            values = _as_float32(values)
    return np.array(values, dtype, order="C")


def _as_float32(x: Array) -> Array:
    if np.can_cast(x.dtype, np.float32):
        return x.astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        if x.dtype.kind in "iu" and x.itemsize == 8:
            low = (1 << _BEYOND_FLOAT64) - 1
            odd = (x | ((x & low) + low)) >> _BEYOND_FLOAT64 << _BEYOND_FLOAT64
            x = np.where(abs(x.astype(np.float64)) < 2.0**53, x, odd)
        wide = x if dtypes.is_float(x) else x.astype(np.float64)
        nearest = wide.astype(np.float32)
        truncated = nearest.view(np.uint32) - (abs(nearest) > abs(wide))
        return np.asarray(truncated | (nearest != wide)).view(np.float32)


def printable_scalar(value: Any) -> Any:
    """A scalar that NumPy prints with the fewest digits that read back as `value`."""
    if not dtypes.is_added_to_numpy(value):
        return value
    exact = float(value)
    with np.errstate(all="ignore"):
        shorter = (float(f"{exact:.{places}e}") for places in range(6))
        same = (each for each in shorter if converted(each, value.dtype.name) == value)
        return np.float64(next(same, exact))
