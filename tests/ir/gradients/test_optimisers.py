"""`map_floats`, and the optimisers that the prelude writes with it."""

import numpy as np
import pytest
from engines import assert_same_bits

import twinvm as tw
from twinvm.ir.equality import same_module

MIXED = """type Layer { w: Tensor[(2), float64], uses: int32 }
    def @start() {
      (Layer(tensor([1, -2], dtype="float64"), 7), [3.0, 4.0], Rose(5f64, [Rose(6f64, [])]), True)
    }"""


def run(body, definitions=""):
    return tw.interpret(tw.parse(f"{definitions} def @main() {{ {body} }}"))()


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("map_floats(negative, 2.0)", "-2.0"),
        ("map_floats(add, (1.0, (2f64, 3)), (4.0, (5f64, 6)))", "(5.0, (7f64, 3))"),
        ("let %k = 2; map_floats(fn (%a) { %a * %k }, ([1.0], Some(2f16)))", "([2.0], Some(4f16))"),
        ("map_floats(@size_of, (ones([2]), [ones([3, 1])]))", "(2, [3])"),
        ("map_floats(@half, [1.0, 3.0])", "[0.5, 1.5]"),
        ("map_floats(add, ([], 1.0), ([], 2.0)).1", "3.0"),
        ("grad(fn (%p) { map_floats(square, %p).0[1] })(([1.0, 3.0],))", "([0.0, 6.0],)"),
    ],
)
def test_a_function_is_mapped_over_the_floats(body, wanted):
    definitions = "def @size_of(%x) { %x.size } def @half(%x: float32) { %x / 2 }"
    assert_same_bits(run(body, definitions), run(wanted))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("map_floats(negative)", tw.TypeCheckError, "at least one value"),
        ("map_floats(add, (1.0, 2.0), (1.0,))", tw.TypeCheckError, "of one structure"),
        ("map_floats(add, [1.0], 2.0)", tw.TypeCheckError, "of one structure"),
        ("map_floats(add, [1.0], [1.0, 2.0])", tw.MatchError, "lists of one length"),
        ("@sgd([1.0, 2.0], [1.0], 0.1)", tw.MatchError, "lists of one length"),
        ("fn [T](%x: T) { map_floats(negative, %x) }", tw.TypeCheckError, "any type"),
        ("@sgd(ones([1]), ones([3]), 0.1)", tw.TypeCheckError, r"\(3\)"),
        ("@adam(ones([1]), ones([3]), @adam_state(ones([1])), 0.1)", tw.TypeCheckError, r"\(3\)"),
        ("let %n = 10i32; @sgd(1.0, 1.0, 1 / %n)", tw.TypeCheckError, "rate must be a float"),
        ("@adam_state((1.0, [1bf16]))", tw.MatchError, "float32 or float64"),
    ],
)
def test_what_cannot_be_mapped_is_refused(body, error, message):
    with pytest.raises(error, match=message):
        run(body)


@pytest.mark.parametrize("step", ["@sgd(%p, %g, 0.1)", "@adam(%p, %g, @adam_state(%p), 0.1).0"])
def test_an_optimiser_never_broadcasts(step):
    items = "List[Tensor[(?), float32]]"
    program = tw.interpret(tw.parse(f"def @main(%p: {items}, %g: {items}) {{ {step} }}"))
    assert program([[1, 2]], [[0, 0]])[0].tolist() == [1, 2]
    for sizes in [(3, 1), (1, 3)]:
        with pytest.raises(tw.ShapeError):
            program(*([np.ones(size)] for size in sizes))


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("@sgd(1.0, 1.0, 1 / 4)", "0.75"),
        ("@sgd(0f64, 1f64, 0.1)", "-0.1f64"),
        ("@step((1.0, [Some(1f64)]), 1 / 10)", "(0.9, [Some(1 - 0.1f64)])"),
        ("@sgd(([], 1.0), ([], 1.0), 1 / 4).1", "0.75"),
        ("@sgd(3, 1, 0.5)", "2.5"),
        ("@sgd((1, 2.0, 5), (2.0, 1.0, 0), 0.5)", "(0.0, 1.5, 5)"),
        (
            "@adam(0f64, 1f64, @adam_state(0f64), 1 / 10)",
            "@adam(0f64, 1f64, @adam_state(0f64), 0.1f64)",
        ),
    ],
)
def test_literals_adapt_to_an_optimiser(body, wanted):
    assert_same_bits(run(body, "def @step(%p, %rate) { @sgd(%p, %p, %rate) }"), run(wanted))


def test_sizes_are_kept_and_a_generic_function_prints():
    module = tw.parse("""def @twice(%p) { map_floats(fn (%x) { %x * 2 }, %p) }
        def @main(%p: (Tensor[(n), float32], List[Tensor[(3), float32]])) { @twice(%p) }""")
    again = tw.parse(str(module)).functions["main"]
    assert again.result_type == again.params[0].type


def test_the_builder_maps_a_python_function():
    p = tw.var("p", (tw.TensorType((2,), "float32"), "float64"))
    mapped = tw.interpret(
        tw.module(tw.Function([p], tw.map_floats(lambda x: x * 0.1, (p[0], p[1]))))
    )
    assert_same_bits(mapped(([10, 20], 3)), (np.float32([1, 2]), np.array(3 * 0.1)))


def test_sgd_steps_any_structure():
    wanted = """(Layer(tensor([0.75, -1.5], dtype="float64"), 7), [2.25, 3.0],
        Rose(3.75f64, [Rose(4.5f64, [])]), True)"""
    assert_same_bits(run("@sgd(@start(), @start(), 0.25)", MIXED), run(wanted, MIXED))


def test_adam_follows_its_paper_on_both_engines():
    module = tw.parse(f"""{MIXED} def @main() {{
        let %first = @start();
        loop (%p = %first, %state = @adam_state(%first)) for %i in range(5) {{
          @adam(%p, map_floats(fn (%x) {{ %x * %x * %x }}, %p), %state, 0.125)
        }} }}""")
    result = tw.interpret(module)()
    assert_same_bits(tw.compile(module)(), result)
    x, m, v = np.array([1.0, -2, 3, 4, 5, 6]), 0, 0
    for t in range(1, 6):
        m, v = 0.9 * m + 0.1 * x**3, 0.999 * v + 0.001 * x**6
        x = x - 0.125 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    (layer, items, tree, _), (steps, _, _) = result
    np.testing.assert_allclose([*layer.fields[0], tree.fields[0]], x[[0, 1, 4]], rtol=1e-12)
    np.testing.assert_allclose(items, x[2:4], rtol=1e-6)
    assert (layer.fields[1], steps) == (7, 5)


def test_a_part_of_the_prelude_is_kept_only_while_an_instance_may_need_it():
    unused = tw.parse("def @main(%x: (int32, int8)) { @adam_state(%x) }")
    assert same_module(tw.parse(str(unused)), unused)
    later = tw.parse("def @start(%x) { @adam_state(%x) } def @main(%x: int8) { @start(%x) }")
    assert tw.interpret(later)["start"](np.ones(2, "float32"))
