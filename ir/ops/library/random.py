"""Random numbers are pure: the same key gives the same values. A key is any integer scalar.

Give each draw a key of its own, from `random.split`. The generator is Threefry 2x32, counting
elements in row-major order. `random.bits`, `random.uniform` and `random.split` give what JAX does
for `jax.random.key(key)`.
"""

import math
from typing import TypeAlias

from twinvm.base.errors import BoundsError
from twinvm.ir import dtypes
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import FLOAT, FLOAT_FORMATS, INTEGER, UNSIGNED, DType
from twinvm.ir.ops.checks import check, measure, normal_axis, refuse, require_dtype, require_rank
from twinvm.ir.ops.library.elementary.logarithm import log
from twinvm.ir.ops.library.elementary.trigonometric import cos
from twinvm.ir.ops.library.floats import at_least
from twinvm.ir.ops.library.indexing import pick
from twinvm.ir.ops.library.reductions import argmax, widened
from twinvm.ir.ops.narrowing import as_positions
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import (
    MAX_ELEMENTS,
    as_int64,
    flat_index,
    inserted,
    replaced,
    require_sizes,
    row,
    stretched,
)
from twinvm.ir.ops.tensor import Tensor, constant, emit, fma, iota, same_dtype
from twinvm.ir.primitives import elementwise, indexing

Pair: TypeAlias = tuple[Tensor, Tensor]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_MAX_KEYS = 1024


def _halves(x: Tensor) -> Pair:
    return (x >> 32).cast("uint32"), x.cast("uint32")


def _joined(high: Tensor, low: Tensor) -> Tensor:
    return high.cast("uint64") << 32 | low.cast("uint64")


def _threefry(key: Tensor, counters: Tensor) -> Pair:
    """Two uint32 words for each counter, by the 20 rounds of Salmon and others (2011)."""
    require_rank(key, 0, "a key")
    # As in JAX, a key of 32 bits or fewer has a high word of 0, even if it is negative.
    unsigned = key if dtypes.bits(key.dtype) == 64 else key.cast("uint32")
    first, second = _halves(unsigned.cast("uint64"))
    schedule = (first, second, first ^ second ^ _KEY_PARITY)
    high, low = _halves(counters)
    x, y = high + first, low + second
    for turn in range(1, 6):
        for rotation in _ROTATIONS[(turn - 1) % 2]:
            x += y
            y = (y << rotation | y >> (32 - rotation)) ^ x
        x, y = x + schedule[turn % 3], y + (schedule[(turn + 1) % 3] + turn)
    return x, y


def _counters(shape: Shape) -> Tensor:
    require_sizes(shape)
    return iota(shape, lambda *position: flat_index(position, shape))


def _two_words(key: Tensor, shape: Shape, *, wide: bool) -> Pair:
    """Two independent words for each element: uint64 if `wide`, and otherwise uint32."""
    counters = _counters(shape)
    if not wide:
        return _threefry(key, counters)
    return _joined(*_threefry(key, 2 * counters)), _joined(*_threefry(key, 2 * counters + 1))


def _require_result(dtype: DType, allowed: tuple[DType, ...]) -> None:
    if dtype not in allowed:
        refuse(f"cannot give {dtype}", f"it gives {', '.join(allowed)}")


@operator("random.bits", INTEGER)
def bits(key: Tensor, *, shape: tuple[Dim, ...] = (), dtype: DTypeName = "uint32") -> Tensor:
    """Unsigned integers, with every value equally likely."""
    _require_result(dtype, UNSIGNED)
    high, low = _threefry(key, _counters(shape))
    return _joined(high, low) if dtype == "uint64" else (high ^ low).cast(dtype)


@operator("random.split", INTEGER)
def split(key: Tensor, *, num: int = 2) -> tuple[Tensor, ...]:
    """A tuple of `num` new uint64 keys. `random.bits` in uint64 gives the same keys as a tensor."""
    if not 1 <= num <= _MAX_KEYS:
        advice = 'for a vector of keys, write `random.bits(%key, shape=[n], dtype="uint64")`'
        refuse(f"gives from 1 to {_MAX_KEYS} keys, found {num}", advice)
    keys = bits(key, shape=(num,), dtype="uint64")
    return tuple(row(keys, k) for k in range(num))


@operator("random.uniform", INTEGER)
def uniform(
    key: Tensor,
    *,
    shape: tuple[Dim, ...] = (),
    dtype: DTypeName = "float32",
    minval: float = 0.0,
    maxval: float = 1.0,
) -> Tensor:
    """Floats from 0 up to but not including 1, stretched to run from `minval` to `maxval`.

    The stretch can round up to `maxval`. As in JAX on a CPU, it is one fused multiply-add in
    float32 and float64, and narrower floats round at each step.
    """
    _require_result(dtype, FLOAT)
    format_ = FLOAT_FORMATS[dtype]
    if not minval <= maxval or max(-minval, maxval, maxval - minval) > format_.largest:
        refuse(f"needs a range that ascends and that {dtype} can span, found {minval} to {maxval}")
    width = format_.bits if format_.fraction_bits >= 8 else 8
    fraction = bits(key, shape=shape, dtype=f"uint{width}") >> (width - format_.fraction_bits)
    unit = fraction.cast(format_.computed_in) * format_.epsilon
    if (minval, maxval) == (0, 1):
        return unit.cast(dtype)
    low, high = (constant(each, dtype).cast(unit.dtype) for each in (minval, maxval))
    if dtype == unit.dtype:
        return fma(unit, high - low, low)
    return (widened((unit * widened((high - low).cast(dtype))).cast(dtype)) + low).cast(dtype)


@operator("random.normal", INTEGER)
def normal(key: Tensor, *, shape: tuple[Dim, ...] = (), dtype: DTypeName = "float32") -> Tensor:
    """Floats with mean 0 and variance 1, by the Box-Muller transform."""
    _require_result(dtype, FLOAT)
    real = dtypes.computed_in(dtype)
    step = 2.0 ** -dtypes.bits(real)
    far, around = _two_words(key, shape, wide=real == "float64")
    radius = emit(elementwise.sqrt, -2 * log((far.cast(real) + 0.5) * step))
    return (radius * cos(around.cast(real) * (math.pi * step))).cast(dtype)


def _high_product(a: Tensor, b: Tensor) -> Tensor:
    """The upper half of the double-width product of unsigned integers."""
    half = dtypes.bits(a.dtype) // 2
    mask = (1 << half) - 1
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    other = (a & mask) * (b >> half) + (middle & mask)
    return (a >> half) * (b >> half) + (middle >> half) + (other >> half)


@operator("random.randint", INTEGER)
def randint(key: Tensor, low: Tensor, high: Tensor, *, shape: tuple[Dim, ...] = ()) -> Tensor:
    """Integers from the scalar `low` up to but not including `high`, in the dtype of those.

    A range with nothing in it is a `BoundsError`.
    """
    for bound in same_dtype(low, high):
        require_dtype(bound, INTEGER, "bounds")
        require_rank(bound, 0, "bounds")
    upper, lower = _two_words(key, shape, wide=dtypes.bits(low.dtype) == 64)
    check(low < high, BoundsError, "has nothing to choose from ", low, " up to ", high)
    span = high.cast(upper.dtype) - low.cast(upper.dtype)
    # The two words are one fraction, twice as wide as the span, so that no bias can be seen.
    rest = upper * span
    carry = rest + _high_product(lower, span) < rest
    return low + (_high_product(upper, span) + carry.cast(span.dtype)).cast(low.dtype)


@operator("random.categorical", INTEGER, widens=True)
def categorical(
    key: Tensor, logits: Tensor, *, axis: int = -1, shape: tuple[Dim, ...] | None = None
) -> Tensor:
    """An int32 position along `axis`, with the chances that `nn.softmax(logits)` gives.

    There is one for each row of `logits`. With `shape`, the rows are first broadcast to it.
    """
    require_dtype(logits, FLOAT, "logits")
    axis = normal_axis(axis, logits.rank)
    rows = logits.transpose((*replaced(range(logits.rank), axis), axis))
    whole = rows.shape if shape is None else (*shape, rows.shape[-1])
    unit = uniform(key, shape=whole, dtype=logits.dtype)
    gumbel = -log(-log(at_least(unit, FLOAT_FORMATS[unit.dtype].smallest_normal)))
    return argmax(stretched(rows, whole) + gumbel, axis=(-1,))


@operator("random.permutation", INTEGER, reads_literals=True)
def permutation(key: Tensor, x: Tensor, *, axis: int = 0) -> Tensor:
    """`x` shuffled along `axis`. An integer scalar `n` stands for the numbers from 0 to `n - 1`."""
    if not x.rank:
        count = _count(x)
        return as_positions(_shuffled(key, count), x.dtype, count - 1)
    axis = normal_axis(axis, x.rank)
    rows = x.transpose((axis, *replaced(range(x.rank), axis)))
    shuffled = pick(rows, [_shuffled(key, x.shape[axis])])
    return shuffled.transpose(inserted(range(1, x.rank), axis, 0))


def _count(n: Tensor) -> Dim:
    wide = as_int64(n, "a count")
    if n.literal is not None and 0 <= int(n.literal) <= MAX_ELEMENTS:
        return int(n.literal)
    return measure(wide)


def _shuffled(key: Tensor, count: Dim) -> Tensor:
    return emit(indexing.argsort, bits(key, shape=(count,), dtype="uint64"))
