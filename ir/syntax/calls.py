"""What the constructions of this package share: calls of operators, and how syntax is spelled."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy.typing as npt

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir.dims import DimExpr
from twinvm.ir.dtypes import DType
from twinvm.ir.nodes import Constant, Global, Node, Var
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.rounding import converted
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term
from twinvm.ir.types import PRELUDE, TensorType, Type

Operand: TypeAlias = Var | Constant
"""What an `Overloaded` is expanded on. It has its type."""

Piece: TypeAlias = str | DimExpr | Term


def operation(name: str, span: Span, /, *args: Term, **attributes: object) -> graph.OpCall:
    operator = find_operator(name, span)
    return graph.OpCall(operator, args, operator.bind(attributes, span), span=span)


def prelude_call(name: str, span: Span, *args: Term) -> Term:
    return graph.Call(Global(PRELUDE + name, span=span), args, span=span)


def constant(value: npt.ArrayLike, dtype: DType, span: Span) -> Constant:
    array = converted(value, dtype)
    array.flags.writeable = False
    return Constant(array, span=span)


def short_circuit(symbol: str, left: Term, right: Term, span: Span) -> Term:
    """`left && right`, or `left || right`."""
    decided = constant(symbol == "||", "bool", span)
    branches = (decided, right) if symbol == "||" else (right, decided)
    result = Var("", TensorType((), "bool"), span=span)
    return graph.Let(
        result, graph.If(left, *branches, span=span.of_form(symbol)), result, span=span
    )


def required(
    value: Term, fits: Callable[[Type], bool], need: str, span: Span, advice: str | None = None
) -> Term:
    """`value`, if its type `fits`. The error is then about the syntax, and not its expansion."""

    def expand(operands: tuple[Operand, ...], _: graph.DataTypes) -> Term:
        if not fits(operands[0].type):
            raise TypeCheckError(f"{need}, found {operands[0].type}", span, advice)
        return operands[0]

    return overloaded([value], expand, span)


def chained_operand(value: Term, span: Span) -> Term:
    """The `c` of `a < b < c`, which compares a bool with it."""

    def is_bool(type_: Type) -> bool:
        return isinstance(type_, TensorType) and type_.dtype == "bool"

    need = "comparisons do not chain, so this one needs a bool on its right"
    return required(value, is_bool, need, span, "write `a < b && b < c`, or `(a < b) & (b < c)`")


def overloaded(pieces: Iterable[Piece], expand: graph.Expander, span: Span) -> graph.Overloaded:
    """The syntax that `pieces` spell. The terms among them are its operands."""
    args: list[Term] = []
    spelling: list[str | int | DimExpr] = []
    for piece in pieces:
        if isinstance(piece, Node):
            spelling.append(len(args))
            args.append(piece)
        else:
            spelling.append(piece)
    return graph.Overloaded(tuple(args), tuple(spelling), expand, span=span)


def separated(parts: Iterable[Iterable[Piece]], separator: str = ", ") -> Iterator[Piece]:
    for index, part in enumerate(parts):
        if index:
            yield separator
        yield from part


def spelled(value: object) -> list[Piece]:
    """An attribute's value, which may hold terms."""
    if isinstance(value, tuple | list):
        return ["[", *separated(map(spelled, value)), "]"]
    if isinstance(value, DimExpr | Var | Constant | Global | graph.Compound):
        return [value]
    return [json.dumps(value) if isinstance(value, str) else str(value)]
