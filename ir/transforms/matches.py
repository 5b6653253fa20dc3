"""Compiles nested patterns into matches that each test one constructor and cannot fail.

A run of clauses that test the same value becomes one match. The clauses after it become a closure
that every dead end calls, so no body is copied and the result is no larger than the patterns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

import attrs

from twinvm.base.errors import CompileError, MatchError
from twinvm.base.nesting import MAX_NESTING
from twinvm.base.source import Span
from twinvm.ir import nodes, walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Pattern, Var, field_types
from twinvm.ir.types import AdtType, FunctionType, TupleType, Type, erased

MOST_NESTED_TESTS = 2 * MAX_NESTING
"""Each test becomes a nested block, and later passes recurse on those."""

_Otherwise: TypeAlias = Callable[[], Block]


def compile_matches(module: Module) -> Module:
    def lower(block: Block, tested: int = 0) -> Block:
        bindings: list[Binding] = []
        for binding in block.bindings:
            inside = tested + _most_tests(binding.value)
            if inside > MOST_NESTED_TESTS:
                message = f"patterns test more than {MOST_NESTED_TESTS} constructors on one path"
                raise CompileError(message, binding.value.span, "split the match among functions")
            value = walk.map_blocks(binding.value, partial(lower, tested=inside))
            if isinstance(value, nodes.Match) and not value.clauses:
                never = Var("", erased(block.result.type))
                fail = Binding(never, nodes.Fail(MatchError, (value.failure,), span=value.span))
                return Block((*bindings, fail), never)
            if isinstance(value, nodes.Match):
                tests = _Matcher(module, binding.var.type, value.span).compile(value)
                bindings += (*tests.bindings, Binding(binding.var, tests.result))
            else:
                bindings.append(Binding(binding.var, value))
        return Block(tuple(bindings), block.result)

    functions = {
        name: attrs.evolve(function, body=lower(function.body))
        for name, function in module.functions.items()
    }
    return Module(functions, module.types)


def _most_tests(expr: Expr) -> int:
    def tests(pattern: Pattern) -> int:
        if isinstance(pattern, Var | nodes.Wildcard):
            return 0
        return isinstance(pattern, nodes.ConstructorPattern) + sum(map(tests, pattern.fields))

    clauses = expr.clauses if isinstance(expr, nodes.Match) else ()
    return max((tests(clause.pattern) for clause in clauses), default=0)


@attrs.frozen
class _Row:
    """A clause: the tests it has yet to pass, and the variables its pattern has bound so far."""

    body: Block
    tests: dict[Atom, nodes.ConstructorPattern] = attrs.field(factory=dict)
    bound: list[Binding] = attrs.field(factory=list)

    def past(self, subject: Atom) -> _Row:
        tests = {atom: test for atom, test in self.tests.items() if atom is not subject}
        return _Row(self.body, tests, [*self.bound])


@attrs.frozen
class _Parts:
    """The fields of tuples that patterns have taken apart, each projected once."""

    projections: dict[tuple[Atom, int], Binding] = attrs.field(factory=dict)

    def add(self, row: _Row, subject: Atom, pattern: Pattern) -> None:
        match pattern:
            case Var():
                row.bound.append(Binding(pattern, subject))
            case nodes.ConstructorPattern():
                row.tests[subject] = pattern
            case nodes.TuplePattern(fields):
                for index, field in enumerate(fields):
                    self.add(row, self._field(subject, index), field)

    def _field(self, subject: Atom, index: int) -> Var:
        if (subject, index) not in self.projections:
            assert isinstance(subject.type, TupleType)
            var = Var("", subject.type.fields[index], span=subject.span)
            self.projections[subject, index] = Binding(var, nodes.Project(subject, index))
        return self.projections[subject, index].var


@attrs.frozen
class _Matcher:
    module: Module
    type: Type
    span: Span

    def compile(self, match: nodes.Match) -> Block:
        parts = _Parts()
        rows = [_Row(clause.body) for clause in match.clauses]
        for row, clause in zip(rows, match.clauses, strict=True):
            parts.add(row, match.subject, clause.pattern)
        fail = nodes.Fail(MatchError, (match.failure,), span=self.span)
        return self._choose(parts, rows, partial(self._block_of, fail))

    def _choose(self, parts: _Parts, rows: list[_Row], otherwise: _Otherwise) -> Block:
        bindings = list(parts.projections.values())
        first, *others = _runs(rows)
        for run in reversed(others):
            resume = Var("otherwise", FunctionType((), self.type))
            body = self._switch(run, otherwise)
            bindings.append(Binding(resume, nodes.Function((), body, self.type, span=self.span)))
            otherwise = partial(self._block_of, nodes.Call(resume, (), span=self.span))
        return _after(bindings, self._switch(first, otherwise))

    def _switch(self, run: list[_Row], otherwise: _Otherwise) -> Block:
        if not run[0].tests:
            return _after(run[0].bound, run[0].body)
        subject = next(iter(run[0].tests))
        cases: dict[nodes.Constructor, list[_Row]] = {}
        for row in run:
            cases.setdefault(row.tests[subject].constructor, []).append(row)
        clauses = [self._clause(subject, case, rows, otherwise) for case, rows in cases.items()]
        if len(cases) < len(self.module.types[next(iter(cases)).adt].constructors):
            clauses.append(nodes.Clause(nodes.Wildcard(), otherwise()))
        return self._block_of(nodes.Match(subject, tuple(clauses), span=self.span))

    def _clause(
        self, subject: Atom, constructor: nodes.Constructor, rows: list[_Row], otherwise: _Otherwise
    ) -> nodes.Clause:
        assert isinstance(subject.type, AdtType)
        types = field_types(self.module.types, constructor, subject.type)
        fields = [Var("", type_, span=self.span) for type_ in types]
        parts = _Parts()
        remaining = [row.past(subject) for row in rows]
        for row, rest in zip(rows, remaining, strict=True):
            for field, pattern in zip(fields, row.tests[subject].fields, strict=True):
                parts.add(rest, field, pattern)
        body = self._choose(parts, remaining, otherwise)
        return nodes.Clause(nodes.ConstructorPattern(constructor, tuple(fields)), body)

    def _block_of(self, expr: Expr) -> Block:
        var = Var("", self.type)
        return Block((Binding(var, expr),), var)


def _runs(rows: list[_Row]) -> list[list[_Row]]:
    """Consecutive rows that test the same value. None follows a row that always fits."""
    runs: list[list[_Row]] = []
    for row in rows:
        if runs and next(iter(runs[-1][0].tests)) in row.tests:
            runs[-1].append(row)
        else:
            runs.append([row])
        if not row.tests:
            break
    return runs


def _after(bindings: Iterable[Binding], block: Block) -> Block:
    return Block((*bindings, *block.bindings), block.result)
