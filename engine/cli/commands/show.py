"""`twinvm show`"""

import shutil
import subprocess
from pathlib import Path

import click

from twinvm.api import module_of
from twinvm.base.errors import ArgumentError, LoadError
from twinvm.base.files import TEXT_SUFFIXES, check_suffix, writing
from twinvm.cli.flags import NEW_FILE
from twinvm.cli.options import ProgramFile, program_file, vm_options
from twinvm.ir.module import Module
from twinvm.tools.stages import STAGES, compilation_of, stage_text
from twinvm.tools.terminal import progress, show_code
from twinvm.vm.options import VmOptions

_PICTURES = (".svg", ".png", ".pdf")


@click.command("show")
@program_file
@click.option(
    "--stage", type=click.Choice(list(STAGES)), help="typed, or with --graph kernels, unless given."
)
@click.option("--graph", is_flag=True, help="Draw the dataflow, in Graphviz's DOT language.")
@click.option(
    "-o", "--output", type=NEW_FILE, help="Write to a file; a graph as .svg, .png or .pdf too."
)
@vm_options
def command(
    file: ProgramFile, stage: str | None, graph: bool, output: Path | None, options: VmOptions
) -> None:
    """Print a program at a stage of compiling it, or draw it."""
    stage = stage or ("kernels" if graph else "typed")
    if output and graph:
        check_suffix(output, "a graph", ".dot", *_PICTURES)
    elif output:
        own = TEXT_SUFFIXES if stage == "typed" else (".txt",)
        check_suffix(output, f"without `--graph`, the stage `{stage}`", *own)
    module = module_of(file.load())
    with progress("compiling"):
        text = _graph(module, stage, options) if graph else stage_text(module, stage, options)
    if output is None:
        show_code(text, "dot" if graph else STAGES[stage])
        return
    suffix = output.suffix.lower()
    content = _picture(text, suffix[1:]) if graph and suffix in _PICTURES else text.encode()
    with writing(output) as written:
        written.write(content)


def _graph(module: Module, stage: str, options: VmOptions) -> str:
    from twinvm.tools.graph import draw

    if stage not in ("typed", "optimized", "kernels"):
        raise ArgumentError(f"`--graph` draws the stages typed, optimized and kernels, not {stage}")
    return draw(getattr(compilation_of(module, options), stage))


def _picture(dot: str, kind: str) -> bytes:
    if not shutil.which("dot"):
        raise LoadError(
            f"drawing a .{kind} needs Graphviz", help="install it, or write a .dot file"
        )
    with progress("drawing"):
        drawn = subprocess.run(["dot", f"-T{kind}"], input=dot.encode(), capture_output=True)
    if drawn.returncode:
        raise LoadError(f"Graphviz failed: {drawn.stderr.decode(errors='replace').strip()}")
    return drawn.stdout
