"""The elementary functions: accuracy against mpmath, special values, and exact cases."""

import itertools
import math

import numpy as np
import pytest
from engines import EVERY_LEVEL, assert_same_bits, run_everywhere

from benchmarks.numerics import accuracy
from twinvm.interp.operators import evaluate_operator
from twinvm.ir.operator import Operator
from twinvm.ir.ops.library.elementary.exponential import exp_nonpositive

each_width = pytest.mark.parametrize("dtype", ["float32", "float64"])

# C's rules for zeros, infinities and NaN, as NumPy has them.
UNARY = {
    name: getattr(np, name)
    for name in accuracy.FUNCTIONS.keys() - {"sigmoid", "rsqrt", "erf", "power", "hypot", "atan2"}
} | {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
}


def special_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 0.5, 1, 2, 3, 5, 2.5, 1e30, limits.max, np.inf, np.nan]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def assert_follows_c(name, oracle, *args):
    found = evaluate_operator(name, *args)
    with np.errstate(all="ignore"):
        expected = oracle(*(arg.astype("float64") for arg in args)).astype(found.dtype)
    special = ~np.isfinite(expected) | (expected == 0) | (np.abs(expected) == 1)
    assert_same_bits(found[special], expected[special])
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@each_width
@pytest.mark.parametrize("name", accuracy.FUNCTIONS)
def test_the_worst_error_is_within_the_bound(name, dtype):
    error, point = accuracy.sampled_error(name, dtype, 600)
    assert error <= accuracy.BOUNDS[dtype], point


def test_the_measure_counts_units_in_the_last_place():
    assert accuracy.ulps(1 + 3 * 2**-23, 1, "float32") == 3
    assert accuracy.ulps(0, 5 * 2.0**-1074, "float64") == 5
    assert accuracy.ulps(math.inf, float(np.finfo("float32").max), "float32") == 1
    assert accuracy.ulps(math.nan, 1, "float32") == math.inf


@each_width
@pytest.mark.parametrize("name", sorted(UNARY))
def test_special_arguments_give_what_c_gives(name, dtype):
    assert_follows_c(name, UNARY[name], special_values(dtype))


@each_width
@pytest.mark.parametrize("name", ["power", "hypot", "atan2"])
def test_special_pairs_give_what_c_gives(name, dtype):
    x, y = np.array(list(itertools.product(special_values(dtype), repeat=2))).T.copy()
    assert_follows_c(name, getattr(np, name), x, y)


@each_width
def test_powers_of_the_base_are_exact(dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    twos, exponents = np.ldexp(1.0, exponents).astype(dtype), exponents.astype(dtype)
    assert_same_bits(evaluate_operator("exp2", exponents), twos)
    assert_same_bits(evaluate_operator("log2", twos), exponents)
    assert_same_bits(evaluate_operator("power", np.array(2, dtype), exponents), twos)
    digits = np.arange(11 if dtype == "float32" else 23)
    tens = np.array([float(10**k) for k in digits.tolist()], dtype)
    assert_same_bits(evaluate_operator("log10", tens), digits.astype(dtype))


@each_width
def test_small_whole_powers_are_exact(dtype):
    x, y = np.mgrid[-12:13, 0:7]
    assert_same_bits(
        evaluate_operator("power", x.astype(dtype), y.astype(dtype)), (x**y).astype(dtype)
    )


def test_integer_powers_wrap_and_truncate():
    x = np.array([3, -3, 2, 0, 0, 1, -1, -1, 7, 5], "int64")
    y = np.array([39, 5, 64, 0, -1, -5, -5, -4, -1, 2**62 + 1], "int64")
    expected = [3**39, -243, 0, 1, 0, 1, -1, 1, 0, pow(5, 2**62 + 1, 2**64)]
    assert evaluate_operator("power", x, y).tolist() == expected


@each_width
def test_the_short_exponential_has_the_bits_of_the_long_one(dtype):
    [x] = accuracy.FUNCTIONS["exp"].draw(np.random.default_rng(1), 20_000, dtype)
    x = -np.abs(np.concatenate([x, special_values(dtype)]))
    short = evaluate_operator(Operator("short", exp_nonpositive), x)
    assert_same_bits(short, evaluate_operator("exp", x))


@each_width
def test_both_engines_give_the_same_bits_over_the_whole_range(dtype):
    rng = np.random.default_rng(2)
    with np.errstate(over="ignore"):
        drawn = [each.draw(rng, 40, dtype)[0] for each in accuracy.FUNCTIONS.values()]
    x = np.concatenate([special_values(dtype), *drawn])
    calls = [f"{name}(%x{'' if name in UNARY else ', %y'})" for name in accuracy.FUNCTIONS]
    tensor = f"Tensor[(n), {dtype}]"
    program = f"def @main(%x: {tensor}, %y: {tensor}) {{ ({', '.join(calls)}) }}"
    results = run_everywhere(program, x, rng.permutation(x), engines=EVERY_LEVEL[-1:])
    assert_same_bits(results[0], evaluate_operator("exp", x))
