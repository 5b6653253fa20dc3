"""Each mistake gets advice, and the program runs once that advice is followed."""

import re

import numpy as np
import pytest
from engines import plain

import twinvm as tw
from twinvm.ir.text.hints import FOR_FUNCTIONS, FOR_WORDS

PROGRAM = """type P { a: int32, b: int32 }
def @main(%x: Tensor[(n), float32], %xs: List[int32], %i: int32) {
BODY
}"""
ARGS = (np.float32([1, -2]), [3, 4, 5], 1)

# The mistake, with `^` where the error points; the advice; the program after it; and its value.
CASES = [
    (
        "^for %i in range(10) { %s = %s + %i }",
        "let %s = loop (%s = 0) for %i in range(10) { %s + %i };",
        "ADVICE %s",
        45,
    ),
    (
        "^while (True) { 1 }",
        "let %s = loop (%s = 1) while (%s < 100) { %s * 2 };",
        "ADVICE %s",
        128,
    ),
    ("^break", "loop (...) while (...)", "loop (%k = 0) while (%x[%k] > 0) { %k + 1 }", 1),
    ("^range(n)", "@range(n)", "ADVICE", [0, 1]),
    ("^range(n)", "arange(n)", "ADVICE", [0, 1]),
    ("^arange()", "arange(0, n, 1)", "ADVICE", [0, 1]),
    ("^var(%x)", "variance(%x)", "ADVICE", 2.25),
    ("%x.^std()", "sqrt(variance(%x))", "ADVICE", 1.5),
    ("^np.linalg.norm(%x)", "sqrt(sum(%x * %x))", "ADVICE", np.sqrt(np.float32(5))),
    ("^outer(%x, %x)", "a[:, None] * b", "%x[:, None] * %x", [[1, -2], [-2, 4]]),
    ("^tril(%x)", "trilu(%x, upper=False)", "let %x = ones([2, 2]); ADVICE", [[1, 0], [1, 1]]),
    ("^triu(%x)", "trilu(%x)", "let %x = ones([2, 2]); ADVICE", [[1, 1], [0, 1]]),
    ("^flip(%x)", "%x[::-1]", "ADVICE", [-2, 1]),
    ("%x.^flatten()", "reshape(%x, [-1])", "ADVICE", [1, -2]),
    ("^nonzero(%x)", "argwhere(%x)", "ADVICE", [[0], [1]]),
    ("^sum(%x > 0)", 'to count, `cast(..., "int32")', 'sum(cast(%x > 0, "int32"))', 1),
    ("^mean(%x > 0)", 'fraction, `cast(..., "float32")', 'mean(cast(%x > 0, "float32"))', 0.5),
    ("tensor([^%i, 2])", "stack([a, b])", "stack([%i, 2])", [1, 2]),
    ("tensor([[1, ^%i], [0, 1]])", "`stack` in", "stack([[1, %i], [0, 1]])", [[1, 1], [0, 1]]),
    ("tensor([^cos(0.0), 2])", "`stack` in", "stack([cos(0.0), 2])", [1, 2]),
    ("tensor([2, -^%i])", "`stack` in", "stack([2, -%i])", [2, -1]),
    ("tensor([2, ^n])", "`stack` in", "stack([2, n])", [2, 2]),
    ("tensor([1.0 ^/ 4, 2])", "`stack` in", "stack([1.0 / 4, 2])", [0.25, 2]),
    ("(7, 8)^[%i + 0]", "stack(%t)[%i]", "let %t = (7, 8); ADVICE", 8),
    ("%x ^> 0 && %x < 2", "(a) & (b)", "(%x > 0) & (%x < 2)", [True, False]),
    ('^einsum(%x, %x, equation="i,i")', "einsum((a, b), ", 'einsum((%x, %x), equation="i,i")', 5),
    ("repeat(%x, ^%i, 0)", "write out its value", "repeat(%x, 1, 0)", [1, -2]),
    ("^return %i", "last expression", "%i", 1),
    ("^lambda x: x + 1", "fn (%x) { %x + 1 }", "(ADVICE)(1)", 2),
    ("^len(%x)", "%x.shape[0]", "ADVICE", 2),
    ("^len(%xs)", "@length(%xs)", "ADVICE", 3),
    ("%xs.^length", "@length(%xs)", "ADVICE", 3),
    ("^enumerate(%xs)", "@zip(@range(@length(%xs)), %xs)", "ADVICE[2].0", 2),
    ("^assert(%i > 0)", 'require(%i > 0, message="...");', "ADVICE %i", 1),
    ("^vmap(abs)", "stack(@map(%f, @unstack(%x)))", "let %f = abs; ADVICE", [1, 2]),
    ("^jacobian(square)", "vjp(%f, %x).1(%dy)", "vjp(square, %x).1(eye(n)[1])", [0, -4]),
    ("^jacobian(square)", "jvp(%f, %x, %dx).1", "jvp(square, %x, eye(n)[1]).1", [0, -4]),
    ("^hessian(prod)", "jvp(grad(%f), %x, %dx).1", "jvp(grad(prod), %x, %x).1", [-2, 1]),
    ("^diag(%x)", "eye(n) * %x", "ADVICE", [[1, 0], [0, -2]]),
    ("^diag(%x)", "%m[arange(n), arange(n)]", "let %m = %x[:, None] * %x; ADVICE", [1, 4]),
    (
        "^(fn (%v: Tensor[(2), float32]) { %v })([1, 2])",
        'tensor([1, 2], dtype="float32")',
        "ADVICE + %x",
        [2, 0],
    ),
    ("^@length(%x)", "@unstack(%x)", "@length(ADVICE)", 2),
    ("^@reverse(%xs)", "@rev(%xs)", "ADVICE", [5, 4, 3]),
    ("^@append(%xs, %i)", "@concat(%xs, [%i])", "ADVICE", [3, 4, 5, 1]),
    ("%xs.^append(%i)", "Cons(%i, %xs)", "ADVICE", [1, 3, 4, 5]),
    ("^@reduce(add, %xs)", "@foldl(add, 0, %xs)", "ADVICE", 12),
    ("^@max(%xs)", "stack(%xs)", "max(ADVICE)", 5),
    ("fn (%k: int32 ^= 1) { %k }", "pass the value", "(fn (%k: int32) { %k })(1)", 1),
    ("^concatenate(%x, %x)", "concatenate((a, b))", "concatenate((%x, %x))", [1, -2, 1, -2]),
    ("^not True", "!a", "!True", False),
    ("True ^and True", "a && b", "True && True", True),
    ("%x > 0 ^or %x < 0", "a | b", "(%x > 0) | (%x < 0)", [True, True]),
    ("^true", "True", "ADVICE", True),
    ("^false", "False", "ADVICE", False),
    ("^np.dot(%x, %x)", "a @ b", "%x @ %x", 5),
    ("^pow(%x, 2)", "a ** b", "%x ** 2", [1, 4]),
    ("^np.array([1, 2])", "tensor([1, 2])", "ADVICE", [1, 2]),
    ("^array([%i, 2])", "stack((a, b))", "stack((%i, 2))", [1, 2]),
    ("^np.pi", "3.141592653589793", "ADVICE * 1f64", np.pi),
    ("^int(%x)", 'cast(%x, "int32")', "ADVICE", [1, -2]),
    ("^float(%x)", 'cast(%x, "float32")', "ADVICE", [1, -2]),
    ("^int8(%x)", 'cast(%x, "int8")', "ADVICE", [1, -2]),
    ("%x.^astype(float32)", 'cast(%x, "float32")', "ADVICE", [1, -2]),
    ("%x.^sum(axis=0)", "sum(%x)", "ADVICE", -1),
    ("^np.sum(%x)", "sum", "ADVICE(%x)", -1),
    ("^relu(%x)", "nn.relu", "ADVICE(%x)", [1, 0]),
    ("^length(%xs)", "@length", "ADVICE(%xs)", 3),
    ("^x.T", "%x.T", "ADVICE", [1, -2]),
    ("%x[^i]", "%i", "%x[ADVICE]", -2),
    ("^max(%x, -%x)", "maximum(a, b)", "maximum(%x, -%x)", [1, 2]),
    ("^max(%x, 0.0)", "maximum(a, b)", "maximum(%x, 0.0)", [1, 0]),
    ("^min(%i, 0)", "minimum(a, b)", "minimum(%i, 0)", 0),
    ("%i ^%2", "% 2", "%i ADVICE", 1),
    ("%x ^@ones([n])", "@ ones", "%x ADVICE([n])", -1),
    ("%x[0] ^= 1; %x", "let %x = %x.at[0].set(1);", "ADVICE %x", [1, -2]),
    ("%x *^= 2; %x", "let %x = %x * ...;", "let %x = %x * 2; %x", [2, -4]),
    ("%x.^at[0].multiply(2)", "%x.at[0].add(v)", "%x.at[0].add(2)", [3, -2]),
    ("%x^[sum(%x)]", 'cast(%i, "int32")', '%x[cast(sum(%x), "int32")]', -2),
    ("%xs^[:2]", "@take(%xs, 2)", "ADVICE", [3, 4]),
    ("%xs^[2:]", "@drop(%xs, 2)", "ADVICE", [5]),
    ("(7, 8)^[%i]", "[a, b][%i]", "[7, 8][%i]", 8),
    ("0 < %i ^< 3", "a < b && b < c", "0 < %i && %i < 3", True),
    ("%x ^> 0 && True", "all", "all(%x > 0) && True", False),
    ("True && %x ^> 0", "any", "True && any(%x > 0)", True),
    ("1 ^if True else 2", "if (c) { a } else { b }", "if (True) { 1 } else { 2 }", 1),
    ("if ^True { 1 } else { 2 }", "if (...) {", "if (True) { 1 } else { 2 }", 1),
    (
        "if (False) { 1 } ^elif (True) { 2 } else { 3 }",
        "else if",
        "if (False) { 1 } ADVICE (True) { 2 } else { 3 }",
        2,
    ),
    ("P ^{ a: 1, b: 2 }.b", "P(a, b)", "P(1, 2).b", 2),
    ("let ^Some(%k) = Some(1); %k", "match", "match (Some(1)) { Some(%k) => %k, None => 0 }", 1),
    ("^one_hot(%i, 10, depth=3)", "one_hot(%i, depth=10)", "ADVICE[:2]", [0, 1]),
    ("zeros(1, ^2)", "zeros([2, 3])", "zeros([1, 2])", [[0, 0]]),
    ("^zeros([%x[0]])", 'cast(%n, "int32")', 'zeros([cast(%x[0], "int32")])', [0]),
    (
        "^loop (%s = 0) for %v in %x { %s + %v }",
        "in @unstack(%x)",
        "loop (%s = 0) for %v ADVICE { %s + %v }",
        -1,
    ),
]


def parse(body):
    return tw.parse(PROGRAM.replace("BODY", body))


def error_in(marked):
    with pytest.raises(tw.Error) as caught:
        parse(marked.replace("^", ""))
    assert (caught.value.span.line, caught.value.span.column) == (3, marked.index("^") + 1)
    return caught.value


@pytest.mark.parametrize(
    ("mistake", "advice", "corrected", "value"), CASES, ids=[c[0] for c in CASES]
)
def test_advice_works_when_it_is_followed(mistake, advice, corrected, value):
    assert advice in error_in(mistake).help
    assert plain(tw.interpret(parse(corrected.replace("ADVICE", advice)))(*ARGS)) == value


def test_every_word_with_advice_is_tried():
    tried = {word for mistake, *_ in CASES for word in re.findall(r"\w+", mistake)}
    assert {*FOR_WORDS, *FOR_FUNCTIONS} - tried == {"import"}  # The tests of imports follow it.


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("^loop (%a = 0, %b = 0) for _ in range(2) { %a }", "a tuple of its 2 variables' next"),
        ("^loop (%a = %i) for _ in range(2) { %x }", "one value of this loop's `%a` has type"),
        ("^loop (%a = %i) while (%a) { %a }", "`while` needs a scalar bool"),
        ("loop (%a = 0) for _ in ^range(0.5) { %a }", "`range` takes integer scalars"),
        ("loop (%a = 0.0) for %k in range(2) { %a ^+ %k }", "float32 and int32"),
        ("True ^|| %i", "`||` needs a scalar bool"),
        ("P(1, 2).^c", "its fields are: a, b"),
        ("%x.^shape[1]", "has no axis 1"),
        ("%x^[0, 0]", "rank 1 on 2 axes"),
        ("%x^[::0]", "stride of 0"),
        ("%x[^k]", "no size or operator named `k`"),
        ("%i.^a", "a tensor has `.T`"),
        ("P(1, 2)^[0]", "only a tensor, a list or a tuple can be indexed"),
    ],
)
def test_an_error_speaks_of_what_was_typed(marked, words):
    assert words in str(error_in(marked))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("type A = (B, int8) type B = List[A]", "cannot mention itself"),
        ("type A = (_, int8)", "cannot be left to inference"),
        ("type A[T] = T def @f(%x: A) { 1 }", "takes 1 type argument"),
        ("type A = int8 type A { X }", "defined twice"),
        ("type P { a: int8, a: int8 }", "already a field `a`"),
        ("type P[T] = (T, T) type Q = " + "P[" * 99 + "int8" + "]" * 99, "too large"),
        ("type A0 = int8 " + " ".join(f"type A{k + 1} = (A{k},)" for k in range(999)), "too large"),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_alias_or_record_is_refused(text, words):
    with pytest.raises(tw.ParseError, match=words):
        tw.parse(text)
