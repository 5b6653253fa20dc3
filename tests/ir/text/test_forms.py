"""Operators, loops, patterns, aliases and records mean what they do in Python."""

from random import Random

import numpy as np
import pytest
from engines import plain, run_everywhere

import twinvm as tw
from twinvm.fuzz.compare.engines import Engine
from twinvm.ir.equality import first_difference
from twinvm.ir.text.entries import is_incomplete
from twinvm.vm.options import VmOptions

VM = [Engine("vm", VmOptions())]


def run(text, *args):
    """The result of a program or an expression, whose module must also survive printing."""
    module = tw.parse(text if "def @main" in text else f"def @main() {{ {text} }}")
    assert first_difference(module, tw.parse(str(module))) is None
    return plain(tw.interpret(module)(*args))


def test_operators_have_pythons_precedence():
    rng, texts = Random(0), []
    while len(texts) < 150:
        operands = [rng.choice(["", "", "-", "~"]) + str(rng.randint(1, 4)) for _ in range(4)]
        symbols = rng.sample(["+", "-", "*", "%", "&", "|", "^", "<<", ">>", "**", "<"], 3)
        text = " ".join(
            each for pair in zip(operands, [*symbols, ""], strict=True) for each in pair
        )
        if not any(f"{a} {b}" in text for a in ("<<", ">>", "**") for b in "-~"):
            try:
                value = eval(text) if text.count("**") + text.count("<<") < 2 else 2**31
            except (ValueError, ZeroDivisionError):
                continue
            if abs(value) < 2**15:
                texts.append(text)
    assert run(f"({', '.join(texts)})") == tuple(map(eval, texts))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(-2 ** 2, 2 ** 3 ** 2, 2.0 ** -1 ** 2, -2.0 ** -2, (-2) ** 2)", (-4, 512, 0.5, -0.25, 4)),
        ("(-7 % 3, -2147483648)", (2, -(2**31))),
        (
            "let %f = fn (%xs) { match (%xs) { [] => 0, [%a] => %a, [_, %b] => -%b, _ => 9 } };"
            "@map(%f, [[], [1], [1, 2], [1, 2, 3]])",
            [0, 1, -2, 9],
        ),
        ("match? ([[(1, 2)], []]) { [[(_, %b)], []] => %b }", 2),
        ("let %m = tensor([[1, 2], [3, 4]]); 1 + %m @ %m.T * 2", [[11, 23], [23, 51]]),
        ("(True || False && False, !True || True, !True & False)", (True, True, False)),
        ("(False && @hd([]), True || @hd([]), 1 < 2 && 2 == 2)", (False, True, True)),
        ("let %m = tensor([True, False]); (~%m, %m ^ True)", ([False, True], [False, True])),
        ('cast(sum(tensor([[1, 2], [3, 4]]), 0, True), "int8")', [[4, 6]]),
        ("sum(transpose(tensor([[1, 2]]), (1, 0)), axis=(0, 1))", 3),
        ("one_hot(tensor([1]), depth=2)", [[0, 1]]),
    ],
)
def test_operators(text, expected):
    assert run(text) == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("zeros([%n, 1])", [[0], [0]]),
        ("ones(%n, int8)", [1, 1]),
        ("full(7, shape=(1, %n - 1))", [[7]]),
        ("reshape(%x, [%n, -1])", [[4, 1], [3, 2]]),
        ("reshape(zeros([3, 0]), [%n - 2, 5])", []),
        ("broadcast_to(%n, shape_of(%x))", [2] * 4),
        ("tile(%x[:1], [%n])", [4, 4]),
        ("topk(%x, k=%n)", ([4, 3], [0, 2])),
        ("one_hot(1, depth=%n)", [0, 1]),
        ("nn.pad(%x, 9, [[%n, 0]])", [9, 9, 4, 1, 3, 2]),
        ("sparse_to_dense(1, 5, 0, [%n])", [0, 5]),
    ],
)
def test_a_size_may_come_at_run_time(call, expected):
    text = f"def @main(%x: Tensor[(4), int32], %n: int32) {{ {call} }}"
    assert "dyn." in str(tw.parse(text))
    assert run(text, np.int32([4, 1, 3, 2]), 2) == expected


def test_a_range_counts_as_pythons_does_and_never_wraps():
    program = tw.interpret(
        tw.parse("""def @main(%a: int8, %b: int8, %c: int8) {
          @rev(loop (%seen = []) for %i in range(%a, %b, %c) { Cons(%i, %seen) })
        }""")
    )
    for bounds in [(0, 5, 2), (5, 0, -2), (3, 3, 1), (0, 5, -1), (-128, 127, 100), (9, -128, -128)]:
        assert plain(program(*bounds)) == list(range(*bounds))
    with pytest.raises(tw.ShapeError, match="0"):
        program(0, 5, 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("loop (%s = 0) for %i in range(4) { %s + %i }", 6),
        ("loop (%s = 0) for %i in range(2, 4i64) { %s + %i }", 5),
        ("loop (%s = 1) for _ in range(0) { %s / 0 }", 1),
        ("loop (%s = 0) for %x in [0.5, 1] { %s + %x }", 1.5),
        ("loop (%a = 0, %b = 1) for _ in range(10) { (%b, %a + %b) }", (55, 89)),
        ("loop (%p = (0, 1)) for _ in range(2) { (%p.1, %p.0 + %p.1) }.1", 2),
        ("loop (%s = 0) for (%a, %b) in @zip([1, 2], [3, 4]) { %s + %a * %b }", 11),
        (
            "loop (%n = 27, %k = 0) while (%n != 1) {"
            "  (where(%n % 2 == 0, %n / 2, 3 * %n + 1), %k + 1) }",
            (1, 111),
        ),
        ("let %n = 3; loop (%n = 0) for _ in range(%n) { %n + 2 }", 6),
        ("loop (%s = 0) for %i in range(3) { loop (%s = %s) for %i in range(%i) { %s + 1 } }", 3),
        ("loop () for %i in range(2) { %i }", ()),
        (
            "loop (%x: Tensor[(?), int32] = tensor([1])) for _ in range(2) { tile(%x, [2]) }",
            [1] * 4,
        ),
    ],
)
def test_loops(text, expected):
    assert run(text) == expected


def test_a_loop_takes_no_stack():
    text = "def @main(%n: int64) { loop (%s = 0) for %i in range(%n) { %s + %i } }"
    limits = tw.Limits(depth=10)
    assert tw.interpret(tw.parse(text), limits=limits)(50) == 1225
    assert tw.compile(tw.parse(text), limits=limits)(10**6) == sum(range(10**6))


RECORDS = """
type Pairs[T] = List[Pair[T]];
type Pair[T] = (T, T)
type Row = Tensor[(n), float32];
type Hyp { tokens: Pairs[int32], score: float32, T: Box[Row2] }
type Row2 = Tensor[(2), int32]
type Box[A] { shape: A }
type Other { score: int8 }
def @score(%h) { %h.score }
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("(%h.tokens[0].1, %h.T.shape[1], @score(%h), @score(Other(4)))", (2, 6, 0.5, 4)),
        ("let Hyp(_, %s, Box(%row)) = %h; (%s, %row)", (0.5, [5, 6])),
        ("let ((%a, %b), _): (Pair[int8], bool) = ((1, 2), True); %a + %b", 3),
        ("@map(fn ((%a, %b)) { %a - %b }, %h.tokens)", [-1]),
        ("(fn (Box(%r), _, (%a: int8,)) { (%r, %a) })(%h.T, 0, (1,))", ([5, 6], 1)),
        ("sum(%x) / n", 2),
        ("Box(Box(3).shape ** 2 + 1).shape", 10),
        ("let Box(%b) = %h.T; " * 300 + "%b", [5, 6]),
    ],
    ids=lambda each: str(each)[:30],
)
def test_records_aliases_and_patterns(body, expected):
    text = f"""{RECORDS} def @main(%x: Row) {{
      let %h = Hyp([(1, 2)], 0.5, Box(tensor([5, 6]))); {body}
    }}"""
    assert run(text, np.float32([1, 3])) == expected


def test_python_knows_a_parameter_that_is_a_pattern_by_its_parts():
    module = tw.parse("def @main((%a: Tensor[(n), int32], %b: int32)) { %a * %b + n }")
    assert tw.interpret(module)(a_b=(np.int32([1, 2]), 3)).tolist() == [5, 8]


def test_every_form_survives_the_printing_of_a_generic_function():
    text = """type Box { item: int32 }
    def @main(%x, %b: Box, %n) {
      let Box(%k) = %b;
      loop (%y = %x.T) for %i in range(1, %n) {
        %y.at[%i:, ...].add(%x[None, %k:][0, -1, 0] + zeros([%n - %i, %x.shape[0]], int32))
        + %b.item
      }
    }"""
    args = (np.int32([[1, 2, 3]]), tw.Data("Box", np.int32(0)), np.int32(3))
    for module in (tw.parse(text), tw.parse(str(tw.parse(text)))):
        assert tw.interpret(module)(*args).tolist() == [[1], [3], [5]]


def test_a_record_runs_and_is_saved_on_the_vm(tmp_path):
    text = "type P { x: int32, y: int32 } def @main(%p: P) { P(%p.y, %p.x) }"
    assert plain(run_everywhere(text, tw.Data("P", 1, 2), engines=VM)) == tw.Data("P", 2, 1)
    tw.compile(tw.parse(text)).save(tmp_path / "p.twx")
    assert "type P { x: int32, y: int32 }" in str(tw.load(tmp_path / "p.twx").module)


def test_the_new_words_are_still_free_as_names():
    text = """type T { loop(int32), for, import }
    def @main(%x: Tensor[(while, range), int8]) { (loop(while + range), for, import) }"""
    assert run(text, np.zeros((1, 2), np.int8))[0] == tw.Data("loop", 3)


def test_the_prompt_keeps_aliases_and_knows_when_the_new_forms_end():
    session = tw.Session()
    session.run("type Pair = (int8, int8)")
    session.run("def @first((%a, _): Pair) { %a }")
    assert session.run("@first((1, 2))").value.dtype == np.int8
    assert not any(map(is_incomplete, ["type A = int8", "loop (%a = 0) while (True) { 1 }"]))
    assert all(map(is_incomplete, ["type A =", "loop (%a = 0) for %i in range(3)", "1 **", "a &&"]))


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ("loop (%s = 0) for %i in range(0, 3, 0) { %s + %i }", "`range` needs a stride other"),
        ("loop (%s = 0) for %i in 3 { %s }", "`for` takes a `range"),
        ("stack(@map(@same, [1.0]), 4)", "`stack` has no axis 4"),
        ("map_floats(@same, 1.0, 2.0)", "`@same` takes 1 argument"),
    ],
)
def test_an_error_names_what_was_written_and_not_its_expansion(body, start):
    with pytest.raises(tw.Error, match="^" + start):
        tw.interpret(tw.parse(f"def @same(%x: float32) {{ %x }} def @main() {{ {body} }}"))()
