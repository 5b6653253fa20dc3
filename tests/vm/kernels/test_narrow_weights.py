"""Weights stay narrow once compiled, and give the bits of widening them first."""

import itertools

import numpy as np
import pytest
from engines import assert_same_bits

import twinvm as tw
from twinvm.ir import walk
from twinvm.ir.nodes import Constant
from twinvm.vm.compiler import Compilation
from twinvm.vm.kernels.kernel import KernelCall

op, RNG = tw.op, np.random.default_rng(0)


def floats(shape, dtype="float32"):
    return RNG.standard_normal(shape).astype(dtype)


def cast(dtype):
    return lambda store, shape: store(floats(shape, dtype)).astype("float32")


def scaled(store, shape):
    codes, zeros = (RNG.integers(-128, 128, each, "int8") for each in (shape, shape[0]))
    return op.qnn.dequantize(
        store(codes), store(floats(shape[0])), store(zeros.astype("int32")), axis=0
    )


def packed(bits, block_size=32, scale="float32", has_zeros=False):
    def weights(store, shape):
        length = np.prod(shape[1:])
        blocks = (shape[0], -(-length // block_size))
        codes = store(RNG.integers(0, 256, (shape[0], length * bits // 8), "uint8"))
        zeros = (
            store(RNG.integers(0, 4, blocks, "uint8")) if has_zeros else tw.const(2 ** (bits - 1))
        )
        scales = store(floats(blocks, scale))
        rows = op.qnn.dequantize_packed(codes, scales, zeros, bits=bits, block_size=block_size)
        return op.reshape(rows.astype("float32"), list(shape))

    return weights


FORMS = {
    **{dtype: cast(dtype) for dtype in ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")},
    "int8": scaled,
    "8 bits": packed(8, has_zeros=True),
    "4 bits": packed(4),
    "4 bits in odd blocks": packed(4, 12, "float16", has_zeros=True),
    "2 bits": packed(2, 16),
}


def product(rows, depth=100):
    x = floats((1 if rows == "n" else rows, depth))
    return (rows, depth), [x, floats((9, depth))][: 1 + (rows == "n")], (64, depth), op.nn.dense


READERS = {
    "any rows": product("n"),
    "one row": product(1),
    "a column": ((100, 1), [floats((100, 1))], (64, 100), lambda x, w: op.matmul(w, x)),
    "long chains": product("n", 3500),
    "convolution": (
        (1, 32, 5, 5),
        [floats((1, 32, 5, 5))],
        (64, 32, 3, 3),
        lambda x, w: op.nn.conv2d(x, w, padding=[1, 1]),
    ),
    "one of a stack": (
        (1, 100),
        [floats((1, 100))],
        (2, 6400),
        lambda x, w: op.nn.dense(x, op.reshape(op.take(w, 1, axis=0), [64, 100])),
    ),
    "gather": ((3,), [np.int32([5, 0, 63])], (64, 100), lambda x, w: op.take(w, x, axis=0)),
}


def sizes_in(module):
    """The bytes of its constants, and of the largest tensor that a kernel writes."""
    lowered = Compilation(module).kernels
    values = [b.value for f in lowered.functions.values() for b in walk.all_bindings(f.body)]
    kernels = [each.kernel for each in values if isinstance(each, KernelCall)]
    written = [each.size for kernel in kernels for each in (*kernel.outputs, *kernel.scratch)]
    constants = {x for each in values for x in walk.operands(each) if isinstance(x, Constant)}
    return sum(x.value.nbytes for x in constants), max(n for n in [0, *written] if type(n) is int)


CASES = {*zip(FORMS, itertools.cycle(READERS)), *(("4 bits", each) for each in READERS)}


@pytest.mark.parametrize(("form", "reader"), sorted(CASES))
def test_constant_weights_stay_narrow(form, reader):
    shape, inputs, weights_shape, read = READERS[reader]
    stored, x = [], tw.var("x", shape=shape, dtype=inputs[0].dtype.name)
    weights = FORMS[form](lambda array: stored.append(array) or tw.const(array), weights_shape)
    module = tw.module(tw.Function([x], read(x, weights)))
    constant_bytes, written = sizes_in(module)
    assert constant_bytes <= 1.25 * sum(each.nbytes for each in stored)
    assert written < np.prod(weights_shape) / 2
    compiled, reference = tw.compile(module), tw.interpret(module)
    for each in inputs:
        assert_same_bits(compiled(each), reference(each))


def test_weights_that_are_widened_outside_a_loop_stay_narrow_inside_it():
    stored = floats((64, 64), "bfloat16")
    weights = f'tensor({stored.tolist()}, dtype="bfloat16")'
    module = tw.parse(f"""def @main(%x: Tensor[(1, 64), float32], %n: int32) {{
      let %w = cast({weights}, "float32");
      loop (%h = %x) for %i in range(%n) {{ nn.dense(%h, %w) }}
    }}""")
    constant_bytes, written = sizes_in(module)
    assert constant_bytes < 1.25 * stored.nbytes and written == 64
    x = floats((1, 64))
    assert_same_bits(tw.compile(module)(x, 3), tw.interpret(module)(x, 3))


@pytest.mark.parametrize("reader", ["one row", "gather"])
def test_narrow_arguments_are_never_written_out_wide(reader):
    _, (x,), weights_shape, read = READERS[reader]
    params, args = [], []

    def parameter(array):
        params.append(tw.var(f"p{len(args)}", shape=array.shape, dtype=array.dtype.name))
        args.append(array)
        return params[-1]

    result = read(parameter(x), FORMS["4 bits"](parameter, weights_shape))
    module = tw.module(tw.Function(params, result))
    assert sizes_in(module)[1] < np.prod(weights_shape) / 2
    assert_same_bits(tw.compile(module)(*args), tw.interpret(module)(*args))
