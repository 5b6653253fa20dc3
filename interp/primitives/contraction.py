"""References for matrix products and convolutions. Many chains advance together, step by step."""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from twinvm.interp.deadline import check_deadline
from twinvm.interp.primitives.fused import fma32, fma64, rounds_twice
from twinvm.ir.dtypes import Array

Sizes = tuple[int, ...]
Accumulate = Callable[[Array, Array, Array], None]
"""Does what `_continue_chains` does, in an order of its own."""

# Enough to hide the cost of calling NumPy, and few enough to stay in the cache.
_CHAINS_AT_ONCE, _LINKS_AT_ONCE = 12_288, 98_304
_LEAST_ROWS = 16  # They share the cost of widening the right operand.
_WHOLE_IN_FLOAT64 = 2**53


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
    if sums.shape[1] > sums.shape[2]:  # NumPy is quickest when the last axis is long.
        sums, a, b = sums.mT, b.mT, a.mT
    columns = min(sums.shape[2], max(_CHAINS_AT_ONCE // min(sums.shape[1], _LEAST_ROWS), 1))
    rows = min(sums.shape[1], _CHAINS_AT_ONCE // columns)
    tile = (_CHAINS_AT_ONCE // (rows * columns), rows, columns)
    of_floats = {np.float32: _add_float32_products, np.float64: _add_float64_products}
    add_products = of_floats.get(sums.dtype.type, _add_integer_products)
    for g, i, j in itertools.product(*map(_runs, sums.shape, tile)):
        check_deadline()
        add_products(sums[g, i, j], a[g, i], b[g, :, j])


def _add_float32_products(sums: Array, a: Array, b: Array) -> None:
    """Rounds each sum to float64 and then to float32, and looks afterwards whether that did harm.

    It seldom does, and those few links are then taken again with care.
    """
    stride = max(min(_LINKS_AT_ONCE // sums.size, a.shape[2]), 1)
    # Fresh arrays of this size would cost as much as the arithmetic.
    scratch, rounded = np.empty((3, stride, *sums.shape)), np.array(sums, order="C")
    for links in _runs(a.shape[2], stride):
        check_deadline()
        lefts, rights = _by_link(a[:, :, links], b[:, links])
        products, addends, totals = scratch[:, : len(lefts)]
        np.einsum("kgi,kgj->kgij", lefts, rights, out=products)
        # Ties between subnormals lie at other bits. Rounding one is an underflow, which finds them.
        with suppress(FloatingPointError), np.errstate(under="raise"):
            for product, addend, total in zip(products, addends, totals, strict=True):
                addend[...] = rounded
                rounded[...] = np.add(product, addend, out=total)
            if not rounds_twice(products, addends, totals):
                continue
        rounded[...] = _link_by_link(fma32, addends[0], lefts, rights)
    sums[...] = rounded


def _add_float64_products(sums: Array, a: Array, b: Array) -> None:
    for links in _runs(a.shape[2], _LINKS_AT_ONCE // sums.size):
        sums[...] = _link_by_link(fma64, sums, *_by_link(a[:, :, links], b[:, links]))


def _by_link(a: Array, b: Array) -> tuple[Array, Array]:
    """Both in float64, with the axis of the chains first."""
    lefts, rights = a.transpose(2, 0, 1), b.transpose(1, 0, 2)
    return lefts.astype(np.float64, order="C"), rights.astype(np.float64, order="C")


def _link_by_link(fma: Callable[..., Array], sums: Array, lefts: Array, rights: Array) -> Array:
    for left, right in zip(lefts, rights, strict=True):
        check_deadline()
        sums = fma(left[:, :, None], right[:, None, :], sums)
    return sums


def _add_integer_products(sums: Array, a: Array, b: Array) -> None:
    """Wrapping sums are the same in any order, and so are float sums that never round."""

    def magnitude(x: Array) -> int:
        return max(int(x.max(initial=0)), -int(x.min(initial=0)))

    if magnitude(a) * magnitude(b) * a.shape[-1] <= _WHOLE_IN_FLOAT64:
        exact = a.astype(np.float64) @ b.astype(np.float64)  # Only floats have a fast `@`.
        sums += exact.astype(np.int64).astype(sums.dtype)
    else:
        sums += a @ b


def _runs(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def _without_negative_zero(x: Array) -> Array:
    return np.asarray(x + 0)
