import pickle

import pytest

import twinvm as tw
from twinvm.base.source import Source, Span


def rendered(line, marked, message="wrong"):
    span = Span(Source("f.relay", f"first\n{line}\n"), 2, line.index(marked) + 1, len(marked))
    return str(tw.Error(message, span)).split("\n")


@pytest.mark.parametrize(
    ("line", "quoted", "carets"),
    [
        ("a + bad", "a + bad", "    ^^^"),
        ("\tbad", "    bad", "    ^^^"),
        ("/* 漢字 */ bad", "/* 漢字 */ bad", "           ^^^"),
        ("e\u0301 bad", "e\u0301 bad", "  ^^^"),
        ("\x1b[2J bad", "\\x1b[2J bad", "        ^^^"),
        ("\u202e bad", "\\u202e bad", "       ^^^"),
    ],
)
def test_the_caret_stands_under_the_span_as_a_terminal_shows_it(line, quoted, carets):
    assert rendered(line, "bad")[2:] == [f"2 | {quoted}", f"  | {carets}"]


def test_a_long_line_is_cut_around_the_span():
    *_, quoted, carets = rendered("x" * 100_000 + "bad" + "y" * 100_000, "bad")
    assert len(quoted) < 120
    assert quoted.index("bad") == carets.index("^^^")


def test_a_message_cannot_steer_the_terminal():
    assert rendered("bad", "bad", "no `\x1b]0;x\x07`")[0] == "no `\\x1b]0;x\\x07`"


def test_an_error_keeps_its_place_and_advice_through_pickle():
    with pytest.raises(tw.ParseError) as caught:
        tw.parse("def @main() { nn.rellu(1f) }", "f.relay")
    assert str(pickle.loads(pickle.dumps(caught.value))) == (
        "there is no operator named `nn.rellu`\n"
        " --> f.relay:1:15\n"
        "1 | def @main() { nn.rellu(1f) }\n"
        "  |               ^^^^^^^^\n"
        "  = help: did you mean `nn.relu`? If not, a custom one needs `tw.register_op`, or "
        "`--plugin FILE.py`"
    )
