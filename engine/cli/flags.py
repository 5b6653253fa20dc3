"""The options that the REPL shares with other commands. It starts without NumPy, and so do they."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

from twinvm.base.files import note_input
from twinvm.importers.options import LoadOptions, Outputs, Shapes

Callback: TypeAlias = Callable[..., None]
Decorator: TypeAlias = Callable[[Callback], Callback]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def group(name: str, make: Callable[..., object], **options: Decorator) -> Decorator:
    """Add `options`, and replace their values with the argument `name=make(**values)`."""

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def grouped(**values: Any) -> None:
            own = {key: values.pop(key) for key in options}
            callback(**values, **{name: make(**own)})

        result: Callback = grouped
        for option in reversed(options.values()):
            result = option(result)
        return result

    return decorate


def _names(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> Outputs:
    return names[0] if len(names) == 1 else names or None


def _shapes(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> Shapes | None:
    shapes = {}
    for assignment in given:
        name, equals, shape = assignment.rpartition("=")
        if not equals:
            raise click.BadParameter(f"it takes NAME=SIZES, as in x=batch,3, found `{assignment}`")
        sizes = re.findall(r"[^\s,()\[\]]+", shape)
        shapes[name] = [int(each) if re.fullmatch(r"-?\d{1,20}", each) else each for each in sizes]
    return shapes or None


def _load_plugins(context: click.Context, option: click.Parameter, paths: tuple[Path, ...]) -> None:
    for path in dict.fromkeys(paths):
        from twinvm.custom.registering import load_plugin

        note_input(path)
        load_plugin(path)


load_options = group(
    "loading",
    LoadOptions,
    outputs=click.option(
        "--tensor",
        "outputs",
        multiple=True,
        metavar="NAME",
        callback=_names,
        help="Have a model return this tensor in place of its outputs; '*' for all.",
    ),
    shapes=click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="NAME=SIZES",
        callback=_shapes,
        help="Replace the stated shape of a model's input, as in x=batch,3.",
    ),
    weights=click.option(
        "--weights",
        multiple=True,
        metavar="NAME",
        callback=_names,
        help="Make this stored tensor of a model a parameter; '*' for all.",
    ),
    float16=click.option(
        "--float16",
        type=click.Choice(["strict"]),
        help="Round an ONNX model's float16 values after every node.",
    ),
    state=click.option(
        "--state",
        type=click.Choice(["reset", "carry"]),
        help="Have a model with state start each call afresh, or take and return its state.",
    ),
)

plugin_option = click.option(
    "--plugin",
    multiple=True,
    type=EXISTING_FILE,
    metavar="FILE.py",
    expose_value=False,
    callback=_load_plugins,
    help="Run this Python file first, for the operators that it registers.",
)

target_option = click.option(
    "--target", default="host", metavar="NAME", help="Whose operator implementations to prefer."
)
timeout_option = click.option(
    "--timeout", type=float, metavar="SECONDS", help="Limit a run's time."
)
memory_option = click.option("--memory", type=int, metavar="BYTES", help="Limit a run's memory.")
depth_option = click.option("--depth", type=int, metavar="CALLS", help="Limit the depth of calls.")
