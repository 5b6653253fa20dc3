"""Ranks, axes and lengths that only a run can tell, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from engines import plain, run_everywhere
from onnx_text import load, model_of, saved

import twinvm as tw
from twinvm.ir.equality import same_module

STORED = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] flat = {-1},
    float[3] w = {1, 2, 3}, bool go = {1}>"""


def graph(inputs, nodes, result="float[]"):
    return f"({inputs}) => ({result} y) {STORED} {{ {nodes} }}"


def squeezed(x, result):
    """PyTorch's `x.squeeze(1)`."""
    return f"""{result}_shape = Shape({x})
        {result}_size = Gather({result}_shape, one)
        {result}_is_one = Equal({result}_size, one)
        {result} = If({result}_is_one) <
            then_branch = a () => (float[] {result}_a) {{ {result}_a = Squeeze({x}, one) }},
            else_branch = b () => (float[] {result}_b) {{ {result}_b = Identity({x}) }}> """


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def ints(*values):
    return np.array(values, "int64")


def checked(tmp_path, text, *calls):
    """The module, once each call has given ONNX Runtime's result."""
    module = load(tmp_path, text)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    peer = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    for args in calls:
        (expected,) = peer.run(
            None, {x.name: v for x, v in zip(peer.get_inputs(), args, strict=True)}
        )
        np.testing.assert_array_equal(tw.interpret(module)(*args), expected, strict=True)
    return module


X = "float[batch, c, 3] x"
SETTLED = {
    "by a stated rank": (
        graph(X, squeezed("x", "s") + "y = Relu(s)", "float[?, ?]"),
        "`c` to be 1",
    ),
    "by a later node": (
        graph(X, squeezed("x", "s") + "r = Relu(s) y = Transpose<perm=[1, 0]>(r)"),
        "`If` needs the size `c` to be 1, or else node 'y' cannot run: `Transpose`",
    ),
    "outside a branch": (
        graph(
            X,
            """m = ReduceMax<keepdims=0>(x) low = ReduceMin<keepdims=0>(x) any = Greater(m, low)
            s = If(any) <then_branch = a () => (float[] p) { p = Squeeze(x) },
                         else_branch = b () => (float[] q) { n = Neg(x) q = Squeeze(n) }>
            t = Transpose<perm=[1, 0]>(s) y = Neg(t)""",
        ).replace("batch", "2"),
        "`Squeeze` needs the size `c` to be 1",
    ),
}


@pytest.mark.parametrize(("text", "said"), SETTLED.values(), ids=SETTLED)
def test_a_rank_that_the_graph_settles_is_checked_at_run_time(tmp_path, text, said):
    module = checked(tmp_path, text, [ramp(2, 1, 3)])
    with pytest.raises(tw.ShapeError, match=said):
        tw.interpret(module)(ramp(2, 2, 3))


def test_a_squeeze_never_keeps_a_size_that_turns_out_to_be_one(tmp_path):
    module = checked(tmp_path, graph("float[n, 1, 3] x", "y = Squeeze(x)", "float[n, 3]"))
    assert same_module(module, tw.parse(str(module)))
    assert run_everywhere(module, ramp(2, 1, 3)).shape == (2, 3)
    with pytest.raises(tw.ShapeError, match="`n` not to be 1, or else 'y' would have rank 1"):
        run_everywhere(module, ramp(1, 1, 3))


SHAPES = [[ramp(*shape)] for shape in [(1, 1, 3), (2, 1, 3), (1, 2, 3), (2, 2, 3)]]
AXES = [[ramp(2, 3, 4), ints(*axes)] for axes in [(0, 1), (-1, 0), (1, 2)]]
BOUNDS = "float[2, 3, 4] x, int64[2] axes"
CUT = "float[2, 3] x, int64[m] all, int64[1] stop"
CUTS = [[ramp(2, 3), ints(3, 2, 1), ints(2)]]
EVERY_WAY = {
    "then a reshape": (graph(X, "s = Squeeze(x) m = Mul(s, w) y = Reshape(m, flat)"), SHAPES),
    "then a broadcast": (graph(X, squeezed("x", "s") + "y = Add(s, x)"), SHAPES[:1] + SHAPES[2:]),
    "either of two": (graph(X, "y = Squeeze(x)", "float[?, ?]"), SHAPES[1:3]),
    "whose shape is used later": (
        graph(
            X,
            """s = Squeeze(x) last = Shape<start=-1>(s) rank = Shape(s) f = Reshape(s, flat)
            to = Concat<axis=0>(flat, last) r = Reshape(f, to) n = Size(rank)
            k = Cast<to=1>(n) y = Mul(r, k)""",
        ),
        SHAPES,
    ),
    "a sum": (graph(BOUNDS, "y = ReduceSum<keepdims=0>(x, axes)"), AXES),
    "a sum over any number of axes": (
        graph("float[2, 3, 4] x, int64[k] axes", "y = ReduceSum(x, axes)"),
        [*AXES, [ramp(2, 3, 4), ints()], [ramp(2, 3, 4), ints(1)]],
    ),
    "new axes": (graph(BOUNDS, "y = Unsqueeze(x, axes)"), AXES),
    "a slice": (
        graph(
            BOUNDS,
            """a = Concat<axis=0>(one, zero) b = Concat<axis=0>(two, one)
            y = Slice(x, a, b, axes)""",
        ),
        AXES,
    ),
    "padding": (
        graph(BOUNDS, "p = Concat<axis=0>(one, zero, two, one) y = Pad(x, p, , axes)"),
        AXES,
    ),
    "a shape from a slice": (
        graph(CUT, "shape = Slice(all, zero, stop) y = Reshape(x, shape)", "float[?, ?]"),
        CUTS,
    ),
    "repeats from a slice": (graph(CUT, "times = Slice(all, zero, stop) y = Tile(x, times)"), CUTS),
    "bounds from a slice": (
        graph(
            CUT, "ends = Slice(all, zero, stop) starts = Div(ends, two) y = Slice(x, starts, ends)"
        ),
        [*CUTS, [ramp(2, 3), ints(2, 9), ints(1)]],
    ),
    "a shape from a loop": (
        graph(
            "float[2, 3] x",
            """n = Squeeze(two)
            shape = Loop(n, go) <body = b (int64 i, bool c) => (bool d, int64 k) {
                d = Identity(c) k = Add(i, n) }>
            y = Reshape(x, shape)""",
        ),
        [[ramp(2, 3)]],
    ),
    "a total that starts as a scalar": (
        graph(
            "float[2] x, int64 n, bool starts",
            """none = Constant<value = float {5}>()
            total = Loop(n, starts, none) <
            body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {
                d = Identity(c) k = Cast<to=1>(i) term = Mul(x, k) t = Add(s, term) }>
            y = Reshape(total, flat)""",
        ),
        [[ramp(2), np.array(n), np.array(go)] for n in (0, 1, 4) for go in (False, True)],
    ),
    "a shape from a sequence": (
        graph(
            "float[1, 3] x, int64[n] counts, int64 at",
            """n = Shape(counts) ones = ConstantOfShape<value = int64[1] {1}>(n)
            each = SplitToSequence(counts, ones) count = SequenceAt(each, at)
            shape = Concat<axis=0>(count, one) y = Expand(x, shape)""",
        ),
        [[ramp(1, 3), ints(4, 2, 0), np.array(at)] for at in (0, -1)],
    ),
    "uneven pieces": (
        graph(
            "float[n] x, int64[k] sizes, int64 at",
            "each = SplitToSequence(x, sizes) y = SequenceAt(each, at)",
        ),
        [[ramp(5), ints(2, 0, 3), np.array(at)] for at in range(3)],
    ),
    "the rows of no turns": (
        graph(
            "int64 n, int64[1] end, float[1, 2] first",
            """rows = Loop(n, go) <body = b (int64 i, bool c) => (bool d, float[?] row) {
                d = Identity(c) row = Slice(w, zero, end) }>
            less = Neg(rows) y = Concat<axis=0>(less, first, rows)""",
        ),
        [[np.array(n), ints(2), ramp(1, 2)] for n in (0, 2)],
    ),
}


@pytest.mark.parametrize(("text", "calls"), EVERY_WAY.values(), ids=EVERY_WAY)
def test_every_case_that_can_run_does(tmp_path, text, calls):
    checked(tmp_path, text, *calls)


@pytest.mark.parametrize("axes", [(0, 0), (1, -2), (0, 3), (-4, 1)])
def test_axes_that_are_no_axes_fail_at_run_time(tmp_path, axes):
    program = tw.interpret(load(tmp_path, graph(BOUNDS, "y = ReduceSum(x, axes)")))
    with pytest.raises(tw.ShapeError, match="`ReduceSum` needs its `axes` to name different axes"):
        program(ramp(2, 3, 4), axes)


def test_float16_stays_wide_where_cases_meet(tmp_path):
    text = """(float16[n] x) => (float16[1] y) <int64[1] flat = {-1}> {
        s = Squeeze(x) square = Mul(s, s) row = Reshape(square, flat) y = Sqrt(row) }"""
    assert plain(run_everywhere(load(tmp_path, text), [300])) == [300]


def test_a_rank_that_nothing_settles_is_refused_with_a_way_forward(tmp_path):
    text = graph("float[n, 3] x", "s = Squeeze(x) y = Relu(s)")
    with pytest.raises(
        tw.LoadError, match=r"(?s)`Squeeze` depends on whether the size `n` is 1.*shapes="
    ):
        load(tmp_path, text)
    assert tw.interpret(load(tmp_path, text, shapes={"x": (1, 3)}))(ramp(1, 3)).shape == (3,)


def test_a_function_leaves_its_question_to_the_graph_that_calls_it(tmp_path):
    model = model_of(graph("float[n, 1, 3] x", "y = own.Flat(x)", "float[n, 3]"))
    head = '<domain: "own", opset_import: ["": 21]>'
    model.functions.append(onnx.parser.parse_function(head + "Flat (a) => (b) { b = Squeeze(a) }"))
    model.opset_import.add(domain="own", version=1)
    assert tw.interpret(tw.load(saved(tmp_path, model)))(ramp(2, 1, 3)).shape == (2, 3)


def test_many_squeezes_do_not_multiply(tmp_path):
    def size_of(count):
        inputs = ", ".join(f"float[n{k}, 1] x{k}" for k in range(count))
        nodes = " ".join(f"s{k} = Squeeze(x{k}) r{k} = Reshape(s{k}, flat)" for k in range(count))
        last = f" y = Concat<axis=0>({', '.join(f'r{k}' for k in range(count))})"
        return len(str(load(tmp_path, graph(inputs, nodes + last))))

    assert size_of(20) < 2.2 * size_of(10)


def test_too_many_open_cases_are_refused(tmp_path):
    sizes = ", ".join(f"n{k}" for k in range(12))
    with pytest.raises(tw.LoadError, match="shapes="):
        load(tmp_path, graph(f"float[{sizes}] x", "s = Squeeze(x) y = Reshape(s, flat)"))


@pytest.mark.parametrize(
    ("text", "args", "said"),
    [
        (graph("float[2, 2] x", "y = Gemm(x, w)"), (), "`Gemm` "),
        (graph("float[n] x", "y = Sub(x, w)"), ([1, 2],), "`Sub` "),
        (graph("float[2, 2] x", "y = Attention(x, x, x)"), (), "`Attention` "),
    ],
)
def test_an_error_names_the_models_operator(tmp_path, text, args, said):
    with pytest.raises(tw.Error) as caught:
        tw.interpret(load(tmp_path, text, 23))(*args)
    assert caught.value.message.startswith(said)
