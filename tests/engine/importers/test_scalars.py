"""The numbers that PyTorch and Relax compute beside their tensors."""

import numpy as np

import twinvm as tw
from twinvm.importers.scalars import computed
from twinvm.ir import dims


def test_a_size_whose_formula_would_explode_becomes_a_tensor():
    n = dims.symbol("n")
    assert computed("multiply", n - 1, n - 1) == n * n - 2 * n + 1
    value = n - 1
    for _ in range(12):
        value = computed("multiply", value, value)
    program = tw.interpret(tw.module(tw.Function([tw.var("x", shape=["n"])], value)))
    assert program(np.ones(2, "float32")) == 1
