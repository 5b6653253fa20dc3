"""What ONNX's node tests leave out: symbolic shapes, idioms, and sizes that change in loops."""

import numpy as np
import pytest
from engines import plain, run_everywhere
from onnx.reference import ReferenceEvaluator
from onnx_text import load, model_of

import twinvm as tw
from twinvm import onnx_backend
from twinvm.ir.equality import same_module


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def checked(folder, graph, *runs, opset=21):
    """The printed module, once it has matched ONNX's reference on each list of inputs."""
    module, model = load(folder, graph, opset), model_of(graph, opset)
    assert same_module(module, tw.parse(str(module)))
    for inputs in runs:
        feed = {each.name: value for each, value in zip(model.graph.input, inputs, strict=True)}
        expected, found = ReferenceEvaluator(model).run(None, feed), run_everywhere(module, *inputs)
        for pair in zip(found if len(expected) > 1 else [found], expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5, strict=True)
    return " ".join(str(module).split())


def test_shape_arithmetic_becomes_symbols(tmp_path):
    graph = """(float[batch, length, 6] x) => (float[] y)
    <int64 zero = {0}, int64[1] front = {0}, int64[1] two = {2}, int64[1] three = {3}> {
        shape = Shape(x)
        scalar = Gather(shape, zero)
        batch = Unsqueeze(scalar, front)
        length = Shape<start=1, end=2>(x)
        rows = Mul(batch, length)
        width = Slice(shape, two, three)
        half = Div(width, two)
        target = Concat<axis=0>(rows, two, half)
        y = Reshape(x, target) }"""
    text = checked(tmp_path, graph, [normal(2, 5, 6)], [normal(1, 1, 6)])
    assert "-> Tensor[(batch * length, 2, 3), float32]" in text
    assert "dyn." not in text and "take" not in text


def test_pytorchs_way_of_expanding_stays_symbolic(tmp_path):
    graph = """(float[1, n] x, float[m] like) => (float[] y)
    <int64[1] keep = {-1}, int64 m1 = {-1}> {
        rows = Shape(like)
        wanted = Concat<axis=0>(rows, keep)
        rank = Shape(wanted)
        ones = ConstantOfShape<value=int64[1] {1}>(rank)
        marks = Mul(ones, m1)
        kept = Equal(wanted, marks)
        target = Where(kept, ones, wanted)
        y = Expand(x, target) }"""
    assert "-> Tensor[(m, n), float32]" in checked(tmp_path, graph, [normal(1, 3), normal(2)])


def test_a_size_that_depends_on_data_can_shape_another_tensor(tmp_path):
    graph = """(float[n] x) => (float[] y) <float zero = {0}> {
        positive = Greater(x, zero)
        places = NonZero(positive)
        shape = Shape(places)
        y = ConstantOfShape<value=float[1] {7}>(shape) }"""
    checked(tmp_path, graph, [normal(9)], [-np.ones(2, "float32")])


IDIOMS = {
    "nn.layer_norm": """mean = ReduceMean<axes=[-1]>(x)
        d = Sub(x, mean)
        square = Pow(d, two)
        variance = ReduceMean<axes=[AXIS]>(square)
        wide = Add(variance, tiny)
        deviation = Sqrt(wide)
        unit = Div(d, deviation)
        scaled = Mul(w, unit)
        y = Add(scaled, w)""",
    "nn.gelu": """z = Div(x, ROOT)
        e = Erf(z)
        gate = Add(e, one)
        product = Mul(x, gate)
        y = Mul(product, half)""",
    "nn.softmax": """top = ReduceMax<axes=[1]>(x)
        shifted = Sub(x, top)
        e = Exp(shifted)
        total = ReduceSum<axes=[AXIS]>(e)
        y = Div(e, total)""",
}


@pytest.mark.parametrize("name", IDIOMS)
@pytest.mark.parametrize(("axis", "root", "is_whole"), [("1", "root", True), ("0", "two", False)])
def test_an_idiom_becomes_one_operator_and_a_near_miss_does_not(
    tmp_path, name, axis, root, is_whole
):
    body = IDIOMS[name].replace("AXIS", axis).replace("ROOT", root)
    graph = f"""(float[n, 4] x, float[4] w) => (float[n, 4] y)
        <float one = {{1}}, float two = {{2}},
        float half = {{0.5}}, float tiny = {{0.001}}, float root = {{1.4142135}}> {{ {body} }}"""
    assert (name in checked(tmp_path, graph, [normal(4, 4), normal(4)], opset=12)) == is_whole


def test_branches_may_differ_in_size_and_only_one_runs(tmp_path):
    graph = """(bool c, float[3] x, int64[1] i) => (float[] y) {
        y = If(c) <then_branch = t () => (float[] a) { a = Gather(x, i) },
            else_branch = e () => (float[] b) { b = Concat<axis=0>(x, x) }> }"""
    runs = [[np.array(c), normal(3), np.array([i])] for c, i in [(True, 1), (False, 99)]]
    assert "if (" in checked(tmp_path, graph, *runs)


def test_a_loop_may_grow_what_it_carries_and_stop_early(tmp_path):
    graph = """(int64 trips, float[1] x) => (float[] grown, float[] totals)
    <bool yes = {1}, float limit = {20}> {
        grown, totals = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] old)
            => (bool more, float[] new, float total) {
            new = Concat<axis=0>(old, old)
            total = ReduceSum<keepdims=0>(new)
            more = Less(total, limit) }> }"""
    module = load(tmp_path, graph)
    assert same_module(module, tw.parse(str(module)))
    assert plain(run_everywhere(module, 0, [3])) == ([3], [])
    assert plain(run_everywhere(module, 2, [3])) == ([3] * 4, [6, 12])
    assert plain(run_everywhere(module, 99, [3])) == ([3] * 8, [6, 12, 24])


RUNNING_SUMS = """(float s, float[n] x) => (float last, float[n] sums) {
    last, sums = Scan(s, x) <num_scan_inputs=1,
        body = b (float a, float b) => (float c, float d) {
        c = Add(a, b)
        d = Identity(c) }> }"""


def test_a_long_scan_needs_no_deep_recursion(tmp_path):
    compiled = tw.compile(load(tmp_path, RUNNING_SUMS), limits=tw.Limits(depth=100))
    assert np.array_equal(compiled(0, np.ones(50_000, "float32"))[1], np.arange(1, 50_001))


def test_a_loop_that_stacks_its_outputs_exports_again(tmp_path):
    again = tw.load(tw.to_onnx(load(tmp_path, RUNNING_SUMS)))
    assert plain(tw.interpret(again)(1, [1, 2, 3])) == (7, [2, 4, 7])


@pytest.mark.parametrize(("noop", "result"), [(0, "float[1, 1]"), (1, "float[2, 3]")])
def test_no_axes_means_all_of_them_or_none(tmp_path, noop, result):
    graph = f"(float[2, 3] x) => ({result} y) {{ y = ReduceSum<noop_with_empty_axes={noop}>(x) }}"
    checked(tmp_path, graph, [normal(2, 3)])


def test_sequences_are_lists(tmp_path):
    graph = """(seq(float[k]) xs, float[2] x, int64 at) => (seq(float[]) ys, float[] flat) {
        longer = SequenceInsert(xs, x, at)
        ys = SequenceErase(longer)
        flat = ConcatFromSequence<axis=0>(ys) }"""
    module = load(tmp_path, graph)
    assert plain(run_everywhere(module, [[1], [2], [3]], [8, 9], -2)) == (
        [[1], [8, 9], [2]],
        [1, 8, 9, 2],
    )
    with pytest.raises(tw.MatchError):
        run_everywhere(module, [[1]], [8, 9], 2)


def test_a_tensor_of_any_length_splits_into_a_list_and_back(tmp_path):
    graph = """(float[n, 2] x) => (float[] y) {
        rows = SplitToSequence<keepdims=0>(x)
        y = ConcatFromSequence<axis=1, new_axis=1>(rows) }"""
    checked(tmp_path, graph, [normal(5, 2)])


def test_optionals_are_options(tmp_path):
    graph = """(optional(float[2]) x) => (bool has) { has = OptionalHasElement(x) }"""
    module = load(tmp_path, graph)
    assert run_everywhere(module, tw.Data("Some", [1, 2]))
    assert not run_everywhere(module, tw.Data("None"))


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_stops_each_sequence_at_its_length(tmp_path, kind, gates):
    graph = f"""(float[time, batch, 3] x, float[2, {2 * gates}, 3] w, float[2, {2 * gates}, 2] r,
        int32[batch] lengths) => (float[] y, float[] h) {{
        y, h = {kind}<direction="bidirectional", hidden_size=2>(x, w, r, "", lengths) }}"""
    module, weights = load(tmp_path, graph), (normal(2, 2 * gates, 3), normal(2, 2 * gates, 2))
    x = normal(5, 2, 3)
    y, h = run_everywhere(module, x, *weights, [5, 2])
    short_y, short_h = tw.interpret(module)(x[:2, 1:], *weights, [2])
    assert np.array_equal(y[:2, :, 1:], short_y) and not y[2:, :, 1].any()
    assert np.array_equal(h[:, 1:], short_h) and np.array_equal(h[1], y[0, 1])


def test_windows_and_resizing_work_at_symbolic_sizes(tmp_path):
    graph = """(float[1, 1, h, w] x, float[1, 1, 3, 3] k) => (float[] y)
    <float[4] s = {1, 1, 2, 1.5}> {
        c = Conv<auto_pad="SAME_LOWER", strides=[2, 2]>(x, k)
        p = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(c)
        y = Resize<mode="linear">(p, "", s) }"""
    checked(
        tmp_path, graph, *([normal(1, 1, *size), normal(1, 1, 3, 3)] for size in [(9, 12), (8, 5)])
    )


class TestBackend:
    def test_it_specialises_on_ranks(self):
        prepared = onnx_backend.prepare(
            model_of("(float[] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")
        )
        ones = np.ones((2, 3), "float32")
        assert plain(prepared.run([ones, np.array([0])]).y) == [[2, 2, 2]]
        assert plain(prepared.run({"axes": [1], "x": ones})["y"]) == [[3], [3]]
        assert plain(prepared.run([ones[0], np.array([0])])[0]) == [3]

    def test_it_never_specialises_on_data(self):
        model = model_of("""(float[2, 2] x, float[1] a) => (float[] y) {
            c = Cast<to=9>(a)
            y = If(c) <then_branch = t () => (float[] p) { p = ReduceSum<keepdims=0>(x) },
                       else_branch = e () => (float[] q) { q = Neg(x) }> }""")
        assert not onnx_backend.is_compatible(model)
        with pytest.raises(
            tw.LoadError, match=r"(?s)whether its condition is true.*follows from 'a'"
        ):
            onnx_backend.prepare(model)

    def test_it_runs_one_node(self):
        node = model_of("(float x) => (float y) { y = Sub(a, b) }").graph.node[0]
        assert plain(onnx_backend.run_node(node, [np.int32([5, 7]), np.int32(1)])[0]) == [4, 6]

    def test_it_runs_only_on_the_cpu(self):
        assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA")
