import ctypes

import numpy as np
import pytest
from assembly import executable_of, program_of, registers
from tiers import on_each_tier

import twinvm as tw
from twinvm.base.source import Source, Span
from twinvm.ir import dims
from twinvm.ir.ops.custom_calls import External
from twinvm.ir.types import TensorType, TupleType
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.verifier import verify
from twinvm.vm.dlpack import DLTensor

N, HERE = dims.symbol("n"), Span(Source("here"), 3)
X = np.arange(6000, dtype=np.float32).reshape(-1, 3)


def calling(external, native, **options):
    types = [((N, 3), "float32"), ((), "int16"), ((N,), "float32"), ((2,), "bool"), ((), "int16")]
    types = [TensorType(*each) for each in types]
    x, k, y, flags, j, result = registers(*types, TupleType(tuple(types[2:])))
    program = program_of(
        [x, k],
        result.type,
        op.Allocate(y),
        op.Allocate(flags),
        op.CallExternal(0, (x, k), (y, flags, j), span=HERE),
        op.Release(x),
        op.Pack(result, (y, flags, j)),
        op.Return(result),
        symbols=["n"],
        externals=(external,),
    )
    verify(program)
    return executable_of(program, native, **options)


@on_each_tier
def test_python_sees_the_inputs_in_place_and_fills_zeroed_outputs(native):
    def function(inputs, outputs):
        (x, k), (y, flags, j) = inputs, outputs
        assert np.shares_memory(x, X) and not x.flags.writeable and not k.flags.writeable
        y += x[:, 1]
        flags.view(np.uint8)[1] = 9
        j -= k

    y, flags, j = calling(External("f", function), native, poison=0xFF)(X, 5)
    assert (y == X[:, 1]).all() and flags.view(np.uint8).tolist() == [0, 1] and j == -5


@on_each_tier
def test_an_error_is_placed_at_the_call(native):
    def function(inputs, outputs):
        raise tw.RunError("no device")

    with pytest.raises(tw.RunError, match="no device") as caught:
        calling(External("f", function), native)(X, 5)
    assert caught.value.span == HERE


@on_each_tier
def test_an_array_that_python_keeps_never_dangles(native):
    kept = []

    def function(inputs, outputs):
        outputs[0][:] = len(kept) + 1
        kept.append((inputs[0][0], outputs[0][5:]))
        raise ValueError

    program = calling(External("f", function), native)
    for _ in range(2):
        with pytest.raises(ValueError):
            program(X.astype(np.float64), 5)
    assert [(x.tolist(), y[0]) for x, y in kept] == [([0, 1, 2], 1), ([0, 1, 2], 2)]


def test_machine_code_calls_c_on_dltensors():
    seen = []

    @ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.POINTER(DLTensor)] * 5)
    def function(*pointers):
        x, k, _, flags, j = tensors = [pointer.contents for pointer in pointers]
        sizes = [list((ctypes.c_int64 * 2).from_address(at)) for at in (x.dl_shape, x.dl_strides)]
        seen[:] = [sizes, [(t.dl_ndim, t.dl_code, t.dl_bits, t.dl_lanes) for t in tensors]]
        ctypes.c_uint8.from_address(flags.dl_data).value = 9
        ctypes.c_int16.from_address(j.dl_data).value += 4
        return ctypes.c_int16.from_address(k.dl_data).value

    address = ctypes.cast(function, ctypes.c_void_p).value
    program = calling(External("f", None, address), native=True, poison=0xFF)
    y, flags, j = program(X, 0)
    assert not y.any() and flags.view(np.uint8).tolist() == [1, 0] and j == 4
    assert seen[0] == [[2000, 3], [3, 1]]
    assert seen[1] == [(2, 2, 32, 1), (0, 0, 16, 1), (1, 2, 32, 1), (1, 6, 8, 1), (0, 0, 16, 1)]
    with pytest.raises(tw.RunError, match="`f` failed with status -3") as caught:
        program(X, -3)
    assert caught.value.span == HERE
