"""A check of sizes looks at each shared part of a value once."""

import numpy as np
import pytest
from engines import on_each_engine, plain, run_everywhere
from tiers import on_each_tier

import twinvm as tw
from twinvm.vm.executable import poisoned

LIMITS = tw.Limits(timeout=60, memory=1 << 24)
SHAPES = {
    "list": ("Node(Tensor[(?), int32], List[T[A]], A)", "Node(%x, [%t, %t], %a)"),
    "far apart": ("Node(T[A], T[A], A)", "Node(%t, Node(Leaf(%a), %t, %a), %a)"),
    "tuple": ("Node((T[A], A), (T[A], A))", "let %pair = (%t, %a); Node(%pair, %pair)"),
}


def doubling(node, made):
    return f"""
    type T[A] {{ Leaf(A), {node} }}
    def @grow[A](%k: int32, %t: T[A], %a: A, %x: Tensor[(?), int32]) -> T[A] {{
      if (%k == 0) {{ %t }} else {{ @grow(%k - 1, if (True) {{ {made} }} else {{ %t }}, %a, %x) }}
    }}
    def @main(%k: int32, %deepest: Tensor[(?), int32], %x: Tensor[(?), int32]) {{
      let %checked: T[Tensor[(2), int32]] = @grow(%k, Leaf(%deepest), %x, %x);
      %checked
    }}"""


@on_each_engine
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_tree_with_2_to_the_60_paths_is_checked_down_to_its_deepest_leaf(build, shape):
    program = build(doubling(*shape), LIMITS)
    assert program(60, [1, 2], [3, 4]).constructor == "Node"
    with pytest.raises(tw.ShapeError, match=r"found Tensor\[\(3\)"):
        program(60, [1, 2, 3], [3, 4])
    assert program(60, [1, 2], [3, 4]).constructor == "Node"


def test_the_engines_agree_on_the_checked_tree():
    tree = run_everywhere(doubling(*SHAPES["far apart"]), 60, [1, 2], [3, 4])
    for _ in range(60):
        assert tree.fields[0] is tree.fields[1].fields[1]
        tree = tree.fields[0]
    assert plain(tree) == tw.Data("Leaf", [1, 2])


@on_each_tier
def test_nothing_that_was_remembered_leaks(native):
    program = poisoned(tw.compile(tw.parse(doubling(*SHAPES["list"])), native=native), 0xA5)
    assert program(40, [1, 2], [3, 4]).constructor == "Node"


@on_each_engine
def test_a_part_that_passed_at_one_size_is_checked_again_at_another(build):
    program = build("""
    def @rows(%like: Tensor[(n), int32], %xs: List[Tensor[(?), int32]]) {
      let %both: List[List[Tensor[(?), int32]]] = [%xs, %xs];
      let %again: List[List[Tensor[(n), int32]]] = %both;
      @length(%again)
    }
    def @main(%xs: List[Tensor[(?), int32]], %a: Tensor[(?), int32], %b: Tensor[(?), int32]) {
      @rows(%a, %xs) + @rows(%b, %xs)
    }""")
    two, three = np.ones(2, np.int32), np.ones(3, np.int32)
    assert program([two, two], two, two) == 4
    with pytest.raises(tw.ShapeError):
        program([two, two], two, three)


@on_each_engine
def test_functions_in_a_shared_tree_are_wrapped_once(build):
    program = build(
        """
    def @grow[A](%k: int32, %x: A, %t: Tree[A]) -> Tree[A] {
      if (%k == 0) { %t } else { @grow(%k - 1, %x, Rose(%x, [%t, %t])) }
    }
    def @main(%x: Tensor[(?), int32]) {
      let %get = fn() { %x };
      let %tree: Tree[fn() -> Tensor[(2), int32]] = @grow(60, %get, Rose(%get, []));
      match (%tree) { Rose(%first, _) => %first() }
    }""",
        LIMITS,
    )
    assert program([1, 2]).tolist() == [1, 2]
    with pytest.raises(tw.ShapeError):
        program([1, 2, 3])
