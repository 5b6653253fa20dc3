"""Reads `if`, `loop` and `match`."""

from collections.abc import Callable

import attrs

from twinvm.base.source import Span
from twinvm.ir import nodes
from twinvm.ir.nodes import Pattern, Var
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term
from twinvm.ir.syntax.loops import Loop
from twinvm.ir.text.namespace import QUALIFIER, Namespace
from twinvm.ir.text.read_patterns import PatternReader
from twinvm.ir.text.scanner import Scanner
from twinvm.ir.text.variables import Variables
from twinvm.ir.walk import pattern_vars


@attrs.frozen
class ControlReader:
    scanner: Scanner
    namespace: Namespace
    variables: Variables
    patterns: PatternReader
    expression: Callable[[], Term]
    sequence: Callable[[], Term]
    block: Callable[[], Term]
    parenthesised: Callable[[Span], Term]

    def if_(self) -> Term:
        scanner = self.scanner
        arms = []
        while scanner.text == "if":
            span = scanner.span()
            scanner.advance()
            arms.append((self._subject("if"), self.block(), span))
            if not scanner.accept("else"):
                both = "an `if` has a value, so it needs both branches"
                scanner.unexpected("`else`", None if scanner.text == "elif" else both)
        result = self.block()
        for condition, then, span in reversed(arms):
            result = graph.If(condition, then, result, span=span)
        return result

    def loop(self, span: Span) -> Term:
        scanner = self.scanner
        variables, initial = [], []
        for _ in scanner.items("(", ")"):
            variables.append(self.patterns.declaration())
            scanner.expect("=", "and the variable's first value")
            initial.append(self.expression())
        loop = Loop(tuple(variables), tuple(initial), span)
        if scanner.accept("for"):
            return self._for(loop)
        if not scanner.accept("while"):
            scanner.unexpected("`for` or `while`")
        with self.variables.scope():
            self.variables.declare_together(variables)
            return loop.while_(self._subject("while"), self.block())

    def _for(self, loop: Loop) -> Term:
        """What follows `in` does not see the loop's variables."""
        scanner = self.scanner
        item = self.patterns.irrefutable()
        scanner.expect("in")
        span = scanner.span()
        if not scanner.accept("range"):
            items, list_type = self.expression(), self.namespace.types[QUALIFIER + "List"]
            return loop.over_list(item, items, list_type, self._round(loop, item))
        bounds = [self.expression() for _ in scanner.items("(", ")")]
        if not isinstance(item, Var | nodes.Wildcard):
            scanner.fail("a `range` counts in one variable", span=item.span)
        counter = item if isinstance(item, Var) else Var("", span=item.span)
        return loop.over_range(counter, bounds, self._round(loop, item), span)

    def _round(self, loop: Loop, item: Pattern) -> Term:
        with self.variables.scope():
            self.variables.declare_together([*loop.variables, *pattern_vars(item)])
            return self.block()

    def match(self, span: Span) -> Term:
        scanner = self.scanner
        scanner.advance()
        partial = scanner.accept("?")
        subject = self._subject("match")
        scanner.enter("blocks")
        scanner.expect("{")
        clauses = []
        while not scanner.accept("}"):
            with self.variables.scope():
                pattern = self.patterns.pattern()
                self.variables.declare_together(pattern_vars(pattern))
                scanner.expect("=>", "after the pattern")
                clauses.append((pattern, self._clause_body()))
        scanner.leave("blocks")
        return graph.Match(subject, tuple(clauses), partial, span=span)

    def _clause_body(self) -> Term:
        scanner = self.scanner
        braced = scanner.accept("{")
        body = self.sequence()
        if braced and not scanner.accept("}"):
            scanner.unexpected("`;` or `}`")
        if not scanner.accept(",") and not braced and scanner.text != "}":
            scanner.unexpected("`,` or `}`")
        return body

    def _subject(self, keyword: str) -> Term:
        if self.scanner.text != "(":
            self.scanner.unexpected(f"`(` after `{keyword}`", f"write `{keyword} (...) {{`")
        return self.parenthesised(self.scanner.span())
