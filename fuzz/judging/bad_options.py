"""Options just outside their ranges. Each must be refused before any work is done."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from twinvm.base.errors import ArgumentError, CompileError
from twinvm.ir.target import Target
from twinvm.vm.compiler import Compilation
from twinvm.vm.executable import Executable
from twinvm.vm.export.exporter import export_function


def bad_option_accepted(executable: Executable) -> str | None:
    for attempt, option in _attempts(executable):
        with suppress(ArgumentError, CompileError):
            attempt(**option)
            return f"{option} is accepted"
    return None


def _attempts(executable: Executable) -> Iterator[tuple[Callable[..., object], dict[str, Any]]]:
    export = partial(export_function, executable.module, "refused")
    for threads in (0, -1, True, 1.0):
        yield executable.with_options, {"threads": threads}
        yield export, {"threads": threads}
    yield export, {"threads": 257}
    yield export, {"target": Target(triple="riscv64-linux-gnu")}
    for level in (-1, 3, True, 1.0):
        yield partial(Compilation, executable.module), {"opt_level": level}
