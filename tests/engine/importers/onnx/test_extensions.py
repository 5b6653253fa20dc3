"""Other domains: what the fuzzer cannot draw, and `check --against` on their results."""

import numpy as np
import onnx
import pytest
from engines import EVERY_LEVEL, plain, run_everywhere
from onnx_text import model_of, saved

import twinvm as tw
from twinvm.fuzz.nodewise.examining import examine
from twinvm.fuzz.others import adapters
from twinvm.tools.against.onnx_graphs import onnx_graph


def extended(graph, ml=3):
    model = model_of(graph)
    domains = {"ai.onnx.ml": ml, "com.microsoft": 1, "com.microsoft.nchwc": 1}
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in domains.items())
    return model


def load(folder, graph, **options):
    return tw.load(saved(folder, extended(graph, **options)))


def trees(true="1, 0, 0", false="2, 0, 0", feature=0, leaves="1, 2", targets="0, 0"):
    return f"""(float[n, 1] x) => (float[n, 1] y) {{
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0, 0, 0],
            nodes_nodeids=[0, 1, 2], nodes_featureids=[{feature}, 0, 0],
            nodes_values=[0.5, 0.0, 0.0],
            nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids=[{true}],
            nodes_falsenodeids=[{false}], target_treeids=[0, 0], target_nodeids=[{leaves}],
            target_ids=[{targets}], target_weights=[1.0, 2.0]>(x) }}"""


LABELLED = """(float[n, 1] x) => (string[n] label, seq(map(string, float)) rows) {
    label, chances = ai.onnx.ml.LinearClassifier<classlabels_strings=["yes", "no"],
        coefficients=[1.0, -1.0], intercepts=[0.0, 0.0], post_transform="SOFTMAX">(x)
    rows = ai.onnx.ml.ZipMap<classlabels_strings=["yes", "no"]>(chances) }"""
PICKED = """(int64[n] at) => (string[n] y) <string[2] classes = {"12", "7"}> {
    label = ai.onnx.ml.ArrayFeatureExtractor(classes, at)
    y = Cast<to=%d>(label) }"""


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (trees(true="0, 0, 0"), "leads back to itself"),
        (trees(false="7, 0, 0"), "its tree 0 has no node 7"),
        (trees(false="2, 0"), "needs 3 values of `nodes_falsenodeids`, found 2"),
        (trees(feature=1), "a feature is number 1, and there are 1"),
        (trees(targets="0, -1"), "a weight's target is number -1"),
        (PICKED % onnx.TensorProto.INT64, "`Cast` computes with strings"),
        (
            "(float[1, 8, 1, 1] x) => (float y) { y = com.microsoft.nchwc.ReorderInput(x) }",
            "one CPU(.|\n)*ORT_ENABLE_EXTENDED",
        ),
        (
            "(float[1, 1, 2] x, float[2, 6] w) => (float y) { y = com.microsoft.Attention(x, w) }",
            "lacks the attribute `num_heads`",
        ),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, graph, message):
    with pytest.raises(tw.LoadError, match=message):
        load(tmp_path, graph)


def test_labels_that_are_strings_come_as_positions(tmp_path):
    module = tw.parse(str(load(tmp_path, LABELLED)))
    labels, chances = tw.interpret(module)([[-20], [0.0]])
    assert [module.class_labels[k] for k in labels] == ["no", "yes"]
    assert chances.round(3).tolist() == [[0, 1], [0.5, 0.5]]
    picking = load(tmp_path, PICKED % onnx.TensorProto.STRING)
    assert picking.class_labels == ("12", "7") and plain(tw.interpret(picking)([1, 0])) == [[1, 0]]


def test_trees_may_share_branches_and_leaves(tmp_path):
    graph = """(float[n, 1] x) => (float[n, 2] y) {
        y = ai.onnx.ml.TreeEnsemble<n_targets=2, tree_roots=[0, 1], nodes_modes=uint8[2] {4, 4},
            nodes_featureids=[0, 0], nodes_splits=float[2] {1, 2}, nodes_truenodeids=[0, 0],
            nodes_trueleafs=[1, 1], nodes_falsenodeids=[1, 1], nodes_falseleafs=[0, 1],
            leaf_targetids=[0, 1], leaf_weights=float[2] {10, 1}>(x) }"""
    y = run_everywhere(load(tmp_path, graph, ml=5), [[1], [2], [3]], engines=EVERY_LEVEL[2:])
    assert plain(y) == [[10, 1], [20, 0], [0, 2]]


def test_an_unknown_category_is_an_error_unless_it_is_to_be_zeros(tmp_path):
    graph = """(int64[n] x) => (float[n, 2] y) {
        y = ai.onnx.ml.OneHotEncoder<cats_int64s=[5, 3], zeros=0>(x) }"""
    encode = tw.interpret(load(tmp_path, graph))
    assert plain(encode([3])) == [[0, 1]]
    with pytest.raises(tw.Error, match="not among its categories"):
        encode([4])


def test_a_cache_that_is_shorter_than_its_sequence_is_an_error(tmp_path):
    graph = """(float[1, 1, 6] x, float[1, 1, n, 2] past, int32[1] last, int32 total) => (float y) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(
            x, "", "", past, past, last, total) }"""
    attend, x = tw.interpret(load(tmp_path, graph)), np.ones((1, 1, 6))
    assert plain(attend(x, np.ones((1, 1, 2, 2)), [2], 3).round(3)) == [[[1, 1]]]
    with pytest.raises(tw.Error, match="`seqlens_k`"):
        attend(x, np.ones((1, 1, 1, 2)), [2], 3)


def test_padding_that_sees_no_key_through_its_window_gives_zeros(tmp_path):
    graph = """(float[2, 3, 3] x, int32[2] last) => (float y) <int32 total = {3}> {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1,
            local_window_size=1>(x, "", "", "", "", last, total) }"""
    y = tw.interpret(load(tmp_path, graph))(np.ones((2, 3, 3)), [2, 0])
    assert plain(y[..., 0]) == [[1, 1, 1], [1, 0, 0]]


def examined(graph, inputs, change=lambda name, value: value):
    def run(model, feed):
        names = [each.name for each in onnx.load_from_string(model).graph.output]
        return list(map(change, names, adapters.onnxruntime(model, feed)))

    return examine(onnx_graph(extended(graph).SerializeToString()), inputs, tw.OnnxEngine("e", run))


def test_a_check_reads_labels_and_rows_of_probabilities():
    inputs = {"x": np.array([[1], [-2]], "float32")}
    assert examined(LABELLED, inputs).judgement.share == 1 and examined(LABELLED, inputs).ok
    for name, operator in [("label", "LinearClassifier"), ("rows", "ZipMap")]:
        report = examined(LABELLED, inputs, lambda n, x, name=name: x[::-1] if n == name else x)
        assert report.culprit.operator == operator


NOISY = """(float[n] x, float amount) => (float[n] y) {
    noise = RandomUniformLike(x)  scaled = Mul(noise, amount)
    sum = Add(x, scaled)  y = Exp(sum) }"""


@pytest.mark.parametrize(("amount", "judged"), [(0, 8), (1, 0)])
def test_a_check_judges_all_but_the_random_numbers(amount, judged):
    inputs = {
        "x": np.ones(8, "float32"),
        "amount": np.array(amount, "float32"),
        "seed": np.array(0),
    }
    report = examined(NOISY, inputs)
    assert report.ok and report.outputs.explained == judged
    for name, operator in [("noise", "RandomUniformLike"), ("y", "Exp")]:
        wrong = examined(NOISY, inputs, lambda n, x, name=name: x + 1 if n == name else x)
        assert wrong.culprit.operator == operator
