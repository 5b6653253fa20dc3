"""Compiling never writes out the repeats of a broadcast."""

import tracemalloc

import numpy as np
import pytest
from engines import EVERY_LEVEL, run_everywhere

import twinvm as tw

PRODUCTS = {
    "fill": ("(1, N), float32", "matmul(%x, ones(shape=[N, N]))"),
    "many rows": ("(9, N), float32", "matmul(%x, full(2f, shape=[N, N]))"),
    "on the left": ("(N, 1), float32", "matmul(ones(shape=[N, N]), %x)"),
    "batch": ("(N, N, 1, 2), float32", "matmul(%x, broadcast_to(%pair, shape=[N, N, 2, 2]))"),
    "integers": (
        "(2, N), int8",
        'nn.dense(%x, ones(shape=[N, N], dtype="int8"), out_dtype="int32")',
    ),
    "convolution": ("(1, N, 3, 3), float32", "nn.conv2d(%x, ones(shape=[N, N, 3, 3]))"),
    "scaled": ("(1, N), float32", "matmul(%x, transpose(ones(shape=[N, N]) * 3f))"),
}


def program(case, size):
    type_, body = PRODUCTS[case]
    text = f"""def @main(%x: Tensor[{type_}]) {{
      let %pair = reshape(stack((1f, 2f, 3f, 4f), axis=0), newshape=[2, 2]);
      {body}
    }}"""
    return tw.parse(text.replace("N", str(size)))


@pytest.mark.parametrize("case", PRODUCTS)
def test_memory_to_compile_does_not_grow_with_the_broadcast(case):
    small = program(case, 40)
    type_ = tw.interpret(small).signature.parameters["x"]
    x = np.random.default_rng(0).integers(-9, 9, type_.shape).astype(type_.dtype)
    run_everywhere(small, x, engines=EVERY_LEVEL[-1:])

    tracemalloc.start()
    try:
        tw.compile(program(case, 6000))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 6000 * 6000 // 2
