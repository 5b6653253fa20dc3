"""`a * b + c` rounded once, which NumPy does not offer.

Both forms rest on rounding to odd: a result rounded that way to at least two more bits than are
wanted can be rounded again without harm (Boldo and Melquiond, "Emulation of a FMA and correctly
rounded sums", 2008).
"""

import math
from fractions import Fraction

import numpy as np

from twinvm.ir.dtypes import Array

_FLOAT32_TIE = 1 << 28
_BELOW_A_FLOAT32_TIE, _BELOW_A_FLOAT32 = _FLOAT32_TIE - 1, 2 * _FLOAT32_TIE - 1
_SPLITTER = 2.0**27 + 1
_HUGE, _TINY = 2.0**990, 2.0**-960


def fma32(a: Array, b: Array, c: Array) -> Array:
    """The float32 FMA on values held in float64, where their product is exact. Rank 1 or more."""
    product = a * b
    total = product + c
    result: Array = total.astype(np.float32).astype(np.float64)
    # Rounding twice goes wrong only if the first lands half way between two float32 values.
    suspect = (total.view(np.int64) & _BELOW_A_FLOAT32_TIE) == 0
    suspect &= total != result
    if suspect.any():
        product, c = np.broadcast_arrays(product, c)
        result[suspect] = _add_to_odd(product[suspect], c[suspect]).astype(np.float32)
    return result


def rounds_twice(products: Array, addends: Array, totals: Array) -> bool:
    """Whether any float64 sum was rounded onto a tie of normal float32s. It spoils `totals`."""
    low_bits = totals.view(np.int64)
    low_bits &= _BELOW_A_FLOAT32
    ties = np.flatnonzero(low_bits == _FLOAT32_TIE)
    return bool(ties.size and _two_sum(products.take(ties), addends.take(ties))[1].any())


def fma64(a: Array, b: Array, c: Array) -> Array:
    """The float64 FMA. Rank 1 or more."""
    product, product_error = _two_product(a, b)
    total, total_error = _two_sum(product, c)
    result: Array = total + _add_to_odd(total_error, product_error)

    # The error terms are exact only well away from overflow and underflow.
    largest = np.maximum(np.maximum(abs(a), abs(b)), np.maximum(abs(c), abs(product)))
    extreme = ~((largest < _HUGE) & (abs(product) > _TINY))
    if extreme.any():
        result[extreme] = _extreme_fma64(*(each[extreme] for each in np.broadcast_arrays(a, b, c)))
    return result


def _extreme_fma64(a: Array, b: Array, c: Array) -> Array:
    inexact_product = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(inexact_product, c, a * b + c)
    for i in np.flatnonzero(inexact_product & np.isfinite(c)):
        exact = Fraction(a[i]) * Fraction(b[i]) + Fraction(c[i])
        try:
            result[i] = float(exact)
        except OverflowError:
            result[i] = math.inf if exact > 0 else -math.inf
    return result


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = x * _SPLITTER
    high = scaled - (scaled - x)
    return high, x - high


def _add_to_odd(a: Array, b: Array) -> Array:
    """The exact sum if it is a float64, and otherwise its neighbour whose last bit is set."""
    total, error = _two_sum(a, b)
    inexact = abs(error) > 0
    overshot = inexact & (np.signbit(error) != np.signbit(total))
    odd: Array = (total.view(np.int64) - overshot) | inexact
    return odd.view(np.float64)
