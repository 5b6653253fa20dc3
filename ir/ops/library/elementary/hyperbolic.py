"""Hyperbolic functions and their inverses. All but `tanh` work in float64."""

import math

from twinvm.ir.dtypes import FLOAT, FLOAT_FORMATS
from twinvm.ir.ops.library.arithmetic import sqrt
from twinvm.ir.ops.library.elementary.coefficients import EXP, SINH, TANH
from twinvm.ir.ops.library.elementary.exponential import nearest_integer, power_of_two, scaled_exp
from twinvm.ir.ops.library.elementary.logarithm import log1p
from twinvm.ir.ops.library.elementary.toolkit import LN2, odd_polynomial, polynomial
from twinvm.ir.ops.library.floats import at_most, times_sign
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.tensor import Tensor, fma, select

_HUGE = 2.0**60
"""Above this, `asinh` and `acosh` are `log(x) + ln 2`."""


@operator("tanh", FLOAT, widens=True)
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    size = at_most(abs(x), 20)
    # Errors in `exp(2 size)` shrink on the way to the result, so one part of ln 2 is enough.
    n, biased = nearest_integer(size, float(2 / LN2), FLOAT_FORMATS[x.dtype].bias)
    doubled = [2**degree * each for degree, each in enumerate((1, 1, *EXP[x.dtype]))]
    growth = polynomial(fma(n, -float(LN2 / 2), size), doubled)
    far = 1 - 2 / fma(growth, power_of_two(biased, x.dtype), 1)
    return times_sign(select(size < 0.5625, odd_polynomial(size, TANH[x.dtype]), far), x)


@operator("sinh", FLOAT, widens=True)
def sinh(x: Tensor) -> Tensor:
    """The hyperbolic sine."""
    size = abs(x).cast("float64")
    half = scaled_exp(size, doublings=-1)
    result = select(size < 1, odd_polynomial(size, SINH["float64"]), half - 0.25 / half)
    return times_sign(result.cast(x.dtype), x)


@operator("cosh", FLOAT, widens=True)
def cosh(x: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    half = scaled_exp(abs(x).cast("float64"), doublings=-1)
    return (half + 0.25 / half).cast(x.dtype)


@operator("asinh", FLOAT, widens=True)
def asinh(x: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    size = abs(x).cast("float64")
    excess = fma(size, size / (1 + sqrt(fma(size, size, 1))), size)
    return times_sign(_inverse(size, excess).cast(x.dtype), x)


@operator("acosh", FLOAT, widens=True)
def acosh(x: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    wide = x.cast("float64")
    t = wide - 1
    return select(x < 1, math.nan, _inverse(wide, t + sqrt(fma(t, t, t + t))).cast(x.dtype))


@operator("atanh", FLOAT, widens=True)
def atanh(x: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    size = abs(x).cast("float64")
    result = log1p((size + size) / (1 - size)) * 0.5
    return times_sign(result.cast(x.dtype), x)


def _inverse(x: Tensor, excess: Tensor) -> Tensor:
    """`log(1 + excess)`, where `excess` is about `2x` and may have overflowed."""
    huge = x > _HUGE
    logarithm = log1p(select(huge, x, excess))
    return select(huge, logarithm + float(LN2), logarithm)
