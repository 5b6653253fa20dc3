"""A child process that does one piece of work at a time, and may crash or hang without harm.

Children are forked, so that they start at once and have whatever operators and engines the parent
has, picklable or not.
"""

from __future__ import annotations

import faulthandler
import os
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import IO, Generic, NoReturn, TypeVar

import attrs

Request = TypeVar("Request")
Answer = TypeVar("Answer")

SECONDS_PER_REQUEST = 120.0
REQUESTS_PER_CHILD = 1000
_MEMORY = 4 << 30
_LAST_WORDS = 1500


@attrs.frozen
class Death:
    """A child ended without answering. `cause` is "hang", or names a signal or an exit status."""

    cause: str
    last_words: str


class Sandbox(Generic[Request, Answer]):
    def __init__(self, work: Callable[[Request], Answer]) -> None:
        self._work = work
        self._child: _Child | None = None
        self.deadline = 0.0

    def ask(self, request: Request) -> Answer | Death:
        self.submit(request)
        return self.answer()

    def submit(self, request: Request) -> None:
        if self._child is None or self._child.served >= REQUESTS_PER_CHILD:
            self.close()
            self._child = _Child.running(self._work)
        self._child.served += 1
        self.deadline = time.monotonic() + SECONDS_PER_REQUEST
        with suppress(OSError):  # The answer will say what became of the child.
            self._child.connection.send(request)

    def answer(self) -> Answer | Death:
        child = self._child
        assert child
        is_ready = child.connection.poll(max(self.deadline - time.monotonic(), 0))
        if is_ready:
            with suppress(EOFError, OSError):
                answer: Answer = child.connection.recv()
                return answer
        self._child = None
        death = child.end(signal.SIGKILL if is_ready else signal.SIGABRT)
        return death if is_ready else Death("hang", death.last_words)

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.end(signal.SIGKILL)

    def fileno(self) -> int:
        assert self._child
        return self._child.connection.fileno()


def next_to_answer(busy: Sequence[Sandbox[Request, Answer]]) -> Sandbox[Request, Answer]:
    """Wait until one of them has an answer or has run out of time."""
    oldest = min(busy, key=lambda sandbox: sandbox.deadline)
    ready = wait([each.fileno() for each in busy], max(oldest.deadline - time.monotonic(), 0))
    return next((each for each in busy if each.fileno() in ready), oldest)


@attrs.define
class _Child:
    pid: int
    connection: Connection
    stderr: IO[bytes]
    served: int = 0

    @staticmethod
    def running(work: Callable[[Request], Answer]) -> _Child:
        ours, theirs = Pipe()
        stderr = tempfile.TemporaryFile()  # noqa: SIM115
        pid = os.fork()
        if pid == 0:
            ours.close()
            _serve(work, theirs, stderr)
        theirs.close()
        return _Child(pid, ours, stderr)

    def end(self, signal_number: int) -> Death:
        os.kill(self.pid, signal_number)
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        with self.connection, self.stderr:
            self.stderr.seek(0)
            last_words = self.stderr.read(_LAST_WORDS).decode(errors="replace")
        return Death(signal.Signals(-code).name if code < 0 else f"exit status {code}", last_words)


def _serve(
    work: Callable[[Request], Answer], connection: Connection, stderr: IO[bytes]
) -> NoReturn:
    try:
        import resource  # Not on Windows, where the command line must still load.

        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to deal with.
        os.dup2(stderr.fileno(), 2)
        faulthandler.enable(2, all_threads=False)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # A lower cap is already in force.
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
        while True:
            connection.send(work(connection.recv()))
            stderr.truncate(stderr.seek(0))
    except Exception:
        os.write(2, traceback.format_exc(limit=-3).encode())
    finally:
        os._exit(1)
