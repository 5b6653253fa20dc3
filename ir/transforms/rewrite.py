"""The driver that applies local rules to a function, in one sweep from first binding to last.

The driver builds a new function. It restates each binding over the new variables and symbols, then
offers it to the rules for its kind of node, before entering any block inside it. A rule answers
with nothing, with an atom or another expression to take its place, or with a block to splice in.
Whatever a rule gives is offered to the rules in its turn, so each must make progress.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs

from twinvm.ir import dims, nodes, walk
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Pattern, Var
from twinvm.ir.primitives.movement import reshape
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.types import (
    TensorType,
    TupleType,
    Type,
    erased,
    has_open_size,
    map_dims,
    type_symbols,
)


@attrs.frozen
class Renaming:
    """What the variables and symbols of the code being read stand for in the code being built."""

    vars: dict[Var, Atom] = attrs.field(factory=dict)
    symbols: dict[str, Dim] = attrs.field(factory=dict)


@attrs.frozen
class Splice:
    """Run `block` in place of a binding, with its free `arguments` standing for the given atoms."""

    block: Block
    arguments: Iterable[tuple[Var, Atom]] = ()
    renaming: Renaming = attrs.field(factory=Renaming)


Outcome: TypeAlias = Expr | Splice | None
Rule: TypeAlias = Callable[[Any, "Rewriter"], Outcome]
Rules: TypeAlias = Iterable[tuple[type[Expr], Rule]]


@attrs.define
class _Frame:
    """A block being read, and the binding of it that is being rewritten."""

    block: Block
    renaming: Renaming
    position: int = -1

    @property
    def binding(self) -> Binding:
        return self.block.bindings[self.position]

    @property
    def at_result(self) -> bool:
        return self.binding is self.block.tail


@attrs.define
class _Scope:
    """A block being built."""

    frames: list[_Frame]
    bindings: list[Binding] = attrs.field(factory=list)
    memo: dict[Hashable, Var] = attrs.field(factory=dict)
    facts: list[tuple[dict[Any, Any], Hashable]] = attrs.field(factory=list)


class Rewriter:
    """Rewrites one global function, and tells rules what is known at the current binding."""

    def __init__(self, rules: Rules) -> None:
        self.symbols = SymbolSupply()
        self.type: Type
        """The stated type of the current binding."""
        self._rules: dict[type[Expr], list[Rule]] = {}
        for kind, rule in rules:
            self._rules.setdefault(kind, []).append(rule)
        self._scopes: list[_Scope] = []
        self._definitions: dict[Atom, Expr] = {}
        self._sizes: dict[str, Dim] = {}
        self._views: dict[Atom, Atom] = {}

    def rewrite(self, function: nodes.Function) -> nodes.Function:
        """Its `dim_params` get numbers. Formulas are ordered by name, which must decide nothing."""
        names = {name: self.symbols.numbered(name) for name in function.dim_params}
        renaming = Renaming(symbols={old: dims.symbol(new) for old, new in names.items()})
        return attrs.evolve(self._function(function, renaming), dim_params=tuple(names.values()))

    # What rules may ask.

    @property
    def binding(self) -> Binding:
        """The current binding as it was written."""
        return self._scopes[-1].frames[-1].binding

    @property
    def renaming(self) -> Renaming:
        """How to read the blocks inside the current binding."""
        return self._scopes[-1].frames[-1].renaming

    @property
    def depth(self) -> int:
        return len(self._scopes)

    @property
    def memo(self) -> dict[Hashable, Var]:
        """A table for rules' own use, which lasts as long as the current block."""
        return self._scopes[-1].memo

    def definition(self, atom: Atom) -> Expr | None:
        return self._definitions.get(atom)

    def resolve(self, dim: Dim) -> Dim:
        """`dim` without the symbols that are known to equal something else."""
        while not isinstance(dim, int) and any(name in self._sizes for name in dim.symbols):
            dim = dims.substitute(dim, self._sizes)
        return dim

    def stays_small(self, symbol: str, dim: Dim) -> bool:
        """Whether `equate` would leave no symbol standing for a large formula."""
        if dims.measures(dim).parts == 1:
            return True
        known = (dims.substitute(self.resolve(old), {symbol: dim}) for old in self._sizes.values())
        return not dims.is_large(dim) and not any(map(dims.is_large, known))

    def current(self, atom: Atom) -> Atom:
        """`atom` at the most exact type that is known for it here."""
        while atom in self._views:
            atom = self._views[atom]
        type_ = atom.type if self._sizes else None
        if isinstance(type_, TensorType) and any(s in self._sizes for s in type_symbols(type_)):
            view = self._seen_as(
                atom, TensorType(tuple(map(self.resolve, type_.shape)), type_.dtype)
            )
            self.prefer(atom, view)
            return view
        return atom

    # What rules may do.

    def emit(self, expr: Expr, type_: Type, name: str = "") -> Var:
        """Bind `expr` as it is."""
        var = Var(name, type_, span=expr.span)
        self._scopes[-1].bindings.append(Binding(var, expr))
        self._definitions[var] = expr
        return var

    def equate(self, symbol: str, dim: Dim) -> None:
        """Write `dim` for `symbol` to the end of the block."""
        self._learn(self._sizes, symbol, dim)

    def prefer(self, atom: Atom, view: Atom) -> None:
        """Read `view`, the same value at a more exact type, for `atom` to the end of the block."""
        self._learn(self._views, atom, view)

    def _learn(self, table: dict[Any, Any], key: Hashable, value: object) -> None:
        table[key] = value
        self._scopes[-1].facts.append((table, key))

    # The sweep. Splices stack up in a list, so only nested blocks take Python's stack.

    def _block(self, block: Block, renaming: Renaming) -> Block:
        scope = _Scope([_Frame(block, renaming)])
        self._scopes.append(scope)
        result = self._sweep(scope.frames)
        for table, key in scope.facts:
            del table[key]
        self._scopes.pop()
        return Block(tuple(scope.bindings), result)

    def _sweep(self, frames: list[_Frame]) -> Atom:
        while True:
            frame = frames[-1]
            frame.position += 1
            if frame.position < len(frame.block.bindings):
                outcome = self._step(frame.binding, frame.renaming)
            else:
                outcome = self._atom(frame.block.result, frames.pop().renaming)
                if not frames:
                    return outcome
                frame = frames[-1]
            if isinstance(outcome, nodes.Fail):
                return self.emit(outcome, erased(frames[0].block.result.type))
            if isinstance(outcome, Splice):
                for var, atom in outcome.arguments:
                    self._assign(var, atom, outcome.renaming)
                frames.append(_Frame(outcome.block, outcome.renaming))
            elif frame.at_result:
                # Restating its type could come between a tail call and its return.
                frame.renaming.vars[frame.binding.var] = outcome
            else:
                self._assign(frame.binding.var, outcome, frame.renaming)

    def _step(self, binding: Binding, renaming: Renaming) -> Atom | Splice | nodes.Fail:
        type_ = self.type = self._type(binding.var.type, renaming)
        expr = self._restated(binding.value, renaming)
        while (outcome := self._offer(expr)) is not None:
            if isinstance(outcome, Splice):
                return outcome
            expr = outcome
        if isinstance(expr, (*walk.ATOMS, nodes.Fail)):
            return expr
        match expr:
            case nodes.Function():
                return self._closure(binding.var, expr, type_, renaming)
            case nodes.If():
                expr = walk.map_blocks(expr, lambda block: self._block(block, renaming))
            case nodes.Match():
                expr = attrs.evolve(expr, clauses=tuple(self._clauses(expr, renaming)))
            case nodes.MakeTuple(fields):
                type_ = TupleType(tuple(field.type for field in fields))
        return self.emit(expr, type_, binding.var.name)

    def _offer(self, expr: Expr) -> Outcome:
        for rule in self._rules.get(type(expr), ()):
            if (outcome := rule(expr, self)) is not None:
                return outcome
        return None

    def _closure(self, old: Var, function: nodes.Function, type_: Type, renaming: Renaming) -> Var:
        var = renaming.vars[old] = Var(old.name, type_, span=old.span)
        function = self._definitions[var] = self._function(function, renaming)
        self._scopes[-1].bindings.append(Binding(var, function))
        return var

    def _function(self, function: nodes.Function, renaming: Renaming) -> nodes.Function:
        params = tuple(self._declare(param, renaming) for param in function.params)
        result_type = self._type(function.result_type, renaming)
        body = self._block(function.body, renaming)
        return attrs.evolve(function, params=params, body=body, result_type=result_type)

    def _clauses(self, match: nodes.Match, renaming: Renaming) -> Iterator[nodes.Clause]:
        for clause in match.clauses:
            yield nodes.Clause(
                self._pattern(clause.pattern, renaming), self._block(clause.body, renaming)
            )

    def _pattern(self, pattern: Pattern, renaming: Renaming) -> Pattern:
        if isinstance(pattern, nodes.ConstructorPattern):
            fields = tuple(self._pattern(field, renaming) for field in pattern.fields)
            return attrs.evolve(pattern, fields=fields)
        return self._declare(pattern, renaming) if isinstance(pattern, Var) else pattern

    def _declare(self, old: Var, renaming: Renaming) -> Var:
        var = renaming.vars[old] = Var(old.name, self._type(old.type, renaming), span=old.span)
        return var

    # Restating old code over new variables and symbols.

    def _restated(self, expr: Expr, renaming: Renaming) -> Expr:
        if isinstance(expr, nodes.Function):
            return expr
        if isinstance(expr, nodes.PrimCall):  # By far the commonest node, so worth a direct path.
            args = tuple([self._atom(arg, renaming) for arg in expr.args])
            expr = nodes.PrimCall(
                expr.primitive, args, expr.attributes, expr.origin, span=expr.span
            )
            if not expr.attributes:
                return expr
        else:
            expr = walk.map_operands(expr, lambda atom: self._atom(atom, renaming))
        if names := walk.symbols_bound(expr):
            fresh = tuple(self.symbols.fresh() for _ in names)
            renaming.symbols.update(zip(names, map(dims.symbol, fresh), strict=True))
        if isinstance(expr, nodes.Measure):
            return attrs.evolve(expr, symbol=fresh[0])
        if isinstance(expr, nodes.Ascribe):
            return attrs.evolve(expr, type=self._type(expr.type, renaming), binds=names and fresh)
        if renaming.symbols or self._sizes:
            values = self._values(walk.symbols_read(expr), renaming)
            return walk.substitute_dims(expr, values) if values else expr
        return expr

    def _values(self, names: Iterable[str], renaming: Renaming) -> Mapping[str, Dim]:
        return {
            name: self.resolve(renaming.symbols.get(name, dims.symbol(name)))
            for name in names
            if name in renaming.symbols or name in self._sizes
        }

    def _type(self, type_: Type, renaming: Renaming) -> Type:
        if not renaming.symbols and not self._sizes:
            return type_
        values = self._values(type_symbols(type_), renaming)
        return map_dims(type_, lambda dim: dims.substitute(dim, values)) if values else type_

    def _atom(self, atom: Atom, renaming: Renaming) -> Atom:
        if isinstance(atom, nodes.Global):
            return attrs.evolve(atom, type=self._type(atom.type, renaming))
        return self.current(renaming.vars.get(atom, atom)) if isinstance(atom, Var) else atom

    def _assign(self, old: Var, atom: Atom, renaming: Renaming) -> None:
        """Let `atom` stand for `old`. Later code relies on the sizes stated for `old`."""
        atom = self.current(atom)
        found = atom.type
        if isinstance(found, TensorType) and found.shape:
            stated = self._type(old.type, renaming)
            assert isinstance(stated, TensorType)
            if stated != found:
                shape = tuple(map(_more_exact, stated.shape, found.shape))
                if shape != found.shape:
                    atom = self._seen_as(atom, TensorType(shape, found.dtype))
        renaming.vars[old] = atom

    def _seen_as(self, atom: Atom, type_: TensorType) -> Var:
        """`atom` at another type that is known to be true of it. Fusion sees through a reshape."""
        if has_open_size(type_) or has_open_size(atom.type):
            return self.emit(atom, type_)
        return self.emit(
            nodes.PrimCall(reshape, (atom,), {"shape": type_.shape}, span=atom.span), type_
        )


def _more_exact(stated: Dim, found: Dim) -> Dim:
    return found if stated == dims.ANY and not dims.is_large(found) else stated
