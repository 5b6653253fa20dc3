"""The one renderer of error messages."""

import re
import unicodedata

from twinvm.base.source import NOWHERE, Span

_TAB = " " * 4
_SHOWN = 100  # The most characters quoted from one line.
_LEAD = 30  # How many of those come before the span, when the line is cut.
_LONGEST_MESSAGE = 2000


def render(message: str, span: Span, advice: str | None) -> str:
    lines = [_tidy(message)]
    gutter = " " * len(str(span.line))
    if span != NOWHERE:
        lines.append(f"{gutter}--> {printable(str(span))}")
    if span.line and span.source.text:
        before, marked, after = _excerpt(span)
        lines.append(f"{span.line} | {before}{marked}{after}".rstrip())
        if span.column:
            lines.append(f"{gutter} | {' ' * _width(before)}{'^' * max(_width(marked), 1)}")
    if advice:
        lines.append(f"{gutter} = help: {_tidy(advice)}")
    return "\n".join(lines)


def printable(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal written as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", _TAB))


def printable_lines(text: str) -> str:
    """Like `printable`, but line breaks and tabs stay."""
    return re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text)


def _tidy(message: str) -> str:
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
    return "\n".join(map(printable, message.split("\n")))


def _excerpt(span: Span) -> tuple[str, str, str]:
    """The span's line, in three parts: before, in and after it."""
    lines = re.split(r"\r\n?|\n", span.source.text, maxsplit=span.line)
    line = lines[span.line - 1] if span.line <= len(lines) else ""
    start = max(span.column - 1, 0)
    first = 0 if len(line) <= _SHOWN or start <= _LEAD else start - _LEAD
    last = first + _SHOWN
    end = min(start + span.length, last)
    before = "..." * (first > 0) + line[first:start]
    after = line[end:last] + "..." * (last < len(line))
    return printable(before), printable(line[start:end]), printable(after)


def _width(text: str) -> int:
    """The columns that `text` takes on a terminal."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
