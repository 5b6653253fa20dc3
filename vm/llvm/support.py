"""Refuses the machines that would bring the process down, in LLVM or when their code ran."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from twinvm.base.errors import CompileError
from twinvm.base.host import check_platform
from twinvm.vm.llvm.machine import Machine, host_machine, machine_for

_X86_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")
_ASK_LLVM = """
import sys
_, triple, cpu, *sys.path[:] = sys.argv
import llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.Target.from_triple(triple).create_target_machine(cpu)
"""


def python_command(source: str, *args: str) -> list[str] | None:
    """Runs `source` in another Python, with `args` and then this one's `sys.path` as arguments."""
    # In a frozen or embedding application, `sys.executable` is that application.
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return None
    return [sys.executable, "-c", source, *args, *map(str, sys.path)]


@cache
def check_cpu_name(machine: Machine) -> None:
    """LLVM has no way to ask. It warns of a name that it does not know, and may later abort."""
    if machine == host_machine() or _is_standard(machine):
        return
    command = python_command(_ASK_LLVM, machine.triple, machine.cpu)
    if (
        command is None
        or b"not a recognized" in subprocess.run(command, capture_output=True).stderr
    ):
        raise CompileError(
            f"there is no known CPU named `{machine.cpu}` for {machine.triple}",
            help="use LLVM's name for it, such as x86-64-v3, neoverse-n1 or cortex-m4",
        )


def check_runs_here(machine: Machine) -> None:
    check_platform()
    host = host_machine()
    if machine == host:
        return
    same_system = all((os in machine.triple) == (os in host.triple) for os in ("linux", "apple"))
    lacking = [each for each in machine.features.split(",") if each and not host.has(each[1:])]
    # Any other name may stand for instructions that its listed features leave out.
    is_covered = not lacking and (_is_standard(machine) or machine.cpu == host.cpu)
    if machine.architecture != host.architecture or not same_system or not is_covered:
        raise CompileError(
            f"code for {machine.cpu} on {machine.triple} cannot be run on this {host.cpu}",
            help="`twinvm export` compiles for other machines",
        )


def _is_standard(machine: Machine) -> bool:
    is_level = machine.architecture == "x86_64" and machine.cpu in _X86_LEVELS
    return is_level or machine.cpu == machine_for(machine.triple).cpu
