"""Weights that are stored narrow: as small floats, as bytes with scales, or packed in blocks."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from twinvm.fuzz.generation.networks.network import Network, Tensor
from twinvm.fuzz.generation.networks.ranges import decoded
from twinvm.fuzz.operators.cases import Sizes
from twinvm.fuzz.operators.values import random_integers
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array

Store: TypeAlias = Callable[[Array], Tensor]


def narrow_weights(net: Network, shape: Sizes, deviation: float, store: Store) -> Tensor:
    """Floats of some dtype, with about that `deviation`."""
    kinds = (_small_floats, _in_blocks, coded_weights, *[_scaled, packed_weights] * 2)
    return net.choice(*kinds)(net, shape, deviation, store)


def _small_floats(net: Network, shape: Sizes, deviation: float, store: Store) -> Tensor:
    dtype = net.dtype(*dtypes.NARROW)
    if dtypes.bits(dtype) > 8 and net.flag(0.8):
        return store(net.random(shape, dtype, deviation))
    wide = net.cast(store(net.random(shape, dtype)), "float32")
    return net.call("multiply", wide, net.constant(deviation, "float32"))


def _scaled(net: Network, shape: Sizes, deviation: float, store: Store) -> Tensor:
    codes, axis = store(net.random(shape, net.dtype("int8", "uint8"))), _axis(net, shape)
    channels = net.choice((), (shape[axis],), (shape[axis],))
    scales = net.random(channels, "float32", deviation / 74)
    # One channel may overflow as it is widened.
    scale = net.constant(net.planted(scales, 1e37) if net.flag(0.2) and channels else scales)
    middle = 128 * (codes.dtype == "uint8")
    spread = net.choice(0, 1)
    points = random_integers(net.values, net.choice((), channels), middle - spread, middle + spread)
    zero_point = net.constant(points, "int32")
    real = net.call("qnn.dequantize", codes, scale, zero_point, axis=axis)
    return _adjusted(net, real)


def _in_blocks(net: Network, shape: Sizes, deviation: float, store: Store) -> Tensor:
    """A scale for each block along one axis, which some of the other axes share."""
    axis, block = net.choice(1, _axis(net, shape)), net.choice(2, 3, 4, 8, 16, 32, 256, 256)
    counts = [size if net.flag(0.4) else 1 for size in shape]
    counts[axis] = -(-shape[axis] // block)
    scales = net.constant(net.random(counts, "float32", deviation / 74))
    scales = net.call("repeat", scales, repeats=block, axis=axis)
    scales = net.call("strided_slice", scales, begin=[0], end=[shape[axis]], axes=[axis])
    codes = net.cast(store(net.random(shape, "int8")), "float32")
    return _adjusted(net, net.call("multiply", codes, scales))


def coded_weights(net: Network, shape: Sizes, deviation: float, store: Store) -> Tensor:
    integers = decoded(net, store(net.random(shape, net.dtype("int8", "uint8", "uint8"))))
    axis = _axis(net, shape)
    channels = net.choice((), (shape[axis], *[1] * len(shape[axis + 1 :])))
    scale = net.random(channels, "float32", deviation / 16)
    return _adjusted(net, net.call("multiply", net.cast(integers, "float32"), net.constant(scale)))


def packed_weights(
    net: Network, shape: Sizes, deviation: float, store: Store, is_usual: bool = False
) -> Tensor:
    """The usual ones are in long blocks along their last axis, and centred on a scalar."""
    axis = len(shape) - 1 if is_usual else _axis(net, shape)
    bits, signed = net.choice(2, 4, 4, 4, 4 if is_usual else 8), net.flag(0.3)
    order = [*(each for each in range(len(shape)) if each != axis), axis]
    *outer, length = (shape[each] for each in order)
    count, block_size = (
        -(-length * bits // 8),
        net.choice(16, 32, 32, 128, *(() if is_usual else (6, 6, 1))),
    )
    blocks = (*outer, -(-count * 8 // bits // block_size))
    dtype, middle = net.dtype(*["float32"] * 3, *dtypes.NARROW), 0 if signed else 1 << (bits - 1)
    is_tiny = net.flag(0.1) and dtype == "float32"  # So that a rescaled scale would underflow.
    points = random_integers(net.values, net.choice((), (), blocks), middle - 1, middle)
    zero_point = net.constant(points, net.choice("int32", "int32", dtype))
    real = net.call(
        "qnn.dequantize_packed",
        store(net.random((*outer, count), "uint8")),
        store(net.random(blocks, dtype, deviation * 3 / 2**bits * (2.0**-115 if is_tiny else 1))),
        net.constant(middle, "int32") if is_usual else zero_point,
        bits=bits,
        signed=signed,
        block_size=block_size,
    )
    if real.shape[-1] != length:
        real = net.call("strided_slice", real, begin=[0], end=[length], axes=[len(outer)])
    return net.call("transpose", real, axes=np.argsort(order).tolist())


def _adjusted(net: Network, real: Tensor) -> Tensor:
    """Often by a step or two more, which may or may not be those that packing can take ahead."""
    steps = ("divide", 3), ("multiply", 0.7), ("add", 0.01), ("subtract", 0.01)
    for _ in range(net.choice(0, 0, 0, 0, 1, 1, 2)):
        name, amount = net.choice(*steps)
        real = net.call(name, real, net.constant(amount, real.dtype))
    return real


def _axis(net: Network, shape: Sizes) -> int:
    """One of the first two, where a filter has its channels, or of the last two."""
    return net.choice(0, 0, 1, len(shape) - 2, len(shape) - 1)
