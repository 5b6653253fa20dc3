"""`twinvm check`"""

import click

from twinvm.api import module_of
from twinvm.cli.inputs import Inputs
from twinvm.cli.options import (
    ProgramFile,
    function_option,
    input_options,
    limit_options,
    program_file,
    target_option,
)
from twinvm.fuzz.compare.engines import engines_to_check
from twinvm.fuzz.compare.searching import compare_on
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.signature import global_signature
from twinvm.tools.terminal import echo, progress


@click.command("check")
@program_file
@function_option
@input_options
@target_option
@limit_options
def command(file: ProgramFile, function: str, inputs: Inputs, target: str, limits: Limits) -> None:
    """Run a program on every engine and compare the bits.

    Inputs that are not given are random, with sizes and values that the program accepts. If the
    engines disagree, this names the first operator that differs. Engines that all fail in the same
    way on your own inputs agree; on made-up ones, that is inconclusive.
    """
    loaded = file.load_for_one_call()
    recipe = inputs.recipe(global_signature(module_of(loaded), function))
    with progress("running every engine"):
        report = compare_on(recipe, engines_to_check(loaded, target), limits)
    echo(report)
    raise SystemExit(0 if report.ok else 1)
