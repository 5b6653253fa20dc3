"""Every error that twinvm raises. An error is data; `diagnostics` renders it."""

import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from twinvm.base.diagnostics import render
from twinvm.base.source import NOWHERE, Span


class Error(Exception):
    """What went wrong, where, and, when there is something useful to say, what to do about it."""

    notes: tuple[tuple[str, Span], ...] = ()
    """Other places that bear on it, each with a remark."""

    def __init__(self, message: str, span: Span = NOWHERE, help: str | None = None) -> None:
        if span.form:  # The user wrote that, and not what it became. A model has no `@` of theirs.
            made = r"^`[@\w.]+`" if span.label else r"^`[\w.]+`"
            message = re.sub(made, lambda _: f"`{span.form}`", message)
        super().__init__(message, span, help)
        self.message = message
        self.span = span
        self.help = help

    def __str__(self) -> str:
        notes = [render(f"note: {remark}", span, None) for remark, span in self.notes]
        return "\n".join([render(self.message, self.span, self.help), *notes])


class LoadError(Error):
    """A file cannot be read or written, is damaged, or uses something unsupported."""


class ParseError(Error):
    """Program text is malformed, or names something that does not exist."""


class TypeCheckError(Error):
    """A program is ill-typed."""


class CompileError(Error):
    """A well-typed program, or a kernel, cannot be compiled as asked."""


class ArgumentError(Error):
    """A value or option passed in from outside does not fit."""


class RunError(Error):
    """The program failed. Every engine raises the same subclass at the same span."""


class ShapeError(RunError):
    """Sizes known only at run time do not fit together."""


class BoundsError(RunError):
    """An index or length is out of range."""


class MatchError(RunError):
    """No clause of a `match?` fits the value."""


class LimitError(Error):
    """A run was cut short. That says nothing about the program's result."""


class TimeLimitError(LimitError):
    """The run took longer than its timeout."""


class MemoryLimitError(LimitError):
    """The run needed more memory than its limit, or than the machine has."""


class DepthLimitError(LimitError):
    """Calls nested deeper than the limit."""


class StreamError(Error):
    """A stream cannot be used now: it is in the middle of a step, or one was cut short."""


class InternalError(Error):
    """twinvm broke one of its own rules: always a bug in twinvm."""


@contextmanager
def memory_to(purpose: str) -> Iterator[None]:
    """Turn a `MemoryError` into a `MemoryLimitError`. Also works as a decorator."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(error, purpose) from None


def out_of_memory(error: MemoryError, purpose: str) -> MemoryLimitError:
    traceback.clear_frames(error.__traceback__)  # They hold on to what filled the memory.
    return MemoryLimitError(f"there is no memory to {purpose}", help=str(error) or None)


def suggest(name: str, candidates: Iterable[str]) -> str | None:
    """Advice naming the candidate that `name` may be a misspelling of."""
    near = get_close_matches(name, list(candidates), n=1)
    return f"did you mean `{near[0]}`?" if near else None


def counted(count: int, noun: str) -> str:
    """`count` and `noun`, which is in the plural unless there is just one."""
    return f"{count} {noun}{'s' * (count != 1)}"
