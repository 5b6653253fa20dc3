"""`random.bits`, `random.uniform` and `random.split` give JAX's values."""

import jax
import numpy as np
import pytest

import twinvm as tw

KEYS = [
    np.int32(0),
    np.int32(-7),
    np.int8(-1),
    np.uint16(65535),
    np.uint32(3_000_000_000),
    np.int64(-1),
    np.uint64(0x0123456789ABCDEF),
]
SHAPES = [(), (5,), (3, 0), (7, 3, 11)]


@pytest.fixture(autouse=True)
def wide_dtypes():
    with jax.enable_x64(True):
        yield


def ours(name, key, **attributes):
    return tw.interpret(tw.module(tw.op[name](tw.const(key), **attributes)))()


def assert_same(found, expected):
    assert tw.digest(found) == tw.digest(np.asarray(expected))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_bits(dtype):
    for key in KEYS:
        for shape in SHAPES:
            expected = jax.random.bits(jax.random.key(key), shape, dtype)
            assert_same(ours("random.bits", key, shape=shape, dtype=dtype), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0.1, 7.3)])
def test_uniform(dtype, low, high):
    for key in KEYS:
        found = ours("random.uniform", key, shape=(7, 33), dtype=dtype, minval=low, maxval=high)
        assert_same(found, jax.random.uniform(jax.random.key(key), (7, 33), dtype, low, high))


def test_split_keys_go_on_to_give_the_same_values():
    for key in KEYS:
        theirs = jax.random.split(jax.random.key(key), 3)
        for found, expected in zip(ours("random.split", key, num=3), theirs, strict=True):
            assert_same(
                ours("random.bits", found, shape=[4]), jax.random.bits(expected, [4], "uint32")
            )
