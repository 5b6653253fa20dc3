"""Keeps Python's cycle collector from walking a large program again and again as it is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that ends, and whose garbage holds few cycles. Also works as a decorator."""
    if not gc.isenabled():  # Pausing it again could undo another thread's resuming it.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
