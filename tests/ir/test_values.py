"""Argument conversion, which every engine shares, and values of data types."""

import copy
import pickle

import numpy as np
import pytest
from engines import assert_same_bits

import twinvm as tw
from twinvm.ir.values.signature import bind_arguments, global_signature

TREE = "type Tree { Leaf(int32), Node(Tree, Tree) }"


def bind(params, *args, **keywords):
    module = tw.parse(f"{TREE} def @main({params}) {{ () }}")
    return bind_arguments(global_signature(module, "main"), args, keywords)


def convert(type_, value):
    return bind(f"%x: {type_}", value).values[0]


class Exporter:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "value",
    [
        GRID.tolist(),
        [list(range(3)), GRID[1]],
        GRID.astype(np.float64),
        GRID.astype(np.int16),
        GRID.astype(">f4"),
        np.asfortranarray(GRID),
        np.repeat(GRID, 2, axis=1)[:, ::2],
        np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1).reshape(2, 3),
        Exporter(GRID),
        memoryview(GRID),
    ],
)
def test_a_tensor_may_come_in_any_layout(value):
    array = convert("Tensor[(2, 3), float32]", value)
    assert_same_bits(array, GRID)
    assert array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def test_an_array_that_fits_is_not_copied():
    assert convert("Tensor[(2, 3), float32]", GRID) is GRID


@pytest.mark.parametrize(
    ("type_", "value", "expected"),
    [
        ("uint8", 255, np.uint8(255)),
        ("int8", True, np.int8(1)),
        ("float16", 65519.9, np.float16(65504)),
        ("Tensor[(3), float16]", [np.inf, np.nan, 1e-300], np.float16([np.inf, np.nan, 0])),
        ("float64", 10**30, np.float64(1e30)),
        ("Tensor[(2), uint64]", [2**64 - 1, 1], np.array([2**64 - 1, 1], np.uint64)),
        ("Tensor[(0), int8]", [], np.int8([])),
        ("Tensor[(2), bool]", np.uint8([2, 0]).view(bool), np.array([True, False])),
        ("Tensor[(2), int32]", np.uint8([2, 0]).view(bool), np.int32([1, 0])),
        ("(int32, bool)", [1, True], (np.int32(1), np.True_)),
        ("List[int32]", tw.Data("Cons", 1, tw.Data("Nil")), [np.int32(1)]),
        ("Option[int32]", None, tw.Data("None")),
    ],
)
def test_values_convert_where_nothing_is_lost_in_kind(type_, value, expected):
    assert_same_bits(convert(type_, value), expected)


@pytest.mark.parametrize(
    ("type_", "value", "message"),
    [
        ("int8", 128, "128, which does not fit in int8"),
        ("uint8", np.int8(-1), "-1, which does not fit"),
        ("int64", 2**63, "does not fit"),
        pytest.param("float32", 10**5000, "does not fit", id="huge"),
        ("Tensor[(2), int64]", [2**63, -1], "does not fit"),
        ("float32", 1e300, r"1e\+300, which does not fit in float32"),
        ("float16", 65520, "65520, which does not fit in float16"),
        ("float32", 10**40, "does not fit in float32"),
        ("Tensor[(2), float16]", np.float32([np.inf, -7e4]), "found -70000.0, which"),
        ("Tensor[(3), float64]", [np.inf, np.nan, 10**400], "does not fit in float64"),
        ("List[float32]", [1.0, 1e39], r"`x\[1\]` of @main must be float32"),
        ("int32", 1.0, "must be int32, found floats"),
        ("bool", 1, "found integers"),
        ("float32", 1j, "found complex"),
        ("float32", "1", "found a value of type str"),
        ("Tensor[(2), float32]", [1, "2"], "found text among its elements"),
        ("Tensor[(2), float32]", [1, None], "that are no numbers"),
        ("float32", None, "found None"),
        ("Tensor[(1), float32]", np.ma.masked_all(1), "masked"),
        ("Tensor[(2, 2), int32]", [[1, 2], [3]], "rows differ"),
        ("Tensor[(2), int32]", 1, "found a scalar"),
        ("(int32, int32)", (1,), "found a tuple of length 1"),
        ("List[(int32, int8)]", [(1, 1), (1, 999)], r"`x\[1\]\[1\]` of @main must be int8"),
        ("List[int8]", [1, 2, 300], r"`x\[2\]` of @main must be int8, found 300"),
        ("Tree", tw.Data("Leef", 1), "did you mean `Leaf`"),
        ("Tree", tw.Data("Leaf"), "with 0 of its 1 fields"),
        ("Tree", tw.Data("Leaf", 1, type_name="Other"), "of type Other"),
        ("Tree", tw.Data("Node", tw.Data("Leaf", 1), 2), r"`x.fields\[1\]` of @main must be Tree"),
        ("fn (int32) -> int32", 3, "found a value of type int"),
    ],
)
def test_a_wrong_argument_is_named_with_what_it_should_be(type_, value, message):
    with pytest.raises(tw.ArgumentError, match=message):
        convert(type_, value)


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((1, 2, 3), {}, "takes 2 arguments, found 3"),
        ((1,), {}, "needs a value for `count`"),
        ((1,), {"cuont": 2}, "did you mean `count`"),
        ((1, 2), {"self": 2}, "`self` twice"),
    ],
)
def test_each_parameter_is_given_once(args, keywords, message):
    with pytest.raises(tw.ArgumentError, match=message):
        bind("%self: int32, %count: int32", *args, **keywords)


def test_symbols_are_bound_and_checked_across_arguments():
    params = "%c: Tensor[(2 * n + 1), int8], %a: Tensor[(n, ?), int8], %b: List[Tensor[(n), int8]]"
    assert bind(params, [0] * 5, [[0], [0]], [[0, 0]]).symbols == {"n": 2}
    with pytest.raises(tw.ArgumentError, match=r"(?s)`b\[1\]`.*`n` is 2 in `a`"):
        bind(params, [0] * 5, [[0], [0]], [[0, 0], [0]])
    with pytest.raises(tw.ArgumentError, match=r"`c`.*found shape \(4,\)"):
        bind(params, [0] * 4, [[0], [0]], [])


def spine(depth, leaf=0):
    tree = tw.Data("Leaf", leaf)
    for _ in range(depth):
        tree = tw.Data("Node", tree, tw.Data("Leaf", 1))
    return tree


def test_a_deep_value_converts_prints_compares_and_pickles():
    tree = spine(10_000)
    assert convert("Tree", tree) == tree != spine(10_000, leaf=2)
    assert pickle.loads(pickle.dumps(tree)) == copy.deepcopy(tree) == tree
    assert repr(tree).startswith("Node(Node(") and repr(tree).endswith("...")
    with pytest.raises(tw.ArgumentError) as caught:
        convert("Tree", spine(10_000, leaf=0.5))
    assert len(str(caught.value)) < 300


def test_shared_parts_are_visited_once():
    tree = tw.Data("Leaf", 1)
    for _ in range(100):
        tree = tw.Data("Node", tree, tree)
    assert pickle.loads(pickle.dumps(convert("Tree", tree))) == tree


def test_a_value_that_contains_itself_is_refused():
    children = []
    children.append(rose := tw.Data("Rose", 1, children))
    with pytest.raises(tw.ArgumentError, match="contains itself"):
        convert("prelude.Tree[int32]", rose)


def test_data_prints_as_program_text_and_can_be_matched():
    value = tw.Data("Pair", (1,), [tw.Data("None"), ()])
    assert repr(value) == "Pair((1,), [None, ()])"
    match value:
        case tw.Data("Pair", (first, _)):
            assert first == (1,)
        case _:
            pytest.fail("no match")


@pytest.mark.parametrize("limit", [{"timeout": 0}, {"memory": "1G"}, {"depth": float("nan")}])
def test_limits_are_positive_numbers(limit):
    with pytest.raises(tw.ArgumentError, match=next(iter(limit))):
        tw.Limits(**limit)
