"""A formula must be more accurate than the float64 results that it judges."""

import math
from fractions import Fraction

import numpy as np
import pytest

import twinvm as tw
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.judging.oracles import judge
from twinvm.fuzz.operators.accuracy import contracted, total
from twinvm.fuzz.operators.cases import Case
from twinvm.fuzz.operators.registry import FORMULAS


def test_a_total_is_the_exact_sum_rounded():
    x = np.random.default_rng(0).lognormal(0, 3, (20_000, 3))
    assert total(x, 0).tolist() == [math.fsum(column) for column in x.T]


def test_a_contraction_is_the_exact_sum_rounded():
    a, b = np.random.default_rng(0).uniform(0, 4, (2, 2000))
    exact = sum(Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True))
    assert contracted(lambda a, b: np.cumsum(a * b)[-1], a, b) == float(exact)


def test_what_is_not_finite_stays_in_its_own_sum():
    x = np.array([[1, np.inf], [np.nan, 2], [np.inf, -np.inf], [3, 4]])
    with np.errstate(invalid="ignore"):
        for found in (total(x, 1), contracted(np.matmul, x, np.ones(2))):
            np.testing.assert_array_equal(found, [np.inf, np.nan, np.nan, 7])


@pytest.mark.parametrize(
    "call",
    [
        "nn.softmax(%x, axis=0)",
        "nn.log_softmax(%x, axis=0)",
        "nn.l2_normalize(%x, eps=0.5, axis=[0])",
        "sum(%x, axis=[0])",
        "mean(%x, axis=[0])",
        "collapse_sum_to(%x, shape=[3])",
        'einsum((%x,), equation="ab->b")',
    ],
)
def test_a_long_sum_down_a_column_is_no_finding(call):
    x = np.full((8000, 3), 0.1)
    x[0] = 0.7
    verdict = judge(Sample(f"def @main(%x: Tensor[(8000, 3), float64]) {{ {call} }}", {"x": x}), ())
    assert verdict.fault is None, verdict.fault.summary
    assert verdict.tally.events["formula checks"] == 1


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("seed", range(4))
def test_a_product_of_repeated_terms_may_drift_but_not_lose_one(dtype, seed):
    rng = np.random.default_rng(seed)
    a = np.repeat(rng.uniform(1, 2, (40, 1)), 600, axis=1).astype(dtype)
    b = rng.choice(rng.uniform(1, 2, seed + 1), (600, 3)).astype(dtype)
    module = tw.module(tw.const(a) @ tw.const(b))
    case = Case.of(module.functions["main"].body.bindings[-1].value, [a, b])
    product, formula = tw.interpret(module)(), FORMULAS["matmul"]
    assert formula.mismatch(case, [a, b], product) is None
    lost = 20 if dtype == "float16" else 1  # Its own 16 ulps are 10 terms.
    assert formula.mismatch(case, [a, b], product - a[:, :lost] @ b[:lost])


@pytest.mark.parametrize("corner", [0, 3])
def test_a_region_that_is_nowhere_is_no_finding(corner):
    regions = np.float32([[0, 0, 0, 1, 1]] * 2)
    regions[0, corner] = np.nan
    text = """def @main(%x: Tensor[(1, 1, 2, 2), float32], %r: Tensor[(2, 5), float32]) {
      vision.roi_pool(%x, %r, pooled_size=[1, 1], spatial_scale=1.0) }"""
    verdict = judge(Sample(text, {"x": np.ones((1, 1, 2, 2), "float32"), "r": regions}), ())
    assert verdict.fault is None, verdict.fault.summary
    assert verdict.tally.events["formula checks"] == 1
