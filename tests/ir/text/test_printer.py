from random import Random

import numpy as np
import pytest

import twinvm as tw
from twinvm.ir import dtypes
from twinvm.ir.equality import first_difference
from twinvm.ir.inference.templates import is_generic
from twinvm.ir.module import Module, parse_module
from twinvm.ir.nodes import Block, Constant, Function
from twinvm.ir.text.prelude import prelude_function, prelude_names
from twinvm.ir.types import display_name

TIDY = """\
#[version = "0.0.5"]
type Shape[T] { Dot, Box(T, T) }

def @area(%s: Shape[int32], note="kept") -> int32 {
  match (%s) {
    Dot => 0,
    Box(%w: int32, _) => (%w + 1) * -%w - (%w - -2),
  }
}

def @main(%"input.1": Tensor[($"batch size", 4), float32], %k: int32) -> List[int32] {
  let %y: Tensor[($"batch size"), float32] = sum(%"input.1" * 0.1, axis=[1]);
  @hd([%y]);
  if (%k < 0) {
    []
  } else if (%k == 0) {
    @map(fn (%v: int32) -> int32 { %v * %k }, [1, 2, 3])
  } else {
    [@area(Box(%k, 2))]
  }
}
"""


def test_tidy_text_prints_as_it_was_written():
    assert str(tw.parse(TIDY)) == TIDY


PLAIN_PRELUDE = [name for name in prelude_names() if not is_generic(prelude_function(name))]


@pytest.mark.parametrize(
    "text",
    [
        "def @main(%x: int32) { %0 = @hd([%x]); %1 = @nth([%x], 2); (%0, %1, %0) }",
        "def @main(%x: int32) { %0 = %x + 1; %1 = %x * 2; (%1 - %0, %0) }",
        "def @main(%x: int32) { %0 = %x + 1; (fn () { %0 }(), if (True) { %0 } else { 0 }) }",
        "def @main(%t1: int32) { %0 = %t1 + 1; let %t1 = %0 * %0; let %t1 = %t1; %t1 }",
        "def @main(%x: (int32,), %x.0: int32) { (%x).0 + %x.0 }",
        "def @main() { (negative(1), -(1 + 2), 1 - (2 - 3), (1 < 2) == (2 < 1), (), (1,)) }",
        "def @main(%x: float32) { clip(%x, a_min=-0.0, a_max=inf) }",
        "def @main(%x: Tensor[(n, (n + 1) / 2, max(n, 3)), int8]) { zeros(shape=[2 * n - n / 3]) }",
        "def @main(%x: Tensor[(?), int8]) -> Tensor[(3), int8] { (%x: Tensor[(m), int8]) }",
        'def @"a b"(%x: Tensor[($"inf", $"None"), int8]) { ones(shape=[$"inf", $"None"]) }',
        "type List { Nil } def @rev() { Nil } def @main() { let %x = @prelude.rev([1]); %x }",
        "def @main() { let %id = fn[T](%x: T) { %x }; (%id(1), %id(2.0), @map(Some, [1])) }",
        "def @main(%x: int32) { let %y = { let %z = -%x; %z * %z }; %y }",
        "type A { X } def @f[A](%a: A) { let %y = X; (%a, %y) }",
        "def @main() { let (%a, %b) = (1, []); let _ = %a; Cons(%a, %b) }",
        "def @main() { [" + "1000000, " * 100 + "] }",
        "def @main() { " + " ".join(f"@{display_name(name)};" for name in PLAIN_PRELUDE) + " 1 }",
        "def @main() { stack(@sort_by(sum, @unstack(eye(2)))) }",
        "def @main(%a: int32, %b: bool) { (%a <= 1) <= %b }",
    ],
    ids=lambda text: text[10:60],
)
def test_print_then_parse_is_the_identity(text):
    module = tw.parse(text)
    assert first_difference(module, tw.parse(str(module))) is None


@pytest.mark.parametrize("dtype", dtypes.ALL)
@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (2, 0), (4, 8), (3, 50)], ids=str)
def test_constants_keep_their_bits(dtype, shape):
    rng = Random(0)
    for _ in range(10):
        noise = np.frombuffer(rng.randbytes(8 * 150), "int8" if dtype == "bool" else dtype)
        array = noise[: int(np.prod(shape))].reshape(shape).astype(dtype)
        module = Module({"main": Function((), Block((), Constant(array)))})
        back = parse_module(str(module)).functions["main"].body.result.value
        assert (back.dtype, back.shape) == (array.dtype, array.shape)
        assert back[array == array].tobytes() == array[array == array].tobytes()


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("0.0", "-0.0"),
        ("1", "1i64"),
        ("%x - %y", "%y - %x"),
        ("clip(%x, a_min=0.0, a_max=1.0)", "clip(%x, a_min=-0.0, a_max=1.0)"),
        ("let %a = -%x; let %b = -%x; %a", "let %a = -%x; let %b = -%x; %b"),
        ("match (Some(1)) { _ => 1 }", "match? (Some(1)) { _ => 1 }"),
    ],
)
def test_equality_tells_near_twins_apart(a, b):
    first, second = (tw.parse(f"def @main(%x: float32, %y: float32) {{ {e} }}") for e in (a, b))
    assert first_difference(first, second)


@pytest.mark.parametrize("result", ["ones([n - 3])", "[ones([n - 3])]", "(%x, ones([n - 3]))"])
def test_a_call_whose_result_would_have_a_negative_size_prints_as_text_that_parses(result):
    text = f"""def @less(%x: Tensor[(n), int8]) {{ {result} }}
               def @main(%x: Tensor[(2), int8]) {{ @less(%x) }}"""
    module = tw.parse(str(tw.parse(text)))
    for program in (tw.interpret(module), tw.compile(module)):
        with pytest.raises(tw.ShapeError):
            program([1, 2])
