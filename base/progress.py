"""Lets long work say how far it has got, to whoever shows that."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Watcher: TypeAlias = Callable[[str, float | None], None]
"""Told what is being done, and how many seconds are left if that is known."""

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def is_watched() -> bool:
    return _watcher.get() is not None


def report_progress(stage: str, seconds_left: float | None = None) -> None:
    if watcher := _watcher.get():
        watcher(stage, seconds_left)
