import ctypes
import platform
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tiers import on_each_tier

import twinvm as tw

TEXT = """
def @main(%x: Tensor[(n, 256), float32], %steps: List[float32]) {
  sum(@foldl(fn(%y, %k) { tanh(%y * %k) }, %x, %steps), axis=[1])
}"""


def run_script(body):
    """In a process of its own, which must end well."""
    start = f"""
    import os, threading, time
    import numpy as np
    import twinvm as tw
    program = tw.compile(tw.parse({TEXT!r}), threads=3)
    x = np.random.default_rng(0).random((2000, 256), np.float32)
    expected = program(x, [1, 2])
    """
    script = textwrap.dedent(start) + textwrap.dedent(body)
    command = [sys.executable, "-W", "ignore", "-c", script]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout.split()


@on_each_tier
def test_many_callers_share_one_executable_and_the_pool(native):
    program = tw.compile(tw.parse(TEXT), threads=3, native=native)
    rng = np.random.default_rng(0)
    cases = [(rng.random((50 * k, 256), np.float32), [k, 0.5]) for k in range(1, 9)]
    expected = [program.with_options(threads=1)(*case).tobytes() for case in cases]
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda case: {program(*case).tobytes() for _ in range(40)}, cases)
    assert list(found) == [{each} for each in expected]


def test_idle_threads_sleep():
    tw.compile(tw.parse(TEXT), threads=4)(np.ones((4000, 256)), [1])
    time.sleep(0.2)
    start = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - start < 0.1


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, "2"])
def test_a_thread_count_must_be_a_positive_integer(threads):
    with pytest.raises(tw.ArgumentError, match="`threads` must be a positive integer"):
        tw.compile(tw.parse("def @main() { 1 }"), threads=threads)


def test_children_forked_while_other_threads_run_and_compile_work_and_the_process_exits():
    statuses = run_script("""
    def keep_calling():
        while True:
            program(x, [1, 2])

    def keep_compiling():
        for k in range(10**9):
            tw.compile(tw.parse(f"def @main(%x: Tensor[({k + 99}), int8]) {{ %x * %x }}"))

    spin = tw.parse("def @main() -> int32 { @main() }")
    for work in (keep_calling, keep_compiling, tw.compile(spin)):
        threading.Thread(target=work, daemon=True).start()
    for _ in range(5):
        time.sleep(0.02)
        if not (child := os.fork()):
            try:
                tw.compile(spin, limits=tw.Limits(timeout=0.01))()
            except tw.TimeLimitError:
                os._exit(0 if np.array_equal(program(x, [1, 2]), expected) else 1)
        print(os.waitpid(child, 0)[1], flush=True)
    """)
    assert statuses == ["0"] * 5


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="sets MXCSR through glibc"
)
@on_each_tier
def test_the_hosts_flush_to_zero_mode_is_ignored_and_kept(native):
    libc, environment = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()

    def flush_to_zero(bits):
        libc.fegetenv(environment)
        before, environment[7] = environment[7] & 0x8040, environment[7] & ~0x8040 | bits
        libc.fesetenv(environment)
        return before

    def callback():
        flush_to_zero(0x8040)
        return 0.5

    text = (
        "def @main(%x: Tensor[(n), float32], %f: fn() -> float32) { let %y = %x + %x; %y * %f() }"
    )
    # Nine threads are more than any other test starts, so some are born in the host's mode.
    program = tw.compile(tw.parse(text), threads=9, native=native)
    tiny = np.full(1 << 21, 3, np.uint32)
    flush_to_zero(0x8040)
    try:
        result = program(tiny.view(np.float32), callback)
    finally:
        mode = flush_to_zero(0)
    assert mode == 0x8040 and (result.view(np.uint32) == 3).all()
