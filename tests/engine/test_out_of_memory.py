"""Running out of memory is an error like any other."""

import numpy as np
import pytest
from click.testing import CliRunner

import twinvm as tw
from twinvm.cli import main

VAST = np.broadcast_to(np.float32(1), (1 << 59,))
SUM = "def @main(%x: Tensor[(n), float32]) { sum(%x) }"
CALL = "def @main(%f: fn () -> Tensor[(?), float32]) { %f() }"


def exhaust(*args, **keywords):
    raise MemoryError


@pytest.mark.parametrize(
    "take",
    [
        tw.const,
        tw.digest,
        lambda x: tw.Session().bind("x", x),
        lambda x: tw.interpret(tw.parse(SUM))(x),
        lambda x: tw.interpret(tw.parse(CALL))(lambda: x),
        lambda x: tw.compile(tw.parse(CALL))(lambda: x),
    ],
)
def test_a_value_too_large_to_copy(take):
    with pytest.raises(tw.MemoryLimitError):
        take(VAST)


@pytest.mark.parametrize(
    ("step", "work"),
    [
        ("ir.module.parse_definitions", lambda: tw.parse(SUM)),
        ("interp.machine.Cell", lambda: tw.interpret(tw.parse("def @main() { Some(1) }"))()),
        ("loading.as_text", lambda: tw.load(SUM.encode())),
        ("vm.compiler.generate_program", lambda: tw.compile(tw.parse(SUM))),
        ("vm.compiler.generate_program", lambda: tw.export(tw.parse(SUM), "out")),
        ("vm.compiler.generate_program", lambda: tw.Session("vm").run("1")),
    ],
)
def test_a_step_that_runs_out(monkeypatch, step, work):
    monkeypatch.setattr(f"twinvm.{step}", exhaust)
    with pytest.raises(tw.MemoryLimitError):
        work()


def test_a_callbacks_own_error_is_left_as_it_is():
    with pytest.raises(MemoryError):
        tw.interpret(tw.parse(CALL))(exhaust)


def test_a_command_ends_with_a_message_and_the_repl_goes_on(monkeypatch, tmp_path):
    monkeypatch.setattr("twinvm.vm.compiler.generate_program", exhaust)
    (path := tmp_path / "f.relay").write_text(SUM)
    shown = CliRunner().invoke(main, ["show", str(path), "--stage", "bytecode"])
    assert shown.stderr == "error: there is no memory to finish the command\n"
    piped = CliRunner().invoke(main, ["repl"], input=":show bytecode 1\n2\n")
    assert piped.stderr == "error: there is no memory to finish the entry\n"
    assert (shown.exit_code, piped.exit_code, piped.stdout) == (1, 1, "2 : int32\n")
