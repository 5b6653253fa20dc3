"""What a host sees over a long life: memory that stays flat, and prompt, clean stops."""

import asyncio
import contextlib
import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import twinvm as tw
from benchmarks.bench import Bench, Row
from benchmarks.timing import seconds
from twinvm.ir.values.program import Callee

PROGRAM = """
def @upto(%n: int32, %rest: List[int32]) -> List[int32] {
  if (%n == 0) { %rest } else { @upto(%n - 1, Cons(%n, %rest)) }
}
def @double(%xs: List[int32]) -> List[int32] {
  match (%xs) { Nil => Nil, Cons(%x, %rest) => Cons(%x * 2, @double(%rest)) }
}
def @deep(%n: int32) { @hd(@double(@upto(%n, Nil))) }
def @ping(%n: int32, %xs: List[int32]) -> int32 {
  if (%n == 0) { @hd(%xs) } else { @pong(@ping, %n - 1) }
}
def @pong(%f: fn(int32, List[int32]) -> int32, %n: int32) -> int32 { %f(%n, [%n]) }
def @endless() -> int32 { 1 + @endless() }
def @spin() -> int32 { @spin() }
def @sink(%n: int32) -> int32 { if (%n == 0) { @spin() } else { 1 + @sink(%n - 1) } }
def @square(%a: Tensor[(n, n), float32]) { nn.dense(%a, %a) }
def @put(%table: Tensor[(n, 64), float32], %i: int32, %row: Tensor[(64), float32]) {
  (%table.at[%i].set(%row), %table[%i])
}
def @hoard(%x: Tensor[(n, n), float32]) { (@upto(10000, Nil), %x + %x, @spin()) }
def @fold(%xs: List[Tensor[(n), float32]]) { @foldr1(fn(%a, %b) { tanh(%a + %b) }, %xs) }
"""
_FLAT = 4 << 20


def rows(bench: Bench) -> Iterator[Row]:
    program = tw.compile(tw.parse(PROGRAM), threads=bench.threads)
    parts = list(np.ones((3, 1000), np.float32))
    square = np.zeros((8192, 8192), np.float32)
    cases: dict[str, Callable[[str], Row]] = {
        "non-tail map over 1M, and freeing it": lambda work: Row(
            work, *bench.method.race(lambda: program["deep"](10**6))
        ),
        "endless recursion, until its error": lambda work: Row(
            work, seconds(lambda: _expect(tw.DepthLimitError, program["endless"]))
        ),
        "growth over 100M tail calls": lambda work: _growth(
            work, lambda: program["ping"](500_000, [0]), 100
        ),
        "growth over 1M calls": lambda work: _growth(work, lambda: program["fold"](parts), 10**6),
        "growth over 100,000 failing calls": lambda work: _growth(
            work, lambda: _expect(tw.MatchError, lambda: program["fold"]([])), 10**5
        ),
        "growth over 1M steps of a stream": lambda work: _growth(work, _stepper(program), 10**6),
        "growth over 1,000 cancellations": lambda work: _growth(
            work, lambda: _cancelled(program["hoard"], square[:256, :256].copy(), 0.002), 1000
        ),
        "cancelling a loop under 1M calls": lambda work: Row(
            work, _cancelled(program["sink"], 10**6, 0.3), at_most=0.1
        ),
        "cancelling a long kernel": lambda work: Row(
            work, _cancelled(program["square"], square, 0.3), at_most=0.1
        ),
        "growth over 2,000 new programs": _compile_and_discard,
        "Ctrl-C in an endless loop": lambda work: _interrupt(work, program["spin"]),
        "Ctrl-C in a long kernel": lambda work: _interrupt(work, lambda: program["square"](square)),
        "8 threads making 1,000 calls each": lambda work: _many_callers(work, program["square"]),
    }
    return (case(work) for work, case in cases.items() if bench.wants(work))


def _expect(error: type[BaseException], job: Callable[[], object]) -> None:
    try:
        job()
    except error:
        return
    raise AssertionError(f"it did not raise {error.__name__}")


def _resident_bytes() -> int:
    """Linux only."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _growth(work: str, job: Callable[[], object], repeats: int) -> Row:
    seconds(job, max(repeats // 20, 1))
    before = _resident_bytes()
    each = seconds(job, repeats)
    grown = max(_resident_bytes() - before, 0)
    return Row(work, grown, at_most=_FLAT, unit="B", note=f"in {each * repeats:.2g} s")


def _stepper(program: tw.Program) -> Callable[[], object]:
    stream = tw.Stream(program["put"], {"table": 0}, {"table": np.zeros((4096, 64), np.float32)})
    return partial(stream, np.array(7, np.int32), np.ones(64, np.float32))


def _cancelled(function: Callee, argument: object, after: float) -> float:
    """The seconds from cancelling a call until its run has ended."""

    async def cancel() -> float:
        task = asyncio.create_task(function.call_async(argument))
        await asyncio.sleep(after)
        start = time.perf_counter()
        assert task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        return time.perf_counter() - start

    return asyncio.run(cancel())


def _compile_and_discard(work: str) -> Row:
    """Every program differs from all before it, in its loop's code."""
    rng = np.random.default_rng()

    def cycle() -> None:
        k = int(rng.integers(2**30))
        text = (
            f"def @main(%n: int32) -> int32 {{ if (%n == 0) {{ {k} }} else {{ @main(%n - 1) }} }}"
        )
        assert tw.compile(tw.parse(text))(3) == k

    return _growth(work, cycle, 2000)


def _interrupt(work: str, job: Callable[[], object]) -> Row:
    sent = []

    def send() -> None:
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, send).start()
    _expect(KeyboardInterrupt, job)
    return Row(work, time.perf_counter() - sent[0], at_most=1)


def _many_callers(work: str, square: Callable[[np.ndarray], np.ndarray]) -> Row:
    inputs = list(np.random.default_rng(0).random((8, 128, 128), np.float32))
    expected = [{square(a).tobytes()} for a in inputs]
    start = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda a: {square(a).tobytes() for _ in range(1000)}, inputs))
    assert found == expected
    return Row(work, time.perf_counter() - start, note="every result has the right bits")
