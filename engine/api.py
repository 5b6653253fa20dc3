"""From text to a module, and from a module to something that runs. LLVM loads only to compile."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from twinvm.base.collector import collector_paused
from twinvm.base.errors import ArgumentError, LoadError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.interp.interpreter import Interpreter
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, importable, parse_module
from twinvm.ir.target import Target, as_target
from twinvm.ir.text.imports import Imports
from twinvm.ir.values.arrays import describe
from twinvm.ir.values.limits import Limits, as_limits
from twinvm.ir.values.program import Program

if TYPE_CHECKING:
    from twinvm.vm.executable import Executable


@room_to_nest()
@ieee_environment()
@collector_paused()
def parse(
    text: str, name: str = "<string>", *, imports: Mapping[str, Module] | None = None
) -> Module:
    """Parse and type-check Relay text, with the prelude in scope. Errors call it `name`.

    `imports` are the modules that it may import, by name. It never reads the disk.
    """
    if not isinstance(text, str):
        advice = "`tw.load` reads a file"
        raise ArgumentError(f"program text must be a string, found {describe(text)}", help=advice)
    offered = None if imports is None else Imports(partial(_offered, imports))
    return check_module(parse_module(text, str(name), offered))


def _offered(imports: Mapping[str, Module], path: Path) -> str | Module:
    if not isinstance(imports, Mapping):
        raise ArgumentError(f"`imports` maps names to modules, found {describe(imports)}")
    if (name := str(path)) not in imports:
        advice = f"`imports` has: {', '.join(map(repr, imports)) or 'nothing'}"
        raise LoadError(f"there is no module named {name!r} to import", help=advice)
    return importable(module_of(imports[name]))


def interpret(module: Module | Program, *, limits: Limits | None = None) -> Program:
    """The reference engine for `module`."""
    return Interpreter(module_of(module), as_limits(limits))


def compile(
    module: Module | Program,
    opt_level: int = 2,
    threads: int | None = None,
    target: str | Target = "host",
    native: bool = True,
    *,
    limits: Limits | None = None,
) -> Executable:
    """Compile `module` for the VM. No option changes the bits of a result.

    `threads` defaults to the CPUs that the process may use. With `native=False`, the bytecode runs
    in a Python loop instead of as machine code.
    """
    from twinvm.vm.executable import compile_module

    return compile_module(
        module_of(module),
        opt_level=opt_level,
        threads=threads,
        target=as_target(target),
        native=native,
        limits=as_limits(limits),
    )


def module_of(source: Module | Program) -> Module:
    module = source.module if isinstance(source, Program) else source
    if not isinstance(module, Module):
        advice = "`tw.parse` makes one from text, `tw.load` from a model, `tw.module` from a graph"
        raise ArgumentError(f"expected a module, found {describe(module)}", help=advice)
    return module
