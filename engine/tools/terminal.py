"""All that commands print. Colour and progress are for terminals, and colour yields to NO_COLOR."""

import math
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

import click

from twinvm.base.diagnostics import printable, printable_lines
from twinvm.base.errors import Error, InternalError
from twinvm.base.progress import watching

_PATIENCE = 0.5  # Seconds before progress appears.
_REFRESH = 0.1
_GUTTER = re.compile(r"^( *-->| *\d* \|| *= help:)( *\^+$)?", re.MULTILINE)


class OutputError(OSError):
    """Standard output or error takes no more, so the command cannot go on."""


def echo(message: object = "", *, err: bool = False) -> None:
    """Print `message` as text, whatever the names in it would have a terminal do."""
    _write(printable_lines(str(message)), err)


def _write(text: str, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    try:
        click.echo(text, nl=False, err=err, color=has_colour(stream))
        click.echo(err=err)  # Unbuffered, Python overlooks a short write, but this one then fails.
    except OSError as error:
        raise OutputError(error.errno, f"cannot write the output: {error.strerror}") from None


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show_error(error: Error) -> None:
    label = "internal error (a bug in twinvm):" if isinstance(error, InternalError) else "error:"
    text = _GUTTER.sub(
        lambda part: click.style(part[1], fg="blue") + click.style(part[2] or "", fg="red"),
        str(error),
    )
    with suppress(OSError):
        sys.stdout.flush()
    label = click.style(label, fg="red", bold=True)
    _write(f"{label} {text}", err=True)


def show_code(text: str, language: str = "relay") -> None:
    """Print `text`, highlighted as `language`, which is "relay" or one that Pygments knows."""
    text = printable_lines(text)
    if has_colour(sys.stdout):
        from twinvm.tools.highlighting import highlighted

        text = highlighted(text, language)
    _write(text.rstrip("\n"))


def show_drawing(draw: Callable[[int, int, bool], str]) -> None:
    """`draw` is given the columns and lines that it may fill, and whether it may use colour."""
    columns, lines = shutil.get_terminal_size()
    _write(draw(columns, max(lines - 3, 1), has_colour(sys.stdout)))


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Show a spinner and a clock, if the work inside takes long enough to wonder about.

    The work may say how far it has got, with `report_progress`.
    """
    if not sys.stderr.isatty():
        yield
        return
    done, status = threading.Event(), _Status(activity)
    spinner = threading.Thread(target=_spin, args=(status, done), daemon=True)
    spinner.start()
    try:
        with watching(status.update):
            yield
    finally:
        done.set()
        spinner.join()


class _Status:
    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._stage = ""
        self._end = -math.inf

    def update(self, stage: str, seconds_left: float | None) -> None:
        self._stage = f": {stage}"
        self._end = -math.inf if seconds_left is None else time.monotonic() + seconds_left

    def __str__(self) -> str:
        text, left = printable(self._activity + self._stage), self._end - time.monotonic()
        if left <= 0:
            return text
        amount = f"{math.ceil(left)} s" if left < 100 else f"{left / 60:,.0f} min"
        return f"{text}, about {amount} left"


def _spin(status: _Status, done: threading.Event) -> None:
    if done.wait(_PATIENCE):
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(str(status), total=None)
        while not done.wait(_REFRESH):
            bar.update(task, description=str(status))
