"""The REPL's choice of engine, its last value, its settings and its plots."""

import zlib

import numpy as np
import pytest
from click.testing import CliRunner

import twinvm as tw
from twinvm.cli import main
from twinvm.repl import engines
from twinvm.repl.shell import Shell
from twinvm.tools import plotting

LONG = """loop (%sum = 0) for %i in range(30000000) {
  if (%i % 10000000 == 0) { print("at", %i) } else { () };
  %sum + 1
}"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "20")
    return Shell()


def test_a_long_entry_moves_to_the_vm_and_prints_once(capsys):
    assert tw.Session().run(LONG).value == 30_000_000
    assert capsys.readouterr().err == "at 0\nat 10000000\nat 20000000\n"


def test_an_entry_that_runs_python_is_never_started_again(monkeypatch):
    monkeypatch.setattr(engines, "PATIENCE", 0)
    calls, session = [], tw.Session()

    @tw.external(outputs=tw.TensorType((), "int32"))
    def noted(x, out):
        calls.append(int(x))

    session.bind("f", lambda x: calls.append(int(x)) or x, "fn (int32) -> int32")
    with tw.Registry():
        tw.register_op("my.noted", noted)
        tw.register_op("my.outer", lambda x: tw.op["my.noted"](x))
        session.run("my.outer(1); @length(@range(9))")
    session.run("%f(2); @length(@range(9))")
    assert calls == [1, 2]


def test_the_last_value_has_a_name_unless_a_variable_takes_it():
    session = tw.Session()
    for entry in ("1 + 2", "let %y = 5", "print()", "%_ * 2"):
        session.run(entry)
    assert session["_"] == 6 and list(session) == ["y"]
    session.run("let %_ = 1; 50")
    assert session.run("%_").value == 1


def test_a_reset_forgets_everything_but_the_settings(shell):
    for entry in ("type P = int32;", "def @f() { 1 }", "let %x = 2; 3", ":set depth 9", ":reset"):
        assert shell.execute(entry)
    assert not any(map(shell.execute, ("@f()", "%x", "%_", "(1: P)")))
    assert shell.limits.depth == 9


def test_limits_come_from_flags_and_from_set():
    text = "def @f(%n: int32) -> int32 { if (%n == 0) { 0 } else { @f(%n - 1) + 1 } }\n"
    text += "@f(50)\n:set depth none\n@f(50)\n"
    done = CliRunner().invoke(main, ["repl", "--engine", "interp", "--depth", "10"], input=text)
    assert "deeper than the limit of 10" in done.stderr and "50 : int32" in done.stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (":set timeout soon", "must be a positive number"),
        (":set threads 2", "needs one of timeout, memory, depth, target"),
        (":set target npu", "nothing is registered"),
        (":plot", "nothing to plot yet"),
        (":plot 1.5", "only a vector"),
        (":plot zeros([0])", "only a vector"),
        (":plot zeros([2, 2, 2])", "only a vector"),
        (":plot missing/a.png eye(2)", "cannot write"),
    ],
)
def test_a_misused_command_says_why(shell, command, message, capsys):
    assert not shell.execute(command)
    assert message in capsys.readouterr().err


def test_a_vector_is_a_chart_in_which_a_lone_spike_shows(shell, capsys):
    assert shell.execute(":plot zeros([100000]).at[50001].set(7).at[3].set(nan)")
    *rows, axis, facts = capsys.readouterr().out.splitlines()
    assert rows[0].startswith("7 |") and rows[-1].startswith("0 |")
    assert all(len(row[3:].replace("\u2800", "")) == 1 for row in rows[:-1])
    assert axis.split() == ["0", "99999"] and "1 NaN" in facts


def test_a_matrix_is_shaded_or_coloured(shell, capsys):
    shell.run("eye(2)")
    assert shell.execute(":plot")
    assert capsys.readouterr().out.splitlines()[:4] == ["@@@@    "] * 2 + ["    @@@@"] * 2
    red_over_blue = np.uint8([[[255, 0, 0]], [[0, 0, 255]]])
    assert "38;2;255;0;0m\x1b[48;2;0;0;255m" in plotting.drawing(red_over_blue, 1, 1, True)


def test_a_picture_has_a_pixel_for_each_element(shell, tmp_path):
    assert shell.execute(":plot 'a b.png' tensor([[0.0, 1.0, 5.0], [nan, inf, 2.5]])")
    png = (tmp_path / "a b.png").read_bytes()
    assert png[12:26] == b"IHDR" + bytes([0, 0, 0, 3, 0, 0, 0, 2, 8, 0])
    assert list(zlib.decompress(png[41:-16])) == [0, 0, 51, 255, 0, 0, 255, 128]
