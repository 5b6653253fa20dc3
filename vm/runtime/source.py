"""Puts the runtime's `.ll` files together for a machine.

They are LLVM text with two conveniences, both read from `layout`: `%pointer->field` is the address
of a field, and `$NAME` is a constant or, for a structure's name, its size.
"""

import itertools
import re
import sysconfig
from ctypes import Structure, sizeof
from functools import cache
from importlib.resources import files
from string import Template

from twinvm.base.errors import CompileError
from twinvm.vm.dlpack import DLTensor
from twinvm.vm.kernels.kernel import FINISHED, STOPPED
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.llvm.text import Reg, pointer
from twinvm.vm.runtime import layout

INLINED = ("counts", "polls")
"""The parts of which each module of generated code has its own copy."""
PORTABLE = (*INLINED, "making", "objects", "growth", "once", "serial", "externals")
"""The parts that need no operating system."""
HOSTED = (*PORTABLE, "heap", "blocks", "threads", "runs")
"""A whole runtime, given `platform_parts` too."""
IN_PYTHON = (*HOSTED, "ticker", "python", "numpy", "intake", "shortcut", "streams")

MOST_SPARE = 2 << 30
"""Bytes of freed blocks that are kept for reuse."""
SHALLOW_STACK = 96 << 20
"""A stack that was used further than this is unmapped when its run ends."""

_STRUCTURES = [kind for kind in Structure.__subclasses__() if kind.__module__ == layout.__name__]
_STRUCTURES.append(DLTensor)
_OFFSETS = {f[0]: getattr(kind, f[0]).offset for kind in _STRUCTURES for f in kind._fields_}
# A context holds a copy of its settings, and that is where LLVM text reads them.
_OFFSETS |= {f[0]: _OFFSETS["settings"] + _OFFSETS[f[0]] for f in layout.Settings._fields_}

_CONSTANTS = {
    **{name: value for name, value in vars(layout).items() if name.isupper()},
    **{status.name: status.value for status in layout.Status},
    **{kind.__name__: sizeof(kind) for kind in _STRUCTURES},
    "FINISHED": FINISHED,
    "STOPPED": STOPPED,
    "FREE_THREADED": sysconfig.get_config_var("Py_GIL_DISABLED") or 0,
    "HEAP_STATE": sizeof(layout.Context) - _OFFSETS["blocks"],
    "GUARD": layout.ALIGNMENT,
    "CHUNK": (64 << 10) - layout.ALIGNMENT,
    "SMALL_GROWER": 8 << 10,
    "HUGE_PAGE": 2 << 20,
    "MODEST_SIZE": 1 << 28,  # Two of them, times an item size, cannot overflow.
    "LARGEST_BLOCK": 1 << 56,
    "MOST_SPARE": MOST_SPARE,
    "SHALLOW_STACK": SHALLOW_STACK,
    "WORKER_STACK": 4 << 20,
    "SPINS_BEFORE_SLEEP": 16384,
    "TICK_MICROSECONDS": 40_000,
    "TICKS_BEFORE_SLEEP": 75,
    "DEEPEST_SHORTCUT": 500,
    "MOST_COPIED": 256 << 10,
    "READ_WRITE": 3,
    "ARRAY_DENSE_AND_ALIGNED": 0x101,
    "ARRAY_WRITEABLE": 0x400,
}
_BY_SYSTEM = {  # `MAP_STACK` is private, anonymous and not reserved.
    "linux": {"MAP_STACK": 0x4022, "CLOCK_MONOTONIC": 1},
    "darwin": {"MAP_STACK": 0x1042, "CLOCK_MONOTONIC": 6},
}
_FIELD = re.compile(r"([%@][\w.]+)->(\w+)")


def offset_of(field: str) -> int:
    offset: int = _OFFSETS[field]
    return offset


def field(structure: Reg, name: str) -> Reg:
    """The address of a field, in text that will go through `expand`."""
    return pointer(f"{structure.name}->{name}")


def platform_parts(machine: Machine) -> tuple[str, str]:
    system = _system(machine)
    if system is None or machine.architecture not in ("x86_64", "aarch64"):
        raise CompileError(
            f"there is no runtime for {machine.triple}",
            help="heaps and threads need Linux or macOS, on x86-64 or AArch64",
        )
    return machine.architecture, system


@cache
def runtime_text(parts: tuple[str, ...], machine: Machine) -> str:
    folder = files(__package__)
    text = "\n".join((folder / f"{part}.ll").read_text("utf-8") for part in parts)
    return expand(text, machine)


def expand(text: str, machine: Machine) -> str:
    """Plain LLVM text, from text that uses `->` and `$`."""
    constants = _CONSTANTS | _BY_SYSTEM.get(_system(machine) or "", {})
    numbers = itertools.count()
    lines = []

    def address(match: re.Match[str]) -> str:
        name = f"%{match[2]}.{next(numbers)}"
        lines.append(f"  {name} = getelementptr i8, ptr {match[1]}, i64 {_OFFSETS[match[2]]}")
        return name

    for line in Template(text).substitute(constants).splitlines():
        code = _FIELD.sub(address, line) if "->" in line else line
        lines.append(code)
    return "\n".join(lines) + "\n"


def _system(machine: Machine) -> str | None:
    if "-apple-" in machine.triple:
        return "darwin"
    return "linux" if "-linux" in machine.triple else None
