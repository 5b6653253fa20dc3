"""Threads that truly run at once. `.ci/free-threaded` runs these on a Python with no GIL."""

import gc
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import twinvm as tw

pytestmark = pytest.mark.skipif("t" not in sys.abiflags, reason="needs a free-threaded Python")

THREADS = 6
ENGINES = {
    "interpreter": (tw.interpret, 200),
    "step": (lambda module: tw.compile(module, native=False, threads=2), 200),
    "native": (lambda module: tw.compile(module, threads=2), 2000),
}
on_each_engine = pytest.mark.parametrize(("build", "rounds"), ENGINES.values(), ids=ENGINES)


@pytest.fixture(autouse=True)
def _the_gil_stays_off():
    yield
    assert not sys._is_gil_enabled()


def at_once(work):
    """`work(k)` on each of several threads, which start together."""
    start = threading.Barrier(THREADS)

    def begin(k):
        start.wait()
        return work(k)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(begin, range(1, THREADS + 1)))


def test_the_quickest_calls_each_get_their_own_result():
    double = tw.compile(tw.parse("def @main(%x: Tensor[(4), int64]) { %x + %x }"))["main"]

    def work(k):
        x = np.full(4, k)
        return {double(x).tobytes() for _ in range(150_000)}

    assert at_once(work) == [{np.full(4, 2 * k).tobytes()} for k in range(1, THREADS + 1)]


@on_each_engine
def test_structures_closures_callbacks_and_failures_do_not_mix(build, rounds):
    program = build(
        tw.parse("""
        type Box { Box(int32, (int32, List[int32])) }
        def @total(%box: Box) {
          match (%box) { Box(%a, (%b, %xs)) => (@foldl(fn(%s, %x) { %s + %x }, %a, %xs), [%b]) }
        }
        def @adder(%k: int32) { fn(%x: int32) { %x + %k } }
        def @twice(%f: fn(int32) -> int32, %x: int32) { %f(%f(%x)) }
        def @pick(%x: Tensor[(2), int32], %i: int32) { take(%x, %i, axis=0, mode="fast") }""")
    )
    add_ten = program["adder"](10)

    def work(k):
        scalar = np.array(k, np.int32)
        for _ in range(rounds // 4):
            assert program["total"](tw.Data("Box", scalar, (scalar, [scalar] * 3))) == (4 * k, [k])
            assert program["twice"](add_ten, k) == k + 20
            assert program["twice"](lambda x: add_ten(x) + k, 0) == 20 + 2 * k
            with pytest.raises(tw.BoundsError, match=str(1000 + k)):
                program["pick"]([1, 2], 1000 + k)

    at_once(work)


@on_each_engine
def test_results_of_parallel_kernels_are_freed_on_other_threads(build, rounds):
    program = build(tw.parse("def @main(%x: Tensor[(n), int32]) { %x * 3 }"))
    handed_on = queue.SimpleQueue()

    def work(k):
        x = np.full(30_000 * k, k, np.int32)
        handed_on.put((k, program(x)))
        for _ in range(rounds // 4):
            handed_on.put((k, program(x)))
            maker, result = handed_on.get()
            assert result.shape == (30_000 * maker,) and (result == 3 * maker).all()

    at_once(work)


@on_each_engine
def test_an_external_function_sees_only_its_own_call(build, rounds):
    kept = queue.SimpleQueue()

    def negate(x, out):
        out[...] = -x
        kept.put(x)

    with tw.Registry():
        tw.register_op("negate_outside", tw.external(negate, outputs=lambda x: x))
        program = build(tw.parse("def @main(%x: Tensor[(n), int32]) { negate_outside(%x + 1) }"))

    def work(k):
        for _ in range(rounds // 4):
            assert (program(np.full(1000 * k, k, np.int32)) == -k - 1).all()
            seen = kept.get()
            assert (seen == len(seen) // 1000 + 1).all()

    at_once(work)


@pytest.mark.parametrize("native", [True, False])
def test_each_call_meets_its_own_time_limit(native):
    endless = tw.parse("def @main(%k: int32) -> int32 { @main(%k + 1) }")
    program = tw.compile(endless, native=native, limits=tw.Limits(timeout=0.05))

    def work(k):
        with pytest.raises(tw.TimeLimitError):
            program(k)

    at_once(work)


def parse_compile_and_call(k):
    for build, _ in ENGINES.values():
        text = f"def @main(%xs: List[float32]) {{ @map(fn(%x) {{ abs(%x) * {k}f }}, @rev(%xs)) }}"
        assert build(tw.parse(text))([-1, 2]) == [2 * k, k]


def test_parsing_and_compiling_leave_the_process_as_it_was():
    recursion_limit = sys.getrecursionlimit()
    at_once(parse_compile_and_call)
    at_once(lambda k: [tw.parse("def @main() { () }") for _ in range(300)])
    assert gc.isenabled()
    assert sys.getrecursionlimit() == recursion_limit


@pytest.mark.parametrize("attempt", range(3))
def test_threads_race_to_be_first_in_a_fresh_process(attempt):
    subprocess.run([sys.executable, __file__], check=True, timeout=120)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_can_call_whatever_the_other_threads_were_doing():
    program = tw.compile(tw.parse("def @main(%x: int32) { %x + 1 }"))
    one, done = np.array(1, np.int32), threading.Event()

    def work(k):
        while k > 1 and not done.is_set():
            program(one)
        statuses = []
        for _ in range(20 if k == 1 else 0):
            if (child := os.fork()) == 0:
                os._exit(int(program(one)))
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.set()
        return statuses

    assert at_once(work)[0] == [2] * 20


if __name__ == "__main__":
    at_once(parse_compile_and_call)
