"""Seeded tensor values that mix ordinary numbers with edge cases.

They come from `random.Random`'s bytes by exact arithmetic, so a seed gives the same values with
every NumPy and on every machine. The recorded digests' inputs are made so, and a test
holds them fixed: give new kinds of values through new options.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from random import Random

import numpy as np

from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType, is_float
from twinvm.ir.rounding import converted

Range = tuple[float, float]

_EDGE_SHARES = (1 / 16, 1 / 4, 1 / 2)
_MODERATE_RANGE = (2.0**-30, 2.0**30)


class Edges(IntEnum):
    """Which edge cases may appear. Each level includes those before it."""

    NONE = 0
    MILD = 1
    """Both zeros, 1 and -1, and every integer, the extremes included."""
    NONFINITE = 2
    """NaN and the infinities."""
    ALL = 3
    """Subnormals, the largest floats, and random bit patterns."""


def random_values(
    rng: Random,
    shape: Sequence[int],
    dtype: DType,
    edges: Edges = Edges.ALL,
    usual: Range | None = None,
) -> Array:
    """A tensor whose ordinary elements lie in the inclusive range `usual`."""
    count = math.prod(shape)
    if dtype == "bool":
        return (_fractions(rng, count) < rng.choice((0.1, 0.5, 0.5, 0.9))).reshape(shape)
    values = _ordinary(rng, count, dtype, usual)
    if edges:
        # In a large tensor edge cases are rare, or every sum over it would be NaN.
        share = min(rng.choice(_EDGE_SHARES), 16 / max(count, 1))
        values = np.where(
            _fractions(rng, count) < share, _edge_cases(rng, count, dtype, edges), values
        )
    return values.reshape(shape)


def random_integers(rng: Random, shape: Sequence[int], low: int, high: int) -> Array:
    """int64 values from `low` to `high` inclusive."""
    offsets = _words(rng, math.prod(shape)) % np.uint64(high - low + 1)
    return np.asarray(offsets.astype("int64") + low).reshape(shape)


def edges_in(values: Array) -> Edges:
    """The lowest level from `MILD` up that covers `values`."""
    if not is_float(values):
        return Edges.MILD
    finite = np.isfinite(values)
    sizes = np.abs(values[finite & (values != 0)].astype("float64"))
    if np.any((sizes < _MODERATE_RANGE[0]) | (sizes > _MODERATE_RANGE[1])):
        return Edges.ALL
    return Edges.MILD if finite.all() else Edges.NONFINITE


def _words(rng: Random, count: int) -> Array:
    return np.frombuffer(rng.randbytes(8 * count), "<u8")


def _fractions(rng: Random, count: int) -> Array:
    return np.asarray((_words(rng, count) >> np.uint64(11)) * 2.0**-53)


def _ordinary(rng: Random, count: int, dtype: DType, usual: Range | None) -> Array:
    if dtype not in dtypes.FLOAT:
        low, high = usual or (-9, 9)
        least = math.ceil(max(low, dtypes.lowest(dtype)))
        most = max(least, math.floor(min(high, dtypes.highest(dtype))))
        return random_integers(rng, [count], least, most).astype(dtype)
    low, high = usual or (-4, 4)
    values = low + (high - low) * _fractions(rng, count)
    # Halves give ties to round and equal elements to compare.
    halves = np.rint(values * 2) / 2
    is_half = (_fractions(rng, count) < 0.25) & (low <= halves) & (halves <= high)
    return converted(np.where(is_half, halves, values), dtype)


def _edge_cases(rng: Random, count: int, dtype: DType, edges: Edges) -> Array:
    if dtype in dtypes.FLOAT:
        limits = dtypes.FLOAT_FORMATS[dtype]
        sizes = [0.0, 1.0]
        if edges >= Edges.NONFINITE:
            sizes += [math.inf, math.nan]
        if edges == Edges.ALL:
            sizes += [limits.largest, limits.smallest_normal]
            sizes += [limits.smallest_normal * limits.epsilon, limits.epsilon, 2 / limits.epsilon]
        table = np.array([*sizes, *(-size for size in sizes)], dtype)
    else:
        low, high, width = int(dtypes.lowest(dtype)), int(dtypes.highest(dtype)), dtypes.bits(dtype)
        table = np.array([low, low + 1, max(low, -1), 0, 1, width, high - 1, high], dtype)
    chosen: Array = table[random_integers(rng, [count], 0, len(table) - 1)]
    if dtype in dtypes.FLOAT and edges < Edges.ALL:
        return chosen
    patterns = _words(rng, count).astype(f"uint{dtypes.bits(dtype)}").view(dtype)
    return np.where(_fractions(rng, count) < 0.25, patterns, chosen)
