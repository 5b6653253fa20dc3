"""The time by which the run in progress must end, for any long loop to check."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from twinvm.base.cancellation import check_cancellation
from twinvm.base.errors import TimeLimitError

_end_and_timeout = ContextVar("deadline", default=(math.inf, math.inf))


@contextmanager
def deadline(timeout: float | None) -> Iterator[None]:
    seconds = math.inf if timeout is None else timeout
    token = _end_and_timeout.set(min(_end_and_timeout.get(), (time.monotonic() + seconds, seconds)))
    try:
        yield
    finally:
        _end_and_timeout.reset(token)


def check_deadline() -> None:
    """Raise if the time is up, or if the call has been cancelled."""
    check_cancellation()
    end, timeout = _end_and_timeout.get()
    if time.monotonic() > end:
        raise TimeLimitError(f"the run took longer than its limit of {timeout:g} s")
