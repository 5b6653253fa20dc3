"""Matrix products and convolutions.

Each result is one chain `acc = fma(a, b, acc)` from +0, and a result of -0 becomes +0. Integers
wrap. Convolutions are channels-last: `x` is (batch, *space, channels), `weights` is (*window,
channels per group, outputs), and the chain runs over window positions in row-major order with the
group's channels innermost. `size` is the result's spatial shape and `padding` what precedes `x`.
"""

from twinvm.ir.dims import Shape
from twinvm.ir.primitives.elementwise import NUMBER
from twinvm.ir.primitives.primitive import Primitive, expect, primitive
from twinvm.ir.types import TensorType


@primitive
def matmul(a: TensorType, b: TensorType) -> TensorType:
    """(*batch, m, k) times (*batch, k, n), or times one (k, n) for the whole batch."""
    fits = a.rank >= 2 and b.shape[:-1] in ((*a.shape[:-2], a.shape[-1]), a.shape[-1:])
    expect(fits and a.dtype == b.dtype and a.dtype in NUMBER, a, b)
    return TensorType((*a.shape[:-1], b.shape[-1]), a.dtype)


def _convolution(
    x: TensorType,
    weights: TensorType,
    *,
    size: Shape,
    padding: Shape,
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
) -> TensorType:
    ranks = {x.rank - 2, weights.rank - 2, *map(len, (size, padding, strides, dilation))}
    expect(len(ranks) == 1 and x.dtype == weights.dtype and x.dtype in NUMBER, x, weights)
    return TensorType((x.shape[0], *size, weights.shape[-1]), x.dtype)


# Tap k of position o reads `x[o * stride + k * dilation - padding]`, which is 0 outside `x`.
conv = Primitive("conv", _convolution)
# Tap k of position o reads `x[(o + padding - k * dilation) / stride]`, and is left out of the chain
# unless that is a whole position inside `x`.
conv_transpose = Primitive("conv_transpose", _convolution)

CONTRACTIONS = (matmul, conv, conv_transpose)
