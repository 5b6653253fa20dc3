"""`call_async` gives a call's result or error, and cancelling it stops the run."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import twinvm as tw
from twinvm.interp import operators, pieces

MODULE = tw.parse("""
def @main(%x: int32, %y: int32) { @nth([%x], %y) }
def @spin() -> int32 { @spin() }
def @branch(%n: int32) -> int32 { if (%n == 0) { 1 } else { @branch(%n - 1) + @branch(%n - 1) } }
def @tree() { @branch(60) }
def @product(%n: Tensor[(n, 1), float32]) {
  sum(sum(%n * transpose(%n) + 1.0, axis=[1]))
}
def @ask(%f: fn () -> int32) { %f() }
""")


@cache
def program_on(engine):
    if engine == "interp":
        return tw.interpret(MODULE)
    return tw.compile(MODULE, native=engine == "vm", threads=2)


@pytest.fixture(params=["interp", "vm", "step"])
def program(request):
    return program_on(request.param)


def run(work):
    """On an executor of one thread, which must be free again afterwards."""

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        return await work()

    return asyncio.run(main())


async def cancel(call):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call, 0.02)


def test_results_and_errors_come_out(program):
    assert run(lambda: program.call_async(7, y=0)) == 7
    with pytest.raises(tw.MatchError):
        run(lambda: program.call_async(7, 1))
    with pytest.raises(tw.ArgumentError):
        run(program.call_async)


@pytest.mark.parametrize("endless", ["spin", "tree"])
def test_a_cancelled_run_ends_and_the_next_is_not_cancelled(program, endless, caplog):
    async def work():
        await cancel(program[endless].call_async())
        return await program["branch"].call_async(10)

    assert run(work) == 1024
    assert not caplog.records


@pytest.mark.parametrize("engine", ["vm", "step"])
def test_a_kernel_of_a_trillion_steps_is_stopped(engine):
    run(lambda: cancel(program_on(engine)["product"].call_async(np.ones((10**6, 1), "float32"))))


@pytest.mark.parametrize("shape", [(9,), (3, 5), (2, 3, 3), (5, 1)])
def test_the_interpreter_can_stop_inside_an_elementwise_primitive(shape, monkeypatch):
    looks = []
    for module in (pieces, operators):
        monkeypatch.setattr(module, "PIECE", 4)
    monkeypatch.setattr(pieces, "check_deadline", lambda: looks.append(1))
    x = np.arange(np.prod(shape), dtype="float32").reshape(shape).T
    found = tw.interpret(tw.parse("def @main(%x) { %x < 3 }"))(x)
    assert np.array_equal(found, x < 3) and len(looks) >= x.size / 4


def test_a_call_that_a_callback_makes_is_cancelled_too(program):
    run(lambda: cancel(program["ask"].call_async(program_on("vm")["spin"])))


def test_a_call_that_is_still_waiting_never_starts(program):
    asked, release = [], threading.Event()

    async def work():
        first = asyncio.create_task(program["ask"].call_async(release.wait))
        await asyncio.sleep(0)
        await cancel(program["ask"].call_async(lambda: asked.append(1)))
        release.set()
        return await first

    assert run(work) == 1
    assert not asked
