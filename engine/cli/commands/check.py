"""`twinvm check`"""

import json

import click

from twinvm.api import module_of
from twinvm.base.errors import ArgumentError
from twinvm.checking import require_one_method
from twinvm.cli.flags import target_option
from twinvm.cli.inputs import Inputs
from twinvm.cli.options import (
    ProgramFile,
    function_option,
    input_options,
    limit_options,
    program_file,
)
from twinvm.fuzz.compare.engines import engines_to_check
from twinvm.fuzz.compare.report import Report
from twinvm.fuzz.compare.searching import compare_on
from twinvm.fuzz.nodewise.report import EngineReport
from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.signature import global_signature
from twinvm.tools.against.checking import check_against
from twinvm.tools.terminal import echo, progress


@click.command("check")
@program_file
@click.option(
    "--against",
    metavar="ENGINE",
    help="Check this engine instead: onnxruntime, openvino, tvm, litert, MODULE:NAME and others.",
)
@click.option(
    "--sample",
    is_flag=True,
    help="For large models: check each operator, and large products at a sample of their results.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
@function_option
@input_options
@target_option
@limit_options
def command(
    file: ProgramFile,
    against: str | None,
    sample: bool,
    as_json: bool,
    function: str,
    inputs: Inputs,
    target: str,
    limits: Limits,
) -> None:
    """Run a program on every engine and compare the bits.

    Inputs that are not given are random, with sizes and values that the program accepts. If the
    engines disagree, this names the first operator that differs. Engines that all fail in the same
    way on your own inputs agree; on made-up ones, that is inconclusive.

    With --against, another engine runs the model, and this names the first node whose own error
    rounding cannot explain.
    """
    require_one_method(against, sample)
    if against is not None and file.options != LoadOptions(shapes=file.options.shapes):
        message = "with `--against` a model runs as it is, so only `--shape` may say how to load it"
        raise ArgumentError(message, help="leave the option out: every tensor is judged")
    loaded = file.load_for_one_call()
    recipe = inputs.recipe(global_signature(module_of(loaded), function))
    report: Report | EngineReport
    if against is None:
        with progress("checking"):
            report = compare_on(recipe, engines_to_check(loaded, target, sample), limits, sample)
    else:
        with progress(f"checking {against}"):
            report = check_against(recipe, Origin.of(file.path), against, limits)
    echo(json.dumps(report.as_json()) if as_json else report)
    raise SystemExit(0 if report.ok else 1)
