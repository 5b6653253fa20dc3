"""Recipes and formulas for random numbers."""

import math
from fractions import Fraction

import numpy as np

from twinvm.base.errors import BoundsError, ShapeError
from twinvm.fuzz.operators.cases import Case, Draw, Size, Sizes
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir import dtypes
from twinvm.ir.dtypes import FLOAT_FORMATS, Array, dtype_of

_WORD = (1 << 32) - 1
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def _blocks(key: Array, count: int) -> Array:
    """The first `count` outputs of Threefry 2x32, each as one uint64."""
    seed = int(key) % (1 << max(32, 8 * key.itemsize))
    keys = [seed >> 32, seed & _WORD]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    high, low = np.divmod(np.arange(count, dtype="uint64"), 1 << 32)
    for round_ in range(21):
        if round_ % 4 == 0:
            turn = round_ // 4
            high, low = (high + keys[turn % 3]) & _WORD, (low + keys[(turn + 1) % 3] + turn) & _WORD
        if round_ < 20:
            high = (high + low) & _WORD
            spread = low << _ROTATIONS[round_ % 8]
            low = (spread & _WORD | spread >> 32) ^ high
    return np.asarray(high << 32 | low)


def _word_pairs(key: Array, shape: Sizes, width: int) -> tuple[Array, Array]:
    count = math.prod(shape)
    if width == 64:
        blocks = _blocks(key, 2 * count)
        return blocks[::2], blocks[1::2]
    blocks = _blocks(key, count)
    return blocks >> 32, blocks & _WORD


@recipe("random.bits")
def bits_call(draw: Draw) -> Case:
    return draw.call(draw.data(0, 0), shape=draw.shape(), dtype=draw.choice(*dtypes.UNSIGNED))


@formula("random.bits")
def bits(key: Array, *, shape: Sizes, dtype: str) -> Array:
    blocks = _blocks(key, math.prod(shape))
    return (blocks if dtype == "uint64" else blocks ^ blocks >> 32).astype(dtype).reshape(shape)


recipe("random.split")(lambda draw: draw.call(draw.data(0, 0), num=draw.integer(1, 4)))
formula("random.split")(lambda key, num: tuple(_blocks(key, num)))


@recipe("random.uniform")
def uniform_call(draw: Draw) -> Case:
    key, dtype = draw.data(0, 0), draw.choice(*dtypes.FLOAT)
    low, high = draw.choice((0, 1), (0, 1), (-1, 1), (0.25, 3), (2, 2))
    return draw.call(key, shape=draw.shape(), dtype=dtype, minval=low, maxval=high)


@formula("random.uniform")
def uniform(key: Array, *, shape: Sizes, dtype: str, minval: float = 0, maxval: float = 1) -> Array:
    kept = FLOAT_FORMATS[dtype].fraction_bits
    width = dtypes.bits(dtype) if kept >= 8 else 8
    units = (bits(key, shape=shape, dtype=f"uint{width}") >> (width - kept)) / 2**kept
    low, high = np.array([minval, maxval], dtype)
    start, span = Fraction(float(low)), Fraction(float(high - low))
    if dtype in dtypes.NARROW or (minval, maxval) == (0, 1):
        return np.asarray(units.astype(dtype) * (high - low) + low)
    exact = [float(start + span * Fraction(unit)) for unit in np.ravel(units).tolist()]
    return np.reshape(exact, shape)


@recipe("random.normal")
def normal_call(draw: Draw) -> Case:
    return draw.call(draw.data(0, 0), shape=draw.shape(), dtype=draw.choice(*dtypes.FLOAT))


@formula("random.normal", ulps=4, scale=4)
def normal(key: Array, *, shape: Sizes, dtype: str) -> Array:
    real = dtypes.computed_in(dtype)
    far, around = _word_pairs(key, shape, dtypes.bits(real))
    units = (far.astype(real) + 0.5).astype("float64") / 2.0 ** dtypes.bits(real)
    angles = np.pi * around / 2.0 ** dtypes.bits(real)
    return np.reshape(np.sqrt(-2 * np.log(units)) * np.cos(angles), shape)


@recipe("random.randint")
def randint_call(draw: Draw) -> Case:
    key, dtype = draw.data(0, 0), draw.choice(*dtypes.INTEGER)
    least, most = int(dtypes.lowest(dtype)), int(dtypes.highest(dtype))
    low = draw.choice(0, least, draw.integer(least, most - 1))
    high = draw.choice(most, min(low + 6, most), draw.integer(low + 1, most))
    if draw.should_fail(BoundsError):
        high = low
    return draw.call(key, draw.fixed(low, dtype), draw.fixed(high, dtype), shape=draw.shape())


@formula("random.randint")
def randint(key: Array, low: Array, high: Array, *, shape: Sizes) -> Array:
    width, span = max(32, 8 * low.itemsize), int(high) - int(low)
    pairs = zip(*(each.tolist() for each in _word_pairs(key, shape, width)), strict=True)
    values = [int(low) + ((upper << width | lower) * span >> 2 * width) for upper, lower in pairs]
    return np.array(values, low.dtype).reshape(shape)


@recipe("random.categorical")
def _categorical_call(draw: Draw) -> Case:
    key, sizes = draw.data(0, 0), list(draw.shape(1, 3))
    axis = draw.axis(len(sizes))
    sizes[axis] = max(sizes[axis], 1)
    logits = draw.tensor(sizes, draw.choice(*dtypes.FLOAT), usual=(-3, 3))
    del sizes[axis]
    shape = (2, *sizes) if draw.size != Size.LARGE and draw.flag(0.3) else None
    return draw.call(key, logits, axis=axis, shape=shape)


@formula("random.categorical", edges=Edges.MILD, widens=False)
def _categorical(key: Array, logits: Array, *, axis: int, shape: Sizes | None) -> Array:
    format_ = FLOAT_FORMATS[dtypes.computed_in(dtype_of(logits))]
    rows = np.moveaxis(logits, axis, -1).astype("float64")
    whole = rows.shape if shape is None else (*shape, rows.shape[-1])
    units = np.maximum(uniform(key, shape=whole, dtype=format_.name), format_.smallest_normal)
    scores = rows - np.log(-np.log(units))
    best = scores.max(-1, keepdims=True)
    contenders = scores >= best - 16 * format_.epsilon * (abs(best) + 16)
    return np.ma.masked_where(contenders.sum(-1) != 1, scores.argmax(-1).astype("int32"))


@recipe("random.permutation")
def _permutation_call(draw: Draw) -> Case:
    key = draw.data(0, 0)
    if draw.should_fail(ShapeError):
        return draw.call(key, draw.fixed(-1, "int32"))
    if draw.flag(0.3):
        return draw.call(key, draw.fixed(draw.extent(), draw.choice(*dtypes.INTEGER)))
    x = draw.tensor(draw.shape(1), draw.choice(*dtypes.ALL))
    return draw.call(key, x, axis=draw.axis(x.rank))


@formula("random.permutation", widens=False)
def _permutation(key: Array, x: Array, *, axis: int) -> Array:
    items = x if x.ndim else np.arange(int(x), dtype=x.dtype)
    return np.take(items, np.argsort(_blocks(key, items.shape[axis]), stable=True), axis)
