"""Shape, indexing, reduction and sorting operators, where recipes and formulas do not reach."""

import contextlib
import itertools
from random import Random

import numpy as np
import pytest
from engines import plain, run_everywhere
from operator_cases import draw_call

import twinvm as tw
from twinvm.base.floatenv import ieee_environment
from twinvm.base.source import NOWHERE
from twinvm.fuzz.operators.cases import Size
from twinvm.interp.operators import CallSite
from twinvm.ir.nodes import OpCall, Var
from twinvm.ir.ops.catalogue import built_in_operators

NAN = float("nan")


def program(body, *types):
    params = ", ".join(f"%{name}: {type_}" for name, type_ in zip("xyz", types, strict=False))
    return tw.parse(f"def @main({params}) {{ {body} }}")


def result_type(body, *types):
    return str(program(body, *types).functions["main"].result_type)


def matrix(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


class TestReverseSequence:
    BY_COLUMNS = "reverse_sequence(%x, %y, seq_axis=0, batch_axis=1)"
    TYPES = ("Tensor[(3, 2), int32]", "Tensor[(2), int32]")

    def test_the_sequence_axis_may_come_first(self):
        module = program(self.BY_COLUMNS, *self.TYPES)
        result = run_everywhere(module, [[1, 2], [3, 4], [5, 6]], [2, 0])
        assert plain(result) == [[3, 2], [1, 4], [5, 6]]

    @pytest.mark.parametrize("length", [4, -1])
    def test_a_length_out_of_range_is_an_error(self, length):
        with pytest.raises(tw.BoundsError, match=f"length {length} is out of range for size 3"):
            run_everywhere(
                program(self.BY_COLUMNS, *self.TYPES), np.ones((3, 2), "int32"), [length, 0]
            )

    def test_any_two_axes_will_do(self):
        x, pairs = matrix(3, 3, 3), list(itertools.permutations(range(3), 2))
        calls = [f"reverse_sequence(%x, %y, seq_axis={s}, batch_axis={b})" for s, b in pairs]
        module = program(
            f"({', '.join(calls)})", "Tensor[(?, ?, ?), float32]", "Tensor[(?), int64]"
        )
        for result, (time, batch) in zip(run_everywhere(module, x, [3, 0, 2]), pairs, strict=True):
            got, old = (np.moveaxis(each, (batch, time), (0, 1)) for each in (result, x))
            assert np.array_equal(got, [old[0, ::-1], old[1], old[2, [1, 0, 2]]])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("reshape(%x, newshape=[-1, 3])", "(2 * m * n, 3)"),
        ("reshape(%x, newshape=[0, -1])", "(n, 6 * m)"),
        ("reshape(%x, newshape=[m, -1])", "(m, 6 * n)"),
        ("concatenate((%x, %x), axis=1)", "(n, 2 * m, 6)"),
        ("nn.pad(%x, pad_width=[[1, m], [0, 0], [-1, 0]])", "(m + n + 1, m, 5)"),
        ("strided_slice(%x, begin=[0, 0], end=[2147483647, m])", "(n, m, 6)"),
        ("strided_slice(%x, begin=[1], end=[None])", "(max(0, n - 1), m, 6)"),
        ("tile(%x, reps=[2, 1, n])", "(2 * n, m, 6 * n)"),
        ("split(%x, indices_or_sections=[n], axis=1).1", "(n, m - n, 6)"),
        ("topk(%x, k=2, axis=0).0", "(2, m, 6)"),
        ("arange(0f, 2f, 0.5f)", "(4)"),
        ("unique(%x).0", "(?)"),
    ],
)
def test_dimensions_stay_symbolic(body, expected):
    found = result_type(body, "Tensor[(n, m, 6), float32]")
    assert found == f"Tensor[{expected}, float32]"


def test_symbolic_attributes_mean_what_their_values_do():
    calls = [
        "strided_slice(%x, begin=[n - 3], end=[2 * n - 5])",
        "strided_slice(%x, begin=[4 - n], end=[-n], strides=[-2])",
        'strided_slice(%x, begin=[1], end=[n - 2], slice_mode="size")',
        'nn.pad(%x, pad_width=[[n - 2, n]], pad_mode="reflect")',
        "roll(%x, shift=2 - n)",
        "repeat(%x, repeats=n)",
        "topk(%x, k=n - 1).0",
        'dimensions(values=[n, n - 9], dtype="float32")',
    ]
    module = program(f"({', '.join(calls)})", "Tensor[(7), float32]", "Tensor[(n), bool]")
    x = matrix(7)
    for n in range(7):
        expected = [
            x[n - 3 : 2 * n - 5],
            x[4 - n : -n : -2],
            x[1:][: n - 2 if n >= 2 else None],
            np.pad(x[max(2 - n, 0) :], (max(n - 2, 0), n), "reflect"),
            np.roll(x, 2 - n),
            np.repeat(x, n),
            x[::-1][: n - 1 if n > 1 else None],
            np.array([n, n - 9]),
        ]
        assert plain(run_everywhere(module, x, np.zeros(n, bool))) == plain(tuple(expected))


@pytest.mark.parametrize("shape", ["0, 6", "n, 6", "?, ?"])
def test_an_empty_batch_keeps_its_other_sizes(shape):
    body = "(reshape(%x, newshape=[-1, 3]), reshape(%x, newshape=[0, -1, 2]))"
    results = run_everywhere(program(body, f"Tensor[({shape}), float32]"), matrix(0, 6))
    assert [each.shape for each in results] == [(0, 3), (0, 3, 2)]


def test_nan_wins_a_search_and_ends_a_sort():
    body = "(max(%x), argmax(%x), argmin(%x), argsort(%x), argsort(%x, is_ascend=False))"
    results = run_everywhere(program(body, "Tensor[(5), float32]"), [0, NAN, 9, -0.0, -NAN])
    assert np.isnan(results[0])
    assert plain(results[1:]) == (1, 1, [0, 3, 2, 1, 4], [2, 0, 3, 1, 4])


def test_integer_means_do_not_overflow():
    module = program("mean(%x, axis=[1])", "Tensor[(3, 3), int64]")
    top = 2**63 - 1
    rows = [[top, top, top - 1], [-top - 1, -top - 1, -top], [top, -top - 1, -1]]
    assert plain(run_everywhere(module, rows)) == [top - 1, -top, 0]


def test_arange_has_one_length_for_literals_and_for_inputs():
    module = program("(arange(0f, 0.3f, 0.1f), arange(0f, %x, 0.1f))", "float32")
    literal, measured = run_everywhere(module, 0.3)
    assert len(literal) == 3
    assert plain(literal) == plain(measured)


MISFITS = [
    ("reshape(%x, newshape=[4, -1])", "cannot fit 6 elements"),
    ("squeeze(%x, axis=[0])", "needs size 1 on axis 0, found 2"),
    ("broadcast_to(%x, shape=[2, 4])", "cannot broadcast size 3 to 4"),
    ("concatenate((%x, transpose(%x)))", "needs equal sizes for the other axes"),
    ("split(%x, indices_or_sections=2, axis=1).0", "cannot split size 3 into 2 equal parts"),
    ("topk(%x, k=4).0", "cannot take 4 of 3 elements"),
    ("nn.pad(%x, pad_width=[[-2, -1], [0, 0]])", "needs sizes of at least 0, found -1"),
    ("take(strided_slice(%x, begin=[2], end=[9]), 0)", "cannot take from an empty axis"),
    ("argmax(strided_slice(%x, begin=[2], end=[9]))", "needs at least one element"),
    ("tile(%x, reps=[16777216, 16777216])", r"more than 2\^48 elements"),
]


@pytest.mark.parametrize(("body", "message"), MISFITS)
def test_sizes_that_do_not_fit_are_refused_early_or_late(body, message):
    with pytest.raises(tw.TypeCheckError, match=message):
        program(body, "Tensor[(2, 3), float32]")
    with pytest.raises(tw.ShapeError, match=message):
        run_everywhere(program(body, "Tensor[(?, ?), float32]"), matrix(2, 3))


def test_sizes_whose_product_wraps_around_are_refused():
    module = program("dyn.reshape(%x, %y)", "Tensor[(?), float32]", "Tensor[(2), int64]")
    with pytest.raises(tw.ShapeError, match=r"more than 2\^48 elements"):
        run_everywhere(module, matrix(0), [2**32, 2**32])


def test_a_rank_never_depends_on_a_symbolic_size():
    with pytest.raises(tw.TypeCheckError, match="name them with `axis`"):
        program("squeeze(%x)", "Tensor[(n, 1), float32]")


def spoiled(value, rng):
    """An attribute with something in it changed, to a value of a kind that it might take."""
    if isinstance(value, list | tuple) and value:
        items = list(value)
        at = rng.randrange(len(items))
        items[at : at + 1] = rng.choice([[], [items[at]] * 2, *[[spoiled(items[at], rng)]] * 4])
        return items
    if isinstance(value, str):
        return rng.choice(["", value[::-1], value + "4c", "bool", "float16"])
    return rng.choice([-(2**63), 2**63 - 1, 2**31, 40, -7, -4, -3, -2, -1, 0, 1, 2, 5, None, []])


@pytest.mark.parametrize("operator", built_in_operators().values(), ids=str)
@ieee_environment()
def test_no_mistake_gets_past_an_operators_own_checks(operator):
    """Any other exception, or an index that reaches a primitive out of range, fails the test."""
    rng = Random(operator.name)
    for seed in range(12 if operator.attributes else 3):
        call = draw_call(
            operator, rng.choice(operator.accepts), rng.choice(list(Size)[:3]), seed=seed
        )
        attributes, inputs = dict(call.case.attributes), list(call.inputs)
        if operator.attributes and (rng.random() < 0.6 or not inputs):
            name = rng.choice(list(attributes or operator.attributes))
            attributes[name] = spoiled(attributes.get(name), rng)
        else:
            at = rng.randrange(len(inputs))
            x = inputs[at]
            changes = [x[None], x.ravel(), x.ravel()[:0], x.T, x.astype("int8"), x.astype(bool)]
            inputs[at] = np.asarray(rng.choice([*changes, np.full_like(x, 77)]))
        with contextlib.suppress(tw.TypeCheckError, tw.RunError, tw.MemoryLimitError):
            args = call.case.grouped(inputs)
            bound = OpCall(
                operator, tuple(Var("") for _ in args), operator.bind(attributes, NOWHERE)
            )
            CallSite.of(bound).run(args, {}, room=1 << 20)


@pytest.mark.parametrize(("name", "expected"), [("sum", 12), ("mean", 3), ("argmax", 2)])
def test_an_empty_list_of_axes_reduces_them_all_as_in_relay(name, expected):
    module = program(f"{name}(%x, axis=[])", "Tensor[(2, 2), int32]")
    assert plain(run_everywhere(module, [[1, 2], [6, 3]])) == expected
