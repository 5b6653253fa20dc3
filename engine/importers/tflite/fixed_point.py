"""The integer arithmetic of LiteRT's quantised kernels, rounding for rounding.

A `Multiplier` is fixed at import. The functions after it work on int64 expressions that hold
signed fixed-point numbers of `width` bits, with all of them after the point unless said otherwise.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from twinvm.importers.tflite.model import Tensor
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op


class Multiplier(NamedTuple):
    """The real number `significand * 2^(shift - 31)`."""

    significand: int
    shift: int

    @classmethod
    def of(cls, real: float | np.floating) -> "Multiplier":
        fraction, shift = math.frexp(real)
        significand = math.floor(fraction * 2**31 + 0.5)
        if significand == 2**31:
            significand, shift = 2**30, shift + 1
        # With a shift below 0, a dead channel does not slow down its neighbours.
        return cls(significand, shift) if significand and shift >= -31 else cls(0, -1)


def rescaled(x: Expr, *reals: float | np.floating, only_positive_matter: bool = False) -> Expr:
    """`x` times one factor, or one for each position along its last axis, as int32.

    An int32 is rounded twice. An int64 is rounded once, by a factor that is cut to 15 bits.
    """
    significands, shifts = zip(*map(Multiplier.of, reals), strict=True)
    if x.dtype == "int32":
        rounding = "UPWARD" if only_positive_matter else "TONEAREST"
        return op.qnn.rescale(x, significands, shifts, rounding=rounding)
    short = np.minimum((np.squeeze(significands) + (1 << 15)) >> 16, 0x7FFF)
    places = 15 - np.squeeze(shifts)
    return ((x * const(short) + const(1 << (places - 1))) >> const(places)).astype("int32")


def packed(steps: Expr, output: Tensor, bounds: Iterable[float] = (-math.inf, math.inf)) -> Expr:
    """Steps of the output's scale as its integers, kept within real `bounds`."""
    low, high = quantized_bounds(output, bounds)
    shifted = steps + output.zero_point if output.zero_point else steps
    return op.clip(shifted, low, high).astype(output.dtype)


def quantized_bounds(tensor: Tensor, bounds: Iterable[float]) -> list[float]:
    lowest, highest = tensor.limits
    steps = [float(np.float32(bound) / tensor.scale) for bound in bounds]
    whole = [float(np.trunc(each + math.copysign(0.5, each))) for each in steps]
    return [min(max(each + tensor.zero_point, lowest), highest) for each in whole]


def product(a: Expr, b: Expr | int, width: int = 32) -> Expr:
    """Ties go up."""
    return (a * b + (1 << (width - 2))) >> (width - 1)


def halved(x: Expr, times: Expr | int) -> Expr:
    """`x / 2^times`, with ties going away from zero."""
    if isinstance(times, int):
        times = const(times, x.dtype)
    return op.sign(x) * ((abs(x) + ((1 << times) >> 1)) >> times)


def doubled(x: Expr, times: Expr | int, width: int = 32) -> Expr:
    return saturated(x << times, width)


def saturated(x: Expr, width: int) -> Expr:
    return op.clip(x, -(1 << (width - 1)), (1 << (width - 1)) - 1)


def times_multiplier(x: Expr, significand: Expr | int, shift: Expr) -> Expr:
    """`rescaled` by a multiplier that is computed at run time."""
    return halved(product(x << op.maximum(shift, 0), significand), op.maximum(-shift, 0))


def leading_zeros(x: Expr) -> Expr:
    """Among the 32 bits of a number above 0."""
    return (1023 + 31) - (op.reinterpret(x.astype("float64"), "int64") >> 52)


def fixed(real: float, integer_bits: int = 0, width: int = 32) -> int:
    return min(round(real * 2 ** (width - 1 - integer_bits)), (1 << (width - 1)) - 1)


def exp_of_negative(x: Expr, integer_bits: int, width: int = 32) -> Expr:
    """A series for the part of `x` above -1/4, times a factor for each bit of the rest."""
    point = width - 1 - integer_bits
    quarter = 1 << (point - 2)
    near = (x & (quarter - 1)) - quarter
    result, rest = _exp_near_minus_an_eighth(near << integer_bits, width), near - x
    for exponent in range(-2, min(integer_bits, 5)):
        factor = fixed(math.exp(-(2.0**exponent)), 0, width)
        is_set = rest & (1 << (point + exponent))
        result = op.where(is_set, product(result, factor, width), result)
    if integer_bits > 5:
        result = op.where(x < -(32 << point), 0, result)
    return op.where(x == 0, fixed(1, 0, width), result)


def _exp_near_minus_an_eighth(x: Expr, width: int) -> Expr:
    t = x + fixed(1 / 8, 0, width)
    square = product(t, t, width)
    higher = halved(product(square, square, width), 2) + product(square, t, width)
    series = t + halved(product(higher, fixed(1 / 3, 0, width), width) + square, 1)
    centre = fixed(math.exp(-1 / 8), 0, width)
    return saturated(product(series, centre, width) + centre, width)


def two_over_one_plus(x: Expr, width: int = 32) -> Expr:
    """For `x` from 0 to 1, by Newton's method. The result has two integer bits."""
    half = (x + (1 << (width - 1))) >> 1
    guess = product(half, fixed(-32 / 17, 2, width), width) + fixed(48 / 17, 2, width)
    for _ in range(3):
        shortfall = fixed(1, 2, width) - product(half, guess, width)
        guess = guess + doubled(product(guess, shortfall, width), 2, width)
    return guess


def one_over_one_plus(x: Expr, width: int = 32) -> Expr:
    return doubled(two_over_one_plus(x, width), 1, width)


def reciprocal(x: Expr, integer_bits: int) -> tuple[Expr, Expr]:
    """`1 / x` as a fraction, and the number of times that it is still to be halved."""
    zeros = leading_zeros(x)
    return one_over_one_plus((x << zeros) - (1 << 31)), integer_bits - zeros


def inverse_root(x: Expr) -> tuple[Expr, Expr]:
    """`1 / sqrt(x)` for a whole number, as a multiplier's significand and shift."""
    # Bring it between 2^27 and 2^29 by a power of 4.
    pairs = ((leading_zeros(op.maximum(x, 1)) - 1) >> 1) - 1
    half = halved(op.where(pairs < 0, x >> 2, x << (pairs * 2)) >> 1, 1)
    guess = const(fixed(1, 3), "int64")
    for _ in range(5):
        cube = doubled(product(product(guess, guess), guess), 6)
        guess = doubled(product(guess, fixed(1.5, 3)) - product(half, cube), 3)
    significand = product(guess, fixed(math.sqrt(0.5))) << op.maximum(pairs - 11, 0)
    return op.where(x <= 1, fixed(1), significand), op.minimum(pairs - 11, 0)


def logarithm(x: Expr, integer_bits: int, result_bits: int) -> Expr:
    """For `x` of at least 1: a power of `sqrt(2)`, and a rational function of what is left."""
    point, root_half = 30 - result_bits, fixed(math.sqrt(0.5))
    quarter = fixed(0.25, result_bits + 1)
    zeros, zeros_after = leading_zeros(x), leading_zeros(product(x, root_half)) - 1
    r = op.minimum(doubled(product(x << (zeros - 1), root_half), 1), doubled(x, zeros_after))
    power = op.maximum(
        ((integer_bits - zeros) << point) + quarter,
        ((integer_bits - zeros_after) << point) - quarter,
    )
    root = 2**0.25
    p, q = (r + fixed(1 / root) + 1) >> 1, (r - fixed(1 / root)) * 2
    square = product(q, q)
    above = product(q, r) + product(product(q, square), fixed(11 / 240 * root))
    slope = q + product(square, fixed(root / 20)) + fixed(2 / root - root)
    below = product(p, slope) + product(q, fixed(root / 4))
    rest = product(halved(above, result_bits + 1), one_over_one_plus(below))
    return doubled(product(power, fixed(math.log(2))) + rest, 1)
