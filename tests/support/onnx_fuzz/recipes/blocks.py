"""Weights that are quantised in blocks and packed."""

import numpy as np

from tests.support.onnx_fuzz.recipes.runtime import contributed


@contributed("MatMulNBits")
def product(node):
    depth = node.set("K", node.pick(16, 32, 64, node.between(1, 80)))
    columns, bits = node.set("N", node.between(1, 20)), node.maybe("bits", 2, 4, 8)
    size = node.set("block_size", node.pick(16, 32, 64))
    blocks, is_flat = -(-depth // size), node.chance(0.3)
    node.data([*node.shape(1, 3), depth])
    node.add(node.integers(0, 255, [columns, blocks, size * bits // 8]))
    node.add(node.uniform(-0.1, 0.1, [columns * blocks] if is_flat else [columns, blocks]))
    is_packed = bits == 8 or node.chance(0.7)
    node.dtypes["T3"] = "uint8" if is_packed else node.dtypes["T1"]
    if is_packed:
        zeros = node.integers(0, 255, [columns, -(-blocks * bits // 8)])
    else:
        zeros = node.uniform(0, 2**bits, [columns, blocks])
    node.optional(zeros.ravel() if is_flat else zeros)
    if bits == 4 and node.chance(0.2):
        node.add(node.integers(0, blocks - 1, [blocks * size]))
    else:
        node.skip()
    node.optional_data([columns])


@contributed("GatherBlockQuantized")
def gather(node):
    bits, size = node.maybe("bits", 2, 4, 8), node.set("block_size", node.pick(16, 32))
    outer, length = node.between(1, 5, node.between(1, 2)), 4 * node.between(1, 20)
    blocks = -(-length // size)
    node.set("quantize_axis", node.pick(-1, len(outer)))
    node.add(node.integers(0, 255, [*outer, length * bits // 8]))
    node.add(node.integers(-outer[0] - 1, outer[0], node.shape(0, 2)), "data")
    node.add(node.uniform(-1, 1, [*outer, blocks]))
    node.optional(node.integers(0, 255, [*outer, int(np.ceil(blocks * bits / 8))]))
