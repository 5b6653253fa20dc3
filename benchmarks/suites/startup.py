"""From an ONNX file to a model that can run: the time, and the peak of memory up to a result.

Each figure comes from a new process, whose imports are not timed.
"""

import json
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Row

Runner = Callable[[Any], object]
Opener = Callable[[Path, int], Runner]

COLD, WARM = "Load and compile, empty cache", "Load and compile, warm cache"
_AT_MOST = {COLD: 4.0, WARM: 1.5}


def rows(bench: Bench) -> Iterator[Row]:
    yield from _times(bench)
    if sys.platform == "linux":
        yield from _peaks(bench)


def _times(bench: Bench) -> Iterator[Row]:
    from benchmarks import zoo
    from benchmarks.resnets import onnx_twin

    files = {
        "ResNet-18": partial(onnx_twin, 18, 1),
        "ResNet-50": zoo.RESNET50.file,
        "MiniLM": zoo.MINILM.file,
        "DistilBERT": zoo.DISTILBERT.file,
        "whisper-tiny": zoo.WHISPER.file,
        "wav2vec2": zoo.WAV2VEC2.file,
    }
    found: dict[str, list[Row]] = {COLD: [], WARM: []}
    for name, file in files.items():
        if not any(bench.wants(f"{work}, {name}") for work in found):
            continue
        measure = partial(_measured, file(bench.models), bench.threads)
        with tempfile.TemporaryDirectory() as cache:
            order = "OpenVINO", "twinvm", "OpenVINO", "twinvm", "twinvm"
            first, cold, second, *warm = (measure(side, cache) for side in order)
        theirs = min(first, second, key=lambda each: each["wall"])
        for work, ours in ((COLD, cold), (WARM, min(warm, key=lambda each: each["wall"]))):
            note = f"in CPU time, {ours['cpu']:.2f} s and {ours['cpu'] / theirs['cpu']:.2f}"
            row = Row(f"{work}, {name}", ours["wall"], "OpenVINO", theirs["wall"], note=note)
            found[work].append(row)
            yield row
    for work, each in found.items():
        if len(each) == len(files):
            own = statistics.geometric_mean(row.ours for row in each)
            score = statistics.geometric_mean(row.score for row in each)
            yield Row(f"{work}, geometric mean", own, "OpenVINO", own / score, _AT_MOST[work])


def _peaks(bench: Bench) -> Iterator[Row]:
    from benchmarks import zoo
    from benchmarks.decoders import SMOLLM2

    tokens = SMOLLM2.feed(range(1000, 1016))
    models = {
        "DistilBERT": (zoo.DISTILBERT.file, zoo.DISTILBERT.feed),
        "wav2vec2": (zoo.WAV2VEC2.file, zoo.WAV2VEC2.feed),
        "SmolLM2, float32": (partial(SMOLLM2.file, form="float32"), tokens),
        "SmolLM2, 4 bits": (partial(SMOLLM2.file, form="4bit"), tokens),
    }
    for name, (file, feed) in models.items():
        if bench.wants(work := f"Peak memory, {name}"):
            with tempfile.TemporaryDirectory() as cache:
                ours, theirs = (
                    _measured(file(bench.models), bench.threads, side, cache, feed)["peak"]
                    for side in ("twinvm", "ONNX Runtime")
                )
            yield Row(work, ours, "ONNX Runtime", theirs, at_most=1.2, unit="B")


def _measured(file: Path, threads: int, side: str, cache: str, feed: object = None) -> Any:
    command = [sys.executable, "-m", __name__, side, str(file), str(threads)]
    environment = os.environ | {"TWINVM_CACHE_DIR": cache}
    return json.loads(subprocess.check_output(command, input=pickle.dumps(feed), env=environment))


def _twinvm() -> Opener:
    import twinvm as tw
    import twinvm.importers.onnx
    import twinvm.vm.compiler
    import twinvm.vm.executable

    def opened(file: Path, threads: int) -> Runner:
        compiled = tw.compile(tw.load(file), threads=threads)
        return lambda feed: compiled(**feed)

    return opened


def _openvino() -> Opener:
    from benchmarks.peers import openvino, openvino_model

    openvino()
    return openvino_model


def _onnx_runtime() -> Opener:
    from benchmarks.peers import onnx_session

    return lambda file, threads: partial(onnx_session(file, threads).run, None)


def _measure(side: str, file: str, threads: str) -> None:
    opened = {"twinvm": _twinvm, "OpenVINO": _openvino, "ONNX Runtime": _onnx_runtime}[side]()
    feed = pickle.load(sys.stdin.buffer)
    wall, cpu = time.perf_counter(), time.process_time()
    run = opened(Path(file), int(threads))
    figures = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    if feed is not None:
        run(feed)
        # `getrusage` would report the parent's peak too, since a child starts as a copy of it.
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        figures["peak"] = 1024 * int(peak)
    print(json.dumps(figures))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
