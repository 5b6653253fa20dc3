"""Every engine takes and gives values in the same way."""

import numpy as np
import pytest
from engines import assert_same_bits, on_each_engine, plain

import twinvm as tw

STATES = "List[Tensor[(2, 4), float32]]"
FIRST = f"def @main(%states: {STATES}) {{ @nth(%states, 0) }}"
TREE = "type Tree { Leaf(int32), Node(Tree, Tree) }"


@pytest.fixture
def states():
    return list(np.random.default_rng(0).uniform(size=(3, 2, 4)))


@on_each_engine
def test_a_finite_number_never_goes_in_as_an_infinity(build):
    apply = build("def @main(%f: fn (float16) -> float16, %x: float16) { %f(%x) }")
    assert apply(abs, -np.inf) == np.inf
    for args in [(abs, 70000), (abs, 7e4), (abs, np.array(7e4)), (lambda x: 7e4, 1)]:
        with pytest.raises(tw.ArgumentError, match="does not fit in float16"):
            apply(*args)


@on_each_engine
def test_a_list_of_float64_arrays_goes_in_by_position_or_name(build, states):
    first = build(FIRST)
    assert_same_bits(first(states), states[0].astype(np.float32))
    assert_same_bits(first(states=states), states[0].astype(np.float32))
    assert list(first.signature.parameters) == ["states"]
    assert str(first.signature) == f"@main(%states: {STATES}) -> Tensor[(2, 4), float32]"


@on_each_engine
@pytest.mark.parametrize("other", [tw.interpret, tw.compile])
def test_a_list_from_another_module_and_engine_goes_in(build, other, states):
    reverse = tw.parse(f"def @main(%states: {STATES}) {{ @rev(%states) }}")
    assert_same_bits(build(FIRST)(other(reverse)(states)), states[2].astype(np.float32))


@on_each_engine
def test_lists_cross_between_the_prelude_and_a_programs_own_list(build, states):
    own = build(f"type List[A] {{ Nil, Cons(A, List[A]) }} def @main(%xs: {STATES}) {{ %xs }}")
    assert_same_bits(build(FIRST)(own(states)), states[0].astype(np.float32))


@on_each_engine
def test_a_wrong_shape_inside_a_list_names_the_element(build, states):
    with pytest.raises(tw.ArgumentError, match=r"`states\[3\]`.*\(2, 4\).*found shape \(4, 2\)"):
        build(FIRST)([*states, np.zeros((4, 2))])


@on_each_engine
@pytest.mark.parametrize("body", ["@nth(%xs, 2)", "let %f = @nth; %f(%xs, 2)"])
def test_nth_past_the_end_points_at_the_users_call(build, body):
    with pytest.raises(tw.MatchError, match="@nth") as caught:
        build(f"def @main(%xs: List[int32]) {{\n{body} }}")([1, 2])
    span = caught.value.span
    assert (span.source.name, span.line, span.column) == ("<string>", 2, body.index("@nth") + 1)


@on_each_engine
def test_a_failure_in_a_closure_is_not_blamed_on_the_prelude_function_that_calls_it(build):
    text = "def @main() { @foldr1(fn (%a, %b) {\nmatch? (%a) { None => %b } }, [Some(1), None]) }"
    with pytest.raises(tw.MatchError) as caught:
        build(text)()
    assert caught.value.span.line == 2


@on_each_engine
def test_data_is_matched_by_names_and_not_by_tags(build):
    tree = build(f"{TREE} def @main() {{ Node(Leaf(1), Leaf(2)) }}")()
    assert (tree.constructor, tree.type_name) == ("Node", "Tree")
    mirror = """type Tree { Node(Tree, Tree), Leaf(int32) }
    def @main(%t: Tree) { match (%t) { Node(%a, %b) => Node(%b, %a), _ => %t } }"""
    assert build(mirror)(tree) == tw.Data("Node", tw.Data("Leaf", 2), tw.Data("Leaf", 1))


RECORDS = """type Line { slope: float32, shift: float32 }
type Fit { lines: List[Line], uses: int32 }
def @main(%fit: Fit) { %fit }"""


@on_each_engine
def test_a_record_goes_in_as_a_mapping_in_any_order(build):
    fit = build(RECORDS)({"uses": 7, "lines": [{"shift": 1, "slope": 2}, tw.Data("Line", 3, 4)]})
    assert fit == tw.Data("Fit", [tw.Data("Line", 2, 1), tw.Data("Line", 3, 4)], 7)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lines": []}, "found no field `uses`"),
        ({"lines": [], "use": 1}, "found the field `use`\n.*did you mean `uses`"),
        ({"lines": [(1, 2)], "uses": 1}, "found a tuple of length 2\n.*by name.*slope, shift"),
    ],
)
def test_a_record_needs_exactly_its_fields(given, message):
    with pytest.raises(tw.ArgumentError, match=message):
        tw.interpret(tw.parse(RECORDS))(given)


@on_each_engine
def test_long_lists_and_deep_or_shared_trees_go_both_ways(build):
    deep = shared = tw.Data("Leaf", 7)
    for _ in range(5000):
        deep, shared = tw.Data("Node", deep, tw.Data("Leaf", 1)), tw.Data("Node", shared, shared)
    program = build(f"{TREE} def @main(%xs: List[int32], %a: Tree, %b: Tree) {{ (%xs, %a, %b) }}")
    xs, a, b = program(list(range(5000)), deep, shared)
    assert plain(xs) == list(range(5000))
    assert (a, b) == (deep, shared)


@on_each_engine
def test_editing_a_result_changes_no_input_constant_or_later_result(build):
    text = """def @main(%x: Tensor[(2), int32]) {
      (%x, tensor([5, 6]), reshape(%x, newshape=[1, 2]), %x + 1)
    }"""
    program, x = build(text), np.int32([1, 2])
    for tensor in program(x):
        tensor[...] = 0
    assert x.tolist() == [1, 2]
    assert plain(program(x)) == ([1, 2], [5, 6], [[1, 2]], [2, 3])


@on_each_engine
def test_a_returned_closure_keeps_its_values_and_sizes(build):
    x = np.int32([1, 2])
    add = build("def @main(%x: Tensor[(n), int32]) { fn (%y: Tensor[(n), int32]) { %x + %y } }")(x)
    x[...] = 0
    assert plain(add([10, 20])) == [11, 22]
    with pytest.raises(tw.ArgumentError, match=r"Tensor\[\(2\), int32\]"):
        add([1, 2, 3])


@on_each_engine
def test_python_functions_and_closures_can_be_passed_in(build):
    twice = build("def @main(%f: fn (int32) -> int32) { fn (%x: int32) { %f(%f(%x)) } }")
    assert twice(twice(lambda x: x + 1))(0) == 4
    with pytest.raises(tw.ArgumentError, match=r"`f\(...\)` must be int32, found floats"):
        twice(lambda x: x / 2)(1)
    with pytest.raises(ZeroDivisionError):
        twice(lambda x: 1 // 0)(1)


@on_each_engine
def test_a_callback_may_reuse_the_array_that_it_returns(build):
    buffer = np.zeros(2, np.int32)

    def fill(x):
        buffer[...] = x
        return buffer

    program = build("def @main(%f: fn (int32) -> Tensor[(2), int32]) { @map(%f, [1, 2]) }")
    assert plain(program(fill)) == [[1, 1], [2, 2]]


@on_each_engine
def test_any_function_can_be_called(build):
    program = build("def @double(%x: int32) { %x * 2 } def @same[T](%x: T) -> T { %x }")
    assert list(program) == ["double", "same"]
    assert program["double"](4) == 8
    with pytest.raises(tw.ArgumentError, match="did you mean `@double`"):
        program["doubel"]
    assert program["same"](0.5) == 0.5
    with pytest.raises(tw.ArgumentError, match="no function @main"):
        program()
