"""A child process that does one piece of work at a time, and may crash or hang without harm."""

from __future__ import annotations

import faulthandler
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import IO, Generic, NoReturn, TypeVar

import attrs
import psutil

Request = TypeVar("Request")
Answer = TypeVar("Answer")

SECONDS_PER_REQUEST = 120.0
REQUESTS_PER_CHILD = 1000
_TICK = 0.5
_LAST_WORDS = 1500
_HELD_UP = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP, psutil.STATUS_STOPPED)
_START = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as s; s._serve_sent_work()"


@attrs.frozen
class Death:
    """A child ended without answering. `cause` is "hang", or names a signal or an exit status."""

    cause: str
    last_words: str


class Sandbox(Generic[Request, Answer]):
    """A child is forked, so that it starts at once and has whatever the parent has.

    A `fresh` one is a new Python instead, to which `work` is pickled. That is for code which may
    need threads that a fork leaves behind. A request hangs once it has had `seconds` of its own.
    """

    def __init__(
        self, work: Callable[[Request], Answer], fresh: bool = False, seconds: float | None = None
    ) -> None:
        self._work = work
        self._start = _Child.spawned if fresh else _Child.forked
        self._seconds = seconds or SECONDS_PER_REQUEST
        self._child: _Child | None = None

    def ask(self, request: Request) -> Answer | Death:
        self.submit(request)
        return self.answer()

    def submit(self, request: Request) -> None:
        if self._child is None or self._child.served >= REQUESTS_PER_CHILD:
            self.close()
            self._child = self._start(self._work)
        self._child.served += 1
        self._clock = _Clock(self._child.process)
        with suppress(OSError):  # The answer will say what became of the child.
            self._child.connection.send(request)

    def answer(self) -> Answer | Death:
        next_to_answer([self])
        child = self._child
        assert child
        is_ready = child.connection.poll()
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

    def is_overdue(self) -> bool:
        return self._clock.read() > self._seconds


def next_to_answer(busy: Sequence[Sandbox[Request, Answer]]) -> Sandbox[Request, Answer]:
    """Wait until one of them has an answer or has run out of time."""
    while not (done := next((each for each in busy if each.is_overdue()), None)):
        if ready := wait([each.fileno() for each in busy], _TICK):
            return next(each for each in busy if each.fileno() in ready)
    return done


@attrs.define
class _Clock:
    """The time that a process and its children compute or sleep, but not wait for the machine."""

    process: psutil.Process
    _seconds: float = 0.0
    _read_at: float = attrs.field(factory=time.monotonic)
    _computed: float | None = None

    def read(self) -> float:
        now = time.monotonic()
        if now - self._read_at < _TICK:
            return self._seconds
        # After a longer gap, we were held up ourselves and saw nothing.
        elapsed, self._read_at = min(now - self._read_at, 2 * _TICK), now
        with suppress(psutil.Error):  # A process or a thread has just ended.
            family = [self.process, *self.process.children(recursive=True)]
            before, self._computed = self._computed, sum(sum(p.cpu_times()[:4]) for p in family)
            if not any(map(_wants_the_machine, family)):
                self._seconds += elapsed
            elif before is not None:
                self._seconds += min(max(self._computed - before, 0), elapsed)
        return self._seconds


def _wants_the_machine(process: psutil.Process) -> bool:
    # Linux gives each thread a status of its own.
    ids = [each.id for each in process.threads()] if sys.platform == "linux" else [process.pid]
    return any(psutil.Process(each).status() in _HELD_UP for each in ids)


@attrs.define
class _Child:
    process: psutil.Process
    connection: Connection
    output: IO[bytes]
    served: int = 0

    @staticmethod
    def forked(work: Callable[[Request], Answer]) -> _Child:
        ours, theirs = Pipe()
        output = tempfile.TemporaryFile()  # noqa: SIM115
        pid = os.fork()
        if pid == 0:
            ours.close()
            os.dup2(output.fileno(), 2)
            _serve(work, theirs)
        theirs.close()
        return _Child(psutil.Process(pid), ours, output)

    @staticmethod
    def spawned(work: Callable[[Request], Answer]) -> _Child:
        """Not through `multiprocessing`, which would run the parent's script again."""
        ours, theirs = Pipe()
        output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            process = psutil.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Or Ctrl-C would reach it as it starts.
            )
        with suppress(OSError):
            ours.send(work)
        return _Child(process, ours, output)

    def end(self, signal_number: int) -> Death:
        with suppress(psutil.Error):
            for each in self.process.children(recursive=True):
                each.kill()
        os.kill(self.process.pid, signal_number)
        code = int(self.process.wait())
        with self.connection, self.output:
            self.output.seek(0)
            last_words = self.output.read(_LAST_WORDS).decode(errors="replace")
        return Death(signal.Signals(-code).name if code < 0 else f"exit status {code}", last_words)


def _serve_sent_work() -> NoReturn:
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    _serve(connection.recv(), connection)


def _serve(work: Callable[[Request], Answer], connection: Connection) -> NoReturn:
    try:
        import resource  # Not on Windows, where the command line must still load.

        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to deal with.
        faulthandler.enable(2, all_threads=False)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        while True:
            connection.send(work(connection.recv()))
            os.ftruncate(2, os.lseek(2, 0, os.SEEK_SET))
    except Exception:
        os.write(2, traceback.format_exc(limit=-3).encode())
    finally:
        os._exit(1)
