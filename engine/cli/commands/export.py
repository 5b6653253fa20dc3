"""`twinvm export`"""

from collections.abc import Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from twinvm.api import module_of
from twinvm.base.errors import ArgumentError, memory_to
from twinvm.base.files import check_suffix
from twinvm.cli.inputs import parse_sizes
from twinvm.cli.options import ProgramFile, function_option, opt_level_option, program_file
from twinvm.exporting import export
from twinvm.ir.module import Module
from twinvm.ir.target import Target
from twinvm.tools.terminal import echo, progress

_ONLY_FOR_C = ("name", "triple", "cpu", "implementations", "threads", "opt_level")


@click.command("export")
@program_file
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    help="The folder to write NAME.h and NAME.o into, or the ONNX file.",
)
@click.option(
    "--format", "kind", type=click.Choice(["c", "onnx"]), help="c, unless the output ends in .onnx."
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
    kind: str | None,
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

    The code is for this machine's CPU, or with --target for the oldest CPU of that kind. With
    --format onnx, write an ONNX model instead.
    """
    if kind is None:
        check_suffix(output, "without `--format c`, an export", ".onnx")
    dims, loaded = dict(parse_sizes(sizes)), file.load()
    with progress("exporting"):
        if kind == "onnx" or (kind is None and output.suffix.lower() == ".onnx"):
            paths: Sequence[Path] = _export_onnx(module_of(loaded), output, function, dims)
        else:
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


@memory_to("export the program")
def _export_onnx(module: Module, output: Path, function: str, dims: dict[str, int]) -> list[Path]:
    from twinvm.ir.onnx.exporter import export_onnx

    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_given and option.name in _ONLY_FOR_C:
            raise ArgumentError(
                f"{option.opts[-1]} applies only to --format c", help="leave it out"
            )
    check_suffix(output, "an ONNX model", ".onnx")
    return export_onnx(module, function, dims).save(output)
