"""`twinvm export`"""

from pathlib import Path

import click

from twinvm.cli.inputs import parse_sizes
from twinvm.cli.options import ProgramFile, function_option, opt_level_option, program_file
from twinvm.exporting import export
from twinvm.ir.target import Target
from twinvm.tools.terminal import echo, progress


@click.command("export")
@program_file
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write NAME.h and NAME.o into.",
)
@click.option("--name", help="Starts every C name. The file's own name unless given.")
@function_option
@click.option(
    "--dim", "sizes", multiple=True, metavar="NAME=SIZE", help="Fix a symbolic size, or every ?."
)
@click.option("--target", "triple", metavar="TRIPLE", help="Such as aarch64-linux-gnu.")
@click.option("--cpu", metavar="NAME", help="An LLVM CPU name, such as x86-64-v3 or cortex-m4.")
@click.option(
    "--implementations", default="host", metavar="NAME", help="Whose operators to prefer."
)
@click.option(
    "--threads", type=click.IntRange(1), default=1, help="The most to use; 1 unless given."
)
@opt_level_option
def command(
    file: ProgramFile,
    output: Path,
    name: str | None,
    function: str,
    sizes: tuple[str, ...],
    triple: str | None,
    cpu: str | None,
    implementations: str,
    threads: int,
    opt_level: int,
) -> None:
    """Write an object file and a header that a C program links with no Python and no LLVM.

    The code is for this machine's CPU, or with --target for the oldest CPU of that kind.
    """
    dims, loaded = dict(parse_sizes(sizes)), file.load()
    with progress("compiling"):
        paths = export(
            loaded,
            output,
            file.path.stem if name is None else name,
            function=function,
            dims=dims,
            opt_level=opt_level,
            threads=threads,
            target=Target(implementations, triple, cpu),
        )
    for path in paths:
        echo(path)
