"""Whole TFLite files: names, symbolic sizes, chosen outputs, and what is refused."""

import random

import numpy as np
import pytest
from engines import assert_same_bits, run_everywhere
from litert import Graph, Operator, Tensor, invoke, reference_interpreter, serialized
from tflite_cases import Case, fixed

import twinvm as tw


def real(name="", shape=(3,), **fields):
    return Tensor("float32", shape, name=name, **fields)


def two_layers(second="NEG"):
    y, x, total, result = real("y:0"), real("serving/x"), real("a;b"), real("out")
    return Graph([Operator("SUB", [x, y], [total]), Operator(second, [total], [result])], [y, x])


def test_inputs_keep_their_names_and_order(load):
    module, ones = load(two_layers()), np.ones(3, "float32")
    assert run_everywhere(module, ones, 3 * ones).tolist() == [-2] * 3
    assert tw.interpret(module)(**{"serving/x": ones, "y:0": 3 * ones}).tolist() == [2] * 3


def test_any_tensor_can_be_asked_for(load):
    ones = np.ones(3, "float32")
    assert tw.interpret(load(two_layers(), outputs="a;b"))(ones, 3 * ones).tolist() == [2] * 3
    module = load(two_layers(), outputs="*")
    assert module.output_names == ("a;b", "out")
    assert_same_bits(tw.interpret(module)(ones, 3 * ones), (2 * ones, -2 * ones))
    with pytest.raises(tw.ArgumentError, match="did you mean `out`"):
        load(two_layers(), outputs="outt")


def test_what_comes_before_an_unsupported_operator_can_be_asked_for(load):
    assert load(two_layers("PostProcess"), outputs="a;b").output_names == ("a;b",)


def test_sizes_that_may_change_stay_symbolic_through_shape_arithmetic(load, tmp_path):
    x = real("x", (1, 1, 6), signature=(-1, -1, 6), is_input=True)
    shape, batch, length, doubled, sizes = (Tensor("int32") for _ in range(5))
    shrink = ("StridedSlice", {"shrinkAxisMask": 1})
    operators = [
        Operator("SHAPE", [x], [shape], ("Shape", {"outType": 2})),
        Operator("STRIDED_SLICE", [shape, fixed([0]), fixed([1]), fixed([1])], [batch], shrink),
        Operator("GATHER", [shape, fixed(1)], [length], ("Gather", {})),
        Operator("MUL", [length, fixed(2)], [doubled], ("Mul", {})),
        Operator("PACK", [doubled, batch, fixed(3)], [sizes], ("Pack", {"valuesCount": 3})),
        Operator("RESHAPE", [x, sizes], [real()]),
    ]
    module = load(Graph(operators))
    assert "-> Tensor[(2*axis1, batch, 3), float32]" in str(module).replace(" * ", "*")
    value = np.arange(120, dtype="float32").reshape(4, 5, 6)
    [expected] = invoke(reference_interpreter(tmp_path / "model.tflite"), [value])
    assert_same_bits(run_everywhere(module, value), expected)


@pytest.mark.parametrize("step", ["MUL", "REDUCE_PROD"])
def test_arithmetic_on_sizes_whose_formula_would_explode_is_left_to_the_run(load, step):
    x, shape = real("x", (1, 1), signature=(-1, -1), is_input=True), Tensor("int32")
    operators = [
        Operator("SHAPE", [x], [shape], ("Shape", {"outType": 2})),
        Operator("SUB", [shape, fixed(1)], [last := Tensor("int32")], ("Sub", {})),
    ]
    for _ in range(30):
        operands = [last, last]
        if step == "REDUCE_PROD":
            operands = [Tensor("int32"), fixed([0])]
            operators.append(Operator("CONCATENATION", [last, last], operands[:1]))
        options = ("Mul", {}) if step == "MUL" else ("Reducer", {"keepDims": True})
        operators.append(Operator(step, operands, [last := Tensor("int32")], options))
    found = tw.interpret(load(Graph(operators)))(np.ones((2, 0), "float32"))
    assert found.tolist() == ([1, 1] if step == "MUL" else [1])


def test_a_failure_names_the_models_tensor(load):
    index = Tensor("int32", is_input=True)
    module = load(
        Graph([Operator("GATHER", [fixed([1, 2]), index], [Tensor("int32", name="pick")])])
    )
    with pytest.raises(tw.BoundsError, match=r"(?s)index 2 is out of range.*model\.tflite.*'pick'"):
        run_everywhere(module, np.int32(2))


def test_unsupported_operators_are_listed_at_once_with_counts(load):
    text, steps = Tensor("string"), [real() for _ in range(4)]
    names = ["MULTINOMIAL", "Mystery", "MULTINOMIAL"]
    operators = [Operator(name, [steps[k]], [steps[k + 1]]) for k, name in enumerate(names)]
    operators.append(Operator("GATHER", [text, steps[3]], [Tensor("string")]))
    with pytest.raises(tw.LoadError) as caught:
        load(Graph(operators, steps[:1]))
    for line in ("MULTINOMIAL (2 uses)", "CUSTOM 'Mystery' (1 use)", "GATHER on string (1 use)"):
        assert line in str(caught.value)


def test_a_form_that_we_would_get_wrong_is_refused(load):
    x = Tensor("int8", (3,), scale=0.5, is_input=True)
    with pytest.raises(tw.LoadError, match="SQUARE is not supported on quantised tensors"):
        load(Graph([Operator("SQUARE", [x], [x.like()])]))


@pytest.mark.parametrize(("name", "scale"), [("QUANTIZE", 1), ("CAST", None)])
def test_an_int4_result_saturates_at_its_own_limits(load, name, scale):
    x = real(shape=(4,), is_input=True)
    module = load(Graph([Operator(name, [x], [Tensor("int4", scale=scale)])]))
    assert run_everywhere(module, np.float32([1, 9, -12, 3])).tolist() == [1, 7, -8, 3]


@pytest.mark.parametrize(("dtype", "expected"), [("int16", [100, 40]), ("uint8", [50, 20])])
def test_concatenation_heeds_scales_only_for_uint8(load, dtype, expected):
    x = fixed([100, 40], dtype, scale=1, is_input=True)
    module = load(Graph([Operator("CONCATENATION", [x, x], [x.like(scale=2)])]))
    assert run_everywhere(module, x.value).tolist() == expected * 2


@pytest.mark.parametrize(("scale", "gap"), [(1, 15), (1, 16), (0.125, 124), (0.125, 125)])
def test_log_softmax_at_the_edge_of_its_reach(load, tmp_path, scale, gap):
    x = fixed([[gap, 0]], "int8", scale=scale, is_input=True)
    module = load(Graph([Operator("LOG_SOFTMAX", [x], [x.like(scale=1 / 16, zero=127)])]))
    [expected] = invoke(reference_interpreter(tmp_path / "model.tflite"), [x.value])
    assert_same_bits(run_everywhere(module, x.value), expected)


@pytest.mark.parametrize("length", [4095, 4096, 8193, 70000])
def test_the_sum_of_a_long_row_does_not_wrap(load, length):
    x = fixed(np.zeros(length), "int8", scale=0.1, is_input=True)
    outputs = [Tensor("int8", scale=1 / 16, zero=127), Tensor("int16", scale=2**-16, zero=-32768)]
    operators = [
        Operator("LOG_SOFTMAX", [x], outputs[:1]),
        Operator("SOFTMAX", [x], outputs[1:], ("Softmax", {"beta": 1})),
    ]
    logarithms, shares = tw.interpret(load(Graph(operators, outputs=outputs)))(x.value)
    assert set(logarithms) == {127 - round(16 * np.log(length))}
    assert set(shares) == {round(2**16 / length) - 32768}


def test_a_slice_by_lengths_may_start_from_the_end(load):
    bounds = [fixed([-2]), fixed([2]), fixed([1])]
    options = ("StridedSlice", {"offset": True})
    module = load(
        Graph([Operator("STRIDED_SLICE", [real(is_input=True), *bounds], [real()], options)])
    )
    assert run_everywhere(module, np.float32([1, 2, 3])).tolist() == [2, 3]


def test_an_endless_loop_over_constants_loads_and_is_stopped_by_the_run():
    tested, kept = Tensor("int32"), Tensor("int32")
    test = Graph([Operator("LESS", [tested, fixed(3)], [Tensor("bool")])], [tested])
    body = Graph([Operator("ADD", [kept, fixed(0)], [Tensor("int32")])], [kept])
    options = ("While", {"condSubgraphIndex": 1, "bodySubgraphIndex": 2})
    main = Graph([Operator("WHILE", [fixed(0)], [Tensor("int32")], options)])
    with pytest.raises(tw.TimeLimitError):
        tw.interpret(tw.load(serialized(main, test, body)), limits=tw.Limits(timeout=0.05))()


def test_a_subgraph_that_contains_itself_is_refused(load):
    condition = Tensor("bool", is_input=True)
    branch = Operator("IF", [condition, condition], [Tensor("bool")], ("If", {}))
    with pytest.raises(tw.LoadError, match="nested more than 16 deep"):
        load(Graph([branch]))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is not a TFLite model"),
        (b"PK\x03\x04 a zip file", "is not a TFLite model"),
        (serialized(two_layers())[:150], "is truncated or damaged"),
    ],
    ids=["empty", "foreign", "truncated"],
)
def test_a_file_that_is_no_whole_model_gets_a_clear_error(content, reason, tmp_path):
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(tw.LoadError, match=reason):
        tw.load(tmp_path / "model.tflite")


@pytest.mark.parametrize("name", ["WHILE", "DENSIFY", "SPLIT_V", "MAX_POOL_2D", "CALL_ONCE"])
def test_a_damaged_file_gives_an_error_of_ours_or_a_module(name, tmp_path):
    whole, rng, refused = serialized(*Case(name, 0).graphs), random.Random(0), 0
    for _ in range(40):
        content = bytearray(whole)
        content[rng.randrange(8, len(content))] = rng.choice([0, 1, 2, 127, 255])
        (tmp_path / "model.tflite").write_bytes(content)
        try:
            tw.load(tmp_path / "model.tflite", state="carry")
        except tw.LoadError:
            refused += 1
    assert 0 < refused < 40


@pytest.mark.parametrize("is_fake", [False, True])
def test_a_gradient_through_quantising_is_no_silent_zero(load, is_fake):
    x, y = real("x", (1, 3)), real("y", (1, 3))
    weights = fixed(np.eye(3), "int8", scale=0.5)
    layer = Operator("FULLY_CONNECTED", [x, weights, None], [y], ("FullyConnected", {}))
    fake = Operator("FAKE_QUANT", [x], [y], ("FakeQuant", {"min": 0, "max": 1, "numBits": 8}))
    text = 'import "n" as n  def @main() { grad(fn (%x) { sum(@n.main(%x)) })(ones([1, 3])) }'
    with pytest.raises(tw.TypeCheckError, match="has no derivative"):
        tw.parse(text, imports={"n": load(Graph([fake if is_fake else layer], [x]))})


def test_all_weights_leave_out_scalars_and_exponents(load):
    x, square, more, y = real("x"), real(), real(), real()
    steps = [
        Operator("POW", [x, fixed([2], "float32")], [square]),
        Operator("ADD", [square, fixed(1, "float32")], [more]),
        Operator("MUL", [more, fixed([3], "float32")], [y]),
    ]
    assert [w.tolist() for w in load(Graph(steps, [x]), weights="*").weights.values()] == [[3]]


@pytest.mark.parametrize("sigma", [0, 0.5])
def test_the_scores_that_suppression_keeps_have_a_gradient(load, sigma):
    boxes, scores, kept = real("boxes", (3, 4)), real("scores"), real()
    settings = [fixed(3, "int32"), *(fixed(each, "float32") for each in (0.9, 0.2, sigma))]
    results = [Tensor("int32"), kept, Tensor("int32")]
    step = Operator("NON_MAX_SUPPRESSION_V5", [boxes, scores, *settings], results)
    net = load(Graph([step], [boxes, scores], [kept]))
    text = """import "n" as n
        def @main(%b, %s) { grad(fn ((%b, %s)) { sum(@n.main(%b, %s)) })((%b, %s)) }"""
    by_boxes, by_scores = tw.interpret(tw.parse(text, imports={"n": net}))(
        np.float32([[0, 0, 1, 2], [0, 1, 1, 3], [5, 5, 5, 5]]), np.float32([0.9, 0.8, 0.1])
    )
    faded = np.exp(-1 / 9) if sigma else 1
    assert by_scores == pytest.approx([1, faded, 0])
    assert by_boxes[1, 1] == pytest.approx(0.8 * faded * 2 / 9 if sigma else 0)
    assert np.isfinite(by_boxes).all()
