"""Gives each built expression a span: the user's line of Python, or a label in a model."""

import inspect
import linecache
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import islice
from types import CodeType

import attrs

from twinvm.base.source import NOWHERE, Source, Span

_labelled: ContextVar[str | Span] = ContextVar("label", default="")


def label(name: str, source: str | None = None) -> AbstractContextManager[None]:
    """Errors and profiles give this name to what is built inside.

    With `source`, such as a model's file name, they give that instead of the line of Python.
    """
    return at(name if source is None else Span(Source(source), label=name))


@contextmanager
def at(place: str | Span) -> Iterator[None]:
    """What is built inside has this span, or has this label on its line of Python."""
    token = _labelled.set(place)
    try:
        yield
    finally:
        _labelled.reset(token)


def here() -> Span:
    if isinstance(name := _labelled.get(), Span):
        return name
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    span = _span_at(frame.f_code, frame.f_code.co_filename, frame.f_lasti) if frame else NOWHERE
    return attrs.evolve(span, label=name) if name else span


@lru_cache(maxsize=4096)
def _span_at(code: CodeType, file: str, offset: int) -> Span:
    """`file` is part of the key because code objects compare equal across files."""
    line, end_line, start, end = next(islice(code.co_positions(), offset // 2, None))
    return python_span(
        python_source(code, file), line or 0, start, end if end_line == line else None
    )


@lru_cache(maxsize=256)
def python_source(code: CodeType, file: str) -> Source:
    """The file, or the notebook cell, that `code` came from."""
    return Source(file, "".join(linecache.getlines(file)))


def python_span(source: Source, line: int, start: int | None, end: int | None) -> Span:
    """Python counts columns in bytes from 0. Without `end`, the span runs to the line's end."""
    encoded = "".join(_lines(source.text)[line - 1 : line]).rstrip().encode()
    if not encoded:
        return Span(Source(source.name), line)
    before, spanned = (
        part.decode(errors="ignore") for part in (encoded[: start or 0], encoded[start:end])
    )
    return Span(source, line, len(before) + 1, max(len(spanned), 1))


@lru_cache(maxsize=16)
def _lines(text: str) -> list[str]:
    return text.split("\n")
