"""The `twinvm` command. Each file in `commands` is a subcommand, imported only when it is used."""

import importlib
import pkgutil

import click

import twinvm
from twinvm.base.errors import ArgumentError, Error, suggest
from twinvm.cli import commands
from twinvm.cli.terminal import show_error

_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name not in self.list_commands(ctx):
            advice = suggest(name, self.list_commands(ctx)) or "to run a file, use `twinvm run`"
            ctx.fail(f"there is no command {name!r}; {advice}")
        command: click.Command = importlib.import_module(f"{commands.__name__}.{name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except Error as error:
            show_error(error)
            ctx.exit(2 if isinstance(error, ArgumentError) else 1)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(_INTERRUPTED)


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
    if ctx.invoked_subcommand is None:
        ctx.invoke(_Commands().get_command(ctx, "repl"))
