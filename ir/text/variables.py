"""The local names in scope while a text is read.

TVM prints importers' names unquoted (`%input.1`, `%x:0`), so a declaration runs up to `: `, and a
use means the longest declared name.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from twinvm.base.errors import suggest
from twinvm.ir.nodes import Var
from twinvm.ir.syntax.graph import Term
from twinvm.ir.text.scanner import Scanner, abridged

_DECLARED = re.compile(r"%(?:[^\n,(){}=%]+?(?=:\s)|(?:[\w./]|::|:(?=[0-9]))+)")
_USED = re.compile(r"%([^\n,(){}=%]+)")
_NAME_END = re.compile(r"(?!\w)")


class Variables:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._terms: dict[str, Term] = {}
        self._hidden: list[tuple[str, Term | None]] = []
        self._longest = 0
        self._enders = ",)\n "
        """After these, a name needs no second look."""

    @contextmanager
    def scope(self) -> Iterator[None]:
        mark = len(self._hidden)
        yield
        while len(self._hidden) > mark:
            name, outer = self._hidden.pop()
            if outer is None:
                del self._terms[name]
            else:
                self._terms[name] = outer

    def declare(self, var: Var) -> None:
        self._hidden.append((var.name, self._terms.get(var.name)))
        self.share(var.name, var)

    def declare_together(self, variables: Iterable[Var]) -> None:
        seen = set()
        for var in variables:
            if var.name in seen:
                self._scanner.fail(f"`%{abridged(var.name)}` is declared twice", span=var.span)
            seen.add(var.name)
            self.declare(var)

    def share(self, name: str, term: Term) -> None:
        """Let `name` stand for `term` in all the text that follows, whatever the braces."""
        self._terms[name] = term
        self._longest = max(self._longest, len(name))
        if " " in name:
            self._enders = self._enders.removesuffix(" ")

    def widen_to_declaration(self) -> None:
        """Stretch the current token over the whole name being declared."""
        scanner = self._scanner
        if scanner.kind != "local":
            named = f"variables start with `%`: write `%{abridged(scanner.text)}`"
            scanner.unexpected("a variable", named if scanner.kind == "name" else None)
        if scanner.text[1] != '"' and (whole := _DECLARED.match(scanner.code, scanner.start)):
            scanner.resize(len(whole[0].rstrip()))

    def read_use(self) -> Term:
        scanner = self._scanner
        if (
            scanner.text[1] != '"'
            and scanner.code[scanner.end : scanner.end + 1] not in self._enders
        ):
            self._widen_to_longest_declared()
        name = scanner.unquoted(scanner.text, scanner.start)
        if name not in self._terms:
            advice = suggest(f"%{name}", (f"%{known}" for known in self._recent()))
            scanner.fail(f"there is no variable `%{abridged(name)}` in scope", advice)
        scanner.advance()
        return self._terms[name]

    def get(self, name: str) -> Term | None:
        return self._terms.get(name)

    def _recent(self) -> list[str]:
        return [name for name in list(self._terms)[-1000:] if not name.isdecimal()]

    def _widen_to_longest_declared(self) -> None:
        scanner = self._scanner
        found = _USED.match(scanner.code, scanner.start, scanner.start + self._longest + 2)
        run = found[1] if found else ""
        for end in reversed([boundary.start() for boundary in _NAME_END.finditer(run)]):
            if end and run[:end] in self._terms:
                scanner.resize(1 + end)
                return
