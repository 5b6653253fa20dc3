"""Colour and progress. Both are for terminals only, and colour also yields to `NO_COLOR`."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import click

from twinvm.base.diagnostics import printable
from twinvm.base.errors import Error, InternalError

_PATIENCE = 0.5  # Seconds before progress appears.
_GUTTER = re.compile(r"^( *-->| *\d* \|| *= help:)( *\^+$)?", re.MULTILINE)


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show_error(error: Error) -> None:
    label = "internal error (a bug in twinvm):" if isinstance(error, InternalError) else "error:"
    text = _GUTTER.sub(
        lambda part: click.style(part[1], fg="blue") + click.style(part[2] or "", fg="red"),
        str(error),
    )
    sys.stdout.flush()
    label = click.style(label, fg="red", bold=True)
    click.echo(f"{label} {text}", err=True, color=has_colour(sys.stderr))


def show_code(text: str, language: str = "relay") -> None:
    """Print `text`, highlighted as `language`, which is "relay" or one that Pygments knows."""
    if has_colour(sys.stdout):
        from twinvm.tools.highlighting import highlighted

        text = highlighted(text, language)
    click.echo(text.rstrip("\n"))


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Show a spinner and a clock, if the work inside takes long enough to wonder about."""
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    spinner = threading.Thread(target=_spin, args=(activity, done), daemon=True)
    spinner.start()
    try:
        yield
    finally:
        done.set()
        spinner.join()


def _spin(activity: str, done: threading.Event) -> None:
    if done.wait(_PATIENCE):
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        bar.add_task(printable(activity), total=None)
        done.wait()
