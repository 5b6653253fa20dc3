"""The ways that compiling can go, so that the fuzzer can tell which of them it has tried.

Each is declared once, in the module that decides it, and is reported where it is taken.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import attrs

DECLARED: list["Decision"] = []
"""Those of the modules that have been imported."""

_made: ContextVar[set[str] | None] = ContextVar("decisions", default=None)


@attrs.frozen
class Decision:
    name: str
    needs: tuple[str, ...] = ()
    """If not every machine can make it, the architectures or CPU features that can."""
    unless: tuple[str, ...] = ()
    """The CPU features with which a machine never makes it."""

    def __attrs_post_init__(self) -> None:
        DECLARED.append(self)

    def made(self) -> None:
        if (names := _made.get()) is not None:
            names.add(self.name)

    def made_if(self, condition: object) -> bool:
        if condition:
            self.made()
        return bool(condition)


@contextmanager
def recording(names: set[str]) -> Iterator[None]:
    """Inside, the name of each decision that is made is added to `names`."""
    token = _made.set(names)
    try:
        yield
    finally:
        _made.reset(token)


def made_again(names: Iterable[str]) -> None:
    """Report decisions that were recorded earlier, for work that is now reused."""
    if (recorded := _made.get()) is not None:
        recorded.update(names)


def is_recording() -> bool:
    return _made.get() is not None
