"""The flag of each option of `tw.load`, apart from the others so the REPL starts without NumPy."""

import functools
import re
from collections.abc import Callable
from typing import Any

import attrs
import click

from twinvm.importers.options import LoadOptions, Outputs, Shapes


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


def load_flags(callback: Callable[..., None]) -> Callable[..., None]:
    """Add the flags, and pass their values on as the argument `loading`."""

    @click.option(
        "--tensor",
        "outputs",
        multiple=True,
        metavar="NAME",
        callback=_names,
        help="Have a model return this tensor in place of its outputs; '*' for all.",
    )
    @click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="NAME=SIZES",
        callback=_shapes,
        help="Replace the stated shape of a model's input, as in x=batch,3.",
    )
    @click.option(
        "--weights",
        multiple=True,
        metavar="NAME",
        callback=_names,
        help="Make this stored tensor of a model a parameter; '*' for all.",
    )
    @click.option(
        "--float16",
        type=click.Choice(["strict"]),
        help="Round an ONNX model's float16 values after every node.",
    )
    @click.option(
        "--state",
        type=click.Choice(["reset", "carry"]),
        help="Have a model with state start each call afresh, or take and return its state.",
    )
    @functools.wraps(callback)
    def grouped(**values: Any) -> None:
        own = {name: values.pop(name) for name in attrs.fields_dict(LoadOptions)}
        callback(**values, loading=LoadOptions(**own))

    return grouped
