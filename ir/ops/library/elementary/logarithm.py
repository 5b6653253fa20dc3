"""Logarithms."""

import math
from fractions import Fraction

import numpy as np

from twinvm.ir.dtypes import FLOAT, FLOAT_FORMATS
from twinvm.ir.ops.library.comparison import isnan
from twinvm.ir.ops.library.elementary.coefficients import LOG, LONG_LOG
from twinvm.ir.ops.library.elementary.exponential import exp_nonpositive
from twinvm.ir.ops.library.elementary.toolkit import (
    LN2,
    LN10,
    Pair,
    exact_product,
    exact_sum,
    polynomial,
    split,
)
from twinvm.ir.ops.library.floats import bits_of
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.tensor import Tensor, fma, maximum, select


@operator("log", FLOAT, widens=True)
def log(x: Tensor) -> Tensor:
    """The natural logarithm."""
    high, low = _log_terms(x)
    return with_log_limits(x, high + low)


@operator("log1p", FLOAT, widens=True)
def log1p(x: Tensor) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    total = 1 + x
    high, low = _log_terms(total)
    lost = x - (total - 1)
    return select(total.equal(1), x, with_log_limits(total, high + (low + lost / total)))


@operator("log2", FLOAT, widens=True)
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2; exact for powers of 2."""
    return _log_times(x, 1 / LN2)


@operator("log10", FLOAT, widens=True)
def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10; exact for powers of 10."""
    return _log_times(x, 1 / LN10)


@operator("logaddexp", FLOAT, widens=True)
def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    """`log(exp(x) + exp(y))`, without overflow."""
    gap = x - y
    # Equal infinities have no difference.
    return maximum(x, y) + log1p(exp_nonpositive(-abs(select(isnan(gap), 0, gap))))


def long_log(x: Tensor) -> Pair:
    """The logarithm of a positive, finite float64, to about 64 bits."""
    exponent, f = _decomposed(x)
    divisor = 2 + f
    s = f / divisor
    s_low = fma(-s, (2 - divisor) + f, fma(-s, divisor, f)) / divisor
    square = exact_product(s, s)
    cube = exact_product(square.high, s)
    two_thirds, two_thirds_low = split(Fraction(2, 3))
    cubic = exact_product(cube.high, two_thirds)
    series = fma(square.high, polynomial(square.high, LONG_LOG["float64"]), two_thirds_low)
    rest = fma(cube.high, series, fma(fma(square.low, s, cube.low), two_thirds, cubic.low))
    # The whole series has the slope 2 / (1 - s^2).
    rest = fma(s_low, polynomial(square.high, (2, 2, 2)), rest)
    ln2, ln2_low = _short_ln2(x)
    linear = exact_sum(exponent * ln2, s + s)
    total = exact_sum(linear.high, cubic.high)
    return exact_sum(total.high, fma(exponent, ln2_low, rest + (total.low + linear.low)))


def with_log_limits(x: Tensor, value: Tensor) -> Tensor:
    """`value` where `x` is positive and finite, and elsewhere the logarithm of `x`."""
    limit = select(x.equal(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), value, limit)


def _log_times(x: Tensor, factor: Fraction) -> Tensor:
    high, low = split(factor)
    if x.dtype == "float32":
        return (log(x.cast("float64")) * high).cast("float32")
    natural = long_log(x)
    return with_log_limits(x, fma(natural.high, high, fma(natural.high, low, natural.low * high)))


def _log_terms(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two terms that add up to the logarithm of a positive, finite `x`."""
    exponent, f = _decomposed(x)
    s = f / (2 + f)
    square = s * s
    ln2, ln2_low = _short_ln2(x)
    # The series is 2s + s^3 P, and 2s = f - s f keeps the rounding of s out of the leading term.
    rest = fma(s, fma(square, polynomial(square, LOG[x.dtype]), -f), exponent * ln2_low)
    return fma(exponent, ln2, f), rest


def _decomposed(x: Tensor) -> tuple[Tensor, Tensor]:
    """`e` and `f` such that `x = 2^e (1 + f)`, with `1 + f` within a factor `sqrt(2)` of 1."""
    format_ = FLOAT_FORMATS[x.dtype]
    width = format_.fraction_bits
    subnormal = x < format_.smallest_normal
    bits = bits_of(select(subnormal, x * 2.0**width, x))
    exponent = (bits - int(np.array(math.sqrt(0.5), x.dtype).view(format_.signed))) >> width
    f = (bits - (exponent << width)).bitcast(x.dtype) - 1
    # Through int32, which every vector unit can convert.
    e = exponent.cast("int32").cast(x.dtype)
    return select(subnormal, e - width, e), f


def _short_ln2(x: Tensor) -> tuple[float, float]:
    """`ln 2` in two parts, the first so short that its product with an exponent is exact."""
    format_ = FLOAT_FORMATS[x.dtype]
    unit = Fraction(format_.epsilon) * (format_.bias + 1)
    high = round(LN2 / unit) * unit
    return float(high), float(LN2 - high)
