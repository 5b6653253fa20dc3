"""The ResNet example, at full depth but a few channels wide, with seeded weights."""

from random import Random

import numpy as np
import pytest
from engines import run_everywhere
from onnx.reference import ReferenceEvaluator

import twinvm as tw
from benchmarks.resnets import as_onnx
from examples.resnet18 import SIZE, resnet
from twinvm.fuzz.compare.engines import every_vm
from twinvm.fuzz.operators.values import Edges, random_values


def narrow_weights(rng, windows):
    """`windows` are the kernel sizes within each block."""
    weights = {}

    def add(name, shape, low, high):
        weights[name] = random_values(rng, shape, "float32", Edges.NONE, (low, high))

    def layer(conv, norm, outputs, inputs, window):
        bound = 1 / (inputs * window)
        add(f"{conv}.weight", (outputs, inputs, window, window), -bound, bound)
        for part in ("weight", "bias", "running_mean", "running_var"):
            add(
                f"{norm}.{part}",
                (outputs,),
                *((0.6, 1.4) if part in ("weight", "running_var") else (-0.2, 0.3)),
            )

    layer("conv1", "bn1", channels := 2, 3, 7)
    for name in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
        inputs, channels = channels, 2 * int(name[5])
        for k, window in enumerate(windows, 1):
            layer(
                f"{name}.conv{k}", f"{name}.bn{k}", channels, inputs if k == 1 else channels, window
            )
        if inputs != channels:
            layer(f"{name}.downsample.0", f"{name}.downsample.1", channels, inputs, 1)
    add("fc.weight", (10, channels), -1, 1)
    add("fc.bias", (10,), -1, 1)
    return weights


@pytest.mark.parametrize(
    ("windows", "digest"),
    [((3, 3), "390842a0a47f676f"), ((1, 3, 1), "0c86a476a61890e0")],
    ids=["basic", "bottleneck"],
)
def test_the_network_matches_its_onnx_twin_and_keeps_its_bits(windows, digest):
    rng = Random(0)
    weights = narrow_weights(rng, windows)
    image = random_values(rng, (1, 3, SIZE, SIZE), "float32", Edges.NONE)
    logits = run_everywhere(resnet(weights), image, engines=every_vm()[:1])
    (expected,) = ReferenceEvaluator(as_onnx(weights, 1)).run(None, {"image": image})
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    assert tw.digest(logits).startswith(digest)
