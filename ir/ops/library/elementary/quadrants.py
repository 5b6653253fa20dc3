"""Reduces any angle modulo `pi / 2`, by the method of Payne and Hanek.

An angle is an integer `m` times `2^e`, so modulo 4 its number of quarter turns is `m` times
`2^e * 2 / pi mod 4`. A table holds that factor for each `e`, in as many floats as it takes to
survive the worst cancellation: 30 bits among float32 angles, and 62 among float64.
"""

from fractions import Fraction
from functools import cache

import numpy as np

from twinvm.ir.dtypes import FLOAT_FORMATS, Array, DType
from twinvm.ir.ops.library.elementary.toolkit import PI, split
from twinvm.ir.ops.library.floats import bits_of
from twinvm.ir.ops.library.rounding import rint
from twinvm.ir.ops.tensor import Tensor, constant, emit, fma, maximum, select
from twinvm.ir.primitives import indexing

_FACTOR_BITS = 260
_PART_WIDTHS = {"float32": (51, 102), "float64": (50, 100, 152, 204)}
"""The bits after the point at which each part of a factor ends."""


def reduced_angle(size: Tensor) -> tuple[Tensor, Tensor]:
    """An int32 `n` and a float64 `r`, at most `pi / 4` in size, with `size = n pi / 2 + r`.

    Only the last two bits of `n` count. `size` is not negative; `r` is NaN unless it is finite.
    """
    format_ = FLOAT_FORMATS[size.dtype]
    width = format_.fraction_bits
    bits = bits_of(size)
    # The mask keeps the row inside the table whatever the sign of a NaN.
    row = maximum(((bits >> width) & (2 * format_.bias + 1)) - (format_.bias - 1), 0).cast("int64")
    whole = (bits & ((1 << width) - 1)) | ((format_.bias + width) << width)
    m = whole.bitcast(size.dtype).cast("float64")
    parts = [
        emit(indexing.take, constant(column, "float64"), row, axis=0)
        for column in _factors(size.dtype)
    ]
    n, r = _reduce_short(m, *parts) if size.dtype == "float32" else _reduce_long(m, *parts)
    wide = size.cast("float64")
    is_reduced = (wide >= float(PI / 4)) & (wide < np.inf)
    unreduced = select(wide < np.inf, wide, np.nan)
    return select(is_reduced, n, 0).cast("int32"), select(is_reduced, r, unreduced)


def _reduce_short(m: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    n = rint(m * first)
    return n, fma(m, second, fma(m, first, -n)) * float(PI / 2)


def _reduce_long(
    m: Tensor, first: Tensor, second: Tensor, third: Tensor, fourth: Tensor
) -> tuple[Tensor, Tensor]:
    # `coarse`, `fraction` and `high` are multiples of 2^-50 below 8, and so are exact.
    coarse = fma(m, first, rint(m * first * 0.25) * -4)
    n = rint(fma(m, second, coarse))
    fraction = coarse - n
    high = (fma(m, third, fma(m, second, fraction)) + 6) - 6
    low = fma(m, fourth, fma(m, third, fma(m, second, fraction - high)))
    quarter, quarter_low = split(PI / 2)
    return n, fma(high, quarter, fma(low, quarter, high * quarter_low))


@cache
def _factors(dtype: DType) -> Array:
    """`[part][row]`, with a row for each exponent from that of 0.5 to that of infinity."""
    format_ = FLOAT_FORMATS[dtype]
    rows = format_.bias + 3
    top = int(2 / PI * Fraction(2) ** (_FACTOR_BITS + rows - 2 - format_.fraction_bits))
    factors = [top >> (rows - 1 - row) for row in range(rows)]
    return np.array([_parts(factor, _PART_WIDTHS[dtype]) for factor in factors]).T.copy()


def _parts(factor: int, widths: tuple[int, ...]) -> list[float]:
    """A fixed-point number, taken modulo 4 into [-2, 2), as floats that each round what is left."""
    two = 2 << _FACTOR_BITS
    rest = (factor + two) % (2 * two) - two
    parts = []
    for width in widths:
        dropped = _FACTOR_BITS - width
        digits = (rest + (1 << (dropped - 1))) >> dropped
        parts.append(digits * 2.0**-width)
        rest -= digits << dropped
    return parts
