"""Patterns that cannot fail, as `let` and parameters take them. They become plain bindings."""

from typing import TypeAlias

from twinvm.base.naming import unused_name
from twinvm.ir.nodes import ConstructorPattern, Pattern, TuplePattern, Var
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term
from twinvm.ir.types import Hole, TupleType, Type
from twinvm.ir.walk import pattern_vars

Step: TypeAlias = tuple[Var, Term]
"""`let var = term;`."""


def chained(steps: list[Step], result: Term) -> Term:
    for var, value in reversed(steps):
        result = graph.Let(var, value, result, span=var.span)
    return result


def unpacked(pattern: Pattern, value: Term) -> list[Step]:
    """The steps that evaluate `value` and bind the variables of `pattern` to its parts.

    A `match` around the rest of the block would do too, but blocks can nest only so deep.
    """
    span = pattern.span
    if isinstance(pattern, Var):
        return [(pattern, value)]
    if isinstance(pattern, ConstructorPattern):
        fields = tuple(Var("", span=span) for _ in pattern.fields)
        clause = ConstructorPattern(pattern.constructor, fields, span=span)
        value = graph.Match(value, ((clause, graph.MakeTuple(fields, span=span)),), span=span)
    elif not isinstance(pattern, TuplePattern):
        return [(Var("", span=span), value)]
    whole = Var("", TupleType(tuple(Hole() for _ in pattern.fields)), span=span)
    steps: list[Step] = [(whole, value)]
    for index, field in enumerate(pattern.fields):
        if isinstance(field, Var | TuplePattern | ConstructorPattern):
            steps += unpacked(field, graph.Project(whole, index, span=field.span))
    return steps


def as_parameter(pattern: Pattern, type_: Type, taken: set[str]) -> Var:
    """The parameter to be `unpacked` by `pattern`. Python's callers know it as `a_b`."""
    name = unused_name("_".join(var.name for var in pattern_vars(pattern)) or "_", taken)
    taken.add(name)
    return Var(name, _stated_type(pattern) if isinstance(type_, Hole) else type_, span=pattern.span)


def _stated_type(pattern: Pattern) -> Type:
    if isinstance(pattern, TuplePattern):
        return TupleType(tuple(map(_stated_type, pattern.fields)))
    return pattern.type if isinstance(pattern, Var) else Hole()
