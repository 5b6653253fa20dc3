"""`concatenate` and `stack` of a `List`. The operators themselves take tuples."""

from functools import cache

from twinvm.base.source import Span
from twinvm.ir.attributes import Attributes
from twinvm.ir.operator import Operator
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import Operand, operation, overloaded, prelude_call
from twinvm.ir.syntax.graph import DataTypes, Term
from twinvm.ir.types import LIST, MAX_RANK, AdtType

JOINS = ("concatenate", "stack")


def joining_call(operator: Operator, parts: Term, attributes: Attributes, span: Span) -> Term:
    def call(given: Term) -> Term:
        return graph.OpCall(operator, (given,), attributes, span=span)

    def expand(operands: tuple[Operand, ...], _: DataTypes) -> Term:
        (given,) = operands
        if isinstance(given.type, AdtType) and given.type.name == LIST:
            return _joined(operator.name, given, attributes["axis"], span)
        return call(given)

    if written := parts.fields if isinstance(parts, graph.MakeTuple) else _written_items(parts):
        return call(_as_tensors(written, parts.span))
    if isinstance(parts, graph.MakeTuple | graph.OpCall):
        return call(parts)
    return overloaded([f"{operator.name}(", parts, f", axis={attributes['axis']})"], expand, span)


def _written_items(term: Term) -> tuple[Term, ...]:
    """The items of `[a, b]`. As a tuple's fields they each keep their own sizes."""
    items: list[Term] = []
    while isinstance(term, graph.Construct) and term.constructor.adt == LIST:
        if len(term.fields) != len(term.constructor.fields):
            break
        if not term.fields:
            return tuple(items)
        item, term = term.fields
        items.append(item)
    return ()


def _as_tensors(parts: tuple[Term, ...], span: Span) -> Term:
    """A tuple of `parts`. As in NumPy, one that is written `[a, b]` is the stack of its items."""

    @cache  # Graph bindings may share a list.
    def tensor(part: Term, rank_left: int) -> Term:
        if not rank_left or not (items := _written_items(part)):
            return part
        rows = tuple([tensor(item, rank_left - 1) for item in items])
        return operation("stack", part.span, graph.MakeTuple(rows, span=span))

    return graph.MakeTuple(tuple([tensor(part, MAX_RANK) for part in parts]), span=span)


def _joined(name: str, items: Term, axis: int, span: Span) -> Term:
    """Joining neighbours copies each element log2(n) times, where a fold would copy it n times."""
    span = span.of_form(name)

    def join(pair: tuple[Term, ...]) -> Term:
        return operation("concatenate", span, graph.MakeTuple(pair, span=span), axis=axis)

    def widen(item: tuple[Term, ...]) -> Term:
        return operation("expand_dims", span, *item, axis=axis)

    if name == "stack":
        items = prelude_call("map", span, graph.as_function(1, widen, span), items)
    return prelude_call("fold_pairs", span, graph.as_function(2, join, span), items)
