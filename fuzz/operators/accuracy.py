"""Sums for formulas, accurate enough to judge float64 results however many terms there are.

NumPy often adds in order, and is then further from the truth than what it is to judge. So each term
is split in two. The coarse parts lie on one grid and add up exactly in any order, and the rest are
so small that the error of adding them is lost in the last rounding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from twinvm.ir.dtypes import Array

_BITS_OF_A_SUM = 51
_BITS_OF_A_FACTOR = 20  # Products of two leave room in a float64 for thousands of terms.


def total(x: Array, axis: Any, keepdims: bool = False) -> Any:
    """As `x.sum`. Integers wrap in their own dtype."""
    if x.dtype != np.float64:
        return x.sum(axis, x.dtype, keepdims=keepdims)
    coarse = _coarse(x, np.abs(x).sum(axis, keepdims=True), _BITS_OF_A_SUM)
    return coarse.sum(axis, keepdims=keepdims) + (x - coarse).sum(axis, keepdims=keepdims)


def contracted(contract: Callable[[Array, Array], Any], a: Array, b: Array) -> Any:
    """`contract(a, b)`, for a function that adds up products of their elements."""
    plain = contract(a, b)
    if a.dtype != np.float64:
        return plain
    a, b = (np.where(np.isfinite(each), each, 0) for each in (a, b))
    coarse_a, coarse_b = (_coarse(x, np.abs(x).max(initial=0), _BITS_OF_A_FACTOR) for x in (a, b))
    rest = contract(coarse_a, b - coarse_b) + contract(a - coarse_a, b)
    return np.where(np.isfinite(plain), contract(coarse_a, coarse_b) + rest, plain)


def _coarse(x: Array, bound: Any, bits: int) -> Array:
    """`x` rounded to a grid whose step is `bits` binary places below `bound`; 0 if not finite."""
    step = np.frexp(bound)[1] - bits
    rounded = np.ldexp(np.rint(np.ldexp(x, -step)), step)
    return np.where(np.isfinite(rounded), rounded, 0)
