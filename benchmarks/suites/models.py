"""Models of every kind against the faster of ONNX Runtime and OpenVINO, all from the same file.

A model with open sizes also races itself, compiled for the sizes of its input.
"""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import twinvm as tw
from benchmarks import zoo
from benchmarks.bench import Bench, Row
from benchmarks.language_models import Feed
from benchmarks.peers import onnx_session, openvino_model

ANY_MODEL, MEAN, OPEN_SIZES = 1.1, 0.90, 1.1
MODELS = {
    "ResNet-50": (zoo.RESNET50, ANY_MODEL),
    "MobileNetV2": (zoo.MOBILENET, ANY_MODEL),
    "U-Net, 64x64": (zoo.UNET, 1.0),
    "MiniLM, length 128": (zoo.MINILM, ANY_MODEL),
    "DistilBERT, length 128": (zoo.DISTILBERT, ANY_MODEL),
    "whisper-tiny encoder": (zoo.WHISPER, ANY_MODEL),
    "wav2vec2-base, 2 s": (zoo.WAV2VEC2, 0.85),
    "MiniLM, dynamic int8": (zoo.MINILM_INT8, ANY_MODEL),
    "DistilBERT, dynamic int8": (zoo.DISTILBERT_INT8, ANY_MODEL),
    "U-Net, QDQ int8": (zoo.UNET_QDQ, ANY_MODEL),
    "U-Net, QDQ uint8": (zoo.UNET_QDQ_UNSIGNED, ANY_MODEL),
}


def rows(bench: Bench) -> Iterator[Row]:
    against_peers = []
    for work, (model, at_most) in MODELS.items():
        if bench.wants(work):
            row, *against_itself = _race(bench, work, model, at_most)
            against_peers.append(row)
            yield from (row, *against_itself)
    if len(against_peers) == len(MODELS):
        ours = statistics.geometric_mean(row.ours for row in against_peers)
        theirs = statistics.geometric_mean(row.theirs for row in against_peers)
        yield Row("Models, geometric mean", ours, "the faster", theirs, MEAN)


def _race(bench: Bench, work: str, model: zoo.Model, at_most: float) -> Iterator[Row]:
    path, feed = model.file(bench.models), model.feed
    modules = [tw.load(path)]
    if model.has_open_sizes:
        modules.append(tw.load(path, shapes={name: value.shape for name, value in feed.items()}))
    ours = [partial(tw.compile(module, threads=bench.threads), **feed) for module in modules]
    peers = {
        "ONNX Runtime": partial(onnx_session(path, bench.threads).run, None, feed),
        "OpenVINO": partial(openvino_model(path, bench.threads), feed),
    }
    result, expected = ours[0](), _node_by_node(path, feed)
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    assert error <= model.tolerance, f"{work}: the results differ by {error}"

    own, *fixed, first, second = bench.method.race(*ours, *peers.values())
    (theirs, peer), (slower, other) = sorted(zip((first, second), peers, strict=True))
    note = f"{own / slower:.2f} of {other}; results agree to {error:.0e}"
    yield Row(work, own, peer, theirs, at_most, note=note)
    for seconds in fixed:
        yield Row(f"{work}, open sizes", own, "fixed sizes", seconds, OPEN_SIZES)


def _node_by_node(path: Path, feed: Feed) -> np.ndarray:
    """What the graph says. Optimised, a QDQ convolution adds bytes in pairs, which may saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, feed)[0]
