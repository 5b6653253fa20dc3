"""The references against formulas on Python's own numbers."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from twinvm.base.errors import InternalError
from twinvm.base.floatenv import ieee_environment
from twinvm.interp.primitives import contraction, elementwise, indexing, movement, reduction
from twinvm.ir import dims, dtypes


@pytest.fixture(autouse=True)
def _ieee():
    with ieee_environment():
        yield


def assert_bits(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def exact_fma(a, b, c):
    kind, info = type(a), np.finfo(a)
    if not (np.isfinite(a) and np.isfinite(b) and a and b):
        return a * b + c
    if not np.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    ulp = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = round(abs(exact) / ulp) * ulp
    magnitude = math.inf if rounded >= 2**info.maxexp else float(rounded)
    return kind(-magnitude if exact < 0 else magnitude)


def hard_triples(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = [0, 1, 1 + info.eps, info.tiny, info.smallest_subnormal, info.max, np.inf, np.nan]
    yield from itertools.product(np.array([*edges, *np.negative(edges)], dtype), repeat=3)
    for _ in range(1500):
        # A product just beside half an ulp of the addend: where rounding twice goes wrong.
        exponent = rng.choice([0, 40, info.maxexp - 1, info.minexp, info.minexp - 3])
        c = np.ldexp(dtype(rng.choice([rng.uniform(1, 2), 2 - info.eps])), exponent)
        half = max(exponent, info.minexp) - info.nmant - 1
        nudge = dtype(rng.integers(0, 4)) * info.eps
        a, b = np.ldexp(1 + nudge, half // 2), np.ldexp(1 - nudge, half - half // 2)
        yield a, b * dtype(rng.choice([-3, -1, 1, 3])), c
        a, b = np.ldexp(rng.normal(size=2), rng.integers(info.minexp, info.maxexp, 2) // 2)
        yield dtype(a), dtype(b), -(dtype(a) * dtype(b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fma_rounds_once_through_ties_subnormals_and_overflow(dtype):
    triples = list(hard_triples(dtype))
    a, b, c = np.array(triples, dtype).T
    expected = np.array([exact_fma(*triple) for triple in triples])
    assert_bits(elementwise.fma(a, b, c), expected)
    naive = (a.astype(np.float64) * b + c).astype(dtype)
    assert np.count_nonzero((naive != expected) & np.isfinite(naive)) > 100


def chain(pairs, dtype):
    total = dtype(0)
    for a, b in pairs:
        total = exact_fma(a, b, total)
    return total + dtype(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("b_shape", [(7, 5), (2, 7, 5)])
def test_matmul_is_one_chain_per_output_however_it_is_tiled(dtype, b_shape, monkeypatch):
    monkeypatch.setattr(contraction, "_CHAINS_AT_ONCE", 4)
    monkeypatch.setattr(contraction, "_LINKS_AT_ONCE", 12)
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(2, 3, 7)).astype(dtype), rng.normal(size=b_shape).astype(dtype)
    each = np.broadcast_to(b, (2, 7, 5))
    expected = [
        chain(zip(a[g, i], each[g, :, j], strict=True), dtype) for g, i, j in np.ndindex(2, 3, 5)
    ]
    assert_bits(contraction.matmul(a, b), np.reshape(expected, (2, 3, 5)))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("start", "half_a_unit"),
    [
        (1 + 2.0**-23, 2.0**-24),
        (2.0**-127 + 2.0**-149, 2.0**-150),
        (2.0**-126 - 2.0**-149, 2.0**-150),
        (2.0**128 - 2.0**104, 2.0**103),
    ],
)
def test_a_chain_rounds_once_where_float64_would_land_on_a_tie(start, half_a_unit, sign):
    # The second product is a little short of half a unit, by less than a float64 sum can hold.
    a = np.float32([[start, (1 + 2.0**-23) * half_a_unit * 2.0 ** (40 if start < 1 else 0)]]) * sign
    b = np.float32([[1], [(1 - 2.0**-23) * 2.0 ** (-40 if start < 1 else 0)]])
    with np.errstate(all="ignore"):
        assert (a.astype(np.float64) @ b).astype(np.float32) != a[:, :1]
        assert_bits(contraction.matmul(a, b), a[:, :1])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("bits", [7, 25, 27, 62])
def test_integer_products_wrap_whatever_their_size(dtype, bits):
    rng = np.random.default_rng(bits)
    a, b = (rng.integers(-(2**bits), 2**bits, s).astype(dtype) for s in [(5, 8), (8, 3)])
    exact = (a.astype(object) @ b.astype(object)) % 2**64
    assert np.array_equal(contraction.matmul(a, b), exact.astype(np.uint64).astype(dtype))


@pytest.mark.parametrize("transposed", [False, True])
def test_convolutions_chain_taps_with_channels_innermost(transposed):
    rng = np.random.default_rng(2)
    x, weights = (rng.normal(size=s).astype(np.float32) for s in [(2, 4, 3, 4), (3, 2, 2, 6)])
    weights[0, 0, 0, 0] = np.inf
    padding, strides, dilation = np.array([(1, 2), (2, 1), (1, 2)])

    def pairs(n, position, output):
        for *tap, channel in np.ndindex(3, 2, 2):
            if transposed:
                at, between = np.divmod(position + padding - tap * dilation, strides)
            else:
                at, between = position * strides + tap * dilation - padding, 0
            inside = not np.any(between) and np.all((at >= 0) & (at < (4, 3)))
            if inside or not transposed:
                value = x[n, *at, output // 3 * 2 + channel] if inside else np.float32(0)
                yield value, weights[*tap, channel, output]

    shape = (2, 3, 4, 6)
    expected = [chain(pairs(n, at, output), np.float32) for n, *at, output in np.ndindex(shape)]
    found = (contraction.conv_transpose if transposed else contraction.conv)(
        x, weights, size=(3, 4), padding=(1, 2), strides=(2, 1), dilation=(1, 2), groups=2
    )
    assert_bits(found, np.reshape(expected, shape))


@pytest.mark.parametrize("count", [0, 1, 17, 256, 257, 1300])
def test_sums_follow_the_documented_order(count):
    x = np.random.default_rng(count).normal(size=count).astype(np.float32)
    blocks = np.zeros((count // 256 + 1, 16), np.float32)
    for i, value in enumerate(x):
        blocks[i // 256, i % 16] += value
    level = list(blocks)
    while len(level) > 1:
        level = [sum(level[i : i + 2]) for i in range(0, len(level), 2)]
    lanes = level[0]
    for half in (8, 4, 2, 1):
        lanes = lanes[:half] + lanes[half:]
    assert_bits(reduction.blocked_sum(x, axes=(0,)), lanes[0])
    assert_bits(reduction.fold(x, axes=(0,), combine="add"), sum(x, np.float32(0)))


@pytest.mark.parametrize("dtype", dtypes.INTEGER)
def test_integer_division_and_shifts_are_total(dtype):
    low, high, width = dtypes.lowest(dtype), dtypes.highest(dtype), dtypes.bits(dtype)
    values = [v for v in (low, -9, -1, 0, 1, 4, width - 1, width, high) if v >= low]
    pairs = list(itertools.product(values, repeat=2))
    formulas = {
        elementwise.divide: lambda a, b: b and int(Fraction(a, b)),
        elementwise.remainder: lambda a, b: b and a - b * int(Fraction(a, b)),
        elementwise.shift_left: lambda a, b: a << (b if 0 <= b < width else width),
        elementwise.shift_right: lambda a, b: a >> (b if 0 <= b < width else width),
    }
    for primitive, formula in formulas.items():
        expected = [(formula(a, b) - low) % 2**width + low for a, b in pairs]
        assert primitive(*np.array(pairs, dtype).T.copy()).tolist() == expected


@pytest.mark.parametrize("dtype", dtypes.INTEGER)
def test_casts_to_integers_truncate_and_saturate(dtype):
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    x = np.float32([-1e30, -(2**63), -128.5, -0.9, 1.9, 255.5, 2**31, 2**63, 2**64])
    expected = [min(max(int(value), low), high) for value in x]
    assert elementwise.cast(x, dtype=dtype).tolist() == expected
    assert elementwise.cast(np.array(np.nan), dtype=dtype) == 0


def test_casts_to_floats_round_once():
    assert elementwise.cast(np.array(2**60 + 2**36 + 1), dtype="float32") == 2**60 + 2**37
    assert elementwise.cast(np.array(1 + 2**-11 + 2**-40), dtype="float16") == 1 + 2**-10


def test_extrema_order_zeros_and_keep_nan():
    a, b = np.float32([0.0, -0.0, -np.nan, 1, -2]), np.float32([-0.0, 0.0, 1, np.nan, -1])
    for combine, zero, last in [("maximum", 0.0, -1), ("minimum", -0.0, -2)]:
        expected, both = np.float32([zero, zero, np.nan, np.nan, last]), np.stack([a, b])
        assert_bits(getattr(elementwise, combine)(a, b), expected)
        assert_bits(reduction.fold(both, axes=(0,), combine=combine), expected)
        assert_bits(reduction.scan(both, axis=0, combine=combine)[1], expected)
        assert_bits(indexing.scatter(a, np.arange(5), b, combine=combine), expected)


def test_scatter_applies_duplicates_in_order():
    x, at, rows = np.float32([1, 0]), np.int64([0, 0]), np.float32([2**24, -(2**24)])
    assert_bits(indexing.scatter(x, at, rows, combine="add"), np.float32([0, 0]))
    assert_bits(indexing.scatter(x, at, rows, combine="replace"), np.float32([-(2**24), 0]))


def test_an_index_out_of_range_is_a_bug_and_never_wraps():
    x, before = np.arange(3), (dims.axis_index(0) - 1,)
    assert movement.remap(x, np.array(9), shape=(5,), index=before).tolist() == [9, 0, 1, 2, 9]
    with pytest.raises(InternalError):
        movement.remap(x, shape=(3,), index=before)
    with pytest.raises(InternalError):
        indexing.take(x, np.array(-1), axis=0)
    with pytest.raises(InternalError):
        indexing.scatter(x, np.int64([-1]), x[:1], combine="add")
