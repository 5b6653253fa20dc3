"""Writes typed code that program text could spell."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, TypeAlias

import attrs

from twinvm.base.source import Span
from twinvm.ir import dims, nodes, walk
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.inference.operators import operator_type
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Var, tensor_type
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.subtyping import Fit, Subtyping
from twinvm.ir.syntax.calls import constant
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    dims_in,
    erased,
    has_open_size,
    map_dims,
)


@attrs.define
class Code:
    """A block being written. What is added to it gets the current `span`."""

    additions: Additions
    span: Span
    bindings: list[Binding] = attrs.field(factory=list)
    definitions: dict[Atom, Expr] = attrs.field(factory=dict)
    steady: Container[Atom] = ()
    """In a loop, what is the same on every turn, and so may be transposed ahead of it."""
    _known: ChainMap[Hashable, Atom] = attrs.field(factory=ChainMap)

    def nested(self) -> Code:
        return attrs.evolve(self, bindings=[], known=self._known.new_child())

    def block(self, result: Atom) -> Block:
        return Block(tuple(self.bindings), result)

    def var(self, type_: Type, name: str = "") -> Var:
        return Var(name, type_, span=self.span)

    def keep(self, var: Var, value: Expr) -> Var:
        self.bindings.append(Binding(var, value))
        self.definitions[var] = value
        return var

    def bind(self, value: Expr, type_: Type, name: str = "") -> Var:
        is_loose = isinstance(value, nodes.Construct) and has_open_size(type_)
        if is_loose or (isinstance(value, nodes.Call) and any(map(dims.is_large, dims_in(type_)))):
            name = name or "made"  # Only then does its text state a type that inference would not.
        return self.keep(self.var(type_, name), attrs.evolve(value, span=self.span))

    def put_off(self, tensor: Atom) -> None:
        """Move its operator and the reshapes after that to the end, if nothing else reads them."""
        moved, read, wanted = [], set[Atom](), tensor
        for place in reversed(range(len(self.bindings))):
            var, value = self.bindings[place].var, self.bindings[place].value
            if var is not wanted:
                read.update(walk.atoms_read(value))
                continue
            if var in read or not isinstance(value, nodes.OpCall):
                break
            moved.append(self.bindings.pop(place))
            if value.operator.name != "reshape":
                break
            wanted = value.args[0]
        self.bindings += reversed(moved)

    # Operators

    def op(self, name: str, /, *args: Atom, **attributes: Any) -> Var:
        operator = built_in_operators()[name]
        call = nodes.OpCall(operator, args, operator.bind(attributes, self.span), span=self.span)
        return self.keep(self.var(operator_type(call)), call)

    def number(self, value: float, dtype: DType) -> Atom:
        return constant(value, dtype, self.span)

    def zeros(self, type_: TensorType) -> Atom:
        if not type_.shape:
            return self.number(0, type_.dtype)
        return self.op("zeros", shape=type_.shape, dtype=type_.dtype)

    def reshape(self, x: Atom, shape: Sequence[Dim]) -> Atom:
        if tensor_type(x).shape == (shape := tuple(shape)):
            return x
        made = self.definitions.get(x)
        if isinstance(made, nodes.OpCall) and made.operator.name == "reshape":
            return self.reshape(made.args[0], shape)
        reshaped = self.op("reshape", x, newshape=shape, allowzero=0 in shape)
        return self.seen_as(reshaped, TensorType(shape, tensor_type(x).dtype))

    def transpose(self, x: Atom, axes: Sequence[int]) -> Atom:
        return x if list(axes) == sorted(axes) else self.op("transpose", x, axes=tuple(axes))

    # Sizes

    def seen_as(self, atom: Atom, type_: Type) -> Atom:
        """`atom` at exactly `type_`, whose sizes it must have when it runs."""
        if atom.type == type_:
            return atom
        fit = Subtyping(self.additions.types).fit(atom.type, type_)
        if fit is Fit.NEVER:  # Only a run that comes here may complain.
            atom = self.seen_as(atom, erased(atom.type))
        if fit is Fit.ALWAYS:
            return self.keep(self.var(type_), atom)
        return self.bind(nodes.Ascribe(atom, type_), type_)

    def conformed(self, atom: Atom, type_: Type) -> Atom:
        """`atom` at `type_`, or at a more exact one."""
        fits = Subtyping(self.additions.types).fit(atom.type, type_) is Fit.ALWAYS
        return atom if fits else self.seen_as(atom, type_)

    def opened(self, atom: Atom) -> Atom:
        """A tensor, or a tuple of them, with a symbol for each `?`."""
        if not has_open_size(atom.type):
            return atom
        if atom not in self._known:
            fresh = self.additions.fresh
            named = map_dims(atom.type, lambda d: dims.symbol(fresh()) if d == dims.ANY else d)
            self._known[atom] = self.bind(nodes.Ascribe(atom, named), named)
        return self._known[atom]

    def witness(self, size: Dim) -> Atom:
        """A tensor without elements, which carries `size`."""
        return self.zeros(witness_type(max(size, 0) if isinstance(size, int) else size))

    def symbol_for(self, size: Dim) -> Dim:
        """A new symbol that equals `size`, though no type shows it."""
        hidden = self.seen_as(self.witness(size), witness_type(dims.ANY))
        return tensor_type(self.opened(hidden)).shape[0]

    # Tuples, data types and functions

    def make_tuple(self, fields: Sequence[Atom]) -> Var:
        return self.bind(nodes.MakeTuple(tuple(fields)), TupleType(types_of(fields)))

    def bundle(self, atoms: Sequence[Atom]) -> Atom:
        """Several values as one, of their `bundle_type`."""
        return atoms[0] if len(atoms) == 1 else self.make_tuple(atoms)

    def unbundle(self, bundle: Atom, count: int) -> list[Atom]:
        return [bundle] if count == 1 else [self.field(bundle, k) for k in range(count)]

    def construct(self, adt: Type, tag: int, fields: Sequence[Atom]) -> Var:
        constructor, _ = self.additions.constructors(adt)[tag]
        return self.bind(nodes.Construct(constructor, tuple(fields)), adt)

    def clause(self, adt: Type, tag: int) -> tuple[nodes.ConstructorPattern, list[Var]]:
        """The pattern of a constructor, and the variables in it."""
        constructor, types = self.additions.constructors(adt)[tag]
        fields = list(map(self.var, types))
        return nodes.ConstructorPattern(constructor, tuple(fields), span=self.span), fields

    def field(self, whole: Atom, index: int) -> Atom:
        """Of a tuple, or of a data type with one constructor."""
        if isinstance(whole.type, AdtType):
            whole = self._unpacked(whole)
        if isinstance(made := self.definitions.get(whole), nodes.MakeTuple):
            return made.fields[index]
        assert isinstance(whole.type, TupleType)
        return self.bind(nodes.Project(whole, index), whole.type.fields[index])

    def _unpacked(self, record: Atom) -> Atom:
        if (key := (record, "fields")) not in self._known:
            (pattern, fields), arm = self.clause(record.type, 0), self.nested()
            clause = nodes.Clause(pattern, arm.block(arm.make_tuple(fields)))
            self._known[key] = self.bind(nodes.Match(record, (clause,)), clause.body.result.type)
        return self._known[key]

    def call(self, callee: Atom | str, args: Sequence[Atom], result: Type) -> Var:
        callee = nodes.Global(callee, span=self.span) if isinstance(callee, str) else callee
        return self.bind(nodes.Call(callee, tuple(args)), result)

    def closure(self, params: Sequence[Var], body: Block, result: Type, name: str = "") -> Var:
        function = nodes.Function(tuple(params), body, result)
        return self.bind(function, FunctionType(types_of(params), result), name)

    def walk(self, name: str, args: Sequence[Atom], result: Type, arm: Arm) -> Var:
        """Call a local function that has an `arm` for each constructor of its first argument.

        Where one of that name and type is in scope, as it is inside itself, it is used again.
        """
        signature = FunctionType(types_of(args), result)
        if (name, signature) not in self._known:
            walker = self._known[name, signature] = self.var(signature, name)
            body, (subject, *others), clauses = self.nested(), map(self.var, signature.params), []
            for constructor, _ in self.additions.constructors(subject.type):
                (pattern, fields), each = body.clause(subject.type, constructor.tag), body.nested()
                value = arm(constructor.tag, fields, others, each)
                clauses.append(nodes.Clause(pattern, each.block(value)))
            chosen = body.block(body.bind(nodes.Match(subject, tuple(clauses)), result))
            self.keep(walker, nodes.Function((subject, *others), chosen, result, span=self.span))
        return self.call(self._known[name, signature], args, result)


Arm: TypeAlias = Callable[[int, Sequence[Atom], Sequence[Atom], Code], Atom]
"""It takes a constructor's tag, its fields, and the other arguments."""


def types_of(atoms: Sequence[Atom]) -> tuple[Type, ...]:
    return tuple(atom.type for atom in atoms)


def bundle_type(types: Sequence[Type]) -> Type:
    return types[0] if len(types) == 1 else TupleType(tuple(types))


def witness_type(size: Dim) -> TensorType:
    return TensorType((size, 0), "bool")
