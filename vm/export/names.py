"""Makes a program's names safe to write in C."""

import re
from collections.abc import Iterable

import attrs


def identifier(name: str) -> str:
    """`name` as the start of C identifiers that are not reserved."""
    safe = plain(name)
    return safe if safe[:1].isalpha() else f"model_{safe}".rstrip("_")


def plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def remark(text: str) -> str:
    """Text that cannot end a comment, open another or form a trigraph."""
    return re.sub(r"[^\w ,()\[\]+*/?.-]|\*/|/\*|\?\?", "_", text, flags=re.ASCII)


@attrs.define
class Namespace:
    """Gives out names that differ even in upper case."""

    _taken: dict[str, int] = attrs.field(init=False, factory=dict)

    def new(self, prefix: str, text: str) -> str:
        """The prefix keeps clear of keywords and macros."""
        name = wanted = f"{prefix}_{plain(text)}".rstrip("_")
        while name.upper() in self._taken:
            self._taken[wanted.upper()] += 1
            name = f"{wanted}_{self._taken[wanted.upper()]}"
        self._taken[name.upper()] = 1
        return name

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(dict.fromkeys(map(str.upper, names), 1))
