import numpy as np
import pytest
from engines import plain
from stages import run_at_every_level, stages

import twinvm as tw


def test_instances_that_differ_only_in_sizes_share_one_copy():
    program = """
    def @twice[T](%x: T) -> (T, T) { (%x, %x) }
    def @main(%a: Tensor[(2), int32], %b: Tensor[(3), int32], %c: float32) {
      (@twice(%a).0 + %a, @twice(%b).1, @twice(%c).0)
    }"""
    assert len(stages(program, 0).optimized.functions) == 3
    assert plain(run_at_every_level(program, [1, 2], [3, 4, 5], 6)) == ([2, 4], [3, 4, 5], 6)


def test_every_monomorphic_global_is_compiled_even_if_main_inlines_or_ignores_it():
    program = """
    def @inc(%x: int32) { %x + 1 }
    def @unused(%x: int32) { %x * 2 }
    def @generic[T](%x: T) { %x }
    def @main(%x: int32) { @inc(%x) }"""
    assert set(stages(program).bytecode.functions) == {"main", "inc", "unused"}


def test_a_polymorphic_closure_is_copied_for_each_type_and_keeps_its_captures():
    program = """
    def @main(%n: int32) {
      let %tag = fn [T](%x: T) -> (int32, T) { (%n, %x) };
      let %both = fn [U](%x: U) { (%tag(%x), %tag([%x])) };
      (%both(1f), %both(True))
    }"""
    assert plain(run_at_every_level(program, 7)) == (((7, 1), (7, [1])), ((7, True), (7, [True])))


def test_a_polymorphic_closure_may_call_itself_with_its_types_swapped():
    program = """
    def @main(%n: int32) {
      let %count = fn [A, B](%a: A, %b: B, %left: int32) -> int32 {
        if (%left == 0) { 0 } else { 1 + %count(%b, %a, %left - 1) }
      };
      %count(1f, [True], %n)
    }"""
    assert run_at_every_level(program, 5) == 5


@pytest.mark.parametrize(("first", "second", "line"), [(2, 0, 3), (1, 2, 4)])
def test_each_mention_of_a_prelude_function_takes_its_own_blame(first, second, line):
    program = """
    def @main(%xs: List[int32], %i: int32, %j: int32) {
      let %a = @nth(%xs, %i);
      let %pick: fn (List[int32], int32) -> int32 = @nth;
      %a + %pick(%xs, %j)
    }"""
    with pytest.raises(tw.MatchError, match="outside the list") as failure:
        run_at_every_level(program, [np.int32(1), np.int32(2)], first, second)
    assert failure.value.span.line == line


def levels(first, each, last):
    return "\n".join([first, *(each.format(this=k, below=k - 1) for k in range(1, 41)), last])


DOUBLING = {
    "globals": levels(
        "def @f0[A](%x: A) -> int32 { 1 }",
        "def @f{this}[A](%x: A) -> int32 {{ @f{below}((%x, 1)) + @f{below}((%x, True)) }}",
        "def @main() { @f40(1) }",
    ),
    "closures": levels(
        "def @main() { let %f0 = fn [A](%x: A) -> int32 { 1 };",
        "let %f{this} = fn [A](%x: A) -> int32 {{ %f{below}((%x, 1)) + %f{below}((%x, True)) }};",
        "%f40(1) }",
    ),
}


@pytest.mark.parametrize("program", DOUBLING.values(), ids=DOUBLING)
def test_copies_that_double_at_each_level_are_refused_at_a_call(program):
    with pytest.raises(tw.CompileError, match="so many types") as failure:
        tw.compile(tw.parse(program))
    assert 1 < failure.value.span.line < 42


def test_a_type_that_doubles_at_each_level_is_refused_at_a_call():
    program = levels(
        "def @f0[A](%x: A) -> int32 { 1 }",
        "def @f{this}[A](%x: A) -> int32 {{ @f{below}((%x, %x)) }}",
        "def @main() { @f40(1) }",
    )
    with pytest.raises(tw.TypeCheckError, match="15,000 parts") as failure:
        tw.compile(tw.parse(program))
    assert 1 < failure.value.span.line < 42
