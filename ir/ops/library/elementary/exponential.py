"""Exponentials, and the logistic function."""

from twinvm.ir.dtypes import FLOAT, FLOAT_FORMATS, DType
from twinvm.ir.ops.library.elementary.coefficients import EXP
from twinvm.ir.ops.library.elementary.toolkit import LN2, polynomial, split
from twinvm.ir.ops.library.floats import at_least, at_most, bits_of
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.stand_ins import replaceable
from twinvm.ir.ops.tensor import Tensor, fma, select


@operator("exp", FLOAT, widens=True)
def exp(x: Tensor) -> Tensor:
    """`e` to the power `x`."""
    return scaled_exp(x)


def scaled_exp(x: Tensor, *, plus: Tensor | None = None, doublings: int = 0) -> Tensor:
    """`exp(x + plus) * 2^doublings` for a tiny `plus`, overflowing only if the result does."""
    offset = 2 * FLOAT_FORMATS[x.dtype].bias + doublings
    limit = float(offset * LN2)
    x = at_most(at_least(x, -limit), limit)
    n, biased = nearest_integer(x, float(1 / LN2), offset)
    r = _less_ln2_times(n, x)
    return _times_wide_power_of_two(_exp_near_zero(r if plus is None else r + plus), biased)


@replaceable
def exp_nonpositive(x: Tensor) -> Tensor:
    """The bits of `exp(x)` in fewer steps, for an `x` that is at most 0 or is NaN."""
    format_ = FLOAT_FORMATS[x.dtype]
    # The power of two is this much too large, so that it stays normal where the result does not.
    headroom = format_.fraction_bits + 9
    offset = format_.bias + headroom
    x = at_least(x, -float(offset * LN2))
    n, biased = nearest_integer(x, float(1 / LN2), offset)
    small = _exp_near_zero(_less_ln2_times(n, x), 2.0**-headroom)
    return small * power_of_two(biased, x.dtype)


@operator("exp2", FLOAT, widens=True)
def exp2(x: Tensor) -> Tensor:
    """2 to the power `x`; exact for whole numbers."""
    offset = 2 * FLOAT_FORMATS[x.dtype].bias
    x = at_most(at_least(x, -offset), offset)
    n, biased = nearest_integer(x, 1, offset)
    return _times_wide_power_of_two(_exp_near_zero((x - n) * float(LN2)), biased)


@operator("expm1", FLOAT, widens=True)
def expm1(x: Tensor) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    format_ = FLOAT_FORMATS[x.dtype]
    bounded = at_most(at_least(x, -64), float((format_.bias + 1.25) * LN2))
    # Work at half the size: 2^n itself may overflow where the result does not.
    n, biased = nearest_integer(bounded, float(1 / LN2), format_.bias - 1)
    half_scale = power_of_two(biased, x.dtype)
    high, low = split(LN2, x.dtype)
    r_high, r_low = fma(n, -high, bounded), n * -low
    r = r_high + r_low
    rest = fma(r * r, polynomial(r, EXP[x.dtype]), r_low)
    half = fma(half_scale, rest, fma(half_scale, r_high, half_scale - 0.5))
    return select(abs(x) < format_.epsilon / 4, x, half + half)


@operator("sigmoid", FLOAT, widens=True)
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    e = exp_nonpositive(-abs(x))
    # `top / (1 + e)`, written so that the roundings of the sum and the quotient matter less.
    top = select(x < 0, e, 1)
    return fma(-top, e / (1 + e), top)


def nearest_integer(x: Tensor, factor: float, offset: int) -> tuple[Tensor, Tensor]:
    """`n = rint(x * factor)` as a float, and an integer whose low bits are `n + offset`."""
    # Floats of this size are spaced 1 apart, so adding it rounds.
    shifter = 1.5 / FLOAT_FORMATS[x.dtype].epsilon + offset
    shifted = fma(x, factor, shifter)
    return shifted - shifter, bits_of(shifted)


def power_of_two(biased: Tensor, dtype: DType) -> Tensor:
    """The float whose exponent field is the low bits of `biased`. A field of 0 gives 0."""
    return (biased << FLOAT_FORMATS[dtype].fraction_bits).bitcast(dtype)


def _less_ln2_times(n: Tensor, x: Tensor) -> Tensor:
    high, low = split(LN2, x.dtype)
    return fma(n, -low, fma(n, -high, x))


def _exp_near_zero(r: Tensor, factor: float = 1) -> Tensor:
    return polynomial(r, [factor * coefficient for coefficient in (1, 1, *EXP[r.dtype])])


def _times_wide_power_of_two(x: Tensor, twice_biased: Tensor) -> Tensor:
    """Two factors reach subnormals and infinity, and only the second product rounds."""
    half = twice_biased >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(twice_biased - half, x.dtype)
