"""Integers whose range just fits a narrower type, or just does not.

The compiler picks storage and instructions by bounds that it infers, and one that is off by one
shows only here.
"""

from collections.abc import Callable

import numpy as np

from twinvm.fuzz.generation.networks.network import Network, Tensor
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array

_STEPS: dict[str, tuple[Callable[[Array, int], Array], tuple[int, ...]]] = {
    "bitwise_or": (np.bitwise_or, (1, 2, 4, 8, 16)),
    "bitwise_xor": (np.bitwise_xor, (1, 2, 4, 8, 15, -1)),
    "multiply": (np.multiply, (-1, -1, 2)),
    "add": (np.add, (1, -1, 3)),
    "left_shift": (np.left_shift, (1,)),
    "right_shift": (np.right_shift, (1, 2)),
    "divide": (np.floor_divide, (2,)),
}
_MASKS = (1, 3, 3, 3, 4, 7, 15, 15, 15, 16, 127, 255)


def at_an_edge(net: Network, bits: int) -> int:
    """An end of the signed or unsigned integers of so many `bits`, or a neighbour of one."""
    half = 1 << (bits - 1)
    return net.choice(-half, -half, 0, half - 1, half - 1, 2 * half - 1) + net.choice(0, 0, 1, -1)


def moved_to_an_edge(net: Network, x: Tensor, low: int, high: int, bits: int) -> Tensor:
    """`x` lies from `low` to `high`, and one of those comes to lie at an edge."""
    edge = at_an_edge(net, bits)
    distance = (net.choice(low, high, high) if edge > 0 else low) - edge
    return net.call("subtract", x, net.constant(distance, x.dtype))


def decoded(net: Network, codes: Tensor) -> Tensor:
    """A few bits of each byte, after some cheap arithmetic."""
    wide, mask = net.dtype("int32", "int32", "int16"), net.choice(*_MASKS)
    x, values = net.cast(codes, wide), np.arange(mask + 1) & mask
    x = net.call("bitwise_and", x, net.constant(mask, wide))
    for _ in range(net.choice(0, 0, 1, 1, 2)):
        name = net.operator(wide, *_STEPS)
        function, operands = _STEPS[name]
        operand = net.choice(*operands)
        x, values = net.call(name, x, net.constant(operand, wide)), function(values, operand)
    low, high = int(values.min()), int(values.max())
    bits = next(n for n in (2, 4, 8, 16) if high - low <= 1 << n)
    if net.flag(0.25):  # Wholly to one side of 0, where so few bits would not hold it.
        first = net.choice(1, 1, 2, -2, -3) * (1 << min(bits, 8) - 1)
        return net.call("add", x, net.constant(first - low, wide))
    return moved_to_an_edge(net, x, low, high, min(bits, 8)) if net.flag(0.8) else x


def off_centre(net: Network, x: Tensor) -> Tensor:
    """Narrow integers in int32, less a zero point that no model would have."""
    low, high = int(dtypes.lowest(x.dtype)), int(dtypes.highest(x.dtype))
    return moved_to_an_edge(net, net.cast(x, "int32"), low, high, net.choice(8, 16))
