"""Turns an expression graph into blocks of bindings.

A shared term is bound once, in the innermost scope that contains all its uses, just before the
first of them. Nothing here recurses on terms, so a graph may be of any depth.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TypeAlias, TypeVar, cast

import attrs

from twinvm.base.errors import InternalError, ParseError
from twinvm.base.nesting import MAX_NESTING
from twinvm.base.source import Span
from twinvm.ir import nodes
from twinvm.ir.nodes import Atom, Binding, Block, Clause, Expr, Pattern, Var, Wildcard
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Compound, Term
from twinvm.ir.syntax.scoping import binds_twice, bound_once
from twinvm.ir.types import Hole

T = TypeVar("T")
Steps: TypeAlias = Generator[Compound, None, T]
"""Work that yields each term that must be bound before it can go on."""


def flatten(function: graph.Function) -> nodes.Function:
    """`function` in A-normal form. Its variables are new, so a graph may be flattened again."""
    return _Flattener(function).run()


class _Scope:
    def __init__(self, parent: _Scope | None) -> None:
        self.path: tuple[_Scope, ...] = (*parent.path, self) if parent else (self,)
        self.bindings: list[Binding] = []

    def contains(self, other: _Scope) -> bool:
        depth = len(self.path) - 1
        return depth < len(other.path) and other.path[depth] is self

    def common_ancestor(self, other: _Scope) -> _Scope:
        return next(scope for scope in reversed(self.path) if scope.contains(other))


class _Flattener:
    def __init__(self, root: graph.Function) -> None:
        self.root = root
        self.operands: dict[Compound, tuple[Term, ...]] = {}
        self.bodies: dict[Compound, tuple[Term, ...]] = {}
        self.uses: dict[Compound, int] = {}
        self.home: dict[Compound, _Scope] = {root: _Scope(None)}
        self.inner: dict[Compound, list[_Scope]] = {}
        self.atoms: dict[Compound, Atom] = {}
        self.variables: dict[Var, tuple[Var, _Scope]] = {}

    def run(self) -> nodes.Function:
        self._find_terms()
        if binds_twice(self.operands):
            return flatten(cast("graph.Function", bound_once(self.root)))
        self._place_terms()
        stack = [self._bind(self.root)]
        while stack:
            needed = next(stack[-1], None)
            if needed is None:
                stack.pop()
            else:
                stack.append(self._bind(needed))
        function = self.home[self.root].bindings[0].value
        assert isinstance(function, nodes.Function)
        return function

    def _find_terms(self) -> None:
        pending: list[Compound] = [self.root]
        while pending:
            term = pending.pop()
            operands = self.operands[term] = graph.operands(term)
            bodies = self.bodies[term] = graph.bodies(term)
            for child in operands + bodies:
                if isinstance(child, Compound):
                    if child not in self.uses:
                        pending.append(child)
                    self.uses[child] = self.uses.get(child, 0) + 1

    def _place_terms(self) -> None:
        """Give each term its scope, once all its parents have theirs."""
        unseen = dict(self.uses)
        ready: list[Compound] = [self.root]
        while ready:
            term = ready.pop()
            home = self.home[term]
            children = [(operand, home) for operand in self.operands[term]]
            if bodies := self.bodies[term]:
                if len(home.path) > MAX_NESTING:
                    raise ParseError(f"blocks nest more than {MAX_NESTING} deep", term.span)
                self.inner[term] = [_Scope(home) for _ in bodies]
                children += zip(bodies, self.inner[term], strict=True)
            for child, scope in children:
                if isinstance(child, Compound):
                    earlier = self.home.setdefault(child, scope)
                    if earlier is not scope:
                        self.home[child] = earlier.common_ancestor(scope)
                    unseen[child] -= 1
                    if not unseen[child]:
                        ready.append(child)

    def _bind(self, term: Compound) -> Steps[None]:
        scope = self.home[term]
        if isinstance(term, graph.Let):
            self.atoms[term] = yield from self._lets(term, scope)
        else:
            value = yield from self._expression(term, scope)
            self.atoms[term] = var = Var("", span=term.span)
            scope.bindings.append(Binding(var, value))

    def _lets(self, let: graph.Let, scope: _Scope) -> Steps[Atom]:
        while True:
            var = _fresh(let.var)
            value: Expr
            if isinstance(let.value, Compound) and self._is_private(let.value):
                if isinstance(let.value, graph.Function):
                    self.variables[let.var] = var, self.inner[let.value][0]
                value = yield from self._expression(let.value, scope)
            else:
                value = yield from self._atom(let.value, scope, let.span)
            self.variables[let.var] = var, scope
            scope.bindings.append(Binding(var, value))
            if not isinstance(let.body, graph.Let) or self.uses[let.body] > 1:
                return (yield from self._atom(let.body, scope, let.span))
            let = let.body

    def _is_private(self, term: Compound) -> bool:
        return self.uses[term] == 1 and not isinstance(term, graph.Let)

    def _atom(self, term: Term, scope: _Scope, span: Span) -> Steps[Atom]:
        if isinstance(term, Compound):
            if term not in self.atoms:
                yield term
            return self.atoms[term]
        if not isinstance(term, Var):
            return term
        if term not in self.variables:
            raise ParseError(f"`%{term.name}` is not bound where it is used", span)
        var, bound_in = self.variables[term]
        if not bound_in.contains(scope):
            advice = "a shared expression may only use variables that are in scope at all its uses"
            raise ParseError(f"`%{term.name}` is used outside its scope", span, advice)
        return var

    def _expression(self, term: Compound, scope: _Scope) -> Steps[Expr]:
        span = term.span
        atoms: list[Atom] = []
        for operand in self.operands[term]:
            atoms.append((yield from self._atom(operand, scope, span)))
        match term:
            case graph.OpCall(operator, _, attributes):
                return nodes.OpCall(operator, tuple(atoms), attributes, span=span)
            case graph.Call():
                return nodes.Call(atoms[0], tuple(atoms[1:]), span=span)
            case graph.MakeTuple():
                return nodes.MakeTuple(tuple(atoms), span=span)
            case graph.Project(_, index):
                return nodes.Project(atoms[0], index, span=span)
            case graph.Construct(constructor):
                return nodes.Construct(constructor, tuple(atoms), span=span)
            case graph.Ascribe(_, type_):
                return nodes.Ascribe(atoms[0], type_, span=span)
            case graph.Size(size):
                return nodes.Size(size, span=span)
            case graph.Overloaded(_, spelling, expand):
                return nodes.Overloaded(tuple(atoms), spelling, expand, span=span)
            case graph.If(_, then, otherwise):
                first = yield from self._block(then, self.inner[term][0], span)
                second = yield from self._block(otherwise, self.inner[term][1], span)
                return nodes.If(atoms[0], first, second, span=span)
            case graph.Match():
                return (yield from self._match(term, atoms[0]))
            case graph.Function():
                return (yield from self._function(term))
        raise InternalError(f"cannot flatten a {type(term).__name__}", span)

    def _block(self, body: Term, scope: _Scope, span: Span) -> Steps[Block]:
        result = yield from self._atom(body, scope, span)
        return Block(tuple(scope.bindings), result)

    def _function(self, term: graph.Function) -> Steps[Expr]:
        (scope,) = self.inner[term]
        params = tuple(self._declare(param, scope) for param in term.params)
        body = yield from self._block(term.body, scope, term.span)
        return nodes.Function(
            params, body, term.result_type, term.type_params, (), term.attributes, span=term.span
        )

    def _match(self, term: graph.Match, subject: Atom) -> Steps[Expr]:
        clauses = []
        for (pattern, body), scope in zip(term.clauses, self.inner.get(term, ()), strict=True):
            declared = self._pattern(pattern, scope)
            clauses.append(Clause(declared, (yield from self._block(body, scope, term.span))))
        return nodes.Match(subject, tuple(clauses), term.partial, span=term.span)

    def _pattern(self, pattern: Pattern, scope: _Scope) -> Pattern:
        if isinstance(pattern, Wildcard):
            return pattern
        if isinstance(pattern, Var):
            return self._declare(pattern, scope)
        fields = tuple(self._pattern(field, scope) for field in pattern.fields)
        return attrs.evolve(pattern, fields=fields)

    def _declare(self, written: Var, scope: _Scope) -> Var:
        var = _fresh(written)
        self.variables[written] = var, scope
        return var


def _fresh(var: Var) -> Var:
    return Var(var.name, Hole() if isinstance(var.type, Hole) else var.type, span=var.span)
