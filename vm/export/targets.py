"""Which machines a program can be exported for."""

import re

from twinvm.base.errors import CompileError
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.runtime.source import platform_parts

_ARCHITECTURES = re.compile(r"x86_64|aarch64|(arm|thumb)(v[\w.]+)?(?<!eb)")
"""Little-endian, as constants are, and with IEEE 754 arithmetic at every width."""


def check_machine(machine: Machine) -> None:
    if not _ARCHITECTURES.fullmatch(machine.architecture):
        raise CompileError(
            f"cannot export for `{machine.triple}`",
            help="a triple starts with x86_64, aarch64, arm or thumb, as aarch64-linux-gnu does",
        )


def has_heap(machine: Machine) -> bool:
    try:
        platform_parts(machine)
    except CompileError:
        return False
    return True
