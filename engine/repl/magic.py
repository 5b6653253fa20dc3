"""The `%%twinvm` cell magic, which `%load_ext twinvm` installs in IPython."""

import shlex
import sys
from typing import Any

import click

from twinvm.base.errors import ArgumentError, Error, suggest
from twinvm.ir.values.data import Value
from twinvm.repl import ENGINES
from twinvm.repl.session import Session


@click.command("%%twinvm")
@click.option("-i", "--input", "inputs", multiple=True, help="Notebook variables to bring in.")
@click.option("-o", "--output", "outputs", multiple=True, help="Variables to send back.")
@click.option("--engine", type=click.Choice(ENGINES), help="From this cell on.")
def _options(**options: object) -> dict[str, object]:
    """Run the cell in the notebook's twinvm session. Lists of names are separated by commas."""
    return options


def load_ipython_extension(ipython: Any) -> None:
    """IPython calls this for `%load_ext twinvm`."""
    from IPython.core.error import UsageError

    session = Session()

    def twinvm(line: str, cell: str) -> Value:
        try:
            options = _options.main(shlex.split(line), "%%twinvm", standalone_mode=False)
            return _run_cell(session, ipython.user_ns, cell, **options) if options else None
        except (Error, click.ClickException) as error:
            raise UsageError(str(error)) from None  # IPython shows these without a traceback.

    twinvm.__doc__ = _options.get_help(click.Context(_options, info_name="%%twinvm"))
    ipython.register_magic_function(twinvm, "cell")


def _run_cell(
    session: Session,
    notebook: dict[str, object],
    cell: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    engine: str | None,
) -> Value:
    session.engine = engine or session.engine
    for name in _names(inputs):
        if name not in notebook:
            raise ArgumentError(
                f"the notebook has no variable `{name}`", help=suggest(name, notebook)
            )
        session[name] = notebook[name]
    reply = session.run(cell, "<cell>")
    notebook.update({name: session[name] for name in _names(outputs)})
    sys.stdout.writelines(f"{note}\n" for note in reply.notes)
    return reply.value


def _names(lists: tuple[str, ...]) -> list[str]:
    return [name for names in lists for name in names.split(",") if name]
