"""From text to a module, and from a module to something that runs. LLVM loads only to compile."""

from __future__ import annotations

from typing import TYPE_CHECKING

from twinvm.base.collector import collector_paused
from twinvm.base.errors import ArgumentError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.interp.interpreter import Interpreter
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, parse_module
from twinvm.ir.target import Target, as_target
from twinvm.ir.values.arrays import describe
from twinvm.ir.values.limits import Limits, as_limits
from twinvm.ir.values.program import Program

if TYPE_CHECKING:
    from twinvm.vm.executable import Executable


@room_to_nest()
@ieee_environment()
@collector_paused()
def parse(text: str, name: str = "<string>") -> Module:
    """Parse and type-check Relay text, with the prelude in scope. Errors call it `name`."""
    if not isinstance(text, str):
        advice = "`tw.load` reads a file"
        raise ArgumentError(f"program text must be a string, found {describe(text)}", help=advice)
    return check_module(parse_module(text, str(name)))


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
        advice = "`tw.parse` makes one from text, and `tw.load` from a file"
        raise ArgumentError(f"expected a module, found {describe(module)}", help=advice)
    return module
