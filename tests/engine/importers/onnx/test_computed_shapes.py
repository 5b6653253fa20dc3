"""Sizes, bounds and counts that a model computes keep every meaning that a constant would have."""

import numpy as np
import onnxruntime
import pytest
from onnx_text import load, model_of

import twinvm as tw

FAR = 2**63 - 1
PRELUDE = f"""(float[a, b] x, float[n] other) => (float[] y)
<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] back = {{-1}},
 int64[1] far = {{{FAR}}}, int64[1] near = {{{-FAR - 1}}}, int64 unit = {{1}}> {{
    count = Shape(other)
    signed = Sub(count, two)
    is_short = Less(count, two)"""

USES = {
    "reshape beside -1": "s = Concat<axis=0>(count, back) y = Reshape(x, s)",
    "reshape by -1 or 0": "s = Concat<axis=0>(signed, two) y = Reshape(x, s)",
    "reshape with allowzero": "s = Concat<axis=0>(two, signed) y = Reshape<allowzero=1>(x, s)",
    "slice to the end": "end = Where(is_short, count, far) y = Slice(x, back, end)",
    "slice to a maximum": "end = Max(count, far) y = Slice(x, signed, end)",
    "slice to the front": "end = Min(signed, near) y = Slice(x, signed, end, one, back)",
    "expand": "s = Concat<axis=0>(count, one, one) y = Expand(x, s)",
    "tile": "k = Mod(signed, two) s = Concat<axis=0>(k, count) y = Tile(x, s)",
    "pad": """k = Where(is_short, signed, one) half = Div(signed, two)
        s = Concat<axis=0>(zero, half, zero, k) y = Pad(x, s)""",
    "range": """first = Squeeze(signed, zero) r = Range(first, unit, unit) y = Cast<to=1>(r)""",
    "split": """rows = Shape<end=1>(x) k = Min(count, rows) rest = Sub(rows, k)
        s = Concat<axis=0>(k, rest) y, z = Split(x, s)""",
    "top": "k = Min(count, two) y, places = TopK(x, k)",
}


@pytest.mark.parametrize("use", USES)
def test_a_computed_value_means_what_it_does_to_onnx_runtime(tmp_path, use):
    graph, options = f"{PRELUDE} {USES[use]} }}", onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    peer = onnxruntime.InferenceSession(model_of(graph).SerializeToString(), options)
    module, x = load(tmp_path, graph), np.arange(4, dtype="float32").reshape(2, 2)
    engines = [tw.interpret(module), tw.compile(module, native=False)]
    compared = 0
    for other in (np.zeros(n, "float32") for n in range(5)):
        try:
            (expected,) = peer.run(None, {"x": x, "other": other})
        except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
            with pytest.raises(tw.ShapeError):
                engines[0](x, other)
            continue
        compared += 1
        for engine in engines:
            np.testing.assert_array_equal(engine(x, other), expected, strict=True)
    assert compared >= 2


def test_an_empty_batch_keeps_its_other_sizes(tmp_path):
    graph = """(float[n, 2, 3] x) => (float[] y) <int64[1] back = {-1}> {
        rows = Shape<end=1>(x)
        s = Concat<axis=0>(rows, back)
        y = Reshape(x, s) }"""
    assert tw.interpret(load(tmp_path, graph))(np.zeros((0, 2, 3), "float32")).shape == (0, 6)


def test_sizes_beside_an_undecided_one_stay_known(tmp_path):
    graph = f"""{PRELUDE} k = Where(is_short, one, count) left = Mod(signed, two)
        s = Concat<axis=0>(k, two, left) y = ConstantOfShape(s) }}"""
    assert "-> Tensor[(?, 2, n - 2 * (n / 2)), float32]" in " ".join(
        str(load(tmp_path, graph)).split()
    )
