"""Softmax and other normalisations along the last axis."""

import math

import numpy as np

from twinvm.importers.tflite import fixed_point, tables
from twinvm.importers.tflite.fixed_point import Multiplier, halved, packed, product, rescaled
from twinvm.importers.tflite.folding import evaluated
from twinvm.importers.tflite.node import Node, Operand, converts
from twinvm.ir import dtypes
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import Array

# Integer bits in the fixed-point exponents, and in the sum of their exponentials.
_EXPONENT_BITS, _SUM_BITS = 5, 12


def _row_sum(x: Expr) -> Expr:
    return op.sum(x, axis=-1, keepdims=True)


def _fitted_sum(terms: Expr) -> tuple[Expr, Expr]:
    """A row's sum, halved until it fits an int32, and how often. LiteRT's just overflows."""
    total = _row_sum(terms.astype("int64"))
    excess = op.maximum(1 - fixed_point.leading_zeros(total), 0)
    return total >> excess, excess


def _below_maximum(x: Operand) -> Expr:
    return op.max(x.expr, axis=-1, keepdims=True).astype("int32") - x.expr.astype("int32")


def _reach(factor: Multiplier) -> int:
    """The greatest distance below a row's maximum whose exponent fits."""
    return 31 << (31 - _EXPONENT_BITS) >> factor.shift


def _exponent_tables(factor: Multiplier) -> tuple[Array, Array]:
    """For each distance below a row's maximum that counts, the exponent and its exponential."""
    distances = np.arange(min(_reach(factor), 255) + 1)
    exponents = product(const(-distances << factor.shift), factor.significand)
    return evaluated(exponents), evaluated(fixed_point.exp_of_negative(exponents, _EXPONENT_BITS))


def _exponentials(table: Array, distance: Expr) -> tuple[Expr, Expr, Expr]:
    """Each element's exponential, and their `_fitted_sum`."""
    table = np.append(table, 0)
    terms = ((table + (1 << (_SUM_BITS - 1))) >> _SUM_BITS).astype("int32")
    exponentials = op.take(table.astype("int32"), distance, axis=0).astype("int64")
    return exponentials, *_fitted_sum(op.take(terms, distance, axis=0))


def _exponent_factor(x: Operand, beta: float) -> Multiplier:
    return Multiplier.of(min(beta * x.tensor.unit * 2 ** (31 - _EXPONENT_BITS), 2**31 - 1))


@converts("SOFTMAX")
def _softmax(node: Node) -> Expr:
    x, beta, dtype = node[0], node.options["beta"], node.output.dtype
    if not x.tensor.is_quantized:
        return op.nn.softmax(x.expr if beta == 1 else x.expr * beta)
    if x.tensor.dtype == "int16":
        return _softmax_of_int16(x, beta)
    _, table = _exponent_tables(_exponent_factor(x, beta))
    exponentials, total, excess = _exponentials(table, _below_maximum(x))
    inverse, halvings = fixed_point.reciprocal(total, _SUM_BITS)
    places = halvings + excess + (31 - dtypes.bits(dtype))
    steps = (product(exponentials, inverse) + (1 << (places - 1))) >> places
    return op.minimum(steps + dtypes.lowest(dtype), dtypes.highest(dtype)).astype(dtype)


def _softmax_of_int16(x: Operand, beta: float) -> Expr:
    # The tables cover exp from -10 to 0, and 1 / (1 + x) from 0 to 1.
    unit = np.float64(1 / 65535)
    exp = tables.sampled(op.exp, np.float64(10 / 65535), 32767, 2 * unit)
    inverse = tables.sampled(lambda x: 1 / (1 + x), unit, -32768, 2 * unit)
    exponents = rescaled(-_below_maximum(x), x.tensor.unit * beta / (10 / 65535))
    exponentials = tables.interpolated(exp, fixed_point.saturated(exponents + 32767, 16))
    total, excess = _fitted_sum(exponentials)
    zeros = fixed_point.leading_zeros(total)
    fraction = (((total << (zeros - 1)) + (1 << 13)) >> 14) - (3 << 15)
    scale = tables.interpolated(inverse, fixed_point.saturated(fraction, 16).astype("int32"))
    places = op.minimum(31 - zeros + excess, 31).astype("int32")
    return op.clip((exponentials * scale + (1 << (places - 1))) >> places, 0, 32767).astype("int16")


@converts("LOG_SOFTMAX")
def _log_softmax(node: Node) -> Expr:
    x = node[0]
    if not x.tensor.is_quantized:
        return op.nn.log_softmax(x.expr)
    factor, distance = _exponent_factor(x, 1), _below_maximum(x)
    exponents, table = _exponent_tables(factor)
    _, total, excess = _exponentials(table, distance)
    logarithm = fixed_point.logarithm(total, _SUM_BITS, _EXPONENT_BITS)
    logarithm += excess * fixed_point.fixed(math.log(2), _EXPONENT_BITS)
    steps = halved(op.take(exponents, distance, axis=0) - logarithm, 31 - _EXPONENT_BITS - 4)
    return packed(op.where(distance <= _reach(factor), steps, -255), node.output)


@converts("L2_NORMALIZATION")
def _l2_normalization(node: Node) -> Expr:
    x = node[0]
    if not x.tensor.is_quantized:
        return x.expr / op.maximum(op.sqrt(_row_sum(op.square(x.expr))), 1e-6)
    steps = x.centred("int64")
    significand, shift = fixed_point.inverse_root(_row_sum(op.square(steps)))
    if x.tensor.dtype == "uint8":
        return packed(fixed_point.times_multiplier(steps << 7, significand, shift), node.output)
    return packed(fixed_point.times_multiplier(steps, significand, shift + 7), node.output)


@converts("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(node: Node) -> Expr:
    options, size = node.options, 2 * node.options["radius"] + 1
    return op.nn.lrn(
        node[0].expr, size, -1, options["bias"], options["alpha"] * size, options["beta"]
    )
