"""`twinvm run`"""

import functools
from contextlib import nullcontext
from pathlib import Path

import attrs
import click

from twinvm.api import module_of
from twinvm.base.files import check_not_input, check_suffix
from twinvm.cli.flags import NEW_FILE
from twinvm.cli.inputs import Inputs, naming_made_up_sizes
from twinvm.cli.options import (
    ProgramFile,
    function_option,
    input_options,
    limit_options,
    program_file,
    vm_options,
)
from twinvm.datafiles import write_result
from twinvm.interp.interpreter import Interpreter
from twinvm.ir.module import Module
from twinvm.ir.values import digests
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Program
from twinvm.ir.values.signature import global_signature
from twinvm.tools.display import show_value
from twinvm.tools.terminal import echo, progress
from twinvm.tools.tracing import INFINITY, NAN, traced_instructions, traced_operators
from twinvm.vm.options import VmOptions

_log = functools.partial(echo, err=True)


@click.command("run")
@program_file
@function_option
@input_options
@click.option(
    "--engine",
    type=click.Choice(["vm", "step", "interp"]),
    help="The VM as machine code (the default) or in a Python loop, or the reference interpreter.",
)
@click.option("-o", "--output", type=NEW_FILE, help='Store the tensors in a .npz, as "0", "1", ...')
@click.option("--digest", is_flag=True, help="Print a hash of the result, to compare machines by.")
@click.option("--trace", is_flag=True, help="Log each operator, or on the VM each instruction.")
@click.option("--stop-on-nan", is_flag=True, help="Name the first operator that gives a NaN.")
@click.option("--stop-on-inf", is_flag=True, help="Name the first operator that gives an infinity.")
@vm_options
@limit_options
def command(
    file: ProgramFile,
    function: str,
    inputs: Inputs,
    engine: str | None,
    output: Path | None,
    digest: bool,
    trace: bool,
    stop_on_nan: bool,
    stop_on_inf: bool,
    options: VmOptions,
    limits: Limits,
) -> None:
    """Run a program or model, and print its result."""
    if output:
        check_suffix(output, "a result", ".npz", ".npy")
    loaded = file.load_for_one_call()
    module = module_of(loaded)
    recipe = inputs.recipe(global_signature(module, function))
    args = inputs.arguments(recipe)
    if output:
        check_not_input(output)  # Now, and not after a long run.
    stop_on = [NAN] * stop_on_nan + [INFINITY] * stop_on_inf
    program: Program
    # Every engine gives the same bits, so the interpreter can find a NaN for any of them.
    if stop_on or (trace and engine in (None, "interp")):
        program = traced_operators(module, limits, _log if trace else None, stop_on)
    elif trace:
        program = traced_instructions(module, limits, _log, options)
    elif engine == "interp":
        program = Interpreter(module, limits)
    elif engine != "step" and (saved := _as_saved(loaded, options, limits)):
        program = saved
    else:
        with progress("compiling"):
            program = attrs.evolve(options, native=engine != "step")(module, limits)
    with naming_made_up_sizes(recipe), nullcontext() if trace else progress("running"):
        result = program[function](*args)
    if output:
        write_result(output, result)
    echo(digests.digest(result) if digest else show_value(result))


def _as_saved(loaded: Module | Program, options: VmOptions, limits: Limits) -> Program | None:
    """A saved executable runs as it was compiled, unless the options ask for another build."""
    if isinstance(loaded, Module) or options != VmOptions(threads=options.threads):
        return None
    from twinvm.vm.executable import Executable

    assert isinstance(loaded, Executable)
    return loaded.with_options(threads=options.threads, limits=limits)
