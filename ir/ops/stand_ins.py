"""Lets a trace call something else in place of a function that definitions build on.

An analysis can then see `exp` as a whole, where an engine sees a polynomial and steps on bits.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
StandIns: TypeAlias = Mapping[Callable[..., Any], Callable[..., Any]]

_active: ContextVar[StandIns | None] = ContextVar("stand-ins", default=None)


def replaceable(function: Function) -> Function:
    """Every built-in operator's definition is, and so are the helpers marked with this."""

    @functools.wraps(function)
    def chosen(*args: Any, **attributes: Any) -> Any:
        return (_active.get() or {}).get(chosen, function)(*args, **attributes)

    return cast(Function, chosen)


@contextmanager
def standing_in(stand_ins: StandIns) -> Iterator[None]:
    token = _active.set(stand_ins)
    try:
        yield
    finally:
        _active.reset(token)
