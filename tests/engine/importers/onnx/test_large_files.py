"""The weights of a large file, which are kept on a shelf and not in memory."""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import twinvm as tw
from twinvm.base import shelf

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-3, 3, (2, 128)).astype("float32")
W = RANDOM.integers(-3, 3, (128, 128)).astype("float32")
EXPECTED = X @ W.T @ W + W[:2]


@pytest.fixture(autouse=True)
def _every_file_is_large(monkeypatch):
    monkeypatch.setattr(shelf, "_LARGE_FILE", 0)
    monkeypatch.setattr(shelf, "_SMALLEST_SEGMENT", W.nbytes)


def model_of(nodes, stored, x=X):
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)
    graph = helper.make_graph(nodes, "g", [given], [onnx.ValueInfoProto(name="y")], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def model():
    """Weights that are folded and packed, that are only packed, and that a kernel reads."""
    nodes = [
        helper.make_node("Constant", [], ["v"], value=numpy_helper.from_array(W)),
        helper.make_node("Gemm", ["x", "w"], ["a"], transB=1),
        helper.make_node("MatMul", ["a", "v"], ["b"]),
        helper.make_node("Shape", ["x"], ["n"], end=1),
        helper.make_node("Constant", [], ["zero"], value_ints=[0]),
        helper.make_node("Slice", ["w", "zero", "n"], ["c"]),
        helper.make_node("Add", ["b", "c"], ["y"]),
    ]
    return model_of(nodes, [numpy_helper.from_array(W, "w")])


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
    ],
    ids=["deleted", "truncated", "overwritten"],
)
def test_nothing_depends_on_the_files_once_they_are_loaded(tmp_path, spoil, is_external):
    onnx.save(model(), tmp_path / "m.onnx", save_as_external_data=is_external)
    module = tw.load(tmp_path / "m.onnx")
    compiled = tw.compile(module)
    for path in tmp_path.iterdir():
        spoil(path)
    compiled.save(tmp_path / "m.twx")
    for run in compiled, tw.compile(module), tw.interpret(module), tw.load(tmp_path / "m.twx"):
        np.testing.assert_array_equal(run(X), EXPECTED)


def test_weights_stay_in_memory_where_no_file_can_be_made(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    np.testing.assert_array_equal(tw.interpret(tw.load(model().SerializeToString()))(X), EXPECTED)


def test_a_file_that_ends_inside_its_weights_is_refused():
    content = model().SerializeToString()
    for length in (1, 12, len(content) // 4, len(content) * 3 // 4, len(content) - 1):
        with pytest.raises(tw.LoadError, match="cut short or damaged"):
            tw.load(content[:length])


def test_weights_of_the_wrong_size_are_refused():
    damaged = model()
    damaged.graph.initializer[0].dims[0] += 1
    with pytest.raises(tw.LoadError, match="the tensor 'w' is malformed"):
        tw.load(damaged.SerializeToString())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_packed_weights_are_resident_only_once():
    def resident_on_shelves():
        mappings = r" r--s .*\(deleted\)\nSize: +(\d+) kB\n(?:.*\n)+?Rss: +(\d+)"
        found = re.findall(mappings, Path("/proc/self/smaps").read_text())
        return {int(rss) for size, rss in found if int(size) == weights.nbytes >> 10}

    weights = np.ones((384, 128), "float32")
    product = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
    module = tw.load(
        model_of([product], [numpy_helper.from_array(weights, "w")]).SerializeToString()
    )
    tw.compile(module)(X)
    assert resident_on_shelves() == {0}
    tw.interpret(module)(X)
    assert resident_on_shelves() == {weights.nbytes >> 10}
