"""Options just outside their ranges, and exports that cannot be. Each must be refused."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from twinvm.base.errors import ArgumentError, CompileError
from twinvm.fuzz.judging.exported import can_export
from twinvm.ir.target import Target
from twinvm.vm.compiler import Compilation
from twinvm.vm.executable import Executable, compile_module
from twinvm.vm.export.exporter import export_function
from twinvm.vm.llvm.machine import host_machine


def bad_option_accepted(executable: Executable) -> str | None:
    for attempt, option in _attempts(executable):
        with suppress(ArgumentError, CompileError):
            attempt(**option)
            return f"{option} is accepted"
    return None


def _attempts(executable: Executable) -> Iterator[tuple[Callable[..., object], dict[str, Any]]]:
    export = partial(export_function, executable.module, "refused")
    compile_ = partial(compile_module, executable.module)
    for threads in (0, -1, True, 1.0):
        yield executable.with_options, {"threads": threads}
        yield compile_, {"threads": threads}
        yield export, {"threads": threads}
    yield export, {"threads": 257}
    yield export, {"target": Target(triple="riscv64-linux-gnu")}
    for level in (-1, 3, True, 1.0):
        yield compile_, {"opt_level": level}
    for target in _foreign_targets():
        yield compile_, {"target": target}
    yield export, {"sizes": {"no such size": 1}}
    if not can_export(Compilation(executable.module).optimized):
        yield export, {"function": "main"}


def _foreign_targets() -> Iterator[Target]:
    """Their code cannot run here."""
    host = host_machine()
    other = "aarch64" if host.architecture == "x86_64" else "x86_64"
    system = "linux-gnu" if "apple" in host.triple else "apple-darwin"
    yield Target(triple=host.triple.replace(host.triple.partition("-")[0], other))
    yield Target(triple=f"{host.architecture}-{system}")
    if host.architecture == "x86_64" and not host.has("avx512f"):
        yield Target(cpu="x86-64-v4")
