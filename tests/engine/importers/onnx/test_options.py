"""`shapes=` and `weights=`."""

import numpy as np
import pytest
from click.testing import CliRunner
from engines import plain
from onnx_text import load, model_of, saved

import twinvm as tw
from twinvm.cli import main

JOINED = "(float[n] a, float[n] b) => (float[?] y) { y = Concat<axis=0>(a, b) }"
LAYER = """(float[1, 2] x) => (float[] y)
    <float[2] gain = {2, 3}, float unused = {0}, float[2] scales = {1, 2}, int64[1] flat = {-1}> {
    bias = Constant<value = float[1] {10}>()
    scaled = Mul(x, gain)
    shifted = Add(scaled, bias)
    wide = Resize(shifted, , scales)
    y = Reshape(wide, flat) }"""


@pytest.mark.parametrize(
    ("graph", "shapes", "args", "expected"),
    [
        (
            "(float[] x) => (float[] y) { y = Neg(x) }",
            {"x": ["rows", 1]},
            [[[1], [2]]],
            [[-1], [-2]],
        ),
        ("(float[1] x) => (float[1] y) { y = Neg(x) }", {"x": (-1,)}, [[1, 2]], [-1, -2]),
        (JOINED, {"b": (None,)}, [[1], [2, 3]], [1, 2, 3]),
        (JOINED, {"a": ("size0",), "b": ("?",)}, [[1], [2, 3]], [1, 2, 3]),
    ],
)
def test_an_error_about_a_stated_shape_names_the_option_that_mends_it(
    tmp_path, graph, shapes, args, expected
):
    with pytest.raises(tw.Error, match="`shapes=`"):
        tw.interpret(load(tmp_path, graph))(*args)
    assert plain(tw.interpret(load(tmp_path, graph, shapes=shapes))(*args)) == expected


@pytest.mark.parametrize(
    ("weights", "names"),
    [("*", ["gain"]), ("bias", ["bias"]), (["flat", "unused", "gain"], ["flat", "unused", "gain"])],
)
def test_weights_follow_the_inputs(tmp_path, weights, names):
    module = load(tmp_path, LAYER, weights=weights)
    program = tw.interpret(module)
    assert list(module.weights) == names == list(program["main"].signature.names[1:])
    assert plain(program([[1, 1]], *module.weights.values())) == [12, 12, 13, 13]


def test_all_weights_leave_out_settings_that_are_not_named(tmp_path):
    graph = """(float[1] x) => (float[1] y) <float tiny = {1}, float[1] two = {2}, float[1] w = {3}>
        { square = Pow(x, two)  more = Add(square, tiny)  y = Mul(more, w) }"""
    assert list(load(tmp_path, graph, weights="*").weights) == ["w"]
    assert list(load(tmp_path, graph, weights=["*", "tiny", "w"]).weights) == ["w", "tiny"]


def test_a_float16_weight_keeps_its_dtype(tmp_path):
    graph = "(float16 x) => (float16 y) <float16 w = {16384}> { y = Mul(x, w) }"
    module = load(tmp_path, graph, weights="w")
    assert module.weights["w"].dtype == np.float16 and module.weights["w"] == 2
    assert tw.interpret(module)(3, w=4) == 12


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"weights": ["gian"]}, "stores no tensor named 'gian'.*did you mean `gain`"),
        ({"weights": ["x"]}, "it has 'gain', 'unused'"),
        ({"weights": [1]}, "a name or a list of names"),
        ({"shapes": {"gain": (2,)}}, "has no input named 'gain'.*it has 'x'"),
        ({"shapes": (1, 2)}, "maps inputs' names to shapes"),
        ({"shapes": {"x": "batch"}}, "a tuple of sizes"),
        ({"shapes": {"x": (1.5, 2)}}, "cannot have the size 1.5"),
        ({"shapes": {"x": (-2, 2)}}, "cannot have the size -2"),
        ({"shapes": {"x": ("2 * n", 2)}}, "cannot have the size '2"),
    ],
)
def test_a_mistaken_option_is_explained(tmp_path, options, said):
    with pytest.raises(tw.ArgumentError, match=f"(?s){said}"):
        load(tmp_path, LAYER, **options)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--weights", "*", "-i", "x=[[1,1]]"], "[12.0, 12.0, 13.0, 13.0]"),
        (["--weights", "gain", "-i", "x=[[1,1]]", "-i", "gain=[0,1]"], "[10.0, 10.0, 11.0, 11.0]"),
        (["--shape", "x=(batch, 2)", "--fill", "zeros", "--dim", "batch=2"], "[" + "10.0, " * 7),
        (["--shape", "batch,2"], "NAME=SIZES"),
    ],
)
def test_the_flags(tmp_path, flags, said):
    path = str(saved(tmp_path, model_of(LAYER)))
    assert said in CliRunner().invoke(main, ["run", path, "--engine", "interp", *flags]).output


def test_stored_values_serve_a_check_and_a_session(tmp_path):
    assert tw.check(load(tmp_path, LAYER, weights="flat"), [[[1, 1]]]).ok
    session = tw.Session()
    session.load(tmp_path / "model.onnx", weights="*")
    assert plain(session["gain"]) == [2, 3]


def test_the_repl_of_a_bare_command_loads_a_model_with_no_options(tmp_path):
    entries = f":load {saved(tmp_path, model_of(LAYER))}\n@main(tensor([[1f, 1f]]))\n"
    assert "[12.0, 12.0, 13.0, 13.0]" in CliRunner().invoke(main, [], entries).output
