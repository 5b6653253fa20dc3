import resource

import numpy as np
import pytest
from assembly import executable_of, program_of, registers
from tiers import on_each_tier

import twinvm as tw
from twinvm.base.source import Source, Span
from twinvm.ir.dims import symbol
from twinvm.ir.types import TensorType
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.compiler import Compilation

ROW = TensorType((4,), "float32")
NEGATE = Compilation(tw.parse("def @main(%x: Tensor[(4), float32]) { -%x }")).bytecode.kernels
LISTS = """
def @upto(%n: int32, %rest: List[int32]) -> List[int32] {
  if (%n == 0) { %rest } else { @upto(%n - 1, Cons(%n, %rest)) }
}
def @double(%xs: List[int32]) -> List[int32] {
  match (%xs) { Nil => Nil, Cons(%x, %rest) => Cons(%x * 2, @double(%rest)) }
}
def @main(%n: int32) { @hd(@double(@upto(%n, Nil))) }
def @again(%times: int32, %n: int32) -> int32 {
  if (%times == 0) { 0 } else { @again(%times - @main(%n) / 2, %n) }
}
"""


@on_each_tier
def test_poison_shows_in_memory_that_was_never_written(native):
    (y,) = registers(TensorType((3,), "uint8"))
    program = program_of([], y.type, op.Allocate(y), op.Return(y))
    assert executable_of(program, native, poison=0xA5)().tolist() == [0xA5] * 3


@on_each_tier
def test_poison_reports_a_leak(native):
    x, y = registers(ROW, ROW)
    program = program_of([x], ROW, op.Allocate(y), op.Return(x))
    with pytest.raises(tw.InternalError, match="leaked 1 object"):
        executable_of(program, native, poison=0)(np.ones(4))


@on_each_tier
@pytest.mark.parametrize("offset", [-4, 4])
@pytest.mark.parametrize("is_result", [False, True])
def test_poison_reports_a_write_on_either_side_of_a_buffer(native, offset, is_result):
    x, y, view = registers(ROW, ROW, ROW)
    write = op.Allocate(y), op.View(view, y, offset), op.CallKernel(0, (x,), (view,))
    kept, dropped = (y, x) if is_result else (x, y)
    program = program_of([x], ROW, *write, op.Release(dropped), op.Return(kept), kernels=NEGATE)
    with pytest.raises(tw.InternalError, match="wrote outside a buffer"):
        executable_of(program, native, poison=0x11)(np.ones(4))


def test_a_million_frames_deep_map_works_and_its_list_is_freed():
    program = tw.compile(tw.parse(LISTS), limits=tw.Limits(memory=40 << 20))
    assert program["again"](3, 1_000_000) == 0


@on_each_tier
def test_the_memory_limit_counts_what_is_held_and_the_program_works_afterwards(native):
    program = tw.compile(tw.parse(LISTS), native=native, limits=tw.Limits(memory=10_000))
    with pytest.raises(tw.MemoryLimitError, match="10,000 bytes"):
        program(1000)
    assert program["again"](30, 100) == 0


@on_each_tier
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist])
def test_arguments_do_not_count_towards_the_memory_limit(native, convert):
    module = tw.parse("def @main(%xs: List[Tensor[(9), int32]]) { @length(%xs) }")
    program = tw.compile(module, native=native, limits=tw.Limits(memory=1000))
    assert program([convert(np.ones(9, np.int32)) for _ in range(500)]) == 500


@on_each_tier
def test_a_dead_buffer_is_updated_in_place_but_an_argument_never_is(native):
    text = """
    def @main(%n: int32, %x: Tensor[(k), float32]) -> Tensor[(k), float32] {
      if (%n == 0) { %x } else { @main(%n - 1, %x + 1f) }
    }"""
    x = np.zeros(100_000, np.float32)
    program = tw.compile(tw.parse(text), native=native, limits=tw.Limits(memory=x.nbytes * 3 // 2))
    assert (program(np.array(50, np.int32), x) == 50).all() and not x.any()


@on_each_tier
@pytest.mark.parametrize("shape", [(2**40, 2**7, 1), (2**31, 2**31, 4), (0, 2**62, 2**62)])
def test_an_impossible_tensor_is_an_error_at_its_instruction(native, shape):
    scalar, cube = TensorType((), "int64"), TensorType(tuple(map(symbol, "abc")), "float32")
    *sizes, y = registers(scalar, scalar, scalar, cube)
    span = Span(Source("here"), 2)
    code = *map(op.BindScalar, "abc", sizes), op.Allocate(y, span=span), op.Return(y)
    program = executable_of(program_of(sizes, cube, *code), native)
    with pytest.raises(tw.MemoryLimitError) as caught:
        program(*shape)
    assert caught.value.span == span
    assert program(1, 2, 0).shape == (1, 2, 0)


def test_large_blocks_are_reused_from_call_to_call():
    program = tw.compile(tw.parse("def @main(%x: Tensor[(n), float32]) { -%x }"), threads=1)
    x = np.ones(1 << 24, np.float32)
    address = program(x).ctypes.data
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert [program(x).ctypes.data for _ in range(5)] == [address] * 5
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 32
