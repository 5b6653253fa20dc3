"""Recipes and formulas for quantised tensors."""

from typing import Any

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw, Operand
from twinvm.fuzz.operators.library.conversion import cast
from twinvm.fuzz.operators.library.rounding import round_half_away
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType, dtype_of

_QUANTIZED = ("int8", "uint8", "int16", "uint16", "int32")


def _data_and_axis(draw: Draw) -> tuple[Operand, int]:
    x = draw.data(usual=(-300, 300) if draw.dtype != "float32" else None)
    return x, draw.axis(x.rank) if x.rank else -1


def _scale_and_zero_point(draw: Draw, x: Operand, axis: int) -> tuple[Operand, Operand]:
    shapes = [(), (), (1,), (x.shape[axis],)] if x.rank else [()]
    scale = draw.reals(draw.choice(*shapes), 0.01, draw.choice(0.1, 2))
    zero_point = draw.integers(draw.choice(*shapes), -100, 100)
    return draw.fixed(scale, "float32"), draw.fixed(zero_point, "int32")


def _along(x: Array, axis: int, *parameters: Array) -> list[Array]:
    after = x.ndim - 1 - axis % max(x.ndim, 1)
    return [each.reshape(-1, *[1] * after) if each.ndim else each for each in parameters]


@recipe("qnn.quantize")
def _quantize_call(draw: Draw) -> Case:
    x, axis = _data_and_axis(draw)
    options = {
        "out_dtype": draw.choice(*_QUANTIZED),
        "rounding": draw.choice("TONEAREST", "TOEVEN"),
    }
    return draw.call(x, *_scale_and_zero_point(draw, x, axis), axis=axis, **options)


@formula("qnn.quantize", widens=False)
def _quantize(x: Array, *parameters: Array, out_dtype: DType, axis: int, rounding: str) -> Any:
    scale, zero_point = _along(x, axis, *parameters)
    whole = (np.rint if rounding == "TOEVEN" else round_half_away)(x / scale)
    return cast(whole.astype("float64") + zero_point, dtype=out_dtype)


@recipe("qnn.dequantize")
def _dequantize_call(draw: Draw) -> Case:
    x, axis = _data_and_axis(draw)
    out_dtype = draw.choice(None, "float32", "float16")
    return draw.call(x, *_scale_and_zero_point(draw, x, axis), axis=axis, out_dtype=out_dtype)


@formula("qnn.dequantize", ulps=2)
def _dequantize(x: Array, *parameters: Array, axis: int) -> Any:
    scale, zero_point = _along(x, axis, *parameters)
    return (x.astype("int32") - zero_point) * scale


@recipe("qnn.requantize")
def _requantize_call(draw: Draw) -> Case:
    x, axis = _data_and_axis(draw)
    return draw.call(
        x,
        *_scale_and_zero_point(draw, x, axis),
        *_scale_and_zero_point(draw, x, axis),
        axis=axis,
        rounding=draw.choice("None", "UPWARD", "TONEAREST"),
        compute_dtype=draw.choice("None", "int64", "float32", "float64"),
        out_dtype=draw.choice(None, *_QUANTIZED),
    )


@formula("qnn.requantize")
def _requantize(
    x: Array, *parameters: Array, axis: int, rounding: str, compute_dtype: str, out_dtype: DType
) -> Any:
    old_scale, old_zero, new_scale, new_zero = _along(x, axis, *parameters)
    steps, ratio = x.astype("int32") - old_zero, old_scale / new_scale
    if compute_dtype in dtypes.FLOAT:
        real = steps.astype(compute_dtype) * ratio.astype(compute_dtype)
        real = real + new_zero.astype(compute_dtype)
        whole = round_half_away(real) if rounding == "TONEAREST" else np.floor(real + 0.5)
        return cast(whole, dtype=out_dtype or dtype_of(x))
    significand, exponent = np.frexp(ratio)
    product = steps * round_half_away(significand * 2**31).astype("int64")
    whole, rest = np.divmod(product, unit := 2 ** (31 - exponent.astype("int64")))
    goes_up = (2 * rest > unit) | ((2 * rest == unit) & ((product > 0) | (rounding != "TONEAREST")))
    return cast((whole + goes_up + new_zero).astype("float64"), dtype=out_dtype or dtype_of(x))


@recipe("qnn.rescale")
def _rescale_call(draw: Draw) -> Case:
    x = draw.data(usual=draw.choice((-300, 300), (-100_000, 100_000)))
    axis = draw.axis(x.rank) if x.rank else -1
    count = x.shape[axis] if x.rank and 0 < x.shape[axis] < 100 and draw.flag() else 1
    shifts = draw.choice((-31, 31), (-10, -1), (-10, -1), (-3, 2))
    return draw.call(
        x,
        multiplier=[
            draw.choice(2**30, 2**31 - 1, draw.integer(0, 2**31 - 1)) for _ in range(count)
        ],
        shift=[draw.integer(*shifts) for _ in range(count)],
        axis=axis,
        rounding=draw.choice("TONEAREST", "UPWARD"),
    )


@formula("qnn.rescale")
def _rescale(x: Array, *, multiplier: Any, shift: Any, axis: int, rounding: str) -> Any:
    multiplier, shift = _along(x, axis, np.squeeze(multiplier), np.squeeze(shift))
    wrapped = (x * 2 ** np.maximum(shift, 0)).astype("int32")
    real = (wrapped * multiplier + 2**30) // 2**31 * 2.0 ** np.minimum(shift, 0)
    whole = round_half_away(real) if rounding == "TONEAREST" else np.floor(real + 0.5)
    return whole.astype("int32")
