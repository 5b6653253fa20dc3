"""Cuts program text into tokens.

Tokens are read on demand, because where a name such as `%input.1` ends depends on what is declared.
"""

import json
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, NoReturn, TypeVar

from twinvm.base.errors import ParseError
from twinvm.base.nesting import MAX_NESTING
from twinvm.base.source import Source, Span

T = TypeVar("T")

STRING = r'"(?:[^"\\\n]|\\.)*+"'
IDENTIFIER = r"[^\W\d]\w*"
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\w*"
GLOBAL = rf"@(?:\w[\w./]*|{STRING})"
NAME = rf"{IDENTIFIER}(?:\.{IDENTIFIER})*|\${STRING}"
METADATA = "#[metadata]"
OLD_VERSION = "v0.0.4"
"""Up to TVM 0.6 a text began with this line, and its metadata with `METADATA:`."""

_TOKEN = re.compile(
    rf"""\s*+(?:
      (?P<local>%(?:[\w/]\w*|{STRING}))
    | (?P<name>{NAME})
    | (?P<field>\.[0-9]+)
    | (?P<number>{NUMBER})
    | (?P<global>{GLOBAL})
    | (?P<string>{STRING})
    | (?P<symbol>[-=>]>|[<>=!]=|<<|&&|\|\||\*\*|\.\.\.|\S)
    | (?P<end>\Z))""",
    re.VERBOSE,
)
_METADATA_MARK = re.compile(rf"{re.escape(METADATA)}|METADATA:(?=\s*\{{)")
_NOT_CODE = re.compile(rf"{STRING}|\"|//[^\n]*|/\*|{_METADATA_MARK.pattern}")
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_PUNCTUATION = re.compile(r"`(\W|else`)")
_LONGEST_QUOTED = 40

_INSTEAD = {
    "and": "write `a && b`, or `a & b` for each element of two tensors",
    "or": "write `a || b`, or `a | b` for each element of two tensors",
    "if": "an `if` comes first, as in `if (c) { a } else { b }`",
    "elif": "write `else if`",
    "=": "values never change: `let %x = %x.at[0].set(1);` names a changed copy",
    "#": "comments start with `//`",
    "'": "strings take double quotes",
}


class UnclosedComment(ParseError):
    """The text ends inside a block comment."""


class Scanner:
    """The current token is `text`, of `kind`, at `start:end` in `code`."""

    def __init__(self, text: str, name: str, stands_for: Span | None = None) -> None:
        self._stands_for = stands_for
        """What the user wrote, if this text is our expansion of it."""
        text = text.removeprefix("\ufeff")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._name = name
        self.code = self._without_comments(text)
        """The text before the metadata, with comments blanked out."""
        mark = _METADATA_MARK.match(text, len(self.code))
        self.metadata = text[mark.end() :] if mark else ""
        self.is_old = self.code.lstrip().startswith(OLD_VERSION)
        self._locate_in(text[: len(self.code) + len(METADATA)])
        self._depth: Counter[str] = Counter()
        self.kind = self.text = ""
        self.start = self.end = self.previous_end = 0
        self.advance()

    def _locate_in(self, text: str) -> None:
        self.source = Source(self._name, text)
        self._line_starts = [0, *(newline.end() for newline in re.finditer("\n", text))]

    def _without_comments(self, text: str) -> str:
        pieces = []
        copied = position = 0
        while (found := _NOT_CODE.search(text, position)) and found[0][0] in '"/':
            start, position = found.span()
            if found[0] == '"':
                self._locate_in(text)
                raise ParseError("this string is never closed", self.span_at(start))
            if found[0] == "/*":
                position = self._comment_end(text, start)
            if found[0][0] == "/":
                pieces += [text[copied:start], " " * (position - start)]
                copied = position
        return "".join([*pieces, text[copied : found.start() if found else None]])

    def _comment_end(self, text: str, start: int) -> int:
        depth = 0
        for edge in _COMMENT_EDGE.finditer(text, start):
            depth += 1 if edge[0] == "/*" else -1
            if not depth:
                return edge.end()
        self._locate_in(text)
        advice = "block comments nest, so each `/*` needs its own `*/`"
        raise UnclosedComment("this comment is never closed", self.span_at(start, 2), advice)

    def advance(self) -> str:
        """Step to the next token, and return the one left behind."""
        left = self.text
        self.previous_end = self.end
        token = _TOKEN.match(self.code, self.end)
        assert token
        self.kind = kind = token.lastgroup or ""
        self.text = token[kind]
        self.start, self.end = token.span(kind)
        return left

    def seek(self, offset: int) -> None:
        self.end = offset
        self.advance()

    def attempt(self, read: Callable[[], T | None]) -> T | None:
        """What `read` gives. If that is None, or it fails, step back to where it began."""
        start, previous_end, depth = self.start, self.previous_end, self._depth["brackets"]
        with suppress(ParseError):
            if (found := read()) is not None:
                return found
        self.seek(start)
        self.previous_end, self._depth["brackets"] = previous_end, depth
        return None

    def resize(self, length: int) -> None:
        """Make the current token longer or shorter."""
        self.end = self.start + length
        self.text = self.code[self.start : self.end]

    def peek(self) -> str:
        """The token after the current one."""
        token = _TOKEN.match(self.code, self.end)
        assert token
        return token[token.lastgroup or ""]

    def accept(self, text: str) -> bool:
        if self.text != text:
            return False
        self.advance()
        return True

    def expect(self, text: str, purpose: str = "") -> None:
        if not self.accept(text):
            self.unexpected(f"`{text}` {purpose}".rstrip())

    def take(self, kind: str, wanted: str) -> str:
        """Step over a name or string of this kind, and return it without its sigil and quotes."""
        if self.kind != kind:
            self.unexpected(wanted)
        value = self.unquoted(self.text, self.start)
        self.advance()
        return value

    def unquoted(self, token: str, offset: int) -> str:
        bare = token[1:] if token[0] in "%@$" else token
        if not bare.startswith('"'):
            return bare
        try:
            return str(json.loads(bare, strict=False))
        except json.JSONDecodeError:
            advice = r"the escapes are JSON's: \" \\ \n \t \uXXXX and so on"
            self.fail("this string has a bad escape", advice, self.span_at(offset, len(token)))

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stop at each item of a bracketed list, for the caller to read. A last comma is fine."""
        self.enter("brackets")
        self.expect(opening)
        while self.text != closing:
            yield
            if not self.accept(",") and self.text != closing:
                self.unexpected(f"`,` or `{closing}`")
        self.advance()
        self.leave("brackets")

    def enter(self, what: Literal["brackets", "blocks"]) -> None:
        self._depth[what] += 1
        if self._depth[what] > MAX_NESTING:
            advice = "move the inner parts into `let` bindings or functions of their own"
            self.fail(f"{what} nest more than {MAX_NESTING} deep", advice)

    def leave(self, what: Literal["brackets", "blocks"]) -> None:
        self._depth[what] -= 1

    def span(self) -> Span:
        return self.span_at(self.start, self.end - self.start)

    def span_at(self, offset: int, length: int = 1) -> Span:
        if self._stands_for:
            return self._stands_for
        line = bisect_right(self._line_starts, offset)
        return Span(self.source, line, offset - self._line_starts[line - 1] + 1, length or 1)

    def fail(self, message: str, advice: str | None = None, span: Span | None = None) -> NoReturn:
        raise ParseError(message, span or self.span(), advice)

    def unexpected(self, wanted: str, advice: str | None = None) -> NoReturn:
        found = "the end of the text" if self.kind == "end" else f"`{abridged(self.text)}`"
        span, after_previous = self.span(), self.span_at(self.previous_end)
        # Missing punctuation belongs at the end of the line that lacks it.
        if self.kind == "end" or (_PUNCTUATION.match(wanted) and after_previous.line < span.line):
            span = after_previous
        advice = advice or _INSTEAD.get(self.text)
        self.fail(f"expected {wanted}, found {found}", advice, span)


def abridged(token: str) -> str:
    """`token` as an error message may quote it."""
    shown = token if len(token) <= _LONGEST_QUOTED else token[:_LONGEST_QUOTED] + "..."
    return shown if shown.isprintable() else ascii(shown)[1:-1]
