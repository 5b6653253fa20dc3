"""`twinvm compile`"""

from pathlib import Path

import click

from twinvm.api import compile, module_of
from twinvm.base.errors import ArgumentError
from twinvm.cli.flags import NEW_FILE, target_option
from twinvm.cli.options import ProgramFile, opt_level_option, program_file
from twinvm.tools.terminal import progress


@click.command("compile")
@program_file
@click.option("-o", "--output", type=NEW_FILE, required=True, help="The .twx file to write.")
@opt_level_option
@target_option
def command(file: ProgramFile, output: Path, opt_level: int, target: str) -> None:
    """Compile a program or model, and save it to load quickly.

    The file works on any machine and with later releases, where it is compiled again as it loads.
    """
    if output.suffix.lower() != ".twx":
        raise ArgumentError(f"the name of a saved executable must end in .twx, found {output}")
    module = module_of(file.load())
    with progress("compiling"):
        compile(module, opt_level, target=target).save(output)
