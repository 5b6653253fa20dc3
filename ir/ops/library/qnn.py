"""Layers on [quantised tensors](#quantization), with the integer arithmetic of TVM's.

Each tensor's scale and zero point follow the data among the arguments. Products give int32 sums at
the product of the scales, and use only the zero points. The others give their data's dtype, at
`output_scale` and `output_zero_point`, saturated.
"""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

from twinvm.ir import dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.ops.checks import refuse, require_dtype
from twinvm.ir.ops.library.nn import products
from twinvm.ir.ops.library.nn.normalization import softmax
from twinvm.ir.ops.library.quantization import (
    dequantize,
    laid_along,
    quantize,
    requantize,
    saturated,
    times_ratio,
)
from twinvm.ir.ops.library.rounding import round_half_away
from twinvm.ir.ops.library.slicing import concatenate
from twinvm.ir.ops.registry import definition_of, operator
from twinvm.ir.ops.shapes import as_int64, scalar
from twinvm.ir.ops.tensor import Tensor, maximum, minimum, same_dtype, select

SumName: TypeAlias = Literal["int16", "int32", "int64"]

_BYTES = ("int8", "uint8")
_NARROW = (*_BYTES, "int16")
_SIMULATED = {1: "int8", 2: "uint8", 3: "int32"}


def _centred(x: Tensor, zero_point: Tensor, axis: int = -1) -> Tensor:
    require_dtype(x, (*_NARROW, "int32"), "data")
    return x.cast("int32") - laid_along(x, zero_point, "int32", axis, "a zero point")


def _axis_of(letter: str, layout: str) -> int:
    if letter not in layout:
        refuse(f"needs a layout with the axis {letter}, found {layout!r}")
    return [each for each in layout if each.isalpha()].index(letter)


@operator("qnn.dense", _NARROW)
def dense(
    x: Tensor,
    weights: Tensor,
    input_zero_point: Tensor,
    kernel_zero_point: Tensor,
    input_scale: Tensor,
    kernel_scale: Tensor,
    *,
    units: Dim | None = None,
    out_dtype: SumName | None = "int32",
) -> Tensor:
    """`nn.dense`, less the zero points."""
    factors = _centred(x, input_zero_point), _centred(weights, kernel_zero_point, 0)
    return products.dense(*factors, units=units, out_dtype=out_dtype)


@operator("qnn.batch_matmul", _NARROW)
def batch_matmul(
    a: Tensor,
    b: Tensor,
    a_zero_point: Tensor,
    b_zero_point: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    *,
    out_dtype: SumName | None = "int32",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """`nn.batch_matmul`, less the zero points."""
    factors = _centred(a, a_zero_point), _centred(b, b_zero_point)
    return products.batch_matmul(
        *factors, out_dtype=out_dtype, transpose_a=transpose_a, transpose_b=transpose_b
    )


@operator("qnn.conv2d", _NARROW)
def conv2d(
    x: Tensor,
    weights: Tensor,
    input_zero_point: Tensor,
    kernel_zero_point: Tensor,
    input_scale: Tensor,
    kernel_scale: Tensor,
    *,
    strides: tuple[int, ...] = (1, 1),
    padding: tuple[Dim, ...] = (0, 0),
    dilation: tuple[int, ...] = (1, 1),
    groups: int = 1,
    channels: Dim | None = None,
    kernel_size: tuple[Dim, ...] | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: SumName | None = "int32",
) -> Tensor:
    """`nn.conv2d`, less the zero points. So the padding stands for 0."""
    return definition_of("nn.conv2d")(
        _centred(x, input_zero_point, _axis_of("C", data_layout)),
        _centred(weights, kernel_zero_point, _axis_of("O", kernel_layout)),
        strides=strides,
        padding=padding,
        dilation=dilation,
        groups=groups,
        channels=channels,
        kernel_size=kernel_size,
        data_layout=data_layout,
        kernel_layout=kernel_layout,
        out_layout=out_layout,
        out_dtype=out_dtype,
    )


@operator("qnn.conv2d_transpose", _NARROW)
def conv2d_transpose(
    x: Tensor,
    weights: Tensor,
    input_zero_point: Tensor,
    kernel_zero_point: Tensor,
    input_scale: Tensor,
    kernel_scale: Tensor,
    *,
    strides: tuple[int, ...] = (1, 1),
    padding: tuple[Dim, ...] = (0, 0),
    output_padding: tuple[Dim, ...] = (0, 0),
    dilation: tuple[int, ...] = (1, 1),
    groups: int = 1,
    channels: Dim | None = None,
    kernel_size: tuple[Dim, ...] | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    out_dtype: SumName | None = "int32",
) -> Tensor:
    """`nn.conv2d_transpose`, less the zero points."""
    return definition_of("nn.conv2d_transpose")(
        _centred(x, input_zero_point, _axis_of("C", data_layout)),
        _centred(weights, kernel_zero_point, _axis_of("O", kernel_layout)),
        strides=strides,
        padding=padding,
        output_padding=output_padding,
        dilation=dilation,
        groups=groups,
        channels=channels,
        kernel_size=kernel_size,
        data_layout=data_layout,
        kernel_layout=kernel_layout,
        out_layout=out_layout,
        out_dtype=out_dtype,
    )


def _declare_binary(name: str, summary: str) -> None:
    def binary(
        a: Tensor,
        b: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor,
        output_scale: Tensor,
        output_zero_point: Tensor,
        *,
        lhs_axis: int = -1,
        rhs_axis: int = -1,
    ) -> Tensor:
        same_dtype(a, b)
        scales = (
            laid_along(a, a_scale, "float32", lhs_axis, "a scale"),
            laid_along(b, b_scale, "float32", rhs_axis, "a scale"),
        )
        steps = _centred(a, a_zero_point, lhs_axis), _centred(b, b_zero_point, rhs_axis)
        if name == "mul":
            result = _at_scale(steps[0] * steps[1], scales[0] * scales[1], output_scale)
        else:
            left, right = (
                _at_scale(*each, output_scale) for each in zip(steps, scales, strict=True)
            )
            result = left + right if name == "add" else left - right
        return saturated(result + _zero_point(output_zero_point), a.dtype)

    binary.__doc__ = summary
    operator(f"qnn.{name}", (*_NARROW, "int32"))(binary)


def _at_scale(steps: Tensor, old: Tensor, new: Tensor) -> Tensor:
    require_dtype(new, ["float32"], "a scale")
    ratio = old.cast("float64") / scalar(new, "`output_scale`").cast("float64")
    return times_ratio(steps.cast("int64"), ratio, ties_away=False)


def _zero_point(given: Tensor) -> Tensor:
    require_dtype(given, ["int32"], "a zero point")
    return scalar(given, "`output_zero_point`").cast("int64")


_declare_binary("add", "The sum of `a` and `b`, each first rounded to the result's scale.")
_declare_binary("subtract", "`a` less `b`, each first rounded to the result's scale.")
_declare_binary("mul", "The product of `a` and `b`, rounded as by `qnn.requantize`.")


@operator("qnn.concatenate", _NARROW)
def concatenate_(
    parts: tuple[Tensor, ...],
    scales: tuple[Tensor, ...],
    zero_points: tuple[Tensor, ...],
    output_scale: Tensor,
    output_zero_point: Tensor,
    *,
    axis: int = 0,
) -> Tensor:
    """`concatenate`, after `qnn.requantize` of each part."""
    if not len(parts) == len(scales) == len(zero_points):
        refuse(f"needs a scale and a zero point for each of {len(parts)} parts")
    same_dtype(*parts)
    given = zip(parts, scales, zero_points, strict=True)
    alike = tuple(requantize(*each, output_scale, output_zero_point) for each in given)
    return concatenate(alike, axis=axis)


@operator("qnn.avg_pool2d", _BYTES)
def avg_pool2d(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    output_scale: Tensor,
    output_zero_point: Tensor,
    *,
    pool_size: tuple[Dim, ...],
    strides: tuple[int, ...] = (1, 1),
    dilation: tuple[int, ...] = (1, 1),
    padding: tuple[Dim, ...] = (0, 0),
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Tensor:
    """`nn.avg_pool2d`, after `qnn.requantize` to int32."""
    averages = definition_of("nn.avg_pool2d")(
        requantize(x, scale, zero_point, output_scale, output_zero_point, out_dtype="int32"),
        pool_size=pool_size,
        strides=strides,
        dilation=dilation,
        padding=padding,
        layout=layout,
        out_layout=out_layout,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    return saturated(averages, x.dtype)


@operator("fixed_point_multiply", ("int32",))
def fixed_point_multiply(x: Tensor, *, multiplier: int, shift: int) -> Tensor:
    """`x * multiplier * 2^(shift - 31)`, rounded once with ties going up. The result wraps."""
    if abs(multiplier) > 1 << 31 or not -31 <= shift <= 30:
        refuse("needs a multiplier of at most 2^31 in size, and a shift from -31 to 30")
    return ((x.cast("int64") * multiplier + (1 << (30 - shift))) >> (31 - shift)).cast("int32")


@operator("qnn.leaky_relu", _BYTES)
def leaky_relu(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    output_scale: Tensor,
    output_zero_point: Tensor,
    *,
    alpha: float = 0.25,
) -> Tensor:
    """`q`, the requantised `x`; or below zero, `alpha * q + (1 - alpha) * output_zero_point`.

    Each of the two terms is rounded by `fixed_point_multiply`.
    """
    if not abs(alpha) < 1 << 20:
        refuse(f"needs an `alpha` below 2^20 in size, found {alpha}")

    def times(whole: Tensor, factor: float) -> Tensor:
        shift = max(math.frexp(factor)[1], -31)
        multiplier = round(math.ldexp(factor, 31 - shift))
        return fixed_point_multiply(whole, multiplier=multiplier, shift=shift)

    plain = requantize(x, scale, zero_point, output_scale, output_zero_point, out_dtype="int32")
    leaked = times(plain, alpha) + times(output_zero_point, 1 - alpha)
    return saturated(select(_centred(x, zero_point) < 0, leaked, plain), x.dtype)


def _through_floats(function: Callable[[Tensor], Tensor], x: Tensor, *parameters: Tensor) -> Tensor:
    real = function(dequantize(x, *parameters[:2]))
    return quantize(real, *parameters[2:], out_dtype="int8" if x.dtype == "int8" else "uint8")


def _declare_unary(name: str, exact: str) -> None:
    def unary(
        x: Tensor,
        scale: Tensor,
        zero_point: Tensor,
        output_scale: Tensor,
        output_zero_point: Tensor,
    ) -> Tensor:
        parameters = scale, zero_point, output_scale, output_zero_point
        return _through_floats(definition_of(exact), x, *parameters)

    unary.__doc__ = f"`{exact}`, between `qnn.dequantize` and `qnn.quantize`."
    operator(f"qnn.{name}", _BYTES)(unary)


for _name in ("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"):
    _declare_unary(_name, _name)
_declare_unary("hardswish", "nn.hard_swish")


@operator("qnn.softmax", _BYTES)
def softmax_(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    output_scale: Tensor,
    output_zero_point: Tensor,
    *,
    axis: int = -1,
) -> Tensor:
    """`nn.softmax`, between `qnn.dequantize` and `qnn.quantize`. TVM approximates this."""
    parameters = scale, zero_point, output_scale, output_zero_point
    return _through_floats(lambda real: softmax(real, axis=axis), x, *parameters)


def _simulated(
    x: Tensor, code: Tensor, scale: Tensor, zero_point: Tensor, axis: int
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        as_int64(scalar(code, "`code`"), "`code`"),
        laid_along(x, scale, "float32", axis, "a scale"),
        laid_along(x, zero_point, "int32", axis, "a zero point").cast("float32"),
    )


@operator("qnn.simulated_quantize", ("float32",))
def simulated_quantize(
    x: Tensor, code: Tensor, scale: Tensor, zero_point: Tensor, *, axis: int = -1
) -> Tensor:
    """`qnn.quantize`, left as floats. `code` is 1 for int8, 2 for uint8 and 3 for int32.

    With any other `code` the result is `x`.
    """
    code, scale, zero_point = _simulated(x, code, scale, zero_point, axis)
    whole = round_half_away(x / scale) + zero_point
    for number, dtype in _SIMULATED.items():
        held = minimum(maximum(whole, dtypes.lowest(dtype)), dtypes.highest(dtype))
        x = select(code.equal(number), held, x)
    return x


@operator("qnn.simulated_dequantize", ("float32",))
def simulated_dequantize(
    x: Tensor, code: Tensor, scale: Tensor, zero_point: Tensor, *, axis: int = -1
) -> Tensor:
    """`(x - zero_point) * scale` if `code` is 1, 2 or 3, and otherwise `x`."""
    code, scale, zero_point = _simulated(x, code, scale, zero_point, axis)
    return select((code >= 1) & (code <= len(_SIMULATED)), (x - zero_point) * scale, x)
