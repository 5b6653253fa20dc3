"""The REPL on a terminal. The prompt appears at once, while the rest of twinvm loads behind it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import completion_is_selected, is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style

import twinvm
from twinvm.tools.highlighting import COLOURS, RelayLexer
from twinvm.tools.terminal import has_colour

if TYPE_CHECKING:
    from twinvm.repl.shell import Shell

_INDENT = "  "


def interact(make_shell: Callable[[], Shell], first_entries: list[str]) -> None:
    click.echo(f"twinvm {twinvm.__version__}. Type :help for help, and Ctrl-D to leave.")
    loading = _Loading(make_shell)
    prompt = _prompt_session(loading)
    prompt.app.after_render += lambda app: loading.start()
    while True:
        try:
            text = first_entries.pop(0) if first_entries else prompt.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        try:
            loading.shell.execute(text)
        except KeyboardInterrupt:
            click.echo("\ninterrupted", err=True)
            continue
        if loading.shell.has_quit:
            return


class _Loading(Completer):
    """The shell, which is made on another thread, and the completions that wait for it."""

    def __init__(self, make_shell: Callable[[], Shell]) -> None:
        self._make_shell = make_shell
        self._future: Future[Shell] | None = None

    def start(self) -> None:
        if self._future is None:
            loader = ThreadPoolExecutor(1)
            self._future = loader.submit(self._warmed_shell)
            loader.shutdown(wait=False)

    def _warmed_shell(self) -> Shell:
        shell = self._make_shell()
        twinvm.Session().run("1 + 1")  # Loads the operators and the prelude.
        return shell

    @property
    def shell(self) -> Shell:
        self.start()
        assert self._future is not None
        return self._future.result()

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        shell = self.shell
        from twinvm.repl.completion import completions

        return completions(shell, document.text_before_cursor)


def _prompt_session(loading: _Loading) -> PromptSession[str]:
    return PromptSession(
        [("class:prompt", ">>> ")],
        prompt_continuation=[("class:prompt", "... ")],
        multiline=True,
        lexer=PygmentsLexer(RelayLexer),
        style=Style.from_dict(
            {f"pygments.{'.'.join(token).lower()}": f"ansi{c}" for token, c in COLOURS.items()}
            | {"prompt": "bold"}
        ),
        include_default_pygments_style=False,
        color_depth=None if has_colour(sys.stdout) else ColorDepth.MONOCHROME,
        completer=loading,
        complete_while_typing=False,
        history=_history(),
        key_bindings=_key_bindings(loading),
    )


def _history() -> History:
    path = Path(
        os.environ.get("TWINVM_HISTORY") or platformdirs.user_state_path("twinvm") / "history"
    )
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()
        return FileHistory(path)
    return InMemoryHistory()


def _key_bindings(loading: _Loading) -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~completion_is_selected & ~is_searching)
    def run_or_continue(event: KeyPressEvent) -> None:
        _ = loading.shell
        from twinvm.repl.shell import needs_more

        buffer = event.current_buffer
        gives_up = buffer.document.is_cursor_at_the_end and _blank_lines_at_end(buffer.text) >= 2
        if gives_up or not needs_more(buffer.text):
            buffer.validate_and_handle()
        else:
            before = buffer.document.text_before_cursor
            depth = sum(map(before.count, "{([")) - sum(map(before.count, "})]"))
            buffer.insert_text("\n" + _INDENT * depth)

    @keys.add("enter", filter=completion_is_selected)
    def accept_completion(event: KeyPressEvent) -> None:
        event.current_buffer.complete_state = None

    @keys.add("escape", "enter")
    def break_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline()

    @keys.add("}")
    def close_brace(event: KeyPressEvent) -> None:
        if event.current_buffer.document.current_line_before_cursor.isspace():
            event.current_buffer.delete_before_cursor(
                min(len(_INDENT), event.current_buffer.document.cursor_position_col)
            )
        event.current_buffer.insert_text("}")

    return keys


def _blank_lines_at_end(text: str) -> int:
    return text[len(text.rstrip()) :].count("\n")
