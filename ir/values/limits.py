"""What one call may spend."""

import math
import numbers
from collections.abc import Callable

import attrs

from twinvm.base.errors import ArgumentError
from twinvm.ir.values.arrays import describe

DEFAULT_DEPTH = 2_000_000

# Engines keep limits in machine words, and nobody will miss the rest of the range.
_RANGES: dict[str, tuple[Callable[[float], float], float]] = {
    "timeout": (float, 1e9),
    "memory": (math.ceil, 2**62),
    "depth": (math.ceil, 2**62),
}


@attrs.frozen(kw_only=True)
class Limits:
    """Limits on each call of a program. Going past one raises its own kind of `LimitError`."""

    timeout: float | None = None
    """Seconds of wall-clock time."""
    memory: int | None = None
    """Bytes held at once, not counting the arguments and the program's constants."""
    depth: int = DEFAULT_DEPTH
    """Calls in progress at once. A tail call takes its caller's place."""

    def __attrs_post_init__(self) -> None:
        for name, (kind, most) in _RANGES.items():
            value = getattr(self, name)
            if value is None:
                object.__setattr__(self, name, attrs.fields_dict(Limits)[name].default)
            elif _is_number(value) and value > 0:
                object.__setattr__(self, name, kind(min(value, most)))
            else:
                message = f"the limit `{name}` must be a positive number, found {value!r}"
                raise ArgumentError(message)


def as_limits(limits: Limits | None) -> Limits:
    if not isinstance(limits, Limits | None):
        raise ArgumentError(f"`limits` must be a `tw.Limits`, found {describe(limits)}")
    return limits or Limits()


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
