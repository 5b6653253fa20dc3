import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import twinvm as tw
from twinvm.fuzz.others.engines import EngineFailure
from twinvm.fuzz.others.isolation import isolated
from twinvm.fuzz.others.lookup import find_engine

SCRIPT = """
import threading, numpy as np, twinvm as tw
from concurrent.futures import ThreadPoolExecutor
from twinvm.fuzz.others.isolation import isolated
import pooled

print("started")
pooled.POOL.submit(int).result()  # A fork has the pool, but not its thread.
scale = 3
run = lambda _, x: [pooled.POOL.submit(np.multiply, x["x"], scale).result()]
with isolated(tw.OnnxEngine("mine", run), seconds=20) as safe:
    print(safe.run(b"", {"x": np.array(2)})[0])
"""


def test_a_script_s_engine_runs_whatever_threads_the_script_has_started(tmp_path):
    pool = "import concurrent.futures as f\nPOOL = f.ThreadPoolExecutor(1)"
    (tmp_path / "pooled.py").write_text(pool)
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert printed.split() == ["started", "6"]


def test_every_way_to_fail_is_told_apart_and_survived():
    def run(model, inputs):
        match model:
            case b"refuse":
                raise NotImplementedError("no Conv")
            case b"raise":
                raise KeyError("lost")
            case b"abort":
                os.abort()
            case b"bare":
                return np.array(1)
        return [np.array(os.getpid())]

    with isolated(tw.OnnxEngine("mine", run)) as engine:
        with pytest.raises(NotImplementedError, match="no Conv"):
            engine.run(b"refuse", {})
        expected = {
            b"raise": "KeyError: 'lost'",
            b"bare": "must return a list",
            b"abort": "SIGABRT",
        }
        for model, reason in expected.items():
            with pytest.raises(EngineFailure, match=reason):
                engine.run(model, {})
        pid = int(engine.run(b"", {})[0])
    assert pid != os.getpid() and not psutil.pid_exists(pid)


def test_time_in_which_an_engine_is_given_no_processor_is_no_hang():
    def run(model, inputs):
        return [np.array(os.getpid())]

    with isolated(tw.OnnxEngine("mine", run), seconds=2) as engine:
        os.kill(pid := int(engine.run(b"", {})[0]), signal.SIGSTOP)
        threading.Timer(3.5, os.kill, (pid, signal.SIGCONT)).start()
        assert engine.run(b"", {}) == [pid]


def test_an_engine_that_cannot_be_pickled_runs_and_its_hang_is_no_verdict():
    lock, finish = threading.Lock(), threading.Event()

    def run(model, inputs):
        with lock:
            time.sleep(len(model))
        return [np.array(1)]

    threading.Thread(target=finish.wait, daemon=True).start()
    with isolated(tw.OnnxEngine("mine", run), seconds=1) as engine:
        assert engine.run(b"", {}) == [1]
        with pytest.raises(tw.LimitError, match="cannot be pickled"):
            engine.run(b"." * 1000, {})
    finish.set()


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ("onnxruntim", "did you mean `onnxruntime`"),
        ("os:getpid", "is not a `tw.OnnxEngine`"),
        ("no_such_module:ENGINE", "cannot import"),
        (tw.OnnxEngine("mine", print, packages=("no-such-thing",)), "pip install no-such-thing"),
    ],
)
def test_an_engine_that_cannot_be_had_is_refused(engine, message):
    with pytest.raises(tw.ArgumentError, match=message):
        find_engine(engine)
