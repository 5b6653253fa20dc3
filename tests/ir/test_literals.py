"""Literals and sizes take the dtype that their context needs."""

import numpy as np
import pytest

import twinvm as tw
from twinvm.ir.equality import first_difference

PARAMS = """%h: float16, %f: float32, %d: float64, %u: uint8, %i: int32, %l: int64,
            %v: Tensor[(n), float64]"""
ARGS = (2.0, 2.0, 2.0, 2, 2, 2, np.array([1.0, 2.0, 6.0]))
HELPERS = "def @half(%x: float64) { %x / 2 }  def @third() { 1 / 3 }"


def program(expression):
    return f"{HELPERS} def @main({PARAMS}) {{ {expression} }}"


def value_of(expression):
    module = tw.parse(program(expression))
    assert first_difference(module, tw.parse(str(module))) is None
    return tw.interpret(module)(*ARGS)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("%f * 2", np.float32(4)),
        ("%d * 0.1", np.float64(0.2)),
        ("%d * 1e300", np.float64(2e300)),
        ("%u + 253", np.uint8(255)),
        ("%l * 3", np.int64(6)),
        ('cast(%u, dtype="uint64") + 18446744073709551613', np.uint64(2**64 - 1)),
        # Rounded by way of float32, this would be a tie, and go down to 1.
        ("%h / 2 * 1.00048828125000001", np.float16(1.001)),
        ("sqrt(64)", np.float32(8)),
        ("sqrt(2) * %d", np.sqrt(2) * 2),
        ("1 + 0.5", np.float32(1.5)),
        ("1 / 3 * %d", np.float64(2 / 3)),
        ("%d * -(1 / 3)", np.float64(-2 / 3)),
        ("1 / 3 * %i", np.int32(0)),
        ("7 / 2 + 0 / 2 + 0 * %l", np.int64(3)),
        ("1 / 3 > 0.2", np.True_),
        ("@half(1 / 3)", np.float64(1 / 6)),
        ("if (%i > 0) { 1 } else { %d }", np.float64(1)),
        ("(if (%i > 0) { 1 } else { 2 }) / 4 * %d", np.float64(0.5)),
        ("sum(where(%v > 1, 1, 0) * %v)", np.float64(8)),
        ("@hd([0.1, %d])", np.float64(0.1)),
        ("@foldl(add, 0, [%h, 1])", np.float16(3)),
        ("(1, 2).0 * %h", np.float16(2)),
        ("(0.1: float64)", np.float64(0.1)),
        ("let %k: uint8 = 7; %k", np.uint8(7)),
        (
            'let %k = 0.1; cast(%f * %k, dtype="float64") + %d * %k',
            np.float32(0.2) + np.float64(0.2),
        ),
        ("let %k = 1; take(%v, %k) * %k", np.float64(2)),
        ("let %third = 1 / 3; %third * %d", np.float64(2 / 3)),
        (
            """let %go = fn (%acc, %k) { if (%k >= n) { %acc } else { %go(%acc + %d, %k + 1) } };
               %go(0.1, 0)""",
            np.float64(0.1) + 2 + 2 + 2,
        ),
        ("loop (%acc = 0) for %k in range(n) { %acc + %v[%k] / n }", np.float64(3)),
        ("(loop (%y = 1, %k = 0) while (%k < %l) { (%y / 4 * %h, %k + 1) }).0", np.float16(0.25)),
        ("%v.at[0].set(1 / 3)[0]", np.float64(1 / 3)),
        ("2 ** -1 * %d", np.float64(1)),
        ("%d / %v.shape[0]", np.float64(2 / 3)),
        (
            "let %m = %v.shape[0]; sum(%v) / %m + %v[%m - 1] + sum(ones([%m], float64))",
            np.float64(12),
        ),
        ("let (%m,) = %v.shape; sum(%v) / %m + %v[%m / 2]", np.float64(5)),
        (
            """let %last = fn (%x) { let %m = %x.shape[-1]; %x[%m - 1] / %m };
               %last(%v) + %last(%v[1:] * 2)""",
            np.float64(8),
        ),
        ("let %m = %v[%v > 1].shape[0]; %v[%m] * 1", np.float64(6)),
        (
            "(loop (%y = %v) for _ in range(2) { let (%m,) = %y.shape; %y * %m + %y[%m - 3] })[0]",
            np.float64(16),
        ),
        ("sum(%v) / n", np.float64(3)),
        ("n", np.int32(3)),
        ("n / 2 * %f", np.float32(3)),
        ("take(%v, n / 2) * 1", np.float64(2)),
        ("let %m = n; if (%l < %m) { %d * %m } else { 0 }", np.float64(6)),
        ("sum(arange(0, 4, 1) * %d)", np.float64(12)),
    ],
)
def test_a_number_adapts(expression, expected):
    value = value_of(expression)
    assert (value.dtype, value) == (expected.dtype, expected)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("%u + 256", "256 does not fit in uint8"),
        ("%u * -1", "-1 does not fit in uint8"),
        ("%h * 70000", "70000 does not fit in float16"),
        ("%f * 1e300", "1e300 does not fit in float32"),
        ("%i * 2.0", "found int32 and float32"),
        ("1 / 3 * %l", "`1 / 3` is 0 in int64"),
        ("let %most = 2 / 3; %u * %most", "`2 / 3` is 0 in uint8"),
        ("@nth([1], 0.0)", "has type float32, but the function takes int32"),
        ("%f * 2i32", "found float32 and int32"),
        ("%f * tensor([2])", "found float32 and int32"),
        ("%f * %d", "found float32 and float64"),
        ("%f * left_shift(1, 3)", "does not take data of dtype float32"),
        ("if (1) { 2 } else { 3 }", "the condition has type int32"),
        ("matmul(%v, 2)", "does not take scalars"),
    ],
)
def test_a_number_that_cannot_adapt_is_refused(expression, message):
    with pytest.raises(tw.Error, match=message):
        tw.parse(program(expression))


def test_the_builder_adapts_numbers_and_sizes():
    x, y = tw.var("x", shape=("n",), dtype="float64"), tw.var("y")
    (n,) = x.shape
    assert (tw.op.sum(x) / n).dtype == (n - x).dtype == (2 * n // x).dtype == "float64"
    assert tw.op.sqrt(64).dtype == tw.op.sqrt(n).dtype == "float32"
    scaled = tw.GlobalVar("scaled")
    results = (
        tw.op.sum(x) / n,
        n + 1,
        scaled(x),
        scaled(np.float16(2)),
        tw.If(True, 0.1, tw.op.sum(x)),
    )
    module = tw.module({"main": tw.Function([x], results), scaled: tw.Function([y], y * 0.1)})
    mean, more, tenths, narrow, chosen = tw.interpret(module)(ARGS[-1])
    assert (mean, more, narrow, chosen) == (3, 4, np.float16(2) * np.float16(0.1), 0.1)
    assert tenths.tolist() == (ARGS[-1] * 0.1).tolist()
