"""Runs a call on another thread for `asyncio`, and tells the engines when it has been cancelled."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TypeVar

from twinvm.base.errors import LimitError

T = TypeVar("T")

FLAG = ContextVar("cancellation", default=bytearray(1))  # noqa: B039 - nothing sets the default's.
"""Its byte is set when the call that this thread is making is cancelled. Machine code reads it."""
on_cancelling: list[Callable[[], None]] = []
"""How to make runs that look at their flag only now and then do so at once."""


class CancelledRunError(LimitError):
    """Ends a run whose result nobody is waiting for."""

    def __init__(self) -> None:
        super().__init__("the call was cancelled")


def check_cancellation() -> None:
    if FLAG.get()[0]:
        raise CancelledRunError


async def cancellable(call: Callable[[], T]) -> T:
    """`call()`, on the loop's executor. Cancelling this stops the run, and waits until it has."""
    import asyncio  # It is slow to import, and whoever awaits this has it already.

    flag, has_started = bytearray(1), False

    def work() -> T:
        nonlocal has_started
        has_started = True
        FLAG.set(flag)
        check_cancellation()
        return call()

    outcome = asyncio.get_running_loop().run_in_executor(None, copy_context().run, work)
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        flag[0] = 1
        for alert in on_cancelling:
            alert()
        try:
            if has_started:
                await asyncio.wait([outcome])
        finally:
            outcome.cancel()  # If it has failed, this keeps asyncio from logging that.
        raise
    return outcome.result()
