"""From text to a module, and from a module to something that runs. LLVM loads only to compile."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from twinvm.base.collector import collector_paused
from twinvm.base.errors import ArgumentError, memory_to
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.interp.interpreter import Interpreter
from twinvm.ir.inference import infer
from twinvm.ir.module import Module, parse_module
from twinvm.ir.target import Target, as_target
from twinvm.ir.values.arrays import describe
from twinvm.ir.values.limits import Limits, as_limits
from twinvm.ir.values.program import Program

if TYPE_CHECKING:
    from twinvm.fuzz.compare.report import Report
    from twinvm.vm.executable import Executable


@room_to_nest()
@ieee_environment()
@collector_paused()
def parse(text: str, name: str = "<string>") -> Module:
    """Parse and type-check Relay text, with the prelude in scope. Errors call it `name`."""
    if not isinstance(text, str):
        advice = "`tw.load` reads a file"
        raise ArgumentError(f"program text must be a string, found {describe(text)}", help=advice)
    return infer(parse_module(text, str(name)))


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


@memory_to("check the program")
def check(
    module: Module | Program,
    inputs: Mapping[str, object] | Sequence[object] | None = None,
    *,
    function: str = "main",
    seed: int = 0,
    target: str | Target = "host",
    limits: Limits | None = None,
) -> Report:
    """Run a function on every engine and compare the bits.

    Without inputs, `seed` makes some, of sizes and values that the function accepts. An executable
    is run as it is, as one more engine.
    """
    from twinvm.fuzz.compare.engines import engines_to_check
    from twinvm.fuzz.compare.inputs import InputRecipe
    from twinvm.fuzz.compare.searching import compare_on
    from twinvm.ir.values.signature import arrange_arguments, global_signature

    signature = global_signature(module_of(module), function)
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ArgumentError(f"`seed` must be an integer of at least 0, found {seed!r}")
    if inputs is None:
        args: Sequence[object] = ()
    elif isinstance(inputs, Mapping):
        args = arrange_arguments(signature, (), inputs)
    elif isinstance(inputs, list | tuple):
        args = arrange_arguments(signature, inputs, {})
    else:
        message = f"`inputs` must be a mapping, a list or a tuple, found {describe(inputs)}"
        raise ArgumentError(message, help="put a lone input in a list")
    recipe = InputRecipe(signature, dict(zip(signature.names, args, strict=False)), seed=seed)
    return compare_on(recipe, engines_to_check(module, target), as_limits(limits))


def module_of(source: Module | Program) -> Module:
    module = source.module if isinstance(source, Program) else source
    if not isinstance(module, Module):
        advice = "`tw.parse` makes one from text, and `tw.load` from a file"
        raise ArgumentError(f"expected a module, found {describe(module)}", help=advice)
    return module
