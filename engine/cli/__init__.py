"""The `twinvm` command. Each file in `commands` is a subcommand, imported only when it is used."""

import importlib
import os
import pkgutil
import sys
from contextlib import suppress
from typing import Any

import click

import twinvm
from twinvm.base.diagnostics import printable_lines
from twinvm.base.errors import ArgumentError, Error, LoadError, memory_to, suggest
from twinvm.base.files import protecting_inputs
from twinvm.cli import commands
from twinvm.tools.terminal import show_error

_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name not in self.list_commands(ctx):
            known = [*self.list_commands(ctx), "--help", "--version"]
            advice = suggest(name, known) or "to run a file, use `twinvm run`"
            ctx.fail(f"there is no command {name!r}; {advice}")
        command: click.Command = importlib.import_module(f"{commands.__name__}.{name}").command
        return command

    def main(self, *args: Any, **keywords: Any) -> Any:
        for name in ("stdin", "stdout", "stderr"):
            if getattr(sys, name) is None:  # The command was started with it closed.
                setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
        try:
            return super().main(*args, **keywords)
        except OSError as error:  # Click has already seen to a closed pipe.
            with suppress(OSError):
                show_error(LoadError(str(error).removeprefix(f"[Errno {error.errno}] ")))
            _drop_unwritable_output()
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> object:
        try:
            with memory_to("finish the command"):
                return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(printable_lines(error.format_message()), error.ctx) from None
        except Error as error:
            show_error(error)
            ctx.exit(2 if isinstance(error, ArgumentError) else 1)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(_INTERRUPTED)


def _drop_unwritable_output() -> None:
    """Python would try again as it exits, and complain."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                stream.close()


@click.command(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(twinvm.__version__, prog_name="twinvm")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Run typed, functional tensor programs, with the same bits on every engine.

    With no command, this starts the REPL. The exit status is 0 if all went well, 1 if the program
    failed or the engines disagree, and 2 for a mistake in the options or inputs.
    """
    if ctx.invoked_subcommand not in (None, "repl"):  # A session is saved back to its own file.
        ctx.with_resource(protecting_inputs())
    if ctx.invoked_subcommand is None:
        repl = _Commands().get_command(ctx, "repl")
        # `ctx.invoke` would pass on the flags' defaults without their callbacks.
        with repl.make_context("repl", [], ctx) as own:
            repl.invoke(own)
