"""The nodes of a program, in A-normal form.

A body is a flat `Block` of bindings, run in order. Every operand is an `Atom`, so only `if`,
`match` and `fn` nest. Nodes compare by identity; each `Var` is bound in exactly one place, and its
name is only a hint for printing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeAlias

import attrs

from twinvm.base.errors import RunError
from twinvm.base.search import reachable
from twinvm.base.source import NOWHERE, Span
from twinvm.ir.attributes import Attributes
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.ir.operator import Operator
from twinvm.ir.primitives.primitive import Primitive
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    Hole,
    TensorType,
    Type,
    TypeParam,
    components,
    instantiate,
)


@attrs.frozen(eq=False)
class Node:
    span: Span = attrs.field(default=NOWHERE, kw_only=True, repr=False)


@attrs.frozen(eq=False)
class Expr(Node):
    """What a binding computes."""

    has_effect: ClassVar[bool] = False
    """Whether it may fail, never end or be seen from outside, whatever its blocks may do."""


@attrs.frozen(eq=False)
class Var(Expr):
    """A local variable. Temporaries have an empty name."""

    name: str
    type: Type = attrs.field(factory=Hole)


@attrs.frozen(eq=False)
class Constant(Expr):
    """A C-contiguous array in native byte order, which nothing may write to."""

    value: Array

    @property
    def type(self) -> TensorType:
        return TensorType(self.value.shape, dtype_of(self.value))


@attrs.frozen(eq=False)
class Global(Expr):
    """One mention of a module's function. The span is the mention's."""

    name: str
    type: Type = attrs.field(factory=Hole)


@attrs.frozen(eq=False)
class Instance(Expr):
    """A polymorphic function at particular types. Inference wraps every mention of one in this."""

    function: Var | Global
    type_args: tuple[Type, ...]
    type: Type


Atom: TypeAlias = Var | Constant | Global | Instance


@attrs.frozen(eq=False)
class Binding:
    """`let var = value`. If `value` is a `Function`, `var` is in scope inside it too."""

    var: Var
    value: Expr


@attrs.frozen(eq=False, repr=False)
class Block:
    """A scope for variables and symbols."""

    bindings: tuple[Binding, ...]
    result: Atom

    @property
    def tail(self) -> Binding | None:
        """The binding in tail position: the last, if it is the result."""
        is_result = self.bindings and self.bindings[-1].var is self.result
        return self.bindings[-1] if is_result else None


@attrs.frozen(eq=False)
class Function(Expr):
    """A global function or a closure.

    `dim_params` are the symbols that the parameters' types introduce, and callers pass their
    values. Only globals have any; a closure sees the symbols in scope where it is made.
    """

    params: tuple[Var, ...]
    body: Block
    result_type: Type = attrs.field(factory=Hole)
    type_params: tuple[str, ...] = ()
    dim_params: tuple[str, ...] = ()
    attributes: Attributes = attrs.field(factory=dict)

    @property
    def type(self) -> FunctionType:
        return FunctionType(tuple(param.type for param in self.params), self.result_type)


@attrs.frozen(eq=False)
class Call(Expr):
    """A call. A global with `dim_params` is only ever called directly, with `dim_args` for them."""

    has_effect = True

    callee: Atom
    args: tuple[Atom, ...]
    dim_args: tuple[Dim, ...] = ()
    once: bool = attrs.field(default=False, kw_only=True)
    """Allows an engine to reuse what the same function gave for the same last argument, within the
    outermost call so marked. Checks of data types are, so that shared parts are checked once."""


@attrs.frozen(eq=False)
class OpCall(Expr):
    """An operator, with every attribute present as `Operator.bind` returns them."""

    has_effect = True

    operator: Operator
    args: tuple[Atom, ...]
    attributes: Attributes


@attrs.frozen(eq=False)
class MakeTuple(Expr):
    fields: tuple[Atom, ...]


@attrs.frozen(eq=False)
class Project(Expr):
    value: Atom
    index: int


@attrs.frozen
class Constructor:
    """Alternative number `tag` of the data type `adt`. Its fields may use the type's parameters."""

    name: str
    adt: str
    tag: int
    fields: tuple[Type, ...]
    field_names: tuple[str, ...] = ()
    """Only a record's constructor has them."""


@attrs.frozen
class DataType:
    name: str
    type_params: tuple[str, ...]
    constructors: tuple[Constructor, ...]
    span: Span = attrs.field(default=NOWHERE, eq=False, repr=False)


def field_types(
    data_types: Mapping[str, DataType], constructor: Constructor, adt: AdtType
) -> tuple[Type, ...]:
    """The types of a constructor's fields in a value of type `adt`."""
    args = dict(zip(data_types[adt.name].type_params, adt.args, strict=True))
    return tuple(instantiate(field, args) for field in constructor.fields)


def types_inside(data_types: Mapping[str, DataType], type_: Type) -> list[Type]:
    """`type_`, its parts, and the fields of the data types that it leads to, as declared.

    A type argument that no field holds is not among them.
    """
    unheld: set[tuple[str, str]] = set()

    def parts(whole: Type) -> Sequence[Type]:
        if not isinstance(whole, AdtType):
            return components(whole)
        args = zip(data_types[whole.name].type_params, whole.args, strict=True)
        return [arg for param, arg in args if (whole.name, param) not in unheld]

    def fields(whole: Type) -> list[Type]:
        constructors = data_types[whole.name].constructors if isinstance(whole, AdtType) else ()
        return [field for each in constructors for field in each.fields]

    while True:
        found = reachable([type_], lambda whole: [*parts(whole), *fields(whole)])
        more = {
            (adt.name, param)
            for adt in found
            if isinstance(adt, AdtType)
            for param in data_types[adt.name].type_params
            if TypeParam(param) not in reachable(fields(adt), parts)
        }
        if more <= unheld:
            return found
        unheld |= more


def holds_function(data_types: Mapping[str, DataType], type_: Type) -> bool:
    return any(isinstance(part, FunctionType) for part in types_inside(data_types, type_))


@attrs.frozen(eq=False)
class Construct(Expr):
    constructor: Constructor
    fields: tuple[Atom, ...]


@attrs.frozen(eq=False)
class If(Expr):
    condition: Atom
    then: Block
    otherwise: Block


@attrs.frozen(eq=False)
class Wildcard(Node):
    pass


@attrs.frozen(eq=False)
class TuplePattern(Node):
    fields: tuple[Pattern, ...]


@attrs.frozen(eq=False)
class ConstructorPattern(Node):
    constructor: Constructor
    fields: tuple[Pattern, ...]


Pattern: TypeAlias = Wildcard | Var | TuplePattern | ConstructorPattern


@attrs.frozen(eq=False)
class Clause:
    pattern: Pattern
    body: Block


@attrs.frozen(eq=False)
class Match(Expr):
    """The first clause that fits. A `partial` match raises `MatchError` if none does."""

    subject: Atom
    clauses: tuple[Clause, ...]
    partial: bool = False

    @property
    def failure(self) -> str:
        return self.span.failure or "no clause of this `match?` fits the value"


@attrs.frozen(eq=False)
class Ascribe(Expr):
    """`value`, seen at `type`, or a `ShapeError` if its shape differs.

    This is the one way from `?` to a known size. It looks into tuples but no deeper. Each symbol in
    `binds` takes its value from the first dimension that is just that symbol, and stays in scope to
    the end of the block; then every other dimension but `?` is compared.
    """

    value: Atom
    type: Type
    binds: tuple[str, ...] = ()


# The nodes below are only in unchecked programs. Inference replaces them with those above.


@attrs.frozen(eq=False)
class Literal(Constant):
    """A number with no suffix, which takes the dtype that its context needs."""

    digits: str
    overflows: bool = False
    """Whether `value`, which has the default dtype, could only hold the nearest bound."""


@attrs.frozen(eq=False)
class Size(Expr):
    """A dimension as a scalar, which takes its dtype as an integer literal does."""

    size: Dim
    type: Type = attrs.field(default=TensorType((), "int32"))


@attrs.frozen(eq=False)
class Overloaded(Expr):
    """Syntax whose meaning depends on the types of `args`."""

    args: tuple[Atom, ...]
    spelling: tuple[str | int | DimExpr, ...]
    """The text that reads as this, with an index for each of `args`."""
    expand: Callable[[tuple[Var | Constant, ...], Mapping[str, DataType]], Node]
    """From the operands, with their types, to a term of `syntax.graph`, or a `TypeCheckError`.

    It is called again if a type changes. A `Hole` may remain only in a data type or a function.
    """


# The nodes below come only from expansions and transforms; program text cannot spell them.

Message: TypeAlias = tuple[str | Dim | Var | Constant, ...]
"""Text to join when a check fails. Dimensions and integer scalars print as their values."""


@attrs.frozen(eq=False)
class PrimCall(Expr):
    """A primitive, which cannot fail. `origin` names the operator that it is part of."""

    primitive: Primitive
    args: tuple[Atom, ...]
    attributes: Attributes
    origin: str = ""


@attrs.frozen(eq=False)
class Measure(Expr):
    """Bind `symbol`, to the end of the block, to an int64 scalar known not to be negative."""

    value: Atom
    symbol: str


@attrs.frozen(eq=False)
class Require(Expr):
    """Raise `ShapeError` unless at least one of `any_zero` is 0."""

    has_effect = True

    any_zero: tuple[Dim, ...]
    message: Message


@attrs.frozen(eq=False)
class Check(Expr):
    """Raise `error` unless the bool scalar `condition` holds."""

    has_effect = True

    condition: Atom
    error: type[RunError]
    message: Message


@attrs.frozen(eq=False)
class Fail(Expr):
    """Raise `error`. It ends its block, whose result it stands for, so it may have any type."""

    has_effect = True

    error: type[RunError]
    message: Message


def tensor_type(atom: Atom) -> TensorType:
    """The type of an atom that is known to be a tensor."""
    type_ = atom.type
    assert isinstance(type_, TensorType), type_
    return type_
