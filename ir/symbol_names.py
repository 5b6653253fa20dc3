"""The kinds of symbol. A name's class is its kind, and a plain `str` is a size that a user named.

The marks that the other kinds print with only keep them from clashing with those.
"""

from functools import lru_cache

import attrs

_MADE_MARK, _POSITION_MARK = "?", "#"


class MadeName(str):
    """A symbol that the compiler made, and that no program can spell."""


class PositionName(MadeName):
    """No size, but something that differs from one element of a tensor to the next."""


class NumberedName(MadeName):
    """A user's name behind a number. It prints as the name, and sorts by the number."""


ANY_NAME = MadeName(_MADE_MARK)


def is_spellable(name: str) -> bool:
    """Whether a user may give a size this name."""
    return bool(name) and not name.startswith((_MADE_MARK, _POSITION_MARK))


def shown(name: str) -> str:
    return name.partition(":")[2] if isinstance(name, NumberedName) else name


def made_name(label: str | int) -> MadeName:
    return MadeName(f"{_MADE_MARK}{label}")


@lru_cache(maxsize=1024, typed=True)
def position_name(label: str | int) -> PositionName:
    """With a number, the position along that axis."""
    return PositionName(f"{_POSITION_MARK}{label}")


@attrs.define
class SymbolSupply:
    """Makes new symbols for sizes."""

    serials: dict[str, int] = attrs.field(factory=dict)
    """The order in which they were made."""

    def fresh(self) -> str:
        return self._noted(made_name(len(self.serials) + 1))

    def numbered(self, name: str) -> str:
        return self._noted(NumberedName(made_name(f"{len(self.serials) + 1}:{shown(name)}")))

    def _noted(self, name: str) -> str:
        self.serials[name] = len(self.serials) + 1
        return name
