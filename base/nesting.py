"""The limit on nesting, and the room on Python's stack that it takes to reach it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from twinvm.base.host import hold_across_forks

MAX_NESTING = 250
"""How deep blocks, patterns and types may nest. Sequences of bindings may be of any length."""

_FRAMES_PER_LEVEL = 24
_lock = threading.RLock()
hold_across_forks(_lock)
_users = 0


@contextmanager
def room_to_nest() -> Iterator[None]:
    """Raise Python's recursion limit while any thread is inside. Also works as a decorator."""
    _join(1)
    try:
        yield
    finally:
        _join(-1)


def _join(change: int) -> None:
    global _users
    with _lock:
        _users += change
        if _users == max(change, 0):
            room = MAX_NESTING * _FRAMES_PER_LEVEL
            sys.setrecursionlimit(sys.getrecursionlimit() + change * room)
