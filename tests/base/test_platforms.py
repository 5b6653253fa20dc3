import subprocess
import sys

import pytest

import twinvm as tw

# Libraries are imported first, since they would look for the rest of Windows too.
LIKE_WINDOWS = """
import ctypes, os, sys, sysconfig, click, llvmlite.binding, numpy, platformdirs, rich.console
import asyncio, multiprocessing.connection, psutil, secrets, subprocess, uuid
sysconfig.get_config_vars()
sys.platform, ctypes.PyDLL = "win32", None
sys.modules.update(resource=None, fcntl=None)
del os.fork, os.register_at_fork, os.sysconf, sys.abiflags
from twinvm.cli import main
main()
"""


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["run", "p.relay", "--engine", "interp"], 0, "42"),
        (["run", "p.relay"], 1, "the VM needs Linux or macOS"),
        (["run", "p.relay", "--engine", "interp", "-o", "p.npy"], 1, "cannot save files"),
        (["fuzz"], 1, "the VM needs Linux or macOS"),
        (["--help"], 0, "fuzz"),
    ],
)
def test_without_posix_the_interpreter_works_and_the_vm_says_why_not(tmp_path, args, status, said):
    (tmp_path / "p.relay").write_text("def @main() { 6 * 7 }")
    command = [sys.executable, "-c", LIKE_WINDOWS, *args]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert said in done.stdout + done.stderr
    assert done.returncode == status


@pytest.mark.parametrize("native", [True, False])
def test_another_processor_is_refused_by_name(monkeypatch, native):
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    with pytest.raises(tw.CompileError, match=r"this is \w+ on riscv64"):
        tw.compile(tw.parse("def @main() { 1 }"), native=native)
