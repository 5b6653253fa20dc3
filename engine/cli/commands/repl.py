"""`twinvm repl`"""

from __future__ import annotations

import io
import itertools
import sys
from typing import TYPE_CHECKING, Any

import click

from twinvm.base.errors import LoadError
from twinvm.cli.flags import (
    depth_option,
    load_options,
    memory_option,
    plugin_option,
    target_option,
    timeout_option,
)
from twinvm.importers.options import LoadOptions
from twinvm.repl import ENGINES

if TYPE_CHECKING:
    from twinvm.repl.shell import Shell


@click.command("repl")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False))
@load_options
@plugin_option
@click.option(
    "--engine",
    type=click.Choice(ENGINES),
    default="auto",
    help="Unless given, an entry that runs long moves from the interpreter to the VM.",
)
@target_option
@timeout_option
@memory_option
@depth_option
def command(
    files: tuple[str, ...], loading: LoadOptions, engine: str, target: str, **limits: Any
) -> None:
    """Enter expressions and definitions one at a time, after loading any FILES.

    Input may be piped in too. The exit status is then 1 if any entry failed. The options for models
    hold for each one that the session loads.
    """

    def make_shell() -> Shell:
        from twinvm.ir.values.limits import Limits
        from twinvm.repl.shell import Shell

        return Shell(engine, limits=Limits(**limits), target=target, loading=loading)

    loads = [f":load {path}" for path in files]
    if sys.stdin.isatty() and sys.stdout.isatty():
        from twinvm.repl.prompt import interact

        interact(make_shell, loads)
    else:
        raise SystemExit(0 if _run_piped(make_shell(), loads) else 1)


def _run_piped(shell: Shell, loads: list[str]) -> bool:
    from twinvm.repl.shell import entries

    all_well = True
    lines = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig")
    try:
        for entry in itertools.chain(loads, entries(lines)):
            all_well &= shell.execute(entry)
            if shell.has_quit:
                break
    except UnicodeDecodeError as error:
        raise LoadError(f"the input is not UTF-8 text: {error.reason}") from None
    return all_well
