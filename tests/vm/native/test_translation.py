import itertools

import numpy as np
import pytest
from assembly import executable_of, program_of, registers
from engines import plain, run_everywhere
from tiers import on_each_tier

import twinvm as tw
from twinvm.ir import dims, dtypes
from twinvm.ir.types import UNIT, TensorType
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.compiler import Compilation
from twinvm.vm.llvm.machine import machine_for
from twinvm.vm.llvm.objects import Unit, compile_unit
from twinvm.vm.native.heat import recurs_as_a_tree, repeating_functions
from twinvm.vm.native.translation import translate
from twinvm.vm.runtime.source import HOSTED, platform_parts, runtime_text

# Twelve integers and twelve floats: more of each than there are registers to pass them in.
_TYPES = ["int8", "float32", "uint64", "float64"] * 6
_PARAMS = ", ".join(f"%p{i}: {dtype}" for i, dtype in enumerate(_TYPES))
_ROTATED = ", ".join(f"%p{(i + 4) % 24}" for i in range(24))
_SAME = ", ".join(f"%p{i}" for i in range(24))
MANY_OPERANDS = f"""
def @turn(%n: int32, {_PARAMS}) -> ({", ".join(_TYPES)}) {{
  if (%n == 0) {{ ({_SAME}) }} else {{ @again(%n - 1, fn() {{ ({_SAME}) }}, {_ROTATED}) }}
}}
def @again(%n: int32, %earlier: fn() -> ({", ".join(_TYPES)}), {_PARAMS}) {{
  if (%n == 1) {{ let %a = @turn(0, {_SAME}); if (%a.0 < 0i8) {{ %a }} else {{ %earlier() }} }}
  else {{ @turn(%n, {_SAME}) }}
}}
def @main(%n: int32, {_PARAMS}) {{ @turn(%n, {_SAME}) }}
"""


def test_operands_beyond_the_machines_registers_survive_calls_tail_calls_and_closures():
    values = list(range(24))
    assert list(plain(run_everywhere(MANY_OPERANDS, 4, *values))) == values[8:] + values[:8]


def test_a_chain_of_closures_of_two_kinds_runs_twice_and_takes_no_depth():
    text = """
    def @main(%x: Tensor[(n), int32], %turns: int32) {
      let %k = loop (%k = fn (%y: Tensor[(n), int32]) { %y }) for %i in range(%turns) {
        if (%i % 5 == 0) { fn (%y: Tensor[(n), int32]) { %k(-%y) } }
        else { fn (%y: Tensor[(n), int32]) { %k(%y + %x * %i) } } };
      %k(%k(%x))
    }"""
    expected = x = np.array([1, 2], np.int32)
    for i in [*range(22, -1, -1)] * 2:
        expected = expected + x * i if i % 5 else -expected
    assert run_everywhere(text, x, 23).tolist() == expected.tolist()
    assert tw.compile(tw.parse(text), limits=tw.Limits(depth=5))(x, 1000).shape == (2,)


@pytest.mark.parametrize("read", ["%p.0 + %p.1", "%p.0", "%p.0 + %p.1 + @pair(%p.0, 0).1"])
def test_a_tuple_is_taken_apart_whether_or_not_it_is_shared(read):
    text = f"""
    type Row = Tensor[(2), int32];
    def @pair(%x: Row, %n: int32) -> (Row, Row) {{
      if (%n > 0) {{ @pair(%x, %n - 1) }} else {{ (%x, -%x) }} }}
    def @read(%p: (Row, Row), %n: int32) -> Row {{
      if (%n > 0) {{ @read(%p, %n - 1) }} else {{ {read} }} }}
    def @main(%x: Row) {{ let %p = @pair(%x, 1); @read(%p, 1) - @read(%p, 2) + %x }}"""
    assert run_everywhere(text, np.array([3, 4], np.int32)).tolist() == [3, 4]


def test_every_symbol_reaches_a_function_with_many():
    text = """
    def @main(%a: Tensor[(i, j), int8], %b: Tensor[(k, l), int8], %c: Tensor[(m), int8]) {
      zeros(shape=[m, l, k, j, i], dtype="int8")
    }"""
    args = [np.ones(shape, np.int8) for shape in [(1, 2), (3, 4), (5,)]]
    assert run_everywhere(text, *args).shape == (5, 4, 3, 2, 1)


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_a_scalar_keeps_its_bits_in_fields_closures_and_results(dtype):
    text = f"""
    def @last(%fs: List[fn() -> (bool, {dtype})], %x: {dtype}) -> {dtype} {{
      match (%fs) {{ Nil => %x, Cons(%f, %rest) => @last(%rest, %f().1) }}
    }}
    def @main(%x: {dtype}, %y: {dtype}) {{
      @last([fn() {{ (True, %y) }}, fn() {{ (False, %x) }}], %y)
    }}
    """
    x = np.array(dtypes.highest(dtype) if dtype[0] in "ub" else dtypes.lowest(dtype), dtype)
    assert tw.compile(tw.parse(text))(x, np.zeros((), dtype)).tobytes() == x.tobytes()


def test_mutual_recursion_and_closures_in_tail_position_take_no_depth():
    text = """
    def @even(%n: int32) -> bool { if (%n == 0) { True } else { @apply(@odd, %n - 1) } }
    def @odd(%n: int32) -> bool { if (%n == 0) { False } else { @even(%n - 1) } }
    def @apply(%f: fn(int32) -> bool, %n: int32) -> bool { %f(%n) }
    """
    even = tw.compile(tw.parse(text), opt_level=0, limits=tw.Limits(depth=2))["even"]
    assert (even(20_000_000), even(20_000_001)) == (True, False)


def _reporter(native, *sizes):
    """A program that fails with the values of `sizes`, given two symbols."""
    a, b = registers(*[TensorType((), "int64")] * 2)
    message = tuple(piece for size in sizes for piece in (size, " "))
    code = op.BindScalar("a", a), op.BindScalar("b", b), op.Fail(tw.ShapeError, message)
    return executable_of(program_of([a, b], UNIT, *code), native)


@on_each_tier
def test_dimension_expressions_are_evaluated_as_the_ir_defines_them(native):
    a, b = dims.symbol("a"), dims.symbol("b")
    sizes = [
        3 * a * a * b - b + 7,
        (a - 5) // b,
        (a - 5) // (b - 2),
        (a - 5) % 3,
        dims.minimum(a - 3, b),
        dims.maximum(a - 3, 1 - b),
        dims.broadcast(a, b),
    ]
    report = _reporter(native, *sizes)
    for values in itertools.product(range(9), range(5)):
        with pytest.raises(tw.ShapeError) as caught:
            report(*values)
        expected = [dims.substitute(size, dict(zip("ab", values, strict=True))) for size in sizes]
        assert list(map(int, caught.value.message.split())) == expected


@on_each_tier
@pytest.mark.parametrize("size", ["a * b", "a + b", "a * 2**70", "(-a - b) // (b - a - 1)"])
def test_a_dimension_that_overflows_is_an_error(native, size):
    report = _reporter(native, eval(size, {"a": dims.symbol("a"), "b": dims.symbol("b")}))
    with pytest.raises(tw.MemoryLimitError, match="too large"):
        report(2**62, 2**62)


def test_only_functions_that_can_repeat_are_optimised():
    text = """
    def @once(%n: int32) { %n + 1 }
    def @inside(%n: int32) { %n - 1 }
    def @loop(%n: int32) -> int32 { if (%n == 0) { 0 } else { @loop(@inside(%n)) } }
    def @main(%n: int32) { @loop(@once(%n)) }
    """
    assert repeating_functions(Compilation(tw.parse(text), 0).bytecode) == {"inside", "loop"}


TREE_RECURSION = """
def @main(%n: int32, %leaf: fn(int32) -> int32) -> int32 {
  if (%n < 2) { %leaf(%n) } else { @main(%n - 1, %leaf) + @main(%n - 2, %leaf) }
}
def @fib(%n: int32) { @main(%n, fn(%k: int32) { %k }) }
"""


@pytest.mark.parametrize("depth", [9, 10])
def test_unrolled_recursion_counts_every_call_towards_the_depth(depth):
    module = tw.parse(TREE_RECURSION)
    assert any(map(recurs_as_a_tree, Compilation(module, 0).bytecode.functions.values()))
    fib = tw.compile(module, opt_level=0, limits=tw.Limits(depth=depth))["fib"]
    assert fib(depth) == {9: 34, 10: 55}[depth]
    with pytest.raises(tw.DepthLimitError):
        fib(depth + 1)


def test_a_function_too_long_to_optimise_still_loops_in_constant_depth():
    steps = "let %x = bitwise_xor(%x, %n) + 1;" * 1600
    text = f"""
    def @main(%n: int32, %x: int32) -> int32 {{
      if (%n == 0) {{ %x }} else {{ {steps} @main(%n - 1, %x) }}
    }}"""
    expected = 0
    for n in (3, 2, 1):
        for _ in range(1600):
            expected = (expected ^ n) + 1
    assert tw.compile(tw.parse(text), opt_level=0, limits=tw.Limits(depth=1))(3, 0) == expected


def test_a_programs_names_never_reach_llvm():
    text = 'def @"ret i32 0 } @tw_free"(%"a } b": Tensor[(n), int8]) { -%"a } b" }'
    result = tw.compile(tw.parse(text))["ret i32 0 } @tw_free"](np.ones(2, np.int8))
    assert result.tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("triple", "magic"),
    [("aarch64-unknown-linux-gnu", b"\x7fELF"), ("arm64-apple-darwin", b"\xcf\xfa\xed\xfe")],
)
def test_a_program_and_the_runtime_compile_for_other_systems(triple, magic):
    machine = machine_for(triple)
    program = Compilation(tw.parse(MANY_OPERANDS), target=tw.Target("other", triple)).bytecode
    runtime = Unit(runtime_text((*HOSTED, *platform_parts(machine)), machine))
    for unit in (runtime, *translate(program, machine).units()):
        assert compile_unit(unit, machine).startswith(magic)
