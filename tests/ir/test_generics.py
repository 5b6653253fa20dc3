"""Functions that only their callers can type are checked at each use."""

import pickle

import numpy as np
import pytest

import twinvm as tw
from twinvm.ir.equality import first_difference
from twinvm.ir.inference import instances
from twinvm.ir.module import parse_module

PARAMS = "%a: Tensor[(n), float32], %b: Tensor[(2, 2), float64]"
A, B = np.array([1, 2, 6], np.float32), np.array([[1.0, 2.0], [3.0, 6.0]])
CENTRE = "def @centre(%x) { %x - mean(%x) }\n"


def checked(definitions, body):
    main = f"def @main({PARAMS}) {{ {body} }}"
    module = tw.parse(f"{definitions}\n{main}")
    assert first_difference(module, tw.parse(str(module))) is None
    return module


def assert_same(found, expected):
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("definitions", "body", "expected"),
    [
        (CENTRE, "(@centre(%a), @centre(%b))", (A - 3, B - 3)),
        (CENTRE, "(@map(@centre, [%a]), @map(@centre, [%b]))", ([A - 3], [B - 3])),
        (
            """def @f[S, D](%x: Tensor[S, D], %k: D) -> Tensor[S, D] {
                 %x * %k + ones(shape=S, dtype=D) }""",
            "(@f(%a, 2), @f(%b, 0.1))",
            (A * 2 + 1, B * 0.1 + 1),
        ),
        (
            "def @f[D](%x: Tensor[(m), D]) -> D { sum(%x) / m }",
            "(@f(%a), @f(sum(%b, axis=[0])))",
            (np.float32(3), np.float64(6)),
        ),
        (
            """type Box { top: int32 }
               def @f(%x, %box) {
                 let %rows = loop (%y = %x) for %i in range(%box.top) { %y.at[%i].add(0.5) };
                 (%rows[::-1].T / %x.shape[0], %box.top > 0 && !(sum(%x) ** 2 < 0)) }""",
            "(@f(%a, Box(1)).0, @f(%b, Box(2)))",
            (np.float32([6, 2, 1.5]) / 3, ((B + 0.5)[::-1].T / 2, np.True_)),
        ),
        ("def @f(%k, %x) { %x * %k }", "(@f(1 / 2, %a), @f(0.1, %b))", (A / 2, B * 0.1)),
        (
            "def @f(%x) { %x / 2 }",
            "(@f(3), @f(3.0), @f(@f(3)) * %b, @f(where(%a > 1, 1, 3)) * %a)",
            (np.int32(1), np.float32(1.5), B * 0.75, A * np.float32([1.5, 0.5, 0.5])),
        ),
        (
            "def @square(%x) { %x * %x }",
            "@iterate(fn (%y) { @square(%y) + sum(%b) }, 2)(0)",
            np.float64(156),
        ),
        (
            "def @times(%k) { fn (%x) { %x * %k } }",
            "(@times(2)(%a), @times(2)(%b))",
            (A * 2, B * 2),
        ),
        (
            "def @twice(%f, %x) { %f(%f(%x)) }",
            "(@twice(fn (%y) { %y * 2 }, %a), @twice(square, %b))",
            (A * 4, B**4),
        ),
        (
            """def @total(%xs, %acc) {
                 match (%xs) { Cons(%x, %r) => @total(%r, %acc + sum(%x)), Nil => %acc } }""",
            "(@total([%a, %a], 0), @total([%b], 0))",
            (np.float32(18), np.float64(12)),
        ),
        (
            """def @onto(%xs, %done) {
                 match (%xs) { Cons(%x, %r) => @onto(%r, Cons(-%x, %done)), Nil => %done } }""",
            "(@onto([%a], []), @onto([%b], []))",
            ([-A], [-B]),
        ),
        (
            """def @grow(%x, %k) {
                 if (%k == 0) { %x } else { @grow(concatenate((%x, %x)), %k - 1) } }""",
            "(@grow(%a, 2), @grow(%b, 1))",
            (np.tile(A, 4), np.tile(B, (2, 1))),
        ),
        (
            """def @even(%x, %k) { if (%k == 0) { %x } else { @odd(%x * 2, %k - 1) } }
               def @odd(%x, %k) { if (%k == 0) { -%x } else { @even(%x, %k - 1) } }""",
            "(@even(%a, 2), @even(%b, 1))",
            (A * 2, B * -2),
        ),
        (
            "def @pair(%x) { (%x, %x) }  def @first[T](%x: T) -> T { @pair(%x).0 }",
            "(@first(%a), @pair(%b).1)",
            (A, B),
        ),
        (
            "",
            "let %k = 2; let %f = fn (%x) { %x * %k / n }; (%f(%a), @map(%f, [%b]), %f(%a))",
            (A * 2 / 3, [B * 2 / 3], A * 2 / 3),
        ),
        (
            "",
            """let %f = fn (%x, %k) { if (%k == 0) { %x } else { %f(%x + 1, %k - 1) } };
               let %g = fn [S, D](%x: Tensor[S, D]) -> Tensor[S, D] { %f(%x, 2) };
               (%g(%a), %g(%b), %f(0, 1))""",
            (A + 2, B + 2, np.int32(1)),
        ),
        (
            CENTRE,
            """let %go = fn (%x, %k) {
                 if (%k == 0) { %x } else { %go(@centre(concatenate((%x, %a))), %k - 1) } };
               (%go(zeros(shape=[0]), 1), @centre(%b))""",
            (A - 3, B - 3),
        ),
    ],
)
def test_each_use_gets_its_own_types(definitions, body, expected):
    module = checked(definitions, body)
    assert_same(tw.interpret(module)(A, B), expected)
    # They are saved as they print, so that text must mean the same.
    assert_same(tw.interpret(checked(str(parse_module(definitions)), body))(A, B), expected)


def test_a_result_keeps_the_callers_sizes():
    module = checked(CENTRE, "(@centre(%a), @centre(%b))")
    assert str(module.functions["main"].result_type.fields[0]) == "Tensor[(n), float32]"


@pytest.mark.parametrize("definition", ["def @third() { 1 / 3 }", "def @third(%x) { 1 / 3 }"])
def test_a_caller_never_decides_a_literal_that_is_returned(definition):
    with pytest.raises(tw.TypeCheckError, match="found int32 and float32"):
        checked(definition, f"@third({'1' * ('%x' in definition)}) * %a")


def test_an_error_shows_the_line_inside_and_the_calls():
    with pytest.raises(tw.TypeCheckError) as caught:
        checked(
            "def @inner(%x) { matmul(%x, %x) }\ndef @outer(%x) { @inner(sum(%x)) }", "@outer(%b)"
        )
    assert caught.value.span.line == 1
    assert [(note, span.line) for note, span in caught.value.notes] == [
        ("in `@inner`, called with float64", 2),
        ("in `@outer`, called with Tensor[(2, 2), float64]", 3),
    ]
    assert "@inner(sum(%x))" in str(pickle.loads(pickle.dumps(caught.value)))


@pytest.mark.parametrize(
    ("definitions", "body", "message"),
    [
        (CENTRE, "@centre(%a, %b)", "takes 1 argument, found 2"),
        ("def @f[S, D](%x: Tensor[S, D]) { %x }", "@f((%a, %a))", r"takes Tensor\[S, D\]"),
        ("def @f[S, D](%x: Tensor[S, D], %y: Tensor[S, D]) { %x }", "@f(%a, %b)", "argument 2"),
        ("def @f[S, D](%x: Tensor[S, D]) -> Tensor[S, D] { sum(%x) }", "@f(%a)", "the result"),
        ("def @f(%x) { %x + 300 }", "@f(1u8)", "(?s)300 does not fit in uint8.*called with uint8"),
        ("def @f(%x) { @f((%x, %x)) }", "@f(%a)", "too many different types"),
        ("type Box[D] { Box(Tensor[(2), D]) }", "%a", "can only be the type of a generic"),
    ],
)
def test_a_use_that_does_not_fit_is_refused(definitions, body, message):
    with pytest.raises(tw.Error, match=message):
        checked(definitions, body)


def nested(depth, body):
    levels = (f"def @f{k + 1}(%x, %k) {{ {body.replace('@g', f'@f{k}')} }}" for k in range(depth))
    return "def @f0(%x, %k) { %x }\n" + "\n".join(levels)


def test_nested_calls_share_their_instances():
    module = checked(nested(40, "@g(%x, 1) + @g(@g(%x * 2, 2), %k)"), "(@f40(%a, 1), @f40(%b, 1))")
    assert sum("instance_of" in f.attributes for f in module.functions.values()) <= 4 * 41


def test_an_error_deep_in_nested_calls_is_the_one_reported():
    with pytest.raises(tw.TypeCheckError, match="`sqrt` does not take data of dtype int8"):
        checked(nested(40, "sqrt(@g(%x, 1) + @g(%x, 2))"), "@f40(1i8, 1)")


def test_instances_that_explode_are_refused(monkeypatch):
    monkeypatch.setattr(instances, "MOST_INSTANCES", 20)
    with pytest.raises(tw.TypeCheckError, match="too many different types"):
        checked(nested(40, "@g(%x, (%k, 1i8)); @g(%x, (%k, 1u8))"), "@f40(%a, 1)")


SCALE = "def @scale(%x, %k) { %x * %k }  def @id[T](%x: T) -> T { %x }\n"


def test_python_calls_a_generic_function_at_any_type():
    program = tw.interpret(checked(SCALE, "@scale(%a, 2.0)"))
    assert list(program) == ["scale", "id", "main"]
    assert_same(program["scale"](A, 2), A * 2)
    assert_same(program["scale"](B, k=0.1), B * 0.1)
    assert_same(program["id"]((A, [B])), (A, [B]))
    with pytest.raises(tw.TypeCheckError, match="called with Tensor"):
        program["scale"](B, A)
    with pytest.raises(tw.ArgumentError, match="cannot tell the type of `k`"):
        program["scale"](B, None)


def test_a_saved_program_keeps_its_generic_functions(tmp_path):
    tw.compile(checked(SCALE + CENTRE, "(@centre(%a), @centre(%b))")).save(tmp_path / "p.twx")
    program = tw.load(tmp_path / "p.twx")
    assert_same(program(A, B), (A - 3, B - 3))
    assert_same(program["scale"](B, 0.1), B * 0.1)


def test_a_session_keeps_generic_functions_and_follows_their_redefinition(tmp_path):
    session = tw.Session()
    session.run("type Box { Box(int32) }  def @unbox(%b, %k) { match (%b) { Box(%n) => %n * %k } }")
    session.run("def @double(%x) { %x * 2 }")
    session.run("def @both() { (@double(1), @double(0.25)) }")
    assert session.run("@double(0.1f64)").value == 0.2
    session.run("type Box { Box(float32) }")
    session.save(tmp_path / "s.relay")
    again = tw.Session()
    again.load(tmp_path / "s.relay")
    for each in (session, again):
        each.run("def @double(%x) { %x * 4 }")
        assert each.run("(@both(), @double(2u8), @unbox(Box(0.5), 3))").value == ((4, 1), 8, 1.5)
