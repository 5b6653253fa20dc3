"""Calls as NumPy writes them, such as `arange(n)`, which Relay's operators do not take.

Each becomes calls of those operators. A call that the operator itself takes is left to it.
"""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import numpy as np

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT, INTEGER
from twinvm.ir.nodes import Node
from twinvm.ir.operator import Operator
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import (
    Operand,
    Piece,
    constant,
    operation,
    overloaded,
    separated,
    spelled,
)
from twinvm.ir.syntax.graph import DataTypes, Term
from twinvm.ir.syntax.members import Member
from twinvm.ir.types import TensorType

COMPUTED = {"clip": ("a_min", "a_max"), "roll": ("shift",)}
"""The attributes that may be terms."""


def numpy_call(
    operator: Operator, args: Sequence[Term], given: Mapping[str, Any], span: Span
) -> Term | None:
    """What the call means, or `None` if it is a plain call of `operator`."""
    match operator.name, args:
        case "arange", [graph.Size(size)] if not given:
            return _count(size, span)
        case "arange", [_] | [_, _]:
            return _arange(args, operator.bind(given, span)["dtype"], span)
        case "variance", [x]:
            bound = operator.bind(given, span)
            axes = {name: bound[name] for name in ("axis", "exclude")}
            mean = operation("mean", span, x, keepdims=True, **axes)
            return graph.OpCall(operator, (x, mean), bound, span=span)
        case "clip", [x] if any(map(_is_not_number, given.values())):
            operator.bind({k: 0 if _is_not_number(v) else v for k, v in given.items()}, span)
            return _clip(x, given, span)
        case "roll", [x] if isinstance(given.get("shift"), Node):
            axis = operator.bind({**given, "shift": 0}, span)["axis"]
            return _roll(x, given["shift"], axis, span)
    return None


def _count(size: Dim | Term, span: Span) -> Term:
    """The int32 numbers below `size`. A dimension stays in the result's type."""
    if isinstance(size, int | dims.DimExpr):
        return operation("iota", span, shape=[dims.maximum(size, 0)])
    return _arange([size], "int32", span)


def _arange(bounds: Sequence[Term], dtype: str | None, span: Span) -> Term:
    def expand(operands: tuple[Operand, ...], _: DataTypes) -> Term:
        found = [each.type.dtype for each in operands if isinstance(each.type, TensorType)]
        widest = max(found, key=lambda d: (d in FLOAT, np.dtype(d).itemsize), default="int32")
        zero, one = (constant(k, widest, span) for k in (0, 1))
        first, limit = operands if len(operands) == 2 else (zero, *operands)
        return operation("arange", span, first, limit, one, dtype=dtype or widest)

    parts: list[list[Piece]] = [[each] for each in bounds]
    parts.append(["dtype=", *spelled(dtype)])
    return overloaded(["arange(", *separated(parts), ")"], expand, span)


def _is_not_number(bound: object) -> bool:
    return bound is None or isinstance(bound, Node | dims.DimExpr)


def _clip(x: Term, bounds: Mapping[str, Any], span: Span) -> Term:
    for name, limiter in (("a_min", "maximum"), ("a_max", "minimum")):
        match bounds[name]:
            case None:
                pass
            case dims.DimExpr() as size:
                x = operation(limiter, span, x, graph.Size(size, span=span))
            case int() | float() as number:
                x = operation("clip", span, x, **{"a_min": -inf, "a_max": inf, name: number})
            case term:
                x = operation(limiter, span, x, term)
    return x


def _roll(x: Term, shift: Term, axis: int, span: Span) -> Term:
    def expand(operands: tuple[Operand, ...], _: DataTypes) -> Term:
        whole, by = operands
        if not isinstance(whole.type, TensorType):
            raise TypeCheckError(f"`roll` needs a tensor for `x`, found {whole.type}", span)
        if by.type not in [TensorType((), dtype) for dtype in INTEGER]:
            raise TypeCheckError(f"`roll` needs an integer scalar shift, found {by.type}", span)
        (size,) = Member("shape", axis, span).sizes(whole, whole.type)
        wide = [operation("cast", span, each, dtype="int64") for each in (_count(size, span), by)]
        sources = operation("subtract", span, *wide)
        return operation("take", span, whole, sources, axis=axis, mode="wrap")

    return overloaded(["roll(", x, ", ", shift, f", axis={axis})"], expand, span)
