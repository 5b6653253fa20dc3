"""The options that commands share. Each decorator passes its group on as one argument."""

import functools
from pathlib import Path
from typing import Any, get_args

import attrs
import click

from twinvm.cli.flags import (
    EXISTING_FILE,
    Callback,
    depth_option,
    group,
    load_options,
    memory_option,
    plugin_option,
    target_option,
    timeout_option,
)
from twinvm.cli.inputs import Inputs
from twinvm.fuzz.compare.inputs import Fill
from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.ir.module import Module
from twinvm.ir.target import Target, as_target
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Program
from twinvm.loading import load
from twinvm.tools.terminal import progress
from twinvm.vm.options import VmOptions


@attrs.frozen
class ProgramFile:
    path: Path
    options: LoadOptions

    def load(self) -> Module | Program:
        with progress(f"loading {self.path}"):
            return load(self.path, **attrs.asdict(self.options, recurse=False))

    def load_for_one_call(self) -> Module | Program:
        """One call starts from the initial state, whatever the next one would."""
        if "state" in self.options.applying_to(Origin.of(self.path)) and not self.options.state:
            return ProgramFile(self.path, attrs.evolve(self.options, state="reset")).load()
        return self.load()


def _vm_options(opt_level: int, threads: int | None, target: str, cpu: str | None) -> VmOptions:
    return VmOptions(opt_level, threads, as_target(Target(target, cpu=cpu)))


def program_file(callback: Callback) -> Callback:
    """Add FILE and the options that say how to load it, as the argument `file`."""

    @click.argument("path", metavar="FILE", type=EXISTING_FILE)
    @load_options
    @functools.wraps(plugin_option(callback))
    def with_file(path: Path, loading: LoadOptions, **values: Any) -> None:
        callback(file=ProgramFile(path, loading), **values)

    return with_file


function_option = click.option(
    "--function", default="main", metavar="NAME", help="The function to call, if not @main."
)

input_options = group(
    "inputs",
    Inputs,
    files=click.option(
        "--inputs",
        "files",
        multiple=True,
        type=EXISTING_FILE,
        help="Inputs by name, from a .npz, .safetensors or .json file, or a lone one from .npy.",
    ),
    assignments=click.option(
        "-i",
        "--input",
        "assignments",
        multiple=True,
        metavar="NAME=VALUE|@FILE",
        help="One input, such as n=10, 'x=[[1,2],[3,4]]' or x=@x.npy.",
    ),
    fill=click.option(
        "--fill", type=click.Choice(get_args(Fill)), help="Make up the inputs that are not given."
    ),
    seed=click.option("--seed", type=click.IntRange(0), default=0, help="Seeds random inputs."),
    sizes=click.option(
        "--dim",
        "sizes",
        multiple=True,
        metavar="NAME=SIZE",
        help="The size of a symbolic dimension, or of ?, in made-up inputs.",
    ),
)

opt_level_option = click.option(
    "-O", "--opt-level", type=click.IntRange(0, 2), default=2, help="2 unless given."
)

vm_options = group(
    "options",
    _vm_options,
    opt_level=opt_level_option,
    threads=click.option("--threads", type=click.IntRange(1), help="One per CPU unless given."),
    target=target_option,
    cpu=click.option("--cpu", metavar="NAME", help="An LLVM CPU name, such as x86-64-v3."),
)

limit_options = group(
    "limits",
    Limits,
    timeout=timeout_option,
    memory=memory_option,
    depth=depth_option,
)
