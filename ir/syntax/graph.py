"""The expression graph that the parser and the builder produce.

Each node mirrors the IR node of the same name, with terms where that has atoms and blocks. A term
may have several parents; it is still evaluated once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs

from twinvm.base.source import Span
from twinvm.ir.attributes import Attributes
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.nodes import Constant, Constructor, DataType, Global, Node, Pattern, Var
from twinvm.ir.operator import Operator
from twinvm.ir.types import Hole, Type


@attrs.frozen(eq=False, repr=False)
class Compound(Node):
    """A term that computes something."""


Term: TypeAlias = Var | Constant | Global | Compound
DataTypes: TypeAlias = Mapping[str, DataType]
Expander: TypeAlias = Callable[[tuple[Var | Constant, ...], DataTypes], Term]


@attrs.frozen(eq=False, repr=False)
class OpCall(Compound):
    operator: Operator
    args: tuple[Term, ...]
    attributes: Attributes
    """As `Operator.bind` returns them."""


@attrs.frozen(eq=False, repr=False)
class Call(Compound):
    callee: Term
    args: tuple[Term, ...]


@attrs.frozen(eq=False, repr=False)
class MakeTuple(Compound):
    fields: tuple[Term, ...]


@attrs.frozen(eq=False, repr=False)
class Project(Compound):
    value: Term
    index: int


@attrs.frozen(eq=False, repr=False)
class Construct(Compound):
    constructor: Constructor
    fields: tuple[Term, ...]


@attrs.frozen(eq=False, repr=False)
class Ascribe(Compound):
    value: Term
    type: Type


@attrs.frozen(eq=False, repr=False)
class Let(Compound):
    """Evaluate `value`, used or not, and then `body`. A `Function` may mention its own `var`."""

    var: Var
    value: Term
    body: Term


@attrs.frozen(eq=False, repr=False)
class Function(Compound):
    params: tuple[Var, ...]
    body: Term
    result_type: Type = attrs.field(factory=Hole)
    type_params: tuple[str, ...] = ()
    attributes: Attributes = attrs.field(factory=dict)


@attrs.frozen(eq=False, repr=False)
class If(Compound):
    condition: Term
    then: Term
    otherwise: Term


@attrs.frozen(eq=False, repr=False)
class Match(Compound):
    subject: Term
    clauses: tuple[tuple[Pattern, Term], ...]
    partial: bool = False


@attrs.frozen(eq=False, repr=False)
class Size(Compound):
    size: Dim


@attrs.frozen(eq=False, repr=False)
class Overloaded(Compound):
    args: tuple[Term, ...]
    spelling: tuple[str | int | DimExpr, ...]
    expand: Expander


def operands(term: Compound) -> tuple[Term, ...]:
    """The terms evaluated in the same scope as `term`, in order."""
    match term:
        case OpCall(_, parts) | MakeTuple(parts) | Construct(_, parts) | Overloaded(parts):
            return parts
        case Let(_, value, body):
            return value, body
        case Call(callee, args):
            return (callee, *args)
        case Project(first) | Ascribe(first) | If(first) | Match(first):
            return (first,)
    return ()


def bodies(term: Compound) -> tuple[Term, ...]:
    """The terms that each open a scope of their own."""
    match term:
        case Function(_, body):
            return (body,)
        case If(_, then, otherwise):
            return then, otherwise
        case Match(_, clauses):
            return tuple(body for _, body in clauses)
    return ()


def parts(term: Term) -> tuple[Term, ...]:
    return operands(term) + bodies(term) if isinstance(term, Compound) else ()


def with_parts(term: Term, new: Sequence[Term]) -> Term:
    """`term` with others in place of its `parts`."""
    match term:
        case OpCall() | Overloaded():
            return attrs.evolve(term, args=tuple(new))
        case MakeTuple() | Construct():
            return attrs.evolve(term, fields=tuple(new))
        case Project() | Ascribe():
            return attrs.evolve(term, value=new[0])
        case Let():
            return attrs.evolve(term, value=new[0], body=new[1])
        case Call():
            return Call(new[0], tuple(new[1:]), span=term.span)
        case Function():
            return attrs.evolve(term, body=new[0])
        case If():
            return If(*new, span=term.span)
        case Match(_, clauses):
            patterns = (pattern for pattern, _ in clauses)
            paired = tuple(zip(patterns, new[1:], strict=True))
            return attrs.evolve(term, subject=new[0], clauses=paired)
    return term


def as_function(arity: int, apply: Callable[[tuple[Term, ...]], Term], span: Span) -> Function:
    """A constructor or an operator as a function value."""
    params = tuple(Var("x", span=span) for _ in range(arity))
    return Function(params, apply(params), span=span)


def list_of(items: Sequence[Term], cons: Constructor, nil: Constructor, span: Span) -> Term:
    rest: Term = Construct(nil, (), span=span)
    for item in reversed(items):
        rest = Construct(cons, (item, rest), span=span)
    return rest
