"""Random numbers: JAX's recorded values, and seeded tests of each distribution."""

import math
from collections import Counter

import numpy as np
import pytest
from engines import assert_same_bits

import twinvm as tw
from twinvm.interp.operators import evaluate_operator

COUNT = 40_000


def draw(name, key, *args, **attributes):
    key = key if isinstance(key, np.generic | np.ndarray) else np.int32(key)
    return evaluate_operator(f"random.{name}", *map(np.asarray, (key, *args)), **attributes)


def assert_frequencies(counts, chances):
    """Pearson's test, by the normal approximation of Wilson and Hilferty, at 4 deviations."""
    expected = np.sum(counts) * np.asarray(chances)
    freedom = len(chances) - 1
    statistic = np.sum((np.asarray(counts) - expected) ** 2 / expected)
    spread = 2 / (9 * freedom)
    assert abs(np.cbrt(statistic / freedom) - 1 + spread) < 4 * math.sqrt(spread)


def test_bits_and_split_are_jaxs():
    assert draw("bits", 0, shape=[3]).tolist() == [4070199207, 4202968722, 1427181096]
    assert draw("bits", -7, shape=[2], dtype="uint8").tolist() == [243, 86]
    wide = draw("bits", np.int64(-7), shape=[2], dtype="uint64")
    assert wide.tolist() == [9125530775632312482, 3641743566871130092]
    assert draw("bits", draw("split", 1)[1], shape=[2]).tolist() == [1733648124, 2357486511]


@pytest.mark.parametrize(
    ("dtype", "plain", "stretched"),
    [
        ("float16", [0.076171875, 0.1904296875], [0.6484375, 1.470703125]),
        ("float32", [0.48870957, 0.6797972], [3.618709, 4.9945397]),
        (
            "float64",
            [0.4267275666499091, 0.015010069515314584],
            [3.1724384798793452, 0.20807250051026502],
        ),
    ],
)
def test_uniform_is_jaxs(dtype, plain, stretched):
    assert_same_bits(draw("uniform", 42, shape=[2], dtype=dtype), np.array(plain, dtype))
    found = draw("uniform", 42, shape=[2], dtype=dtype, minval=0.1, maxval=7.3)
    assert_same_bits(found, np.array(stretched, dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_normal_has_the_normal_distribution_and_no_correlation(dtype):
    x = draw("normal", 1, shape=[COUNT], dtype=dtype).astype("float64")
    edges = [-np.inf, *np.linspace(-3, 3, 25), np.inf]
    chances = np.diff([math.erf(edge / math.sqrt(2)) / 2 for edge in edges])
    assert_frequencies(np.histogram(x, edges)[0], chances)
    for other in (np.roll(x, 1), draw("normal", 2, shape=[COUNT], dtype=dtype)):
        assert abs(np.corrcoef(x, other)[0, 1]) < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("int8", -128, 127), ("int32", -3, 9), ("uint32", 0, 3 << 30), ("uint64", 0, 3 << 62)],
)
def test_randint_favours_no_part_of_its_range_and_no_remainder(dtype, low, high):
    x = draw("randint", 3, np.array(low, dtype), np.array(high, dtype), shape=[COUNT]).tolist()
    assert low <= min(x) and max(x) < high
    assert_frequencies(np.bincount([(each - low) * 3 // (high - low) for each in x]), [1 / 3] * 3)
    assert_frequencies(np.bincount([each % 3 for each in x]), [1 / 3] * 3)


def test_categorical_follows_the_softmax_and_never_picks_what_is_masked():
    chances = np.float32([[0.1, 0.2, 0.3, 0.4], [0.7, 0.1, 0.1, 0.1]])
    logits = np.vstack([np.log(chances.T) + 5, np.full((1, 2), -np.inf, "float32")])
    picked = draw("categorical", 4, logits, axis=0, shape=[COUNT, 2])
    for column, row in zip(picked.T, chances, strict=True):
        assert_frequencies(np.bincount(column), row)


def test_every_permutation_is_as_likely():
    keys = draw("bits", 5, shape=[360], dtype="uint64")
    orders = Counter(tuple(draw("permutation", key, np.int32(3)).tolist()) for key in keys)
    assert {tuple(sorted(order)) for order in orders} == {(0, 1, 2)}
    assert_frequencies(list(orders.values()), [1 / 6] * 6)


def test_the_thread_count_changes_no_bit():
    mod = tw.parse("def @main(%key: int32) { random.normal(%key, shape=[300, 301]) }")
    program, expected = tw.compile(mod), tw.interpret(mod)(6)
    for threads in (1, 3):
        assert_same_bits(program.with_options(threads=threads)(6), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("random.uniform(0.5)", "does not take data of dtype float32"),
        ("random.uniform(tensor([1, 2]))", "needs a key of rank 0"),
        ('random.normal(0, dtype="int32")', "cannot give int32"),
        ("random.uniform(0, minval=2, maxval=1)", "needs a range that ascends"),
        ("random.randint(0, 0.0, 2.5)", "does not take bounds of dtype float32"),
        ("random.split(0, num=0)", "gives from 1 to 1024 keys"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    with pytest.raises(tw.TypeCheckError, match=message):
        tw.parse(f"def @main() {{ {call} }}")


def test_a_users_operator_hides_the_built_in_one():
    with tw.Registry():
        tw.register_op("random.normal", lambda x: x + 1)
        tw.register_op("eye", lambda x: x * 2)
        mod = tw.parse("def @main(%x: float32) { eye(random.normal(%x)) }")
        assert tw.interpret(mod)(2) == 6
