"""No command loses a file, or ends in a traceback for want of room."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import twinvm as tw
from twinvm.base.files import writing
from twinvm.cli import main

PROGRAM = "// Doubles.\ndef @main(%x: Tensor[(n), float32]) { %x + %x }"
RUN = "run f.relay --engine interp"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.relay").write_text(PROGRAM)


@pytest.fixture(params=["nameless", "named"])
def drafts(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    elif not hasattr(os, "O_TMPFILE"):
        pytest.skip("only Linux has nameless files")
    return request.param


def twinvm(command, entries=""):
    return CliRunner().invoke(main, command.split(), input=entries, catch_exceptions=False)


def files():
    paths = filter(Path.is_file, Path().rglob("*"))
    return {path: path.read_bytes() for path in paths if path.suffix != ".pyc"}


@contextmanager
def room_for(size):
    """A limit on the size of files stands in for a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("command", "entries"),
    [
        (f"{RUN} --fill ones --dim n=100000 -o out.npy", ""),
        (f"{RUN} --fill ones --dim n=100000 -o out.npz", ""),
        ("show f.relay -o out.relay", ""),
        ("compile f.relay -o out.twx", ""),
        ("export f.relay -o out", ""),
        ("repl f.relay", ":save out.relay"),
    ],
)
def test_a_disk_that_is_one_byte_short_keeps_the_old_files(drafts, command, entries):
    assert twinvm(command, entries).exit_code == 0
    written = {path: data for path, data in files().items() if path.name != "f.relay"}
    for path in written:
        path.write_text("old")
    before = files()
    with room_for(max(map(len, written.values())) - 1):
        result = twinvm(command, entries)
    assert result.exit_code == 1
    assert "cannot write" in result.stderr
    assert files() == before


def test_a_killed_save_leaves_nothing_for_long(drafts):
    script = f"""
import os, pathlib
from twinvm.base.files import writing
{"vars(os).pop('O_TMPFILE', None)" * (drafts == "named")}
with writing(pathlib.Path("f.relay")):
    os.kill(os.getpid(), {signal.SIGKILL:d})"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert len(os.listdir()) == (2 if drafts == "named" else 1)
    tw.Session().save("next.relay")
    assert sorted(os.listdir()) == ["f.relay", "next.relay"]
    assert Path("f.relay").read_text() == PROGRAM


def test_a_save_leaves_one_in_progress_alone(drafts):
    with writing(Path("out")) as slow:
        with writing(Path("out")) as quick:
            quick.write(b"quick")
        slow.write(b"slow")
    assert Path("out").read_bytes() == b"slow"


@pytest.mark.parametrize(
    "command",
    [
        f"{RUN} --inputs in.npz -o in.npz",
        f"{RUN} -i x=@in.npz -o folder/../in.npz",
        f"{RUN} --inputs in.npz -o soft.npz",
        f"{RUN} --inputs soft.npz -o hard.npz",
        f"{RUN} --fill ones --plugin plugin.py -o plugin.npz",
        "show f.relay -o ./f.relay",
        "show m.onnx -o weights",
        "show m.onnx --tensor negated -o weights",
        "profile f.relay --repeat 1 --inputs in.json --chrome-trace in.json",
        "compile f.twx -o f.twx",
        "export f.relay -o folder",
    ],
)
def test_an_output_never_replaces_an_input(command):
    np.savez("in.npz", x=np.ones(3))
    Path("in.json").write_text('{"x": [1]}')
    Path("plugin.py").touch()
    os.mkdir("folder")
    os.link("in.npz", "hard.npz")
    os.symlink("in.npz", "soft.npz")
    os.symlink("plugin.py", "plugin.npz")
    os.symlink("../f.relay", "folder/f.h")
    if "f.twx" in command:
        tw.compile(tw.load("f.relay"), native=False).save("f.twx")
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[2] x) => (float[2] y) { negated = Neg(x)  y = Add(negated, w) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    before = files()
    result = twinvm(command)
    assert result.exit_code == 2
    assert "would replace the input" in result.stderr
    assert files() == before


def test_a_session_is_saved_back_to_its_file_unless_that_loses_comments():
    assert "would lose the comments" in twinvm("repl f.relay", ":save ./f.relay").stderr
    assert Path("f.relay").read_text() == PROGRAM
    assert twinvm("repl f.relay", "let %a = 1\n:save s.relay").exit_code == 0
    assert twinvm("repl s.relay", "let %b = 2\n:save s.relay").exit_code == 0
    assert twinvm("repl s.relay", "%a + %b").stdout.endswith("3 : int32\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize(
    ("command", "status", "lines"),
    [
        ("--help >/dev/full", 1, 1),
        ("repl >/dev/full", 1, 1),
        (f"{RUN} --fill ones --trace >/dev/full 2>&1", 1, 0),
        ("show f.relay >&-", 0, 0),
    ],
)
def test_output_with_nowhere_to_go_gets_one_line_at_most(command, status, lines):
    shell = ["sh", "-c", f'"$0" -m twinvm {command}', sys.executable]
    done = subprocess.run(shell, input="1\n2\n", capture_output=True, text=True)
    assert done.returncode == status
    assert done.stderr.count("\n") == done.stderr.count("No space left on device") == lines


def test_unbuffered_output_that_is_cut_short_is_an_error():
    command = [sys.executable, "-uB", "-m", "twinvm", "show", "f.relay"]
    with open("out", "wb") as out, room_for(10):
        done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "error: cannot write the output: File too large\n")
