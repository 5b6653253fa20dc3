"""`value.name`: a field of a record, or one of the few attributes that tensors have."""

import attrs

from twinvm.base.errors import TypeCheckError, suggest
from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Atom, ConstructorPattern, Overloaded, Var, Wildcard
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import Operand, operation, overloaded
from twinvm.ir.syntax.graph import DataTypes, Term
from twinvm.ir.syntax.subscripts import subscript
from twinvm.ir.types import AdtType, TensorType, TupleType, Type, is_list

_OF_TENSORS = ("T", "shape", "size", "ndim")


@attrs.frozen
class Member:
    """Expands `.name`, or `.name[index]`: only so does a size in `.shape` stay a dimension."""

    name: str
    index: int | None
    span: Span

    def of(self, value: Term) -> graph.Overloaded:
        index = "" if self.index is None else f"[{self.index}]"
        return overloaded([value, f".{self.name}{index}"], self, self.span)

    def __call__(self, operands: tuple[Operand, ...], data_types: DataTypes) -> Term:
        (value,), span = operands, self.span
        if isinstance(value.type, TensorType) and self.name in _OF_TENSORS:
            return self._of_tensor(value, value.type)
        fields: tuple[str, ...] = ()
        if isinstance(value.type, AdtType):
            constructors = data_types[value.type.name].constructors
            fields = constructors[0].field_names if constructors else ()
        if self.name not in fields:
            message = f"a value of type {value.type} has no field `{self.name}`"
            raise TypeCheckError(message, span, _advice(self.name, value.type, fields))
        field = Var(self.name, span=span)
        parts = tuple(field if each == self.name else Wildcard() for each in fields)
        pattern = ConstructorPattern(constructors[0], parts, span=span)
        read = graph.Match(value, ((pattern, field),), span=span)
        return read if self.index is None else subscript(read, [self.index], span)

    def sizes(self, value: Operand, type_: TensorType) -> list[Dim | Term]:
        """What `.shape` holds, or just the entry of `.shape[index]`. A term measures each `?`."""
        if self.index is not None and not -type_.rank <= self.index < type_.rank:
            raise TypeCheckError(f"{type_} has no axis {self.index}", self.span)
        measured = operation("shape_of", self.span, value, dtype="int32")
        return [
            operation("subscript", self.span, measured, at=[axis])
            if type_.shape[axis] == dims.ANY
            else type_.shape[axis]
            for axis in (range(type_.rank) if self.index is None else [self.index])
        ]

    def _of_tensor(self, value: Operand, type_: TensorType) -> Term:
        span = self.span
        if self.name == "T":
            return operation("transpose", span, value)
        if self.name == "ndim":
            return graph.Size(type_.rank, span=span)
        if self.name == "size":
            if dims.ANY in type_.shape:
                return operation("ndarray_size", span, value, dtype="int32")
            return graph.Size(type_.size, span=span)
        sizes = tuple(
            graph.Size(each, span=span) if isinstance(each, int | dims.DimExpr) else each
            for each in self.sizes(value, type_)
        )
        return graph.MakeTuple(sizes, span=span) if self.index is None else sizes[0]


def size_again(value: Atom, axis: int, first: Var, span: Span) -> Overloaded:
    """One more use of `first`, which is `value.shape[axis]`. A known size adapts afresh.

    A `?` is not measured again, which would keep `value` alive and so from changing in place.
    """

    def expand(operands: tuple[Operand, ...], _: DataTypes) -> Term:
        type_ = operands[0].type
        shape = type_.shape if isinstance(type_, TensorType) else ()
        if -len(shape) <= axis < len(shape) and shape[axis] != dims.ANY:
            return graph.Size(shape[axis], span=span)
        return operands[1]

    return Overloaded((value, first), (1,), expand, span=span)


def _advice(name: str, type_: Type, fields: tuple[str, ...]) -> str | None:
    if fields:
        return suggest(name, fields) or f"its fields are: {', '.join(fields)}"
    if isinstance(type_, TupleType):
        return "a tuple's fields have numbers, as in `%t.0`"
    if is_list(type_):
        return "count a list's items with `@length(%xs)`"
    if isinstance(type_, AdtType):
        return "take it apart with `match`"
    return f"a tensor has {', '.join(f'`.{each}`' for each in _OF_TENSORS)} and `.at[...]`"
