import subprocess
import sys

import numpy as np
import onnx
import pytest

import twinvm as tw
from twinvm.fuzz.others.isolation import isolated
from twinvm.fuzz.others.lookup import find_engine

AFTER_JAX = """
import jax, twinvm as tw

assert jax.jit(lambda x: x + 1)(1) == 2

def run(module, inputs):
    assert jax.jit(lambda x: x * 2)(2) == 4
    return tw.interpret(module)(**inputs)

engine = tw.ExternalEngine("jax", run)
assert tw.run_campaign(count=2, engines=[engine], operators=["abs"]).passed == 2
"""


def model(graph):
    header = '<ir_version: 10, opset_import: ["": 21, "nobody": 1]>'
    return onnx.parser.parse_model(header + graph).SerializeToString()


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "tvm", "onnx-reference"])
def test_a_built_in_engine_keeps_float32_and_says_what_it_does_not_support(name):
    product = "g (float[n, 64] x, float[64, 64] w, float unused) => (float[n, 64] y, int64[2] s)"
    size = "g (float[n, 64] x) => (int64 m) <int64 k = {0}> { s = Shape(x) m = Gather(s, k) }"
    x, w = np.full((3, 64), 1 + 2**-15, "float32"), np.eye(64, dtype="float32")
    with isolated(find_engine(name)) as engine:
        inputs = {"x": x, "w": w, "unused": np.zeros((), "float32")}
        y, shape = engine.run(model(product + "{ y = MatMul(x, w) s = Shape(y) }"), inputs)
        assert np.array_equal(y, x) and shape.tolist() == [3, 64]
        (rows,) = engine.run(model(size), {"x": x})
        assert (rows.dtype, rows.shape, rows) == ("int64", (), 3)
        with pytest.raises(NotImplementedError):
            engine.run(
                model("g (float[3, 64] x) => (float[3, 64] y) { y = nobody.Op(x) }"), {"x": x}
            )


def test_openvino_s_telemetry_is_never_loaded(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text("open(__file__ + '.loaded', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    done = tw.run_campaign(count=1, engines=["openvino"], operators=["abs"], dtypes=["float32"])
    assert done.programs == 1 and not done.unsupported
    assert not list(tmp_path.glob("*.loaded"))


def test_an_engine_may_use_jax_after_its_script_has(tmp_path):
    (tmp_path / "script.py").write_text(AFTER_JAX)
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)
