"""Values of algebraic data types, and walks over any value. None of them recurses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from twinvm.ir.dtypes import Array

Value: TypeAlias = Any
"""An array, or a tuple, list or `Data` of values, or a callable."""

_REPR_PIECES = 10_000


@attrs.frozen(init=False, eq=False, repr=False)
class Data:
    """A value of a data type other than `List`, such as `Data("Node", left, 1.5, right)`.

    A program takes it for the constructor of that name in whichever type it expects. Results also
    say which type they belong to, in `type_name`, and are accepted only for a type of that name.
    """

    constructor: str
    fields: tuple[Value, ...]
    type_name: str | None

    __match_args__ = ("constructor", "fields")

    def __init__(self, constructor: str, /, *fields: Value, type_name: str | None = None) -> None:
        self.__attrs_init__(constructor, fields, type_name)

    def __eq__(self, other: object) -> bool:
        return _equal(self, other) if isinstance(other, Data) else NotImplemented

    def __repr__(self) -> str:
        return value_text(self, repr, _REPR_PIECES)

    def __reduce__(self) -> tuple[Callable[..., Value], tuple[object, ...]]:
        return _from_table, (_as_table(self),)


def parts(value: Value) -> Sequence[Value] | None:
    """The values directly inside a tuple, list or `Data`. Anything else has `None`."""
    if isinstance(value, Data):
        return value.fields
    return value if isinstance(value, tuple | list) else None


def preorder(value: Value) -> Iterator[Value]:
    """`value` and all that is inside it, depth first."""
    pending = [value]
    while pending:
        yield (current := pending.pop())
        pending.extend(reversed(parts(current) or ()))


def holds_function(value: Value) -> bool:
    return any(rows is None and callable(leaf) for leaf, rows in _as_table(value))


def tensors(value: Value) -> list[Array]:
    """The tensors in a value, depth first. Those in a shared part come once for each way to it."""
    return [each for each in preorder(value) if isinstance(each, np.ndarray)]


def distinct_tensors(value: Value) -> list[Array]:
    """Each tensor in a value once, however much is shared."""
    return [leaf for leaf, _ in _as_table(value) if isinstance(leaf, np.ndarray)]


def map_leaves(value: Value, change: Callable[[Value], Value]) -> Value:
    """`value` with `change` applied to all in it that is not a tuple, list or `Data`."""
    table = _as_table(value)
    return _from_table([(change(kind) if rows is None else kind, rows) for kind, rows in table])


def repeated_parts(value: Value) -> int:
    """How many more parts a value would have if none of its tuples, lists or `Data` were shared."""
    sizes: list[int] = []
    table = _as_table(value)
    for _, rows in table:
        # Exact counts could have a million digits each.
        sizes.append(min(1 + sum(sizes[row] for row in rows or ()), sys.maxsize))
    return sizes[-1] - 1 - sum(len(rows or ()) for _, rows in table)


def value_text(value: Value, leaf_text: Callable[[Value], str], most_pieces: int) -> str:
    """A value as program text would write it, cut short after about `most_pieces` parts."""
    pieces: list[str] = []
    pending: list[tuple[Iterator[tuple[int, Value]], str]] = [(enumerate([value]), "")]
    while pending and len(pieces) < most_pieces:
        position, current = next(pending[-1][0], (-1, None))
        if position < 0:
            pieces.append(pending.pop()[1])
            continue
        inside = parts(current)
        opening, closing = (leaf_text(current), "") if inside is None else _brackets(current)
        pieces.append(", " * bool(position) + opening)
        if inside is not None:
            pending.append((enumerate(inside), closing))
    return "".join(pieces) + " ..." * (len(pending) > 1)


def _brackets(value: Value) -> tuple[str, str]:
    if isinstance(value, Data):
        return (value.constructor + "(", ")") if value.fields else (value.constructor, "")
    return ("[", "]") if isinstance(value, list) else ("(", ",)" if len(value) == 1 else ")")


def _equal(a: Value, b: Value) -> bool:
    pending, seen = [(a, b)], set()
    while pending:
        a, b = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen.add((id(a), id(b)))
        inside_a, inside_b = parts(a), parts(b)
        if inside_a is None or inside_b is None:
            if isinstance(a, Data) or isinstance(b, Data) or not np.array_equal(a, b):
                return False
            continue
        if _brackets(a) != _brackets(b) or len(inside_a) != len(inside_b):
            return False
        if isinstance(a, Data) and len({a.type_name, b.type_name} - {None}) > 1:
            return False
        pending.extend(zip(inside_a, inside_b, strict=True))
    return True


_Row: TypeAlias = tuple[Value, list[int] | None]
"""A leaf and `None`, or the names of a `Data`, or a sequence type, and the rows of its parts."""


def _as_table(root: Value) -> list[_Row]:
    table: list[_Row] = []
    row_of: dict[int, int] = {}
    pending = [(root, False)]
    while pending:
        value, parts_done = pending.pop()
        inside = parts(value)
        if id(value) in row_of:
            continue
        if inside and not parts_done:
            pending += [(value, True), *((part, False) for part in inside)]
            continue
        row_of[id(value)] = len(table)
        if inside is None:
            table.append((value, None))
        else:
            sequence = list if isinstance(value, list) else tuple
            kind = (value.constructor, value.type_name) if isinstance(value, Data) else sequence
            table.append((kind, [row_of[id(part)] for part in inside]))
    return table


def _from_table(table: list[_Row]) -> Value:
    values: list[Value] = []
    for kind, rows in table:
        inside = [values[row] for row in rows or ()]
        if rows is None:
            values.append(kind)
        elif isinstance(kind, tuple):
            values.append(Data(kind[0], *inside, type_name=kind[1]))
        else:
            values.append(kind(inside))
    return values[-1]
