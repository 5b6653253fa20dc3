import numpy as np
import pytest
from engines import run_everywhere

import twinvm as tw

COUNT_DOWN = "fn (%n) { if (%n == 0) { None } else { Some((%n - 1, %n * 10)) } }"
STEP = "fn (%acc, %x) { (%acc * 10 + %x, %acc) }"
TREE = "Rose(1, [Rose(2, [Rose(3, [])]), Rose(4, [])])"


def evaluate(expression):
    return tw.interpret(tw.parse(f"def @main() {{\n{expression}\n}}"))()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("@id(3)", 3),
        ("@compose(fn (%x) { %x + 1 }, fn (%x) { %x * 2 })(5)", 11),
        ("@flip(subtract)(1, 10)", 9),
        ("(@iterate(fn (%x) { %x * 2 }, 3)(1), @iterate(negative, -1)(1))", (8, 1)),
        ("(@hd([1, 2]), @tl([1, 2]), @nth([4, 5, 6], 2))", (1, [2], 6)),
        ("@update([1, 2, 3], 1, 9)", [1, 9, 3]),
        ("(@length([7, 8]), @sum([7, 8]))", (2, 15)),
        ("(@rev([1, 2]), @concat([1, 2], [3]))", ([2, 1], [1, 2, 3])),
        ("@zip([1, 2, 3], [4, 5])", [(1, 4), (2, 5)]),
        ("@filter(fn (%x) { %x > -3 }, @map(negative, [1, 3, 2]))", [-1, -2]),
        ("(@foldl(subtract, 9, [1, 2]), @foldr(subtract, 9, [1, 2]))", (6, 8)),
        ("@foldr1(subtract, [1, 2, 9])", 8),
        (f"(@unfoldr({COUNT_DOWN}, 2), @unfoldl({COUNT_DOWN}, 2))", ([20, 10], [10, 20])),
        (f"@map_accuml({STEP}, 0, [1, 2])", (12, [1, 0])),
        (f"@map_accumr({STEP}, 0, [1, 2])", (21, [2, 0])),
        (f"@scan({STEP}, 0, [1, 2])", (12, [0, 1])),
        ("(@range(3), @range(0), @range(-1))", ([0, 1, 2], [], [])),
        ("(@take([4, 5, 6], 2), @take([4], 2), @take([4], -1))", ([4, 5], [4], [])),
        ("(@drop([4, 5, 6], 2), @drop([4], 2), @drop([4], -1))", ([6], [], [4])),
        ("@flat_map(@range, [2, 0, 3])", [0, 1, 0, 1, 2]),
        ("@fold_pairs(subtract, [1, 2, 4, 8, 16])", ((1 - 2) - (4 - 8)) - 16),
        ("@sort_by(fn (%x) { %x % 10 }, [32, 21, 12, 11, 40])", [40, 21, 11, 32, 12]),
        ("@sort_by(fn (%x) { sqrt(cast(%x, float32)) }, [-1, 9, -2, 4])", [4, 9, -1, -2]),
        ("@sort_by(negative, @range(0))", []),
        ("(@unstack(tensor([4, 5])), @unstack(zeros([0, 2])))", ([4, 5], [])),
        (f"@size({TREE})", 4),
        (f"match (@tmap(negative, {TREE})) {{ Rose(%x, %rest) => (%x, @length(%rest)) }}", (-1, 2)),
    ],
)
def test_prelude_functions_give_their_documented_results(expression, expected):
    assert evaluate(expression) == expected


@pytest.mark.parametrize(
    "call",
    [
        "@hd([])",
        "@tl([])",
        "@nth([1], 1)",
        "@nth([1], -1)",
        "@update([1], 1, 0)",
        "@foldr1(add, @tl([1]))",
    ],
)
def test_a_failure_in_the_prelude_points_at_the_call(call):
    with pytest.raises(tw.Error, match=f"`{call.split('(')[0]}` was given") as caught:
        evaluate(call)
    assert (caught.value.span.line, caught.value.span.column) == (2, 1)


def test_the_attribute_that_words_a_failure_means_nothing_outside_the_prelude():
    text = "def @f(%x: List[int32], fails=3) { match? (%x) { Nil => 0 } } def @main() { @f([1]) }"
    with pytest.raises(tw.MatchError, match="no clause"):
        run_everywhere(text)


@pytest.mark.parametrize("join", ["stack", "concatenate"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_list_is_joined_as_numpy_joins_it(join, axis):
    x = np.arange(30, dtype="int32").reshape(5, 2, 3)
    text = f"def @main(%x: Tensor[(n, 2, 3), int32]) {{ {join}(@unstack(%x), axis={axis}) }}"
    assert np.array_equal(tw.interpret(tw.parse(text))(x), getattr(np, join)(list(x), axis))


def test_a_list_that_is_written_in_place_keeps_the_sizes_of_its_items():
    mod = tw.parse("def @main(%x: Tensor[(n), float32]) { concatenate([%x, ones([2])]) }")
    assert str(mod.functions["main"].result_type) == "Tensor[(n + 2), float32]"


def test_the_builder_joins_lists():
    x = tw.var("x", shape=("n", 2))
    mod = tw.module(tw.op.stack(tw.prelude.rev(tw.prelude.unstack(x))))
    assert tw.interpret(mod)([[1, 2], [3, 4]]).tolist() == [[3, 4], [1, 2]]


def test_an_empty_list_cannot_be_joined():
    with pytest.raises(tw.MatchError, match="empty list") as caught:
        run_everywhere("def @main() {\nstack(@range(0)) }")
    assert caught.value.span.line == 2


def test_long_lists_need_no_depth():
    text = """def @main(%n: int32) {
      let %sorted = @sort_by(negative, @flat_map(fn (%i) { [%i] }, @range(%n)));
      stack(@scan(fn (%sum, %i) { (%sum + 1, %i) }, 0, @drop(@take(%sorted, %n - 1), 1)).1)
    }"""
    program = tw.compile(tw.parse(text), limits=tw.Limits(depth=20))
    assert np.array_equal(program(50_000), np.arange(49_998, 0, -1))


def test_a_programs_own_function_hides_the_preludes():
    text = "def @range(%a: int32, %b: int32) { %b - %a } def @fold_pairs() { 0 }"
    mod = tw.parse(text + "def @main() { (@range(1, 5), stack(@unstack(tensor([7])))[0]) }")
    assert tw.interpret(mod)() == (4, 7)
