"""Elementwise arithmetic, comparisons and logic."""

import math
from functools import reduce

import numpy as np

from twinvm.importers.tflite import fixed_point
from twinvm.importers.tflite.fixed_point import Multiplier, packed, rescaled
from twinvm.importers.tflite.node import Node, Operand, converts
from twinvm.importers.tflite.operators.activations import activated, bounds
from twinvm.ir import dtypes
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op

# These act on the integers of a quantised tensor as they are.
_ON_STORED_VALUES = {
    "BITWISE_XOR": "bitwise_xor",
    "FLOOR_MOD": "floor_mod",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "NEG": "negative",
    "ZEROS_LIKE": "zeros_like",
    "SELECT_V2": "where",
}
_ON_REAL_VALUES = {
    "ATAN2": "atan2",
    "CEIL": "ceil",
    "COS": "cos",
    "FLOOR": "floor",
    "LOGICAL_AND": "logical_and",
    "LOGICAL_NOT": "logical_not",
    "LOGICAL_OR": "logical_or",
    "POW": "power",
    "ROUND": "rint",
    "SIGN": "sign",
    "SIN": "sin",
    "SQUARE": "square",
}


@converts(*_ON_STORED_VALUES)
def _on_stored_values(node: Node) -> Expr:
    return op[_ON_STORED_VALUES[node.name]](*node.exprs)


@converts(*_ON_REAL_VALUES)
def _on_real_values(node: Node) -> Expr:
    node.require_unquantized()
    return op[_ON_REAL_VALUES[node.name]](*node.exprs)


@converts("RIGHT_SHIFT")
def _right_shift(node: Node) -> Expr:
    x, places = node.exprs
    return x >> op.clip(places, 0, dtypes.bits(x.dtype) - 1)


@converts("SELECT")
def _select(node: Node) -> Expr:
    """A vector of conditions picks whole rows."""
    condition, x, y = node.exprs
    if node[0].rank == 1 < node[1].rank:
        condition = op.expand_dims(condition, 1, node[1].rank - 1)
    return op.where(condition, x, y)


@converts("ADD_N")
def _add_n(node: Node) -> Expr:
    node.require_unquantized()
    return reduce(op.add, node.exprs)


@converts("FLOOR_DIV")
def _floor_div(node: Node) -> Expr:
    x, y = node.exprs
    return op.floor(x / y) if x.dtype in dtypes.FLOAT else x // y


@converts("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def _compare(node: Node) -> Expr:
    sides = node.exprs
    # LiteRT orders int16 tensors by their stored values, whatever their scales.
    is_stored = node[0].tensor.dtype == "int16" and node.name not in ("EQUAL", "NOT_EQUAL")
    if node[0].tensor.is_quantized and not is_stored:
        sides = tuple(_scaled(each, 8, each.tensor.scale) for each in (node[0], node[1]))
    return op[node.name.lower()](*sides)


@converts("ADD", "SUB")
def _add(node: Node) -> Expr:
    combine = op.add if node.name == "ADD" else op.subtract
    if not node.output.is_quantized:
        return activated(node, combine(*node.exprs))
    if shifts := _power_of_two_shifts(node):
        total = combine(*map(fixed_point.halved, (node[0].centred(), node[1].centred()), shifts))
        return packed(total, node.output, bounds(node))
    headroom = 15 if node.output.dtype == "int16" else 20
    x, y, common = _at_common_scale(node, headroom)
    return requantized(node, combine(x, y), common / 2**headroom / node.output.unit)


def _power_of_two_shifts(node: Node) -> list[int]:
    """For the int16 kernel that only shifts, if the model asks for it and its scales allow it."""
    if node.output.dtype != "int16" or not node.options["pot_scale_int16"]:
        return []
    out, *given = (math.log2(t.scale) for t in (node.output, node[0].tensor, node[1].tensor))
    are_whole = all(abs(each - round(each)) < 1e-3 for each in (out, *given))
    return [round(out) - round(each) for each in given] if are_whole else []


@converts("SQUARED_DIFFERENCE")
def _squared_difference(node: Node) -> Expr:
    if not node.output.is_quantized:
        return op.square(op.subtract(*node.exprs))
    headroom = 0 if node.output.dtype == "int16" else 7
    x, y, common = _at_common_scale(node, headroom)
    return requantized(node, op.square(x - y), common**2 / 4**headroom / node.output.unit)


@converts("MUL")
def _mul(node: Node) -> Expr:
    x, y = node[0], node[1]
    if not node.output.is_quantized:
        return activated(node, x.expr * y.expr)
    if x.tensor.dtype == "int16" != node.output.dtype:
        # This kernel takes all three tensors for fractions of 1, whatever their scales.
        fraction = fixed_point.product(x.expr.astype("int32"), y.expr.astype("int32"), 16)
        return packed(fixed_point.halved(fraction, 8), node.output, bounds(node))
    factor = x.tensor.unit * y.tensor.unit / node.output.unit
    return requantized(node, x.centred() * y.centred(), factor)


@converts("DIV")
def _div(node: Node) -> Expr:
    if not node.output.is_quantized:
        return activated(node, op.divide(*node.exprs))
    x, y = node[0].centred("int64"), node[1].centred("int64")
    x, y = op.where(y < 0, -x, x), abs(y)
    inverse, halvings = fixed_point.reciprocal(op.maximum(y, 1), 31)
    headroom = fixed_point.leading_zeros(op.where(x < 0, ~x, x) * 2 + 1)
    factor = Multiplier.of(node[0].tensor.unit / (node[1].tensor.unit * node.output.unit))
    quotient = fixed_point.product(x << headroom, inverse)
    shift = factor.shift - halvings - headroom
    steps = fixed_point.times_multiplier(quotient, factor.significand, shift)
    return packed(steps, node.output, bounds(node))


def requantized(node: Node, total: Expr, *factors: float | np.floating) -> Expr:
    """An accumulator times `factors`, through the node's fused activation, as its output."""
    limits = bounds(node)
    least = fixed_point.quantized_bounds(node.output, limits)[0]
    steps = rescaled(total, *factors, only_positive_matter=least >= node.output.zero_point)
    return packed(steps, node.output, limits)


def _at_common_scale(node: Node, headroom: int) -> tuple[Expr, Expr, float]:
    """Both inputs in units of the returned scale over `2^headroom`."""
    common = 2 * float(max(node[0].tensor.scale, node[1].tensor.scale))
    x, y = (_scaled(each, headroom, each.tensor.unit / common) for each in (node[0], node[1]))
    return x, y, common


def _scaled(x: Operand, headroom: int, factor: float | np.floating) -> Expr:
    if factor == 0.5 and headroom:
        return x.centred() << (headroom - 1)
    return rescaled(x.centred() << headroom, factor)
