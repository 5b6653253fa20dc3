"""Float16 values stay float32 between nodes, unless `float16="strict"` is asked for."""

import numpy as np
import pytest
from click.testing import CliRunner
from engines import plain, run_everywhere
from onnx_text import load, model_of, saved

import twinvm as tw
from twinvm import onnx_backend
from twinvm.cli import main
from twinvm.ir import nodes, walk

X = np.float16([300, 2])
ROOT = "(float16[2] x) => (float16[2] y) { s = Mul(x, x) y = Sqrt(s) }"
LOOP = """r, all = Loop(n, , s) <body = b (int64 i, bool c, float16[2] a)
    => (bool d, float16[2] next, float16[2] item) {
    d = Identity(c) next = Identity(a) item = Abs(a) }>"""

# Each takes the square `s`, which overflows float16, to `r`.
WAYS = {
    "movement": "t = Concat<axis=0>(s, x) r, rest = Split<num_outputs=2>(t)",
    "branch": """c = Greater(n, zero)
        r = If(c) <then_branch = t () => (float16[2] a) { a = Abs(s) },
        else_branch = e () => (float16[2] b) { b = Identity(x) }>""",
    "loop state": LOOP,
    "loop output": f"{LOOP.replace('r, all', 'last, all')} r = Gather(all, zero)",
    "sequence": """e = SequenceEmpty<dtype=10>() a = SequenceInsert(e, x)
        b = SequenceInsert(a, s, zero) r = SequenceAt(b, zero)""",
    "sequence map": """a = SequenceConstruct(x) b = SequenceMap(a) <body = f (float16[2] i)
        => (float16[2] o) { o = Mul(i, i) }> r = SequenceAt(b, zero)""",
    "optional": "o = Optional(s) r = OptionalGetElement(o)",
    "function of ONNX": "r = Shrink(s)",
}


def through(way):
    return f"""(float16[2] x, int64 n) => (float16[2] y) <int64 zero = {{0}}> {{
        s = Mul(x, x) {way} y = Sqrt(r) }}"""


@pytest.mark.parametrize("way", WAYS)
def test_nothing_rounds_on_the_way_unless_strict(tmp_path, way):
    for float16, expected in [(None, [300, 2]), ("strict", [np.inf, 2])]:
        y = tw.interpret(load(tmp_path, through(WAYS[way]), float16=float16))(X, 2)
        assert y.dtype == "float16" and y.tolist() == expected


@pytest.mark.parametrize(
    ("way", "first"),
    [
        ("r = Cast<to=10>(s)", np.inf),
        ("f = Cast<to=1>(s) r = CastLike(f, s)", np.inf),
        ("r = Cast<to=1>(s)", 300),
    ],
)
def test_a_cast_to_float16_rounds(tmp_path, way, first):
    y = tw.interpret(load(tmp_path, through(way)))(X, 0)
    assert y.tolist() == [first, 2] and y.dtype == ("float32" if first == 300 else "float16")


def test_every_output_has_the_dtype_that_the_model_gives_it(tmp_path):
    graph = """(float16[1, 2] x, float[2] f, seq(float16[2]) xs, optional(float16[2]) o, int8[2] q)
        => (float16[1, 2] y) <float16[2] w = {15360, 15360}, float16 scale = {15360}> {
        y, mean = LayerNormalization(x, w)
        power = Pow(f, y)
        ys = SequenceInsert(xs, w)
        content = OptionalGetElement(o)
        again = Optional(content)
        eye = EyeLike(y)
        real = DequantizeLinear(q, scale)
        shape = Shape(y)
        filled = ConstantOfShape(shape) }"""
    default, strict = (load(tmp_path, graph, outputs="*", float16=k) for k in (None, "strict"))
    assert str(default.functions["main"].result_type) == str(strict.functions["main"].result_type)


def test_weights_stay_narrow(tmp_path):
    graph = """(int64[1] i) => (float16[1, 2] y) <float16[2, 2] w = {15360, 16384, 16896, 17408}> {
        row = Gather(w, i)
        y = MatMul(row, w) }"""
    module = load(tmp_path, graph)
    values = [binding.value for binding in walk.all_bindings(module.functions["main"].body)]
    atoms = [atom for value in values for atom in (value, *walk.operands(value))]
    assert {each.value.dtype.name for each in atoms if isinstance(each, nodes.Constant)} == {
        "float16"
    }
    assert plain(run_everywhere(module, [1])) == [[15, 22]]


def test_commands_and_the_backend_take_the_option(tmp_path):
    path = str(saved(tmp_path, model_of(ROOT)))
    for flags in ([], ["--float16", "strict"]):
        ran = CliRunner().invoke(main, ["run", path, "--engine=interp", "-i", "x=[300,2]", *flags])
        typed = CliRunner().invoke(main, ["repl", path, *flags], "@main(full(300f16, shape=[2]))")
        for outcome in (ran, typed):
            assert outcome.exit_code == 0 and ("inf" in outcome.stdout) == bool(flags)
    prepared = onnx_backend.prepare(model_of(ROOT), engine="interp", float16="strict")
    assert prepared.run([X]).y.tolist() == [np.inf, 2]
