"""Compiles on several cores. llvmlite admits one thread at a time, so helpers are processes.

This process compiles too, and never waits for a helper to start. Whatever a helper fails to finish
is compiled here, so one that cannot run costs nothing but its speed.
"""

import contextlib
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence

from twinvm.base.host import usable_cpus
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.llvm.objects import Unit, compile_unit
from twinvm.vm.llvm.support import python_command

_TEXT_PER_HELPER = 150_000
"""So many characters take about twice as long to compile as a helper takes to start."""
_MOST_HELPERS = 7
_START = "import sys; sys.path[:] = sys.argv[1:]; from twinvm.vm.llvm.workers import serve; serve()"


def compile_in_parallel(units: Sequence[Unit], machine: Machine) -> Iterator[tuple[Unit, bytes]]:
    """Each unit with its object code, in no particular order."""
    waiting = deque(sorted(units, key=lambda unit: -len(unit.text)))
    helped: dict[Unit, bytes] = {}
    unfinished = dict.fromkeys(units)
    with contextlib.ExitStack() as cleanup:
        helpers: list[_Helper] = []
        command = python_command(_START) or []
        for _ in range(_helpers_wanted(units) if command else 0):
            with contextlib.suppress(OSError):
                helpers.append(_Helper(command, waiting, helped, machine))
                cleanup.callback(helpers[-1].stop)
        for unit in _drain(waiting):
            del unfinished[unit]
            yield unit, compile_unit(unit, machine)
        for helper in helpers:
            helper.finish()
    for unit in unfinished:
        yield unit, helped.get(unit) or compile_unit(unit, machine)


def serve() -> None:
    """A helper's life. It says when it is ready, and ends when its input does."""
    code = b""
    with contextlib.suppress(EOFError):
        while True:
            pickle.dump(code, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            code = compile_unit(*pickle.load(sys.stdin.buffer))


def _helpers_wanted(units: Sequence[Unit]) -> int:
    sizes = sorted(len(unit.text) for unit in units)
    return min(sum(sizes[:-1]) // _TEXT_PER_HELPER, usable_cpus() - 1, _MOST_HELPERS)


def _drain(waiting: deque[Unit]) -> Iterator[Unit]:
    while True:
        try:
            yield waiting.popleft()
        except IndexError:
            return


class _Helper:
    def __init__(
        self, command: list[str], waiting: deque[Unit], done: dict[Unit, bytes], machine: Machine
    ) -> None:
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._is_ready = False
        self._feeder = threading.Thread(
            target=self._feed, args=(waiting, done, machine), daemon=True
        )
        self._feeder.start()

    def finish(self) -> None:
        if self._is_ready:
            self._feeder.join()

    def stop(self) -> None:
        self._process.kill()
        self._feeder.join()
        with contextlib.suppress(OSError), self._process:
            pass  # Leaving closes its pipes and waits for it.

    def _feed(self, waiting: deque[Unit], done: dict[Unit, bytes], machine: Machine) -> None:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            pickle.load(replies)
            self._is_ready = True
            for unit in _drain(waiting):
                pickle.dump((unit, machine), requests)
                requests.flush()
                done[unit] = pickle.load(replies)
