"""Generic functions, which only their callers can type, and their copies at particular types."""

from collections.abc import Callable, Sequence
from itertools import count

import attrs

from twinvm.ir import dims, dtypes, nodes, walk
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.inference import sites
from twinvm.ir.inference.open_dtypes import SOME, OpenDType, map_dtypes, with_defaults
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Function, Var
from twinvm.ir.subtyping import same_form
from twinvm.ir.types import (
    Hole,
    TensorPattern,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    components,
    leaves,
    map_dims,
    map_leaves,
    type_symbols,
    with_components,
)


def is_generic(function: Function) -> bool:
    written = (leaf for param in function.params for leaf in leaves(param.type))
    return any(isinstance(leaf, Hole | TensorPattern) for leaf in written)


def comparable(type_: Type) -> Type:
    """`type_` with its open dtypes made alike, so that all calls with literals have one type."""
    return map_dtypes(type_, lambda d: SOME[d.default] if isinstance(d, OpenDType) else d)


def symbols_written(function: Function) -> set[str]:
    found: set[str] = set()

    def note(type_: Type) -> Type:
        patterns = [leaf for leaf in leaves(type_) if isinstance(leaf, TensorPattern)]
        sizes = [size for each in patterns if isinstance(each.shape, tuple) for size in each.shape]
        found.update(type_symbols(type_), dims.symbols_of(*sizes))
        return type_

    _Copier(note, lambda call: call, {}).function(function)
    return found


def with_own_symbols(function: Function, args: Sequence[Type], taken: set[str]) -> tuple[Type, ...]:
    """`args`, with a symbol named after its parameter for each size that is symbolic."""
    symbols: dict[Dim, Dim] = {}

    def renamed(param: Var, arg: Type) -> Type:
        names = (name for k in count() if (name := f"{param.name}_{k}") not in taken)

        def symbol(size: Dim) -> Dim:
            if isinstance(size, int) or size == dims.ANY:
                return size
            return symbols.setdefault(size, dims.symbol(next(names)))

        return map_dims(arg, symbol)

    return tuple(map(renamed, function.params, args))


def widened(old: Type, new: Type) -> Type:
    """`new`, with `?` for each size in which it differs from `old`."""
    if isinstance(old, TensorType) and isinstance(new, TensorType) and old.rank == new.rank:
        sizes = zip(old.shape, new.shape, strict=True)
        return TensorType(tuple(b if a == b else dims.ANY for a, b in sizes), new.dtype)
    if not same_form(old, new):
        return new
    return with_components(new, list(map(widened, components(old), components(new))))


def specialised(
    function: Function, call: nodes.Call, args: Sequence[Type], renamed: dict[Var, Var], fills: bool
) -> Function:
    """A copy of `function` with its type parameters read off `args`.

    If it `fills`, so are the types that its parameters leave out.
    """
    given = _Given(function.type_params)
    for index, (param, arg) in enumerate(zip(function.params, args, strict=True)):
        if not given.match(param.type, arg):
            raise sites.argument(call, index).mismatch(with_defaults(arg), param.type)
    for param, arg in zip(function.params, args, strict=True) if fills else ():
        type_ = _filled(given.applied(param.type), arg)
        renamed[param] = Var(param.name, type_, span=param.span)
    copy = _Copier(given.applied, given.with_attributes, renamed).function(function)
    # A polymorphic caller's own type parameters are still to be chosen.
    inherited = (leaf for param in copy.params for leaf in leaves(param.type))
    names = dict.fromkeys(leaf.name for leaf in inherited if isinstance(leaf, TypeParam))
    return attrs.evolve(copy, type_params=tuple(names))


def copied(function: Function, params: Sequence[Var]) -> Function:
    """`function` with these parameters, and with new variables inside."""
    renamed = dict(zip(function.params, params, strict=True))
    return _Copier(lambda type_: type_, lambda call: call, renamed).function(function)


def _filled(written: Type, arg: Type) -> Type:
    if isinstance(written, Hole):
        return arg
    if not same_form(written, arg):
        return written
    return with_components(written, list(map(_filled, components(written), components(arg))))


@attrs.define
class _Given:
    """What type parameters stand for. A dtype is held as the type of its scalars."""

    names: tuple[str, ...]
    types: dict[str, Type] = attrs.field(factory=dict)
    shapes: dict[str, Shape] = attrs.field(factory=dict)

    def match(self, written: Type, arg: Type) -> bool:
        """Learn from `arg`. The call is checked later, against the types that this gives."""
        if isinstance(arg, Hole):
            return True
        if isinstance(written, TensorPattern):
            if not isinstance(arg, TensorType):
                return False
            if isinstance(written.shape, str):
                self.shapes.setdefault(written.shape, arg.shape)
            self._learn(written.dtype, TensorType((), arg.dtype))
        elif isinstance(written, TypeParam):
            self._learn(written.name, arg)
        elif same_form(written, arg):
            return all(map(self.match, components(written), components(arg)))
        return True

    def _learn(self, name: str, type_: Type) -> None:
        """A literal gives way to an argument that has a dtype, and an integer to a float."""
        known = self.types.get(name)
        if known is None or (
            isinstance(known, TensorType)
            and isinstance(type_, TensorType)
            and isinstance(known.dtype, OpenDType)
            and known.dtype.may_become(type_.dtype)
        ):
            self.types[name] = type_

    def applied(self, type_: Type) -> Type:
        return map_leaves(type_, self._leaf) if self.names else type_

    def _leaf(self, leaf: Type) -> Type:
        if isinstance(leaf, TensorPattern):
            shape = self.shapes.get(leaf.shape) if isinstance(leaf.shape, str) else leaf.shape
            dtype = leaf.dtype if leaf.dtype in dtypes.ALL else self._dtype(leaf.dtype)
            if shape is not None and dtype:
                return TensorType(shape, dtype)
            return self._partly(leaf, shape, dtype)
        if isinstance(leaf, TypeParam) and leaf.name in self.names:
            return with_defaults(self.types.get(leaf.name, Hole()))
        return leaf

    def _partly(self, pattern: TensorPattern, shape: Shape | None, dtype: str | None) -> Type:
        """The rest is an inner function's to give, or else is left to inference."""
        rest = TensorPattern.of(pattern.shape if shape is None else shape, dtype or pattern.dtype)
        return Hole() if rest.shape in self.names or rest.dtype in self.names else rest

    def _dtype(self, name: str) -> str | None:
        scalar = with_defaults(self.types.get(name, TupleType(())))
        return scalar.dtype if isinstance(scalar, TensorType) else None

    def with_attributes(self, call: nodes.OpCall) -> nodes.OpCall:
        """As in `zeros(shape=S, dtype=D)`."""
        named = {k: v.name for k, v in call.attributes.items() if isinstance(v, TypeParam)}
        values = {k: self.shapes.get(name, self._dtype(name)) for k, name in named.items()}
        if not (known := {k: value for k, value in values.items() if value is not None}):
            return call
        attributes = call.operator.bind({**call.attributes, **known}, call.span)
        return attrs.evolve(call, attributes=attributes)


@attrs.frozen
class _Copier:
    """Copies an unchecked function, with new variables."""

    type: Callable[[Type], Type]
    operation: Callable[[nodes.OpCall], nodes.OpCall]
    renamed: dict[Var, Var]

    def function(self, function: Function) -> Function:
        params = tuple(map(self._declare, function.params))
        body, result = self._block(function.body), self.type(function.result_type)
        return attrs.evolve(function, params=params, body=body, result_type=result)

    def _declare(self, var: Var) -> Var:
        if var not in self.renamed:
            self.renamed[var] = Var(var.name, self.type(var.type), span=var.span)
        return self.renamed[var]

    def _block(self, block: Block) -> Block:
        bindings = [Binding(self._declare(b.var), self._expr(b.value)) for b in block.bindings]
        return Block(tuple(bindings), self._atom(block.result))

    def _atom(self, atom: Atom) -> Atom:
        return self.renamed.get(atom, atom) if isinstance(atom, Var) else atom

    def _expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Function):
            return self.function(expr)
        match expr := walk.map_operands(expr, self._atom):
            case nodes.OpCall():
                return self.operation(expr)
            case nodes.Ascribe():
                return attrs.evolve(expr, type=self.type(expr.type))
            case nodes.Match(_, clauses):
                copies = tuple(map(self._clause, clauses))
                return attrs.evolve(expr, clauses=copies)
        return walk.map_blocks(expr, self._block)

    def _clause(self, clause: nodes.Clause) -> nodes.Clause:
        pattern = walk.map_pattern_vars(clause.pattern, self._declare)
        return nodes.Clause(pattern, self._block(clause.body))
