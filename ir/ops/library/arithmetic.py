"""Elementwise arithmetic, with NumPy's broadcasting."""

import math

from twinvm.ir import dtypes
from twinvm.ir.dtypes import FLOAT, NUMERIC, UNSIGNED, DType
from twinvm.ir.ops import tensor
from twinvm.ir.ops.checks import refuse, require_dtype
from twinvm.ir.ops.library.comparison import isnan, signbit
from twinvm.ir.ops.library.floats import times_sign
from twinvm.ir.ops.library.rounding import floor, trunc
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.tensor import Tensor, apply, select
from twinvm.ir.primitives import elementwise


@operator("add", NUMERIC, widens=True)
def add(x: Tensor, y: Tensor) -> Tensor:
    """`x + y`. Integers wrap."""
    return x + y


@operator("subtract", NUMERIC, widens=True)
def subtract(x: Tensor, y: Tensor) -> Tensor:
    """`x - y`. Integers wrap."""
    return x - y


@operator("multiply", NUMERIC, widens=True)
def multiply(x: Tensor, y: Tensor) -> Tensor:
    """`x * y`. Integers wrap."""
    return x * y


@operator("divide", NUMERIC, widens=True)
def divide(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`. Integers truncate toward zero, and give 0 when `y` is 0."""
    return x / y


@operator("trunc_divide", NUMERIC, widens=True)
def trunc_divide(x: Tensor, y: Tensor) -> Tensor:
    """`trunc(x / y)`. Integers give 0 when `y` is 0."""
    return trunc(x / y)


@operator("trunc_mod", NUMERIC, widens=True)
@operator("mod", NUMERIC, widens=True)
def mod(x: Tensor, y: Tensor) -> Tensor:
    """The exact remainder with the sign of `x`, as in C. Integers give 0 when `y` is 0."""
    return x % y


@operator("floor_divide", NUMERIC, widens=True)
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    """Python's `x // y`. When `y` is 0, integers give 0 and floats give `x / y`."""
    quotient = x / y
    if x.dtype in UNSIGNED:
        return quotient
    remainder = x % y
    borrow = _signs_differ(remainder, y).cast(x.dtype)
    if x.dtype not in FLOAT:
        return quotient - borrow
    # `floor(x / y)` would be one too high where the division rounds up to an integer.
    nearly = (x - remainder) / y - borrow
    whole = floor(nearly)
    whole = select(nearly - whole > 0.5, whole + 1, whole)
    return select(y.equal(0), quotient, times_sign(abs(whole), quotient))


@operator("floor_mod", NUMERIC, widens=True)
def floor_mod(x: Tensor, y: Tensor) -> Tensor:
    """Python's `x % y`, which has the sign of `y`. Integers give 0 when `y` is 0."""
    remainder = x % y
    if x.dtype in UNSIGNED:
        return remainder
    floored = select(_signs_differ(remainder, y), remainder + y, remainder)
    return times_sign(abs(floored), y) if x.dtype in FLOAT else floored


def _signs_differ(remainder: Tensor, divisor: Tensor) -> Tensor:
    return remainder.not_equal(0) & ((remainder < 0) ^ (divisor < 0))


@operator("fma", FLOAT, widens=True)
def fma(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """`x * y + z` without rounding the product."""
    return tensor.fma(x, y, z)


@operator("negative", NUMERIC, widens=True)
def negative(x: Tensor) -> Tensor:
    """`-x`. Integers wrap."""
    return -x


@operator("abs", NUMERIC, widens=True)
def absolute(x: Tensor) -> Tensor:
    """`|x|`. The lowest signed integer stays as it is."""
    return abs(x)


@operator("sign", NUMERIC, widens=True)
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1. Both zeros give +0, and NaN gives NaN."""
    signs = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return select(isnan(x), x, signs) if x.dtype in FLOAT else signs


@operator("copysign", FLOAT, widens=True)
def copysign(x: Tensor, y: Tensor) -> Tensor:
    """`|x|` with the sign of `y`. NaN counts as positive."""
    require_dtype(y, [x.dtype], "signs")
    magnitude = abs(x)
    return select(signbit(y), -magnitude, magnitude)


@operator("square", NUMERIC, widens=True)
def square(x: Tensor) -> Tensor:
    """`x * x`."""
    return x * x


@operator("reciprocal", FLOAT, widens=True)
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`."""
    return 1 / x


@operator("sqrt", FLOAT, widens=True)
def sqrt(x: Tensor) -> Tensor:
    """The square root, correctly rounded."""
    return apply(elementwise.sqrt, x)


@operator("rsqrt", FLOAT, widens=True)
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


@operator("maximum", widens=True)
def maximum(x: Tensor, y: Tensor) -> Tensor:
    """The greater of the two. NaN propagates, and -0 is below +0."""
    return tensor.maximum(x, y)


@operator("minimum", widens=True)
def minimum(x: Tensor, y: Tensor) -> Tensor:
    """The lesser of the two. NaN propagates, and -0 is below +0."""
    return tensor.minimum(x, y)


@operator("clip", NUMERIC, widens=True)
def clip(x: Tensor, *, a_min: float, a_max: float) -> Tensor:
    """`minimum(maximum(x, a_min), a_max)`, with the bounds cast to the dtype of `x`."""
    if math.isnan(a_min) or math.isnan(a_max):
        refuse("cannot take NaN as a bound")
    low, high = bound_in(a_min, x.dtype), bound_in(a_max, x.dtype)
    if low != dtypes.lowest(x.dtype):
        x = tensor.maximum(x, low)
    return x if high == dtypes.highest(x.dtype) else tensor.minimum(x, high)


def bound_in(value: float, dtype: DType) -> float:
    if dtype in FLOAT:
        return value
    return int(min(max(value, dtypes.lowest(dtype)), dtypes.highest(dtype)))
