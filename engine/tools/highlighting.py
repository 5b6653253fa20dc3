"""Syntax colouring for program text."""

import pygments
from pygments.formatters import TerminalFormatter
from pygments.lexer import RegexLexer, words
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String, Text, Token

from twinvm.ir.text import scanner

KEYWORDS = (
    "as",
    "def",
    "else",
    "fn",
    "for",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "match",
    "type",
    "while",
)
# A terminal's own colours, which suit its background whatever that is.
COLOURS = {
    Comment: "brightblack",
    Keyword: "magenta",
    Keyword.Type: "green",
    Name.Class: "green",
    Name.Function: "yellow",
    Name.Builtin: "blue",
    Number: "cyan",
    String: "cyan",
}


class RelayLexer(RegexLexer):
    tokens = {  # noqa: RUF012
        "root": [
            (r"//.*|#\[.*?\]", Comment),
            (r"/\*", Comment, "comment"),
            (r"^:\w+", Keyword),
            (scanner.STRING, String),
            (r"%[\w/]+", Name.Variable),
            (r"@\w[\w./]*", Name.Function),
            (words(KEYWORDS, suffix=r"\b"), Keyword),
            (r"(Tensor|bool|u?int\d+|float\d+)\b", Keyword.Type),
            (scanner.NUMBER, Number),
            (r"[A-Z]\w*", Name.Class),
            (r"[\w.]+(?=\()", Name.Builtin),
            (r"\w+|\s+|.", Text),
        ],
        "comment": [(r"/\*", Comment, "#push"), (r"\*/", Comment, "#pop"), (r"[\s\S]", Comment)],
    }


def highlighted(text: str, language: str) -> str:
    lexer = RelayLexer() if language == "relay" else get_lexer_by_name(language)
    scheme = {token: (colour, colour) for token, colour in {Token: "", **COLOURS}.items()}
    return str(pygments.highlight(text, lexer, TerminalFormatter(colorscheme=scheme)))
