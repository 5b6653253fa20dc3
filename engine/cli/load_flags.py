"""The flag of each option of `tw.load`, apart from the others so the REPL starts without NumPy."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import click

from twinvm.importers.options import LoadOptions, Outputs


def _outputs(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> Outputs:
    return names[0] if len(names) == 1 else names or None


def load_flags(callback: Callable[..., None]) -> Callable[..., None]:
    """Add the flags, and pass their values on as the argument `loading`."""

    @click.option(
        "--tensor",
        "outputs",
        multiple=True,
        metavar="NAME",
        callback=_outputs,
        help="Have a model return this tensor in place of its outputs; '*' for all.",
    )
    @click.option(
        "--float16",
        type=click.Choice(["strict"]),
        help="Round an ONNX model's float16 values after every node.",
    )
    @click.option(
        "--state",
        type=click.Choice(["reset", "carry"]),
        help="Have a TFLite model start each call afresh, or take and return its state.",
    )
    @functools.wraps(callback)
    def grouped(**values: Any) -> None:
        own = {name: values.pop(name) for name in attrs.fields_dict(LoadOptions)}
        callback(**values, loading=LoadOptions(**own))

    return grouped
