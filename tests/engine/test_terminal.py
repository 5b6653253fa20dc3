"""The REPL and the commands, through a real pseudo-terminal."""

import os
import subprocess
import sys

import pexpect
import pytest
from prompt_toolkit.input.ansi_escape_sequences import REVERSE_ANSI_SEQUENCES
from prompt_toolkit.keys import Keys

from twinvm.repl.completion import completions
from twinvm.repl.shell import Shell

READY = "\x1b[?2004h"  # Each prompt turns bracketed paste on.
UP = REVERSE_ANSI_SEQUENCES[Keys.Up]


@pytest.fixture
def spawn(tmp_path):
    children = []

    def start(*args, **variables):
        own = {"TERM": "xterm", "NO_COLOR": "1", "PROMPT_TOOLKIT_NO_CPR": "1"}
        env = os.environ | own | {"TWINVM_HISTORY": str(tmp_path / "history")} | variables
        command = [sys.executable, ["-m", "twinvm", *args]]
        children.append(
            pexpect.spawn(*command, env=env, cwd=tmp_path, encoding="utf-8", timeout=120)
        )
        return children[-1]

    yield start
    for child in children:
        child.close(force=True)


def enter(repl, keys, expected):
    repl.expect_exact(READY)
    repl.send(keys)
    repl.expect_exact(expected)


def test_a_sitting_at_the_repl(spawn):
    repl = spawn()
    enter(repl, "def @spin(%n: int32) -> int32 {\r@spin(%n)\r}\r", "-> int32\r\n")
    enter(repl, "let %answer = 6 * 7\r", "%answer: int32 = 42")
    enter(repl, "nn.rellu(1)\r", "did you mean `nn.relu`?")
    enter(repl, "@spin(1)\r", "running")
    repl.sendintr()
    repl.expect_exact("interrupted")
    enter(repl, "(unfinished\r\x03", "unfinished")
    enter(repl, "1 + %ans\t", "wer")
    repl.send("\r")
    repl.expect_exact("43 : int32")
    enter(repl, "\x04", "\r\n")
    repl.expect(pexpect.EOF)
    assert repl.wait() == 0

    later = spawn()
    enter(later, "", ">>>")
    later.send(UP)
    later.expect_exact("%answer")


def test_a_long_check_shows_the_time_left(spawn, tmp_path):
    (tmp_path / "f.relay").write_text("def @main(%x: Tensor[(900, 900), float64]) { %x @ %x }")
    check = spawn("check", "f.relay")
    check.expect(r"interpreted 0 of 1 operators, about \d+ s left")


def test_the_prompt_does_not_wait_for_numpy():
    modules = "twinvm.cli.commands.repl, twinvm.repl.prompt"
    script = f"import sys, {modules}; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("no_colour", "expected"), [("", "\x1b[31m"), ("1", "error: there")])
def test_errors_are_coloured_unless_no_color_is_set(spawn, tmp_path, no_colour, expected):
    (tmp_path / "f.relay").write_text("def @main() { nope(1) }")
    shown = spawn("show", "f.relay", NO_COLOR=no_colour).read()
    assert expected in shown
    assert ("\x1b[31m" in shown) != bool(no_colour)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (":rel", ["reload"]),
        (":show b", ["bytecode"]),
        ("@fol", ["@fold_pairs", "@foldl", "@foldr", "@foldr1"]),
        ("@m", ["@map", "@map_accuml", "@map_accumr", "@mine"]),
        ("fn (%local: int32) { %lo", ["%local", "%long"]),
        ("1 + nn.log_so", ["nn.log_softmax"]),
        ("nn.softmax(exp(%long), ", ["axis="]),
        ('nn.pad(%long, 0, pad_mode="e', ["edge"]),
        ('cast(%long, dtype="float8', ["float8_e4m3fn", "float8_e5m2"]),
        ("Som", ["Some"]),
    ],
)
def test_completion(typed, offered):
    shell = Shell()
    shell.run("def @mine() { 1 } let %long = 1")
    assert sorted(each.text for each in completions(shell, typed)) == offered
