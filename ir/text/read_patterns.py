"""Reads what introduces variables: declarations, and the patterns of a match."""

from collections.abc import Sequence
from typing import NoReturn

import attrs

from twinvm.base.errors import ParseError, counted, suggest
from twinvm.base.source import Span
from twinvm.ir.nodes import Constructor, ConstructorPattern, Pattern, TuplePattern, Var, Wildcard
from twinvm.ir.text.namespace import QUALIFIER, Namespace
from twinvm.ir.text.numbers import starts_number
from twinvm.ir.text.read_types import TypeReader
from twinvm.ir.text.scanner import Scanner, abridged
from twinvm.ir.text.tvm_habits import pass_over
from twinvm.ir.text.variables import Variables


@attrs.frozen
class PatternReader:
    scanner: Scanner
    namespace: Namespace
    types: TypeReader
    variables: Variables

    def declaration(self) -> Var:
        """Read `%x` or `%x: type`. It is the caller who brings it into scope."""
        self.variables.widen_to_declaration()
        span = self.scanner.span()
        name = self.scanner.take("local", "a variable")
        if self.scanner.text == "{" and self.scanner.peek() == "virtual_device":
            for _ in self.scanner.items("{", "}"):
                pass_over(self.scanner)
        return Var(name, self.types.annotation(":"), span=span)

    def irrefutable(self) -> Pattern:
        """Read a pattern that every value of its type fits."""
        scanner = self.scanner
        if scanner.kind == "local" or (scanner.text[:1].islower() and scanner.peek() != "("):
            return self.declaration()
        pattern = self.pattern()
        pending = [pattern]
        while pending:
            part = pending.pop()
            if isinstance(part, ConstructorPattern) and self.namespace.has_others(part.constructor):
                message = (
                    f"this pattern can fail, as not every value is a `{part.constructor.name}`"
                )
                self.scanner.fail(message, "take the value apart with `match`", part.span)
            if isinstance(part, ConstructorPattern | TuplePattern):
                pending += part.fields
        return pattern

    def pattern(self) -> Pattern:
        scanner = self.scanner
        if scanner.kind == "local":
            return self.declaration()
        span = scanner.span()
        if scanner.accept("_"):
            return Wildcard(span=span)
        if scanner.text == "(":
            return TuplePattern(self._fields(), span=span)
        if starts_number(scanner.text):
            scanner.unexpected("a pattern", "compare numbers with `if`")
        if scanner.text == "[":
            return self._list(span)
        name = scanner.take("name", "a pattern")
        if name not in self.namespace.constructors:
            no_such_constructor(name, self.namespace, span)
        constructor = self.namespace.constructors[name]
        fields = self._fields() if scanner.text == "(" else ()
        check_field_count(constructor, fields, span)
        return ConstructorPattern(constructor, fields, span=span)

    def _list(self, span: Span) -> Pattern:
        """Read `[a, b]`, which is `Cons(a, Cons(b, Nil))` and counts as nested that deep."""
        scanner = self.scanner
        items = []
        for _ in scanner.items("[", "]"):
            scanner.enter("brackets")
            items.append(self.pattern())
        cons, nil = self.namespace.types[QUALIFIER + "List"].constructors
        rest = ConstructorPattern(nil, (), span=span)
        for item in reversed(items):
            scanner.leave("brackets")
            rest = ConstructorPattern(cons, (item, rest), span=span)
        return rest

    def _fields(self) -> tuple[Pattern, ...]:
        return tuple([self.pattern() for _ in self.scanner.items("(", ")")])


def check_field_count(constructor: Constructor, fields: Sequence[object], span: Span) -> None:
    if len(fields) != len(constructor.fields):
        wanted = counted(len(constructor.fields), "field")
        raise ParseError(f"`{constructor.name}` has {wanted}, found {len(fields)}", span)


def no_such_constructor(name: str, namespace: Namespace, span: Span) -> NoReturn:
    advice = suggest(name, namespace.constructors)
    if not advice and name[:1].islower():
        advice = f"variables start with `%`: write `%{abridged(name)}`"
    raise ParseError(f"there is no constructor named `{abridged(name)}`", span, advice) from None
