"""The few int8 weights that could overflow a sum of 16 bits, and so are multiplied apart.

A lane of `pmaddubsw` takes two of a step's four links. Added over a bunch of steps, those products
fit in 16 bits if the lane's weights of each sign come to no more than `BYTE_HEADROOM`.
"""

import numpy as np

from twinvm.ir.dtypes import Array
from twinvm.vm.kernels.group import BYTE_HEADROOM

_DEPTH, _PAIR = 4, 2


def outliers_in(matrices: Array, bunch: int) -> tuple[Array, Array, Array]:
    """The batch, link and column of the largest weights in each lane that might overflow."""
    count, links, columns = matrices.shape
    weights = np.zeros((count, links + -links % (bunch * _DEPTH), columns), np.int8)
    weights[:, :links] = matrices
    by_lane = weights.reshape(count, -1, bunch, _DEPTH // _PAIR, _PAIR, columns)
    gain, total = (x.sum(axis=(2, 4), dtype=np.int16) for x in (np.maximum(by_lane, 0), by_lane))
    crowded = np.flatnonzero(np.maximum(gain, gain - total) > BYTE_HEADROOM)
    batch, number, lane, column = (x[:, None] for x in np.unravel_index(crowded, gain.shape))

    step, place = np.divmod(np.arange(bunch * _PAIR), _PAIR)
    link = (number * bunch + step) * _DEPTH + lane * _PAIR + place
    sizes = abs(weights[batch, link, column].astype(np.int16))
    link = np.take_along_axis(link, sizes.argsort(axis=1, kind="stable"), axis=1)
    rising = weights[batch, link, column]
    sums = np.where(rising > 0, np.maximum(rising, 0).cumsum(1), -np.minimum(rising, 0).cumsum(1))
    lanes, ranks = np.nonzero(sums > BYTE_HEADROOM)
    return batch[lanes, 0], link[lanes, ranks], column[lanes, 0]
