"""`twinvm profile`"""

import json
from pathlib import Path

import click

from twinvm.api import module_of
from twinvm.base.files import check_suffix, writing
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
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.signature import global_signature
from twinvm.tools.terminal import echo, progress
from twinvm.vm.options import VmOptions


@click.command("profile")
@program_file
@function_option
@input_options
@click.option("--repeat", type=click.IntRange(1), help="How many runs to take the quickest of.")
@click.option(
    "--top", type=click.IntRange(1), default=30, help="The most rows to list, 30 unless given."
)
@click.option("--json", "as_json", is_flag=True, help="Print every row as JSON.")
@click.option("--chrome-trace", type=NEW_FILE, help="Also write a timeline for Perfetto.")
@vm_options
@limit_options
def command(
    file: ProgramFile,
    function: str,
    inputs: Inputs,
    repeat: int | None,
    top: int,
    as_json: bool,
    chrome_trace: Path | None,
    options: VmOptions,
    limits: Limits,
) -> None:
    """Time each kernel of a program, by source line or model node.

    Inputs that are not given are random.
    """
    from twinvm.tools.profiling import profile

    if chrome_trace:
        check_suffix(chrome_trace, "a timeline", ".json")
    module = module_of(file.load())
    recipe = inputs.recipe(global_signature(module, function))
    args = inputs.arguments(recipe, default_fill="random")
    with naming_made_up_sizes(recipe), progress("profiling"):
        found = profile(module, function, args, options, limits, repeat)
    if chrome_trace:
        with writing(chrome_trace) as trace:
            trace.write(json.dumps(found.as_chrome_trace()).encode())
    echo(json.dumps(found.as_json(), indent=2) if as_json else "\n".join(found.table(top)))
