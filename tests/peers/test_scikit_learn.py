"""Pipelines of scikit-learn, as skl2onnx converts them, against ONNX Runtime."""

import numpy as np
import pytest

import twinvm as tw
from tests.support.pipelines import PIPELINES, converted
from twinvm.fuzz.others import adapters
from twinvm.tools.against.onnx_graphs import onnx_graph


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_predicts_as_on_onnx_runtime(tmp_path, name):
    model, samples = converted(name, rows=100, trees=5)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    graph = onnx_graph(tmp_path / "model.onnx")
    expected = graph.results(graph.outputs, adapters.onnxruntime(graph.content, {"X": samples}))
    found = tw.interpret(tw.load(tmp_path / "model.onnx", outputs=graph.outputs))(samples)
    for ours, theirs in zip(found, expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
