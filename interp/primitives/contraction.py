"""References for matrix products and convolutions. Many chains advance together, step by step."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from twinvm.interp.deadline import check_deadline
from twinvm.interp.primitives.fused import fma32, fma64
from twinvm.ir.dtypes import Array, is_float

Sizes = tuple[int, ...]
Accumulate = Callable[[Array, Array, Array], None]
"""Does what `_continue_chains` does, in an order of its own."""

_CHAINS_AT_ONCE = 12_000  # Few enough that a step's temporaries stay in the cache.


def matmul(a: Array, b: Array) -> Array:
    shape = (*a.shape[:-1], b.shape[-1])
    batch, rows = math.prod(b.shape[:-2]), math.prod(a.shape[b.ndim - 2 : -1])
    sums = np.zeros((batch, rows, shape[-1]), a.dtype)
    _continue_chains(sums, a.reshape(batch, rows, a.shape[-1]), b.reshape(batch, *b.shape[-2:]))
    return _without_negative_zero(sums.reshape(shape))


def conv(
    x: Array,
    weights: Array,
    *,
    size: Sizes,
    padding: Sizes,
    strides: Sizes,
    dilation: Sizes,
    groups: int,
    accumulate: Accumulate | None = None,
) -> Array:
    def route(axis: int, tap: int) -> tuple[Array, Array]:
        outputs = np.arange(size[axis])
        inputs = outputs * strides[axis] + tap * dilation[axis] - padding[axis]
        return outputs, np.where((inputs >= 0) & (inputs < x.shape[1 + axis]), inputs, -1)

    # Position -1 of each axis is a zero, which stands for all of the padding.
    bordered = np.pad(x, [(0, 0), *[(0, 1)] * len(size), (0, 0)])
    return _convolve(bordered, weights, size, groups, route, accumulate or _continue_chains)


def conv_transpose(
    x: Array,
    weights: Array,
    *,
    size: Sizes,
    padding: Sizes,
    strides: Sizes,
    dilation: Sizes,
    groups: int,
    accumulate: Accumulate | None = None,
) -> Array:
    def route(axis: int, tap: int) -> tuple[Array, Array]:
        inputs = np.arange(x.shape[1 + axis])
        outputs = inputs * strides[axis] + tap * dilation[axis] - padding[axis]
        lands = (outputs >= 0) & (outputs < size[axis])
        return outputs[lands], inputs[lands]

    return _convolve(x, weights, size, groups, route, accumulate or _continue_chains)


def _convolve(
    x: Array,
    weights: Array,
    size: Sizes,
    groups: int,
    route: Callable[[int, int], tuple[Array, Array]],
    accumulate: Accumulate,
) -> Array:
    """`route(axis, tap)` gives the outputs that a tap adds to, and the inputs that they read."""

    def by_group(array: Array) -> Array:
        rows, channels = math.prod(array.shape[:-1]), array.shape[-1]
        return array.reshape(rows, groups, channels // groups).swapaxes(0, 1)

    result = np.zeros((len(x), *size, weights.shape[-1]), x.dtype)
    for taps in np.ndindex(weights.shape[:-2]):
        outputs, inputs = zip(*itertools.starmap(route, enumerate(taps)), strict=True)
        written, read = (slice(None), *np.ix_(*outputs)), (slice(None), *np.ix_(*inputs))
        sums = np.ascontiguousarray(result[written])
        accumulate(by_group(sums), by_group(x[read]), by_group(weights[taps]))
        result[written] = sums
    return _without_negative_zero(result)


def _continue_chains(sums: Array, a: Array, b: Array) -> None:
    """Do `sums[g, i, j] = fma(a[g, i, k], b[g, k, j], sums[g, i, j])` for ascending `k`."""
    if not sums.size:
        return
    fma = fma32 if sums.dtype == np.float32 else fma64
    columns = min(sums.shape[2], _CHAINS_AT_ONCE)
    rows = min(sums.shape[1], _CHAINS_AT_ONCE // columns)
    tile = (_CHAINS_AT_ONCE // (rows * columns), rows, columns)
    for g, i, j in itertools.product(*map(_runs, sums.shape, tile)):
        check_deadline()
        if not is_float(sums):
            sums[g, i, j] += a[g, i] @ b[g, :, j]  # Wrapping sums are the same in any order.
            continue
        running = sums[g, i, j].astype(np.float64)
        lefts = np.moveaxis(a[g, i, None], 3, 0).astype(np.float64, order="C")
        for left, right in zip(lefts, np.moveaxis(b[g, None, :, j], 2, 0), strict=True):
            check_deadline()
            running = fma(left, right.astype(np.float64), running)
        sums[g, i, j] = running


def _runs(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def _without_negative_zero(x: Array) -> Array:
    return np.asarray(x + 0)
