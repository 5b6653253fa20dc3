"""Bounds hold our own engine's results, and little else."""

import numpy as np
import pytest
from operator_cases import draw_call, module_of

import twinvm as tw
from twinvm.base.floatenv import ieee_environment
from twinvm.fuzz.bounds.bounded import Bounded, Undecided
from twinvm.fuzz.bounds.evaluation import BoundedProgram
from twinvm.fuzz.bounds.judgement import Judgement, judge
from twinvm.fuzz.operators.cases import Size
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.values.data import tensors


@ieee_environment()
def judged(module, args, found):
    expected = BoundedProgram(module)([Bounded.of(np.asarray(each)) for each in args])
    return sum((judge(*pair, "y") for pair in zip(expected, found, strict=True)), Judgement())


def verdict(body, x, found):
    module = tw.parse(f"def @main(%x: {tw.TensorType(x.shape, x.dtype.name)}) {{ {body} }}")
    result = judged(module, [x], [found])
    return "wrong" if result.wrong else "open" if result.open else "explained"


def test_every_operator_explains_our_result_and_not_one_a_thousandth_larger():
    total, blunt = Judgement(), []
    for operator in built_in_operators().values():
        dtype = "float32" if "float32" in operator.accepts else operator.accepts[0]
        call = draw_call(operator, dtype, Size.SMALL, edges=Edges.NONE)
        module, args = module_of([call], ["static"])
        own = tensors(call.evaluate())
        total += (result := judged(module, args, own))
        assert not result.fault, f"{call}: {result.fault}"
        if own[0].dtype == "float32" and (abs(own[0]) > 0.1).any():
            larger = [np.asarray(own[0] * np.float32(1.001)), *own[1:]]
            blunt += [] if judged(module, args, larger).wrong else [operator.name]
    assert total.share > 0.85  # Random numbers overflow on purpose.
    assert blunt == []


def floats(*values):
    return np.array(values, "float32")


def ints(*values):
    return np.array(values, "int32")


@pytest.mark.parametrize(
    ("body", "x", "found", "expected"),
    [
        ("%x / (%x - 3)", ints(3), ints(-1), "open"),
        ("%x * %x", ints(1 << 20), ints(7), "open"),
        ("%x + 1", np.array([1 << 60]), np.array([1 << 60]), "wrong"),
        ('cast(%x, dtype="int32")', floats(1e10), ints(0), "open"),
        ('cast(%x, dtype="int32")', floats(2.75), ints(3), "wrong"),
        ('cast(%x, dtype="int8")', ints(300), np.array([127], "int8"), "wrong"),
        ("maximum(%x, 1.0)", floats(np.nan), floats(1), "open"),
        ("sqrt(%x)", floats(-1), floats(np.nan), "explained"),
        ("sqrt(%x)", floats(-1), floats(0), "wrong"),
        ("exp(%x)", floats(1), floats(np.nan), "wrong"),
        ("exp(%x)", floats(1), floats(np.inf), "wrong"),
        ("fma(%x, 2.0, -%x)", floats(3e38), floats(np.inf), "open"),
        ("fma(%x, 2.0, -%x)", floats(1e38), floats(np.inf), "wrong"),
        ("%x * 2.0", floats(1e-40), floats(0), "explained"),
        ("floor(%x / 3.0)", floats(6), floats(1), "open"),
        ("floor(%x / 3.0)", floats(7), floats(1), "wrong"),
        ("rint(%x * 0.5)", floats(5), floats(3), "wrong"),
        ("argmax(exp(%x), axis=[0], keepdims=True)", floats(1, 1.0000001), ints(0), "open"),
        ("argmax(exp(%x), axis=[0], keepdims=True)", floats(1, 1.001), ints(0), "wrong"),
        ("argsort(exp(%x))", floats(1, 1.0000001, 2), ints(1, 0, 2), "open"),
        ("argsort(exp(%x))", floats(1, 1.0000001, 2), ints(0, 2, 1), "wrong"),
        ("nn.softmax(%x)", floats(0, -np.inf), floats(1, 0), "explained"),
        ("nn.softmax(%x)", floats(0, -np.inf), floats(1, 1e-6), "wrong"),
        ("%x", ints(1), np.array([1]), "wrong"),
        ("%x", ints(1), ints(1, 1), "wrong"),
    ],
)
def test_corners(body, x, found, expected):
    assert verdict(body, x, found) == expected


def test_a_long_sum_may_be_added_in_order():
    x = np.full(50_000, 0.1, "float32")
    assert verdict("sum(%x)", x, np.cumsum(x)[-1]) == "explained"


def test_a_bias_may_start_the_sum():
    x = np.random.default_rng(0).standard_normal((64, 500), np.float32) / 100
    terms = np.concatenate([np.full((1, 64, 64), 9, "float32"), x.T[:, :, None] * x.T[:, None]])
    assert verdict("nn.dense(%x, %x) + 9.0", x, np.cumsum(terms, 0)[-1]) == "explained"


def test_a_branch_on_a_near_tie_is_undecided():
    body = "if (exp(%x) > 1.0) { %x } else { 5.0 }"
    assert verdict(body, np.array(1, "float32"), np.float32(5)) == "wrong"
    with pytest.raises(Undecided):
        verdict(body, np.array(1e-9, "float32"), np.float32(5))
