"""`print(a, "b")`. The operator writes one tensor, so other values are taken apart by type."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir.nodes import Constructor, ConstructorPattern, Pattern, Var, Wildcard, field_types
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import Operand, overloaded, separated, spelled
from twinvm.ir.syntax.graph import DataTypes, Term
from twinvm.ir.syntax.patterns import chained
from twinvm.ir.types import LIST, AdtType, TensorType, TupleType, Type, TypeParam, display_name

Item: TypeAlias = str | Term
_Walkers: TypeAlias = Mapping[AdtType, Var]
"""The local functions in scope that print values of data types."""

_MOST_PARTS = 2000


def print_call(items: Sequence[Item], end: str, span: Span) -> Term:
    def expand(operands: tuple[Operand, ...], data_types: DataTypes) -> Term:
        writer, values = _Writer(data_types, span), iter(operands)

        def pieces(item: Item) -> list[Item]:
            if isinstance(item, str):
                return [item]
            value = next(values)
            return writer.pieces(value, value.type, {})

        return writer.written([*_between(" ", list(map(pieces, items))), end])

    parts = separated([*map(spelled, items), ["end=", *spelled(end)]])
    return overloaded(["print(", *parts, ")"], expand, span)


def _between(separator: str, parts: Sequence[list[Item]]) -> list[Item]:
    return [piece for part in parts for piece in (separator, *part)][1:]


@attrs.define
class _Writer:
    """Its pieces are strings to write, and terms that write something."""

    data_types: DataTypes
    span: Span
    _parts: int = 0

    def written(self, pieces: Sequence[Item]) -> Term:
        """Each string becomes the `end` of the `print` before it, if there is one."""
        steps: list[Term] = []
        for piece in pieces:
            if not isinstance(piece, str):
                steps.append(piece)
            elif steps and isinstance(last := steps[-1], graph.OpCall):
                steps[-1] = self._print(last.args, last.attributes["end"] + piece)
            else:
                steps.append(self._print((), piece))
        return chained([(Var("", span=self.span), step) for step in steps[:-1]], steps[-1])

    def pieces(self, value: Term, type_: Type, walkers: _Walkers) -> list[Item]:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            message = f"cannot print values whose types have more than {_MOST_PARTS:,} parts"
            raise TypeCheckError(message, self.span, "print some of their fields")
        match type_:
            case TensorType():
                return [self._print((value,), "")]
            case TupleType(types):
                fields = [graph.Project(value, k, span=self.span) for k in range(len(types))]
                return self._fields(fields, types, walkers, ",)" if len(types) == 1 else ")")
            case AdtType():
                return [self._walk(value, type_, walkers)]
            case TypeParam(name):
                message = f"cannot print a value that may be of any type, `{name}`"
                advice = "leave the parameter's type out, so that each call gives it"
                raise TypeCheckError(message, self.span, advice)
        return ["<function>"]  # Or an item of a list that is always empty.

    def _print(self, args: tuple[Term, ...], end: str) -> Term:
        return graph.OpCall(PRINT, args, {"end": end}, span=self.span)

    def _fields(
        self, fields: Sequence[Term], types: Sequence[Type], walkers: _Walkers, closing: str = ")"
    ) -> list[Item]:
        parts = [self.pieces(*pair, walkers) for pair in zip(fields, types, strict=True)]
        return ["(", *_between(", ", parts), closing]

    def _walk(self, value: Term, type_: AdtType, walkers: _Walkers) -> Term:
        span, walker = self.span, walkers.get(type_) or Var("show", span=self.span)
        call: Term = graph.Call(walker, (value,), span=span)
        if type_.name == LIST:
            call = self.written(["[", call, "]"])
        if type_ in walkers:
            return call
        walkers, whole = {**walkers, type_: walker}, Var("value", span=span)
        constructors = self.data_types[type_.name].constructors
        clauses = tuple(self._clause(each, type_, walkers) for each in constructors)
        function = graph.Function((whole,), graph.Match(whole, clauses, span=span), span=span)
        return graph.Let(walker, function, call, span=span)

    def _clause(
        self, constructor: Constructor, type_: AdtType, walkers: _Walkers
    ) -> tuple[Pattern, Term]:
        span, types = self.span, field_types(self.data_types, constructor, type_)
        fields = tuple(Var("", span=span) for _ in types)
        if type_.name != LIST:
            inside = self._fields(fields, types, walkers) if fields else []
            body = self.written([display_name(constructor.name), *inside])
        elif fields:
            item, rest = fields
            more = ConstructorPattern(constructor, (Wildcard(), Wildcard()), span=span)
            going_on = self.written([", ", graph.Call(walkers[type_], (rest,), span=span)])
            ends = ((more, going_on), (Wildcard(), graph.MakeTuple((), span=span)))
            after = graph.Match(rest, ends, span=span)
            body = self.written([*self.pieces(item, types[0], walkers), after])
        else:
            body = graph.MakeTuple((), span=span)
        return ConstructorPattern(constructor, fields, span=span), body
