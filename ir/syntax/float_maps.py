"""`map_floats(f, a, b)`, which calls `f` at each float tensor in values of any one structure."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir.dtypes import FLOAT
from twinvm.ir.nodes import Constructor, ConstructorPattern, Pattern, Var, field_types
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import Operand, overloaded, separated
from twinvm.ir.syntax.graph import DataTypes, Term
from twinvm.ir.types import AdtType, Hole, TensorType, TupleType, Type, TypeParam

MAP_FLOATS = "map_floats"
_UNLIKE = f"`{MAP_FLOATS}` needs values with the same constructors, such as lists of one length"
_MOST_PARTS = 10_000

_Types: TypeAlias = tuple[Type, ...]
_Walkers: TypeAlias = Mapping[_Types, Var]
"""The local functions in scope that map over values of data types."""


def map_floats(args: Sequence[Term], span: Span) -> Term:
    if len(args) < 2:
        message = f"`{MAP_FLOATS}` takes a function and at least one value"
        raise TypeCheckError(
            message, span, f"write `{MAP_FLOATS}(fn (%a, %b) {{ %a + %b }}, x, y)`"
        )
    pieces = [f"{MAP_FLOATS}(", *separated([arg] for arg in args), ")"]
    return overloaded(pieces, FloatMap(span), span)


@attrs.frozen
class FloatMap:
    """Inference keeps its first operand generic, as each tensor may be of another type."""

    span: Span

    def __call__(self, operands: tuple[Operand, ...], data_types: DataTypes) -> Term:
        function, *values = operands
        span = self.span.of_form(MAP_FLOATS).failing_with(_UNLIKE)
        mapper = _Mapper(function, data_types, span)
        return mapper.mapped(values, tuple(each.type for each in values), {})


@attrs.define
class _Mapper:
    function: Term
    data_types: DataTypes
    span: Span
    _parts: int = 0

    def mapped(self, values: Sequence[Term], types: _Types, walkers: _Walkers) -> Term:
        self._check(types)
        match first := types[0]:
            case _ if any(isinstance(each, Hole) for each in types):
                pass  # An item of a list that is always empty.
            case TensorType() if first.dtype in FLOAT:
                return graph.Call(self.function, tuple(values), span=self.span)
            case TupleType(fields):
                places = range(len(fields))
                rows = [[graph.Project(each, k, span=self.span) for k in places] for each in values]
                row_types = [each.fields for each in types if isinstance(each, TupleType)]
                return graph.MakeTuple(self._fields(rows, row_types, walkers), span=self.span)
            case AdtType(name):
                return self._walk(values, name, types, walkers)
        return values[0]

    def _check(self, types: _Types) -> None:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            message = f"`{MAP_FLOATS}` takes types of at most {_MOST_PARTS:,} parts"
            raise TypeCheckError(message, self.span, "keep like parts in a `List`")
        if isinstance(types[0], TypeParam):
            message = f"`{MAP_FLOATS}` cannot look into a value of any type, `{types[0]}`"
            advice = "leave the parameter's type out, so that each call gives it"
            raise TypeCheckError(message, self.span, advice)
        for other in types[1:]:
            if len({_form(types[0]), _form(other)} - {Hole}) > 1:
                message = f"`{MAP_FLOATS}` needs values of one structure"
                raise TypeCheckError(f"{message}, found {types[0]} and {other}", self.span)

    def _fields(
        self, rows: Sequence[Sequence[Term]], row_types: Sequence[_Types], walkers: _Walkers
    ) -> tuple[Term, ...]:
        columns = zip(zip(*rows, strict=True), zip(*row_types, strict=True), strict=True)
        return tuple(self.mapped(values, types, walkers) for values, types in columns)

    def _walk(self, values: Sequence[Term], name: str, types: _Types, walkers: _Walkers) -> Term:
        span, walker = self.span, walkers.get(types) or Var("walk", span=self.span)
        call = graph.Call(walker, tuple(values), span=span)
        if types in walkers:
            return call
        walkers, params = {**walkers, types: walker}, tuple(Var("x", span=span) for _ in types)
        constructors = self.data_types[name].constructors
        clauses = tuple(self._clause(each, params, types, walkers) for each in constructors)
        function = graph.Function(params, graph.Match(params[0], clauses, span=span), span=span)
        return graph.Let(walker, function, call, span=span)

    def _clause(
        self, constructor: Constructor, values: Sequence[Term], types: _Types, walkers: _Walkers
    ) -> tuple[Pattern, Term]:
        """The run fails unless the other values have the constructor of the first."""
        span, adts = self.span, [each for each in types if isinstance(each, AdtType)]
        rows = [tuple(Var("", span=span) for _ in constructor.fields) for _ in values]
        row_types = [field_types(self.data_types, constructor, each) for each in adts]
        body: Term = graph.Construct(constructor, self._fields(rows, row_types, walkers), span=span)
        first, *others = (ConstructorPattern(constructor, row, span=span) for row in rows)
        for value, pattern in zip(values[1:], others, strict=True):
            body = graph.Match(value, ((pattern, body),), partial=True, span=span)
        return first, body


def _form(type_: Type) -> object:
    if isinstance(type_, TupleType):
        return len(type_.fields)
    return type_.name if isinstance(type_, AdtType) else type(type_)
