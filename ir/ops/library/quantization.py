"""Quantised tensors, whose integers `q` stand for `(q - zero_point) * scale`.

A scale is float32 and a zero point int32. Each is a scalar, or a vector with one element or one for
each position along `axis`.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.ops.checks import normal_axis, refuse, require_dtype, require_rank
from twinvm.ir.ops.library.floats import bits_of
from twinvm.ir.ops.library.rounding import floor, rint, round_half_away
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import stretched
from twinvm.ir.ops.tensor import Tensor, constant, maximum, minimum, select

QuantizedName: TypeAlias = Literal["int8", "uint8", "int16", "uint16", "int32"]
QUANTIZED = ("int8", "uint8", "int16", "uint16", "int32")


@operator("qnn.quantize", ("float32",))
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    *,
    out_dtype: QuantizedName,
    axis: int = -1,
    rounding: Literal["TONEAREST", "TOEVEN"] = "TONEAREST",
) -> Tensor:
    """`round(x / scale) + zero_point`, saturated. Ties go away from zero, or to even."""
    steps = x / laid_along(x, scale, "float32", axis, "a scale")
    whole = rint(steps) if rounding == "TOEVEN" else round_half_away(steps)
    zero_point = laid_along(x, zero_point, "int32", axis, "a zero point")
    exact = "float64" if out_dtype == "int32" else "float32"
    return (whole.cast(exact) + zero_point.cast(exact)).cast(out_dtype)


@operator("qnn.dequantize", QUANTIZED)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    *,
    out_dtype: Literal["float16", "float32"] | None = None,
    axis: int = -1,
) -> Tensor:
    """`(x - zero_point) * scale`, computed in float32, which is also the default `out_dtype`."""
    steps = x.cast("int32") - laid_along(x, zero_point, "int32", axis, "a zero point")
    real = steps.cast("float32") * laid_along(x, scale, "float32", axis, "a scale")
    return real.cast(out_dtype or "float32")


@operator("qnn.requantize", QUANTIZED)
def requantize(
    x: Tensor,
    input_scale: Tensor,
    input_zero_point: Tensor,
    output_scale: Tensor,
    output_zero_point: Tensor,
    *,
    axis: int = -1,
    rounding: Literal["None", "UPWARD", "TONEAREST"] = "None",
    compute_dtype: Literal["None", "int64", "float32", "float64"] = "None",
    out_dtype: QuantizedName | None = None,
) -> Tensor:
    """The same values at another scale and zero point, saturated.

    Ties go up, or with "TONEAREST" away from zero. Unless `compute_dtype` is a float, the ratio of
    the scales is rounded to 31 bits and the rest is exact.
    """
    steps = x.cast("int32") - laid_along(x, input_zero_point, "int32", axis, "a zero point")
    zero_point = laid_along(x, output_zero_point, "int32", axis, "a zero point")
    old, new = (
        laid_along(x, each, "float32", axis, "a scale") for each in (input_scale, output_scale)
    )
    ratio = old.cast("float64") / new.cast("float64")
    away = rounding == "TONEAREST"
    if compute_dtype in ("float32", "float64"):
        real = steps.cast(compute_dtype) * ratio.cast(compute_dtype)
        real = real + zero_point.cast(compute_dtype)
        return (round_half_away(real) if away else floor(real + 0.5)).cast(out_dtype or x.dtype)
    scaled = times_ratio(steps.cast("int64"), ratio, away)
    return saturated(scaled + zero_point.cast("int64"), out_dtype or x.dtype)


def times_ratio(steps: Tensor, ratio: Tensor, ties_away: bool) -> Tensor:
    # Within these bounds nothing overflows. Below them, and for NaN, every product rounds to 0.
    bits = bits_of(select(ratio > 2.0**-33, minimum(ratio, 2.0**30), 2.0**-33))
    multiplier = (((bits & ((1 << 52) - 1)) | (1 << 52)) + (1 << 21)) >> 22
    shift = (1023 + 30) - (bits >> 52)
    product = steps * multiplier
    if ties_away:
        product = product - ((product < 0) & (shift > 0)).cast("int64")
    return (product + (1 << (shift - 1))) >> shift


@operator("qnn.rescale", ("int32",))
def rescale(
    x: Tensor,
    *,
    multiplier: tuple[int, ...],
    shift: tuple[int, ...],
    axis: int = -1,
    rounding: Literal["TONEAREST", "UPWARD"] = "TONEAREST",
) -> Tensor:
    """`x * multiplier * 2^(shift - 31)`, rounded twice as in TFLite's kernels.

    A positive `shift` applies to `x` first, and wraps. The product is divided by 2^31 with ties
    going up. A negative `shift` then divides it again, with ties going away from zero, or up.
    The two lists have one entry, or one for each position along `axis`.
    """
    if not multiplier or len(multiplier) != len(shift):
        refuse(f"needs a shift for each multiplier, found {len(shift)} for {len(multiplier)}")
    if not all(0 <= each < 1 << 31 for each in multiplier) or max(map(abs, shift)) > 31:
        refuse("needs multipliers from 0 to 2^31 - 1, and shifts from -31 to 31")

    def laid(values: Sequence[int], dtype: DType = "int32") -> Tensor:
        numbers = constant(values if len(values) > 1 else values[0], dtype)
        return laid_along(x, numbers, dtype, axis, "multipliers")

    if max(shift) > 0:
        x = x << laid([max(each, 0) for each in shift])
    # Both factors are visibly 32 bits wide, for the sake of widening multiply instructions.
    product = x.cast("int64") * laid(multiplier).cast("int64")
    all_but_one = laid([-each - 1 for each in shift])
    if rounding == "UPWARD" and max(shift) < 0:
        both_halves = laid([(1 << 30) + (1 << (30 - each)) for each in shift], "int64")
        return ((product + both_halves) >> 32).cast("int32") >> all_but_one
    high = ((product + (1 << 30)) >> 31).cast("int32")
    if min(shift) >= 0:
        return high
    nudged = high + (high >> 31) if rounding == "TONEAREST" else high
    rounded = ((nudged >> all_but_one) + 1) >> 1
    return rounded if max(shift) < 0 else select(all_but_one < 0, high, rounded)


def laid_along(x: Tensor, parameter: Tensor, dtype: DType, axis: int, what: str) -> Tensor:
    """A scalar, or a vector laid along `axis`, in a shape that broadcasts to that of `x`."""
    require_dtype(parameter, [dtype], what)
    if parameter.rank == 0:
        return parameter
    require_rank(parameter, 1, what)
    axis = normal_axis(axis, x.rank)
    vector = stretched(parameter, [x.shape[axis]])
    return vector.reshape([*vector.shape, *[1] * (x.rank - axis - 1)])


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """A signed integer as the nearest value of a `dtype` that is no wider."""
    if dtype == x.dtype:
        return x
    return minimum(maximum(x, dtypes.lowest(dtype)), dtypes.highest(dtype)).cast(dtype)
