"""The `--plugin` option, apart from the others so that the REPL starts without NumPy."""

from pathlib import Path

import click

from twinvm.base.files import note_input


def _load_plugins(context: click.Context, option: click.Parameter, paths: tuple[Path, ...]) -> None:
    for path in dict.fromkeys(paths):
        from twinvm.custom.registering import load_plugin

        note_input(path)
        load_plugin(path)


plugin_option = click.option(
    "--plugin",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE.py",
    expose_value=False,
    callback=_load_plugins,
    help="Run this Python file first, for the operators that it registers.",
)
