"""References for the primitives that work element by element."""

from collections.abc import Callable

import numpy as np

from twinvm.interp.primitives.fused import fma32, fma64
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType, is_float
from twinvm.ir.rounding import converted

add, subtract, multiply = np.add, np.subtract, np.multiply
negative, absolute, sqrt = np.negative, np.absolute, np.sqrt
floor, ceil, trunc, rint = np.floor, np.ceil, np.trunc, np.rint
equal, not_equal, less, less_equal = np.equal, np.not_equal, np.less, np.less_equal
bit_and, bit_or, bit_xor, bit_not = np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert
select = np.where
# NumPy already gives 0 for an integer remainder by 0 or -1, and shifts everything out when a count
# is negative or oversized.
remainder, shift_left, shift_right = np.fmod, np.left_shift, np.right_shift


def divide(a: Array, b: Array) -> Array:
    if is_float(a):
        return np.asarray(a / b)
    # Without its remainder `a` divides exactly, so flooring truncates. By zero, NumPy gives 0.
    return np.asarray((a - np.fmod(a, b)) // b)


def fma(a: Array, b: Array, c: Array) -> Array:
    wide = (np.atleast_1d(each).astype(np.float64, copy=False) for each in (a, b, c))
    result = (fma32 if a.dtype == np.float32 else fma64)(*wide)
    return result.astype(a.dtype, copy=False).reshape(a.shape or b.shape or c.shape)


def maximum(a: Array, b: Array) -> Array:
    return _with_ties(np.maximum(a, b), np.bitwise_and, a, b)


def minimum(a: Array, b: Array) -> Array:
    return _with_ties(np.minimum(a, b), np.bitwise_or, a, b)


def _with_ties(extreme: Array, merge: np.ufunc, a: Array, b: Array) -> Array:
    """NumPy may pick either of two zeros, so equal operands merge their bits instead."""
    bits = f"u{a.itemsize}"
    return np.where(a == b, merge(a.view(bits), b.view(bits)).view(a.dtype), extreme)


def combining(combine: str, use: Callable[..., Array], *operands: Array) -> Array:
    """`use(ufunc, *operands)`, where the ufunc acts as the primitive named `combine` does.

    NumPy does not order -0 and +0, so floats are compared as integers that sort as they do.
    """
    ufunc, dtype = getattr(np, combine), operands[0].dtype
    if not is_float(operands[0]) or combine in ("add", "multiply"):
        return use(ufunc, *operands)
    integer = np.iinfo(f"i{dtype.itemsize}")
    winner = integer.max if combine == "maximum" else integer.min

    def mirror_negatives(bits: Array) -> Array:
        return np.asarray(bits ^ ((bits >> (integer.bits - 1)) & integer.max))

    keys = (np.where(x == x, mirror_negatives(x.view(integer.dtype)), winner) for x in operands)
    return mirror_negatives(use(ufunc, *keys)).view(dtype)


def cast(x: Array, *, dtype: DType) -> Array:
    if not is_float(x) or dtype not in dtypes.INTEGER:
        return converted(x, dtype)
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    wide = x.astype(np.float64)
    below, above = wide <= float(low), wide >= float(high)
    result = np.where(below | above | np.isnan(wide), 0, wide).astype(dtype)
    result[below], result[above] = low, high
    return result


def bitcast(x: Array, *, dtype: DType) -> Array:
    return x.view(dtype)
