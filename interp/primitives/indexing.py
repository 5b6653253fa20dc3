"""References for the primitives that place elements by value."""

import numpy as np

from twinvm.base.errors import InternalError
from twinvm.interp.primitives.elementwise import combining
from twinvm.ir.dtypes import Array


def take(x: Array, indices: Array, *, axis: int) -> Array:
    _expect_in_range(indices, x.shape[axis])
    return x[(slice(None),) * axis + (indices,)]


def scatter(x: Array, indices: Array, rows: Array, *, combine: str) -> Array:
    _expect_in_range(indices, len(x))
    if combine == "replace":
        # NumPy does not promise which of two writes to one place wins, so make only the last.
        targets, from_the_end = np.unique(indices[::-1], return_index=True)
        result = x.copy()
        result[targets] = rows[::-1][from_the_end]
        return result

    def in_order(ufunc: np.ufunc, x: Array, rows: Array) -> Array:
        result = x.copy()
        ufunc.at(result, indices, rows)
        return result

    return combining(combine, in_order, x, rows)


def argsort(keys: Array) -> Array:
    return np.argsort(keys, kind="stable").astype(np.int64, copy=False)


def _expect_in_range(indices: Array, size: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < size:
        found = f"{indices.min()} to {indices.max()}"
        raise InternalError(f"a primitive was given indices from {found} for size {size}")
