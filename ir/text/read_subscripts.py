"""Reads what picks a part of a value: `[i, 1:]`, `.at[i].set(v)` and `.name`."""

import re
from collections.abc import Callable

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import constant, operation
from twinvm.ir.syntax.graph import Term
from twinvm.ir.syntax.members import Member
from twinvm.ir.syntax.subscripts import UPDATES, Item, Slice, subscript, update
from twinvm.ir.text import hints
from twinvm.ir.text.namespace import Namespace
from twinvm.ir.text.read_types import TypeReader
from twinvm.ir.text.scanner import IDENTIFIER, Scanner

_FIRST_NAME = re.compile(IDENTIFIER)
_AFTER_INDEX = (",", ":", "]")


@attrs.frozen
class SubscriptReader:
    scanner: Scanner
    namespace: Namespace
    types: TypeReader
    expression: Callable[[], Term]

    def subscript(self, value: Term) -> Term:
        span = self.scanner.span()
        return subscript(value, self._items(), span)

    def member(self, value: Term) -> Term:
        """Read from the dot on."""
        scanner = self.scanner
        scanner.advance()
        if not (first := _FIRST_NAME.match(scanner.text)):
            scanner.unexpected("the name of a field")
        scanner.resize(len(first[0]))
        span = scanner.span()
        name = scanner.advance()
        if scanner.text == "(" and (advice := hints.for_method(name, self.namespace)):
            scanner.fail("values have no methods", advice, span)
        if scanner.text != "[":
            return Member(name, None, span).of(value)
        bracket, items = scanner.span(), self._items()
        if name == "at" and scanner.text == "." and scanner.peek() in UPDATES:
            scanner.advance()
            method = scanner.advance()
            given = [self.expression() for _ in scanner.items("(", ")")]
            if len(given) != 1:
                scanner.fail(f"`.{method}` takes 1 argument, found {len(given)}", span=bracket)
            return update(value, items, method, given[0], bracket)
        if name == "at" and not self.namespace.has_field(name):
            advice = "write `%x.at[0].set(v)` or `%x.at[0].add(v)`"
            scanner.fail("only `.set` or `.add` can follow `.at[...]`", advice, span)
        match name, items:
            case "shape", [int(axis)]:
                return Member(name, axis, span).of(value)
        return subscript(Member(name, None, span).of(value), items, bracket)

    def _items(self) -> list[Item]:
        span = self.scanner.span()
        if not (items := [self._item() for _ in self.scanner.items("[", "]")]):
            self.scanner.fail("there is no index in these brackets", span=span)
        return items

    def _item(self) -> Item:
        scanner = self.scanner
        if scanner.accept("..."):
            return ...
        bounds = [None if scanner.text == ":" else self._index()]
        while len(bounds) < 3 and scanner.accept(":"):
            bounds.append(None if scanner.text in _AFTER_INDEX else self._index())
        return Slice(*bounds) if len(bounds) > 1 else bounds[0]

    def _index(self) -> Dim | Term | None:
        scanner = self.scanner
        if scanner.accept("None"):
            return None
        if scanner.text == "[":
            return self._listed()
        is_size = scanner.text in self.types.symbols or scanner.text in dims.EXTREMA
        may_be_size = is_size or scanner.kind not in ("name", "local")
        size = scanner.attempt(self._dimension) if may_be_size else None
        return self.expression() if size is None else size

    def _dimension(self) -> Dim | None:
        """With these for bounds, the size of a slice is known."""
        size = self.types.dimension()
        return size if self.scanner.text in _AFTER_INDEX else None

    def _listed(self) -> Term:
        """As in NumPy, `[0, 2]` in the place of an index is a tensor."""
        scanner = self.scanner
        span = scanner.span()
        parts = tuple(
            [
                self._listed() if scanner.text == "[" else self.expression()
                for _ in scanner.items("[", "]")
            ]
        )
        if not parts:
            return constant([], "int32", span)
        return operation("stack", span, graph.MakeTuple(parts, span=span))
