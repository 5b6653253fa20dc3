"""`check --against`: what it reports of engines that misbehave, and of models that say little."""

import itertools
import json

import litert
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx_text import model_of, saved

import twinvm as tw
from twinvm.cli import main
from twinvm.fuzz.nodewise.examining import examine
from twinvm.fuzz.others import adapters
from twinvm.fuzz.others.engines import EngineFailure
from twinvm.tools.against.onnx_graphs import onnx_graph
from twinvm.tools.against.tflite_graphs import tflite_graph

CHAIN = "(float[4] x) => (float[4] y) { a = Exp(x)  b = Sqrt(a)  y = Neg(b) }"
X = {"x": np.array([0.3, -1.7, 0.9, 2.1], "float32")}


def examined(graph, run=adapters.onnxruntime, inputs=X):
    return examine(onnx_graph(model_of(graph).SerializeToString()), inputs, tw.OnnxEngine("e", run))


def changing(names, change):
    """ONNX Runtime, with those of its outputs changed that have these names."""

    def run(model, inputs):
        outputs = onnx.load_from_string(model).graph.output
        pairs = zip(outputs, adapters.onnxruntime(model, inputs), strict=True)
        return [change(value) if each.name in names else value for each, value in pairs]

    return run


def test_a_large_tensor_is_judged_as_it_is_quantised():
    graph = """(float[n] x) => (uint8[n] y) <float scale = {0.03}, uint8 zero = {100}> {
        y = QuantizeLinear(x, scale, zero) }"""
    inputs = {"x": np.random.default_rng(0).standard_normal(10_000, "float32")}
    assert examined(graph, inputs=inputs).judgement.share > 0.99
    assert examined(graph, changing("y", lambda y: y - 1), inputs).culprit


@pytest.mark.parametrize(
    ("change", "kind"),
    [(lambda y: y.astype("float64"), "dtype"), (lambda y: y[None], "shape"), (np.abs, "value")],
)
def test_a_wrong_result_is_of_a_kind(change, kind):
    culprit = examined(CHAIN, changing("y", change)).culprit
    assert (culprit.node, culprit.operator, culprit.kind) == ("y", "Neg", kind)


def test_a_last_bit_that_varies_is_blamed_on_the_first_node_that_shows_it():
    runs = itertools.count()

    def run(model, inputs):
        nudge = next(runs) >= 2
        return changing("by", lambda y: np.nextafter(y, y + nudge))(model, inputs)

    culprit = examined(CHAIN, run).culprit
    assert (culprit.node, culprit.kind) == ("b", "varies")


@pytest.mark.parametrize(
    ("error", "is_inconclusive"),
    [(NotImplementedError("no Exp"), True), (EngineFailure("crash", "it died", ""), False)],
)
def test_an_engine_that_gives_nothing_is_not_ok(error, is_inconclusive):
    def run(model, inputs):
        raise error

    report = examined(CHAIN, run)
    assert (report.ok, report.inconclusive) == (False, is_inconclusive)
    assert ("no Exp" if is_inconclusive else "it died") in str(report)


def test_too_few_outputs_are_a_failure():
    assert "0 outputs instead of 1" in examined(CHAIN, lambda model, inputs: []).failure


@pytest.mark.parametrize("x", [np.zeros(0, "float32"), np.full(3, 1e20, "float32")])
def test_nothing_judged_is_inconclusive(x):
    report = examined("(float[n] x) => (int32[n] y) { y = Cast<to=6>(x) }", inputs={"x": x})
    assert report.inconclusive
    assert not report.ok


def test_the_node_that_amplifies_an_explained_difference_is_named():
    graph = """(float[4] x) => (float[4] y) <float k = {1e5}> {
        a = Add(x, k)  small = Sub(a, k)  y = Neg(small) }"""
    report = examined(graph)
    assert report.ok
    assert report.amplifier.node == "small"
    assert "amplifies" in str(report)


def test_a_tensor_computed_again_inside_a_fusion_is_explained():
    graph = "(float[4] x) => (float[4] y) { t = Tanh(x)  y = Log(t) }"
    x = {"x": np.array([1e-3, 2e-3, 0.5, 1], "float32")}
    report = examined(graph, changing("t", lambda t: t + np.float32(1e-7)), x)
    assert report.ok, report


@pytest.mark.parametrize(("factor", "ok"), [(1, True), (1.001, False)])
def test_interpolation_is_judged_on_the_edges_of_pixels(factor, ok):
    graph = """(float[1, 1, 4] x) => (float[1, 1, 10] y) <int64[3] size = {1, 1, 10}> {
        y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, "", "", size)
    }"""
    report = examined(graph, changing("y", lambda y: y * factor), {"x": X["x"][None, None]})
    assert (report.ok, report.judgement.share) == (ok, 1)


def test_a_fault_that_any_other_outputs_hide_is_still_found():
    graph = "(float[4] x) => (float[4] y, float[4] z) { a = Sin(x)  y = Neg(a)  z = Abs(a) }"
    content = model_of(graph).SerializeToString()
    runs = itertools.count()

    def run(model, inputs):
        is_as_it_is = model == content and next(runs) < 2
        return changing("y" * is_as_it_is, lambda y: y * 1.001)(model, inputs)

    assert examined(graph, run).culprit.node == "y"


def test_a_near_tie_that_only_the_whole_model_breaks_the_other_way_is_open():
    graph = "(float[4] x) => (float[4] y) <float k = {3}> { a = Div(x, k)  y = Floor(a) }"

    def run(model, inputs):
        outputs = adapters.onnxruntime(model, inputs)
        return outputs if len(outputs) > 1 else changing("y", lambda y: y - (y == 2))(model, inputs)

    assert examined(graph, run, {"x": np.array([6, 10, 20, 31], "float32")}).ok


def test_control_flow_and_sequences_are_judged():
    module = tw.parse("""def @main(%xs: List[Tensor[(3), float32]], %x: Tensor[(3), float32]) {
        if (sum(%x) > 0.0) { @foldl(fn (%a, %b) { tanh(%a + %b) }, %x, %xs) } else { %x } }""")
    report = tw.check(module, [[[1, 2, 3], [0.1, 0.2, -4]], [1, 1, 1]], against="onnxruntime")
    assert report.ok, report
    assert report.outputs.explained == 3


def test_the_command_prints_json_and_finds_sizes_and_external_data(tmp_path):
    model = model_of("(float[n] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X["x"], "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    args = ["check", str(tmp_path / "m.onnx"), "--against", "onnxruntime", "--json"]
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"], report["share"]) == (0, True, 1)
    assert [each["operator"] for each in report["layers"]] == ["Add"]
    assert "--dim n=4" in report["notes"][0]


def test_an_engine_for_another_format_is_refused(tmp_path):
    with pytest.raises(tw.ArgumentError, match=r"runs only \.tflite"):
        tw.check(saved(tmp_path, model_of(CHAIN)), against="litert")


@pytest.mark.parametrize(("steps", "culprit"), [(0, None), (1, None), (2, "sum")])
def test_a_quantised_tflite_result_may_be_one_step_off(tmp_path, steps, culprit):
    x = litert.Tensor("int8", (50,), scale=0.1, is_input=True, name="x")
    total, y = (x.like(shape=(50,), scale=0.3, name=name) for name in ("sum", "y"))
    operators = [litert.Operator("ADD", [x, x], [total]), litert.Operator("ADD", [total, x], [y])]
    (tmp_path / "m.tflite").write_bytes(litert.serialized(litert.Graph(operators)))

    def run(model, inputs):
        *others, last = adapters.litert(model, inputs, optimize=False)
        return [*(each + steps for each in others), last]

    inputs = {"x": np.arange(-25, 25, dtype="int8")}
    report = examine(tflite_graph(tmp_path / "m.tflite"), inputs, tw.OnnxEngine("e", run))
    assert (report.culprit and report.culprit.node) == culprit
    assert report.ok == (culprit is None)
