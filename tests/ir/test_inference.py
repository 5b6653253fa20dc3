"""Inference, through program text. `T[2, ?]` stands for `Tensor[(2, ?), float32]`."""

import re

import numpy as np
import pytest
from engines import plain, run_everywhere

import twinvm as tw
from twinvm.fuzz.compare.engines import Engine
from twinvm.ir.equality import first_difference
from twinvm.ir.inference import infer
from twinvm.ir.module import parse_module, with_prelude
from twinvm.ir.nodes import Ascribe, Call
from twinvm.ir.walk import all_bindings
from twinvm.vm.options import VmOptions


def spelled(text):
    return re.sub(r"\bT\[([^\]]*)\]", r"Tensor[(\1), float32]", text)


def checked(text):
    module = tw.parse(spelled(text))
    assert first_difference(module, tw.parse(str(module))) is None, str(module)
    assert first_difference(module, infer(module)) is None, str(module)
    return module


def ones(*shape):
    return np.ones(shape, np.float32)


STEP = [Engine("step", VmOptions(native=False))]
SIZES = "%a: T[2], %b: T[3], %q: T[?], %n: T[n], %c: bool"
SIZED = "def @both(%x: T[k]) { concatenate((%x, %x)) }\n"

INFERRED = [
    ("if (%c) { %a } else { %q }", "T[?]"),
    ("if (%c) { %n } else { %a }", "T[?]"),
    ("if (%c) { (%n, %a) } else { (%n, %q) }", "(T[n], T[?])"),
    ("let %x: T[?] = if (%c) { %a } else { %b }; %x", "T[?]"),
    ("let %xs: List[T[?]] = [%q, %a, %b]; %xs", "List[T[?]]"),
    ("Cons(%a, [%q])", "List[T[?]]"),
    ("Cons(%q, [%a])", "List[T[?]]"),
    ("Cons(%a, Cons(%b, [%q]))", "List[T[?]]"),
    ("[%q, %a, %b]", "List[T[?]]"),
    ("let %f = fn [A](%x: A) { fn (%y) { (%x, -%y) } }; %f(%c)(%a)", "(bool, T[2])"),
    ("Nil", "List[()]"),
    ("@length(Nil)", "int32"),
    ("if (%c) { None } else { Some(%a) }", "Option[T[2]]"),
    ("@foldl(fn (%s, %x) { concatenate((%s, %x)) }, %a, [%b])", "T[?]"),
    ("@foldl(fn (%s, %x) { %s + %x }, %a, [%a])", "T[2]"),
    ("@map(fn (%x) { sum(%x) }, [%n])", "List[float32]"),
    ("let %f = fn (%p) { %p.1 + %p.0 }; %f((%a, 1f))", "T[2]"),
    ("let %f = fn (%x) { %x }; (%f(%a), %f(%q))", "(T[?], T[?])"),
    ("let %f = fn [A](%x: A) { (%x, %x) }; (%f(%a), %f(%c).0)", "((T[2], T[2]), bool)"),
    ("let %f = fn [A](%x: A) { fn [B](%y: B) { (%x, %y) }(1) }; %f(%a)", "(T[2], int32)"),
    ("let %f: fn (T[2]) -> _ = fn (%x) { %x * %x }; %f", "fn (T[2]) -> T[2]"),
    (
        "let %f = fn (%x: T[?]) { %x }; if (%c) { %f } else { fn (%x: T[2]) { %x } }",
        "fn (T[2]) -> T[?]",
    ),
    ("@both(%a)", "T[4]"),
    ("@both(%n)", "T[2 * n]"),
    ("@both(@both(%q))", "T[?]"),
    ("@map(@both, [%b])", "List[T[6]]"),
    ("@both", "fn (T[?]) -> T[?]"),
    ("let %m: T[m] = %q; reshape(%m, newshape=[m, 1])", "T[?, 1]"),
    ("let %m: T[m] = %q; fn (%x: T[m]) { %x }", "fn (T[?]) -> T[?]"),
    ("fn (%x: T[m + 1], %y: T[m]) -> T[m] { %y }", "fn (T[?], T[?]) -> T[?]"),
    ("match (Some(%q)) { Some(%x: T[2]) => %x, None => %a }", "T[2]"),
    ('match ((%q, %a)) { (%x: T[m], _) => zeros(shape=[m, n], dtype="float32") }', "T[?, n]"),
    ("let %x: (_, T[2]) = (%b, %q); %x", "(T[3], T[2])"),
]


@pytest.mark.parametrize(("body", "expected"), INFERRED)
def test_the_result_has_the_least_type_that_is_true(body, expected):
    module = checked(f"{SIZED}def @main({SIZES}) {{ {body} }}")
    assert str(module.functions["main"].result_type) == spelled(expected)
    run_everywhere(module, ones(2), ones(3), ones(2), ones(4), True, engines=STEP)


REFUSED = [
    ("if (%c) { %a } else { %b }", "this branch has type T[3], but another has type T[2]"),
    ("[%a, %b]", "field 2 of `Cons` has type List[T[3]], but here it must be List[T[2]]"),
    ("let %x: T[2] = %b; %x", "`%x` has type T[3], but it is declared as T[2]"),
    ("let %x: T[n + 1] = %n; %x", "has type T[n], but it is declared as T[n + 1]"),
    ("let %xs = [%b]; let %ys: List[T[2]] = %xs; %ys", "but it is declared as List[T[2]]"),
    ("let %f = fn (%x: int32) { %x }; %f(1f)", "has type float32, but the function takes int32"),
    ("let %f = fn (%x) { %x(%x) }; 0", "a type cannot contain itself"),
    ("let %f = fn (%x) { %f((%x, %x)) }; 0", "a type cannot contain itself"),
    ("fn (%x) { %x + %x }", "the type of `%x` cannot be inferred"),
    ("fn (%x) { %x.0 }", "the type of `%x` cannot be inferred"),
    ("%a(1)", "only a function can be called, but `%a` has type T[2]"),
    ("%a.0", "only a tuple has a field 0"),
    ("@both(%a, %a)", "`@both` takes 1 argument, found 2"),
    ("@both(%c)", "argument 1 of `@both` has type bool"),
    ("reshape(%q, newshape=[m])", "there is no size named `m`"),
    ("let %x: T[2 * m] = %q; %x", "there is no size named `m`"),
    ("let %x: List[T[m]] = [%q]; %x", "there is no size named `m`"),
    (
        'let %y = if (%c) { let %x: T[m] = %q; 0 } else { 1 }; zeros(shape=[m], dtype="int8")',
        "no size named `m`",
    ),
    ("let %g = fn (%y) { 0 }; fn [A](%x: A) { %g(%x) }", "`A` would escape"),
    ("fn [A](%x: A) -> A { 1 }", "has type int32, but the function is to return A"),
    ("match (%a) { None => 0, _ => 1 }", "has type T[2], but this pattern is for Option[_]"),
    ("match ([1]) { Nil => 0, Cons(_, Nil) => 1 }", "no clause for `Cons(_, Cons(_, _))`"),
    ("match ((Some(1), [1])) { (None, _) => 0, (_, Nil) => 1 }", "for `(Some(_), Cons(_, _))`"),
    ("%a + [1f, 2f]", "tensor(["),
]


@pytest.mark.parametrize(("body", "message"), REFUSED)
def test_an_ill_typed_program_is_refused_with_its_cause(body, message):
    with pytest.raises(tw.TypeCheckError) as caught:
        tw.parse(spelled(f"{SIZED}def @main({SIZES}) {{\n{body} }}"))
    assert spelled(message) in str(caught.value)
    assert caught.value.span.line == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @f(%x: T[2 * n]) { 0 }", "`n` cannot be worked out"),
        ("def @f(%x: List[T[n]]) { 0 } def @g(%y: T[m]) { @f(([]: List[T[m - 5]])) }", "negative"),
        ("def @f(%x: T[n]) -> T[m] { %x }", "no size named `m`"),
        ("type Box { Box(T[n]) }", "cannot have `_` or symbols"),
        ("def @f[A](%x: A) -> int32 { @f((%x, 1)) }", "ever-growing type"),
        ("def @f[A](%x: A) -> () { @g([%x]) } def @g[B](%x: B) -> () { @f(%x) }", "ever-growing"),
        ("def @f[A](%x: A) -> () { fn [B](%y: B) { @f(Some(%y)) }(%x) }", "ever-growing"),
        ("def @f(%x: List[T[n]]) { 0 } def @g(%x: List[T[?]]) { @f(%x) }", "the size `n` of `@f`"),
        (
            "def @f(%x: T[n], %y: T[n]) { 0 } def @g(%x: T[2], %y: T[3]) { @f(%x, %y) }",
            "argument 2",
        ),
        (
            "type N[A] { N(A, N[(A, A)]) } def @f(%n: N[T[?]]) -> N[T[2]] { %n }",
            "more than 15,000 parts",
        ),
        (
            "type N[A] { N(A, N[(A,)], N[List[A]]) } def @f(%n: N[T[?]]) -> N[T[2]] { %n }",
            "too many data types inside it",
        ),
    ],
)
def test_an_ill_typed_definition_is_refused_with_its_cause(text, message):
    with pytest.raises(tw.TypeCheckError, match=re.escape(message)) as caught:
        tw.parse(spelled(text))
    assert caught.value.span.line == 1


def test_unannotated_globals_are_inferred_from_each_other():
    module = checked("""
        def @even(%n) { if (%n == 0) { True } else { @odd(%n - 1) } }
        def @odd(%n) { if (%n == 0) { False } else { @even(%n - 1) } }
        def @count[A](%xs: List[A], %from) {
          match (%xs) { Nil => %from, Cons(_, %rest) => 1 + @count(%rest, %from) }
        }
        def @swap[A, B](%a: A, %b: B, %n: int32) -> () {
          if (%n == 0) { () } else { @swap(%b, %a, %n - 1) }
        }
        def @typed(%k: int32) { @even(@count([1f, 2f], %k) + @count([()], 0)) }
        def @main(%k) { @swap(1, 2f, 3); @typed(%k) }
    """)
    assert str(module.functions["main"].type) == "fn (int32) -> bool"
    assert plain(run_everywhere(module, 1)) is True


@pytest.mark.parametrize(
    "body",
    [
        "let %x: T[2] = %q; 0",
        "@same(%a, %q)",
        "@same(%q, %a)",
        "@map(fn (%x: T[2]) { %x }, [%q]); 0",
        "let %f: fn () -> T[2] = fn () { %q }; %f(); 0",
        "let %p: (fn (T[?]) -> T[?], T[2]) = (fn (%x: T[2]) { %x }, %a); %p.0(%q); 0",
        "let %o: Option[T[2]] = Some(%q); 0",
        "fn (%x: T[m], %y: T[m]) { 0 }(%q, %a)",
        "match (Some(%q)) { Some(%x: T[2]) => 0, None => 1 }",
        "let %f = @same; %f(%q, %a)",
        "let %xs = [%a, %q]; let %ys: List[T[2]] = %xs; 0",
        "let %t = Rose(%a, [Rose(%q, [])]); (%t: Tree[T[2]]); 0",
        "let %p = [(1, Some(%q)), (2, None)]; (%p: List[(int32, Option[T[2]])]); 0",
        "let %fs = [fn () { %q }]; @hd((%fs: List[fn () -> T[2]]))(); 0",
        "match ((Sink(fn (%x: T[2]) { 0 }): Sink[T[?]])) { Sink(%f) => %f(%q) }",
        "@push(%q, @push(%a, Nil)); 0",
        "@push(%a, @push(%q, Nil)); 0",
        "@push(%q, [%q, %a]); 0",
    ],
)
def test_a_size_in_doubt_is_checked_at_run_time(body):
    module = checked(f"""
        type Sink[A] {{ Sink(fn (A) -> int32) }}
        def @same(%x: T[k], %y: T[k]) {{ 0 }}
        def @push(%x: T[k], %xs: List[T[k]]) {{ Cons(%x, %xs) }}
        def @main(%a: T[2], %q: T[?]) {{ {body} }}
    """)
    assert run_everywhere(module, ones(2), ones(2), engines=STEP) == 0
    with pytest.raises(tw.ShapeError):
        run_everywhere(module, ones(2), ones(5), engines=STEP)


def test_a_checked_list_keeps_its_items():
    module = checked("def @main(%xs: List[T[?]]) -> List[T[2]] { %xs }")
    assert plain(run_everywhere(module, [[1, 2], [3, 4]])) == [[1, 2], [3, 4]]
    with pytest.raises(tw.ShapeError):
        run_everywhere(module, [[1, 2], [3]])


def test_a_callers_symbol_is_not_confused_with_the_callees():
    module = checked("""
        def @pair[A](%x: T[n], %y: A) { (%x, %y) }
        def @main(%a: T[2], %y: T[n]) { @pair(%a, %y) }
    """)
    assert str(module.functions["main"].result_type) == spelled("(T[2], T[n])")
    assert [each.shape for each in run_everywhere(module, ones(2), ones(5))] == [(2,), (5,)]


def test_a_check_on_one_branch_leaves_the_other_a_tail_call():
    loop = checked("""
        def @loop(%x: T[?], %k: int32) -> T[2] { if (%k == 0) { %x } else { @loop(%x, %k - 1) } }
    """).functions["loop"]
    branch = loop.body.bindings[-1]
    assert branch.var is loop.body.result
    assert isinstance(branch.value.then.bindings[-1].value, Ascribe)
    assert isinstance(branch.value.otherwise.bindings[-1].value, Call)


def test_widening_needs_no_check():
    module = checked("def @f(%x: T[?]) { %x } def @main(%a: T[2]) -> T[?] { @f(%a) }")
    assert [type(each.value) for each in all_bindings(module.functions["main"].body)] == [Call]


@pytest.mark.parametrize("step", ["(%x, %x)", "@twice(%x)", "(fn (%y) { (%y, %y) })(%x)", "[%x]"])
def test_a_type_that_keeps_growing_is_refused(step):
    lets = f"let %x = {step};" * 300
    with pytest.raises(tw.TypeCheckError, match="more than 15,000 parts or 250 levels"):
        tw.parse(f"def @twice[A](%x: A) {{ (%x, %x) }} def @main(%x: int32) {{ {lets} %x }}")


def test_a_long_chain_of_unannotated_globals_is_inferred():
    chain = "".join(f"def @f{k}(%x) {{ @f{k - 1}(%x + 1) }}" for k in range(1, 1500))
    module = tw.parse(f"def @f0(%x) {{ %x }} {chain} def @main() {{ @f1499(0) }}")
    assert tw.interpret(module)() == 1499


def test_a_definition_is_checked_against_a_module_that_is_left_as_it_is():
    known = checked("def @double(%x: T[n]) { %x + %x }")
    text = "def @double(%x: T[n]) { %x } def @use(%x: T[3]) { @double(%x) }"
    new = tw.Module({"use": parse_module(spelled(text), "entry").functions["use"]})
    both = infer(with_prelude(new), within=known)
    assert both.functions["double"] is known.functions["double"]
    assert plain(tw.interpret(both)["use"](ones(3))) == [2, 2, 2]
