"""Runs an elementwise primitive on a large tensor a piece at a time, so that it can be stopped."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from twinvm.interp.deadline import check_deadline
from twinvm.ir.dtypes import Array

PIECE = 1 << 17
"""Elements. NumPy cannot be interrupted, and takes some milliseconds over the slowest of these."""


def cuts(shape: Sequence[int], most: int) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cut a tensor into pieces of at most `most` elements."""
    if math.prod(shape) <= most:
        yield ()
        return
    axis = next(each for each in range(len(shape)) if math.prod(shape[each + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


def in_pieces(compute: Callable[..., Array], args: Sequence[Array], shape: Sequence[int]) -> Array:
    """Each of `args` is a scalar, or has that shape."""
    result = None
    for place in cuts(shape, PIECE):
        check_deadline()
        piece = compute(*(each[place] if each.ndim else each for each in args))
        result = np.empty(shape, piece.dtype) if result is None else result
        result[place] = piece
    assert result is not None
    return result
