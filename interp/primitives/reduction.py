"""References for the primitives that combine elements along axes."""

import math

import numpy as np

from twinvm.interp.primitives.elementwise import combining
from twinvm.ir.dtypes import Array, dtype_of, is_float
from twinvm.ir.primitives.reduction import SUM_BLOCK, SUM_LANES, Combine, identity


def fold(x: Array, *, axes: tuple[int, ...], combine: Combine) -> Array:
    def in_order(ufunc: np.ufunc, start: Array, items: Array) -> Array:
        # `reduce` may reorder, which only the rounding of sums and products would show.
        items = np.concatenate((start, items))
        if is_float(items):
            return np.array(ufunc.accumulate(items)[-1])
        return np.asarray(ufunc.reduce(items, dtype=items.dtype))

    items = _flattened_in_front(x, axes)
    start = np.full((1, *items.shape[1:]), identity(combine, dtype_of(x)), x.dtype)
    return combining(combine, in_order, start, items)


def blocked_sum(x: Array, *, axes: tuple[int, ...]) -> Array:
    items = _flattened_in_front(x, axes)
    count, kept = len(items), items.shape[1:]
    # No lane is ever -0, so filling up with +0 changes nothing.
    block_count = max(math.ceil(count / SUM_BLOCK), 1)
    steps = math.ceil(min(count, SUM_BLOCK) / SUM_LANES)
    padded = np.zeros((block_count * steps * SUM_LANES, *kept), x.dtype)
    padded[:count] = items

    blocks = np.zeros((block_count, SUM_LANES, *kept), x.dtype)
    for step in padded.reshape(block_count, steps, SUM_LANES, *kept).swapaxes(0, 1):
        blocks += step
    while len(blocks) > 1:
        paired = len(blocks) // 2 * 2
        blocks = np.concatenate((blocks[0:paired:2] + blocks[1:paired:2], blocks[paired:]))
    lanes = blocks[0]
    while half := len(lanes) // 2:
        lanes = lanes[:half] + lanes[half:]
    return np.asarray(lanes[0])


def scan(x: Array, *, axis: int, combine: Combine) -> Array:
    return combining(combine, lambda ufunc, x: ufunc.accumulate(x, axis, x.dtype), x)


def _flattened_in_front(x: Array, axes: tuple[int, ...]) -> Array:
    moved = np.moveaxis(x, axes, range(len(axes)))
    return moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])
