"""Runs an elementwise primitive on a large tensor a piece at a time, so that it can be stopped."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from twinvm.interp.deadline import check_deadline
from twinvm.ir.dtypes import Array

PIECE = 1 << 17
"""Elements. NumPy cannot be interrupted, and takes some milliseconds over the slowest of these."""


def in_pieces(compute: Callable[..., Array], args: Sequence[Array], shape: Sequence[int]) -> Array:
    """Each of `args` is a scalar, or has that shape."""
    axis = next(each for each in range(len(shape)) if math.prod(shape[each + 1 :]) <= PIECE)
    step = PIECE // math.prod(shape[axis + 1 :])
    runs = [slice(start, start + step) for start in range(0, shape[axis], step)]
    result = None
    for before, run in itertools.product(np.ndindex(*shape[:axis]), runs):
        place: tuple[int | slice, ...] = (*before, run)
        check_deadline()
        piece = compute(*(each[place] if each.ndim else each for each in args))
        result = np.empty(shape, piece.dtype) if result is None else result
        result[place] = piece
    assert result is not None
    return result
