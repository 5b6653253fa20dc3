"""Random operators, with nothing left to chance. `test_random.py` tests their distributions."""

import numpy as np

from tests.support.onnx_fuzz.drafts import code_of, recipe


@recipe("RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
def draw(node):
    node.set("shape", node.shape(1)) if node.has("shape") else node.data(node.shape())
    node.maybe("dtype", code_of("float32"), code_of("float64"))
    node.maybe("seed", 0.0, 1.5)
    node.maybe("mean", 2.5)
    node.set("scale", 1e-12)  # ONNX Runtime aborts on 0.
    node.set("high", node.maybe("low", -0.5))


@recipe("Bernoulli")
def bernoulli(node):
    node.add(node.integers(0, 1, node.shape()), "data")
    node.maybe("dtype", *map(code_of, ["float32", "int32", "bool"]))


@recipe("Multinomial")
def multinomial(node):
    rows, classes = node.between(1, 4, 2)
    node.add(np.eye(classes)[node.integers(0, classes - 1, [rows])] * 200 - 100, "data")
    node.maybe("sample_size", 1, 3)
    node.maybe("dtype", code_of("int32"), code_of("int64"))
