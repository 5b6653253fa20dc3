"""Finds a value that no clause of a `match` fits, by Maranget's algorithm."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from twinvm.base.errors import TypeCheckError
from twinvm.ir import nodes
from twinvm.ir.nodes import DataType, Pattern

MAX_COVERAGE_STEPS = 2_000_000
"""The problem is NP-hard, so the search has a limit: this many patterns looked at."""

_Row: TypeAlias = tuple[Pattern, "_Row"] | None
"""A linked list of the patterns of one clause that are still to be looked at."""


class _Choice(NamedTuple):
    """One node of the missing value, in prefix order: `text` with `arity` parts after it."""

    text: str
    arity: int
    previous: "_Choice | None"


_ANYTHING = nodes.Wildcard()


def require_exhaustive(match: nodes.Match, data_types: Mapping[str, DataType]) -> None:
    rows: list[_Row] = [(clause.pattern, None) for clause in match.clauses]
    pending: list[tuple[list[_Row], _Choice | None]] = [(rows, None)]
    steps = 0
    while pending:
        rows, choices = pending.pop()
        if not rows:
            raise TypeCheckError(
                f"this `match` has no clause for `{_spell(choices)}`",
                match.span,
                "add one, or write `match?` to fail at run time instead",
            )
        if None in rows:
            continue
        for text, arity, remaining in reversed(list(_split(rows, data_types))):
            pending.append((remaining, _Choice(text, arity, choices)))
            steps += len(remaining) * (arity + 1)
        if steps > MAX_COVERAGE_STEPS:
            raise TypeCheckError(
                "this `match` is too intricate to check for missing cases",
                match.span,
                "write `match?`, or split it into nested matches",
            )


def _split(
    rows: list[_Row], data_types: Mapping[str, DataType]
) -> Iterator[tuple[str, int, list[_Row]]]:
    """The cases of the first column, each with the rows that fit it."""
    defaults: list[_Row] = []
    tuples: list[_Row] = []
    width = 0
    by_constructor: dict[nodes.Constructor, list[_Row]] = {}
    for head, rest in filter(None, rows):
        if isinstance(head, nodes.ConstructorPattern):
            by_constructor.setdefault(head.constructor, []).append(_prepend(head.fields, rest))
        elif isinstance(head, nodes.TuplePattern):
            width = len(head.fields)
            tuples.append(_prepend(head.fields, rest))
        else:
            defaults.append(rest)

    def padded(arity: int) -> list[_Row]:
        return [_prepend((_ANYTHING,) * arity, rest) for rest in defaults]

    if tuples:
        yield "", width, tuples + padded(width)
    elif not by_constructor:
        yield "_", 0, defaults
    else:
        constructors = data_types[next(iter(by_constructor)).adt].constructors
        absent = [each for each in constructors if each not in by_constructor]
        for each in absent[:1] or constructors:
            arity = len(each.fields)
            yield each.name, arity, by_constructor.get(each, []) + padded(arity)


def _prepend(patterns: tuple[Pattern, ...], row: _Row) -> _Row:
    for pattern in reversed(patterns):
        row = pattern, row
    return row


def _spell(last: _Choice | None) -> str:
    # Popping gives the choices in the order made. Parts that were never looked at are `_`.
    choices = []
    while last:
        choices.append(last)
        last = last.previous

    def value() -> str:
        text, arity, _ = choices.pop() if choices else ("_", 0, None)
        parts = ", ".join([value() for _ in range(arity)])
        if not text:
            return f"({parts}{',' * (arity == 1)})"
        return f"{text}({parts})" if arity else text

    return value()
