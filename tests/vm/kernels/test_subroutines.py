"""Layers share their inner loops, and what leaves a loop means the same outside it."""

import numpy as np
import pytest
from engines import assert_same_bits

import twinvm as tw
from twinvm.ir import dims
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.vm.compiler import Compilation
from twinvm.vm.llvm.text import FunctionText, Reg


@pytest.mark.parametrize("between", [tw.op.negative, tw.op.nn.relu], ids=["dense", "sparse"])
def test_layers_of_different_shapes_share_their_inner_loops(between):
    random = np.random.default_rng(0)
    x = y = tw.var("x", shape=(12, 64))
    for links, columns in (64, 128), (128, 64), (64, 256):
        y = between(y) @ random.standard_normal((links, columns), np.float32)
    module = tw.module(tw.Function([x], y))
    called = [each for k in Compilation(module).bytecode.kernels for each in k.text.subroutines]
    assert len(set(called)) < len(called)
    argument = random.standard_normal(x.shape, np.float32)
    assert_same_bits(tw.compile(module)(argument), tw.interpret(module)(argument))


def test_a_position_that_moves_unevenly_is_not_taken_for_a_stride():
    loops, counter = LoopBuilder(), dims.symbol("i")
    uneven = counter + 10 * (counter // 3)
    with loops.subroutine():
        assert loops.passed_along(uneven, counter) == uneven
        assert len(dims.symbols_of(loops.passed_along(5 + 3 * counter, counter))) == 3


def test_arithmetic_goes_ahead_of_just_the_loops_that_it_does_not_vary_in():
    text, size = FunctionText(), Reg("%size", "i64")
    with text.loop():
        row = text.define("row", "i64")
        with text.loop():
            column = text.define("column", "i64")
            text.binary("add", text.binary("mul", row, text.binary("shl", size, 1)), column)
    steps = [line.split()[2] for line in text.body.splitlines()[1:]]
    assert steps == ["shl", "row", "mul", "column", "add"]
