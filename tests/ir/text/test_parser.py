import json
from fractions import Fraction

import numpy as np
import pytest

import twinvm as tw
from twinvm.base.nesting import MAX_NESTING
from twinvm.ir.equality import same_module
from twinvm.ir.module import parse_module
from twinvm.ir.text.metadata import metadata_text


def evaluate(expression, definitions=""):
    return tw.interpret(tw.parse(f"{definitions}\ndef @main() {{ {expression} }}"))()


@pytest.mark.parametrize(
    ("text", "dtype", "value"),
    [
        ("7", "int32", 7),
        ("-2147483648", "int32", -(2**31)),
        ("2147483648", "int64", 2**31),
        ("-128i8", "int8", -128),
        ("18446744073709551615u64", "uint64", 2**64 - 1),
        ("1.5", "float32", 1.5),
        (".5", "float32", 0.5),
        ("2.f", "float32", 2),
        ("-1.5E+1f", "float32", -15),
        ("1e-45", "float32", 2.0**-149),
        ("0.1f64", "float64", 0.1),
        ("2049f16", "float16", 2048),
        ("-inff64", "float64", -np.inf),
        ("nanf16", "float16", np.nan),
        ("True", "bool", True),
        ("tensor([[1, 2], [3, 4],])", "int32", [[1, 2], [3, 4]]),
        ("tensor([1, -2.5, inf])", "float32", [1, -2.5, np.inf]),
        ("tensor([1u8, 2])", "uint8", [1, 2]),
        ('tensor([1, 2], dtype="int8", shape=[2, 1])', "int8", [[1], [2]]),
        ("tensor([[], []])", "float32", [[], []]),
    ],
)
def test_a_literal_has_its_dtype_and_value(text, dtype, value):
    np.testing.assert_array_equal(evaluate(text), np.array(value, dtype), strict=True)


def test_decimal_digits_are_rounded_once():
    tie = "1.000000059604644775390625"
    assert Fraction(tie) == 1 + Fraction(1, 2**24)
    assert evaluate(tie) == 1
    assert evaluate(tie + "00000000001") == np.float32(1 + 2**-23)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("10 - 3 - 2", 5),
        ("2 + 3 * 4 == 14", True),
        ("let %n = 5; %n -1", 4),
        ("let %n = 5; - -%n - -4", 9),
        ("let %n = 6; %n/2", 3),
        ("let %x = 1; let %x = %x + 1; %x", 2),
        ("let %x = 1; let %x = fn (%y) { %x + %y }(%x) * 2; %x", 4),
        ("let %x = 1; let %x: float32 = fn () { 2.0 }(); %x", 2),
        ("let %f = 1; let %f = fn (%n) { if (%n > 2) { %n } else { %f(%n + 1) } }; %f(0)", 3),
        ("let %x = 1; (let %x = 5; %x) + %x", 6),
        ("if (False) { 1 } else if (True) { 2 } else { 3 }", 2),
        ("fn () { ((1, 2), 3) }().0.1", 2),
        ("let (%a, _, %b) = (1, 2, 3); %a * 10 + %b", 13),
        ("@foldl(add, 0, [1, 2, 3])", 6),
        ("1 + match (Some(2)) { Some(%x) => %x, None => 0 }", 3),
        ("%0 = 1; %1 = %0; %0 = 5; %0 + %1", 6),
        ("%0 = @hd([]) + 1; 7", 7),
        ('let %"a b\\n" = 3; %"a b\\n"', 3),
        ("let %t = (1, 2); let %t.0: int32 = 5; %t.0 + %t.1", 7),
        ("let %x:0: int32 = 1; let %onnx::y:int32 = 2; %x:0+%onnx::y", 3),
        ("/* a /* nested */ } */ 4 // }\n", 4),
    ],
)
def test_what_people_type_works(expression, expected):
    assert evaluate(expression) == expected


def test_a_copy_of_a_prelude_type_is_the_prelude_type():
    own = "type List[Item] { Cons(Item, List[Item]), Nil }"
    assert evaluate("@rev(Cons(1, Cons(2, Nil)))", own) == [2, 1]


def test_own_definitions_hide_the_prelude_but_leave_it_reachable():
    own = "type List { Nil, Cons(int32, List) } def @length(%xs: List) { -1 }"
    assert evaluate("(@length(Nil), @prelude.length(prelude.Cons(1, [2])))", own) == (-1, 2)


def test_types_may_mention_each_other_in_any_order():
    types = "type Even { Zero, E(Odd) } type Odd { O(Even) }"
    assert evaluate("E(O(Zero))", types).constructor == "E"


def test_a_module_holds_only_the_prelude_functions_that_it_needs():
    names = parse_module("def @main() { @length([1]) }").functions
    assert set(names) == {"main", "<prelude>length", "<prelude>foldl"}


def test_files_as_people_save_them_read_like_clean_ones():
    clean = '#[version = "0.0.5"]\ndef @main() {\n  1 + 2\n}\n'
    saved = "\ufeff// größe ✓\r\ndef @main() {\r\n\t1 + 2 /* é */\r\n}"
    assert same_module(tw.parse(clean), tw.parse(saved))


def test_attributes_come_from_the_metadata():
    nodes = [
        {"type_key": ""},
        {"type_key": "Map", "keys": ["relay.attrs.ScanopAttrs"], "data": [2]},
        {"type_key": "Array", "data": [3]},
        {
            "type_key": "relay.attrs.ScanopAttrs",
            "attrs": {"axis": "0", "dtype": "int64", "exclusive": "4"},
        },
        {"type_key": "IntImm", "attrs": {"dtype": "bool", "value": "1"}},
    ]
    text = "def @main() { cumsum(tensor([1, 2, 3]), meta[relay.attrs.ScanopAttrs][0]) }"
    module = tw.parse(text + "#[metadata]" + json.dumps({"root": 1, "nodes": nodes}))
    np.testing.assert_array_equal(tw.interpret(module)(), np.int64([0, 1, 3]), strict=True)


WITH_CONSTANT = "def @f() { ^meta[relay.Constant][0] }\n" + metadata_text([np.arange(4)])


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("def @f() { let %a = 1^\n let %b = 2; %b }", "expected `;`"),
        ("def @f() { let %a = 1; ^}", "a block ends with its value"),
        ("def @f() { (1, 2^", "found the end of the text"),
        ("def @f(%weight) { ^%wieght }", "did you mean `%weight`?"),
        ("def @f(%x) { ^x }", "write `%x`"),
        ("def @f(^x) { 1 }", "write `%x`"),
        ("def @f() { ^@lenght([]) }", "did you mean `@length`?"),
        ("def @f() { ^length([]) }", "write `@length`"),
        ("def @f() { ^nn.rleu(1.0) }", "did you mean `nn.relu`?"),
        ("def @f() { ^Sone(1) }", "did you mean `Some`?"),
        ("def @f() { Some(^Cons(1)) }", "`Cons` has 2 fields, found 1"),
        ("def @f() { match ([]) { ^Cons(_) => 1 } }", "`Cons` has 2 fields, found 1"),
        ("def @f() { match (1) { ^0 => 1 } }", "compare numbers with `if`"),
        ("def @f() { if (True) { 1 } ^}", "needs both branches"),
        ("def @f() { ^%x = 1; %x }", "write `let %x = ...`"),
        ("def @f() { ^ref(1) }", "`ref` is not supported"),
        ("def @f() { ^sum(1, axes=[0]) }", "did you mean `axis`?"),
        ("def @f() { sum(1, axis=[0], ^axis=[1]) }", "given twice"),
        ("def @f(%x, ^%x) { 1 }", "declared twice"),
        ("def @f() { 1 }\ndef ^@f() { 2 }", "first definition is on line 1"),
        ("type A { X } type B { ^X }", "already a constructor `X`"),
        ("type A { ^X(_) }", "cannot be left to inference"),
        ("def @f(%x: ^f32) { 1 }", "did you mean `float32`?"),
        ("def @f(%x: ^List) { 1 }", "takes 1 type argument"),
        ("def @f(%x: Tensor[(^-1), int8]) { 1 }", "cannot be negative"),
        ("def @f(%x: Tensor[(n ^/ 0), int8]) { 1 }", "divides by zero"),
        ("def @f() { ^300i8 }", "-128 to 127"),
        ('#[version = "0.0.5"]\n^stray def @f() { 1 }', "expected `def` or `type`"),
        ("def @f() { 1 }\n\n^}", "expected `def` or `type`"),
        ("def @f() { ^1e39 }", "does not fit in float32"),
        ("def @f() { ^1e99999999999999999999 }", "does not fit in float32"),
        ("def @f() { ^1.5i32 }", "needs an integer"),
        ("def @f() { ^0x10 }", "is not a number"),
        ("def @f() { ^" + "9" * 100_000 + " }", "longer than"),
        ("def @f() { tensor([[1, 2], ^[3]]) }", "this row has shape [1]"),
        ("def @f() { ^tensor([1, 2], shape=[3]) }", "multiply to 2"),
        ("def @f() { 1 } ^/* /* */", "never closed"),
        ('def @f() { cast(1, dtype=^"int8) }', "never closed"),
        ('#[version = ^"0.0.4"]', "only version 0.0.5"),
        ("^1 + 2", "def @main"),
        ("def @f() { if (True) { let %y = 1; %0 = ^-%y; %0 } else { %0 } }", "outside its scope"),
        ("def @f() { ^meta[relay.Constant][0] }", "needs a `#[metadata]` section"),
        (WITH_CONSTANT.replace("[0] }", "[1] }"), "it has 1 of those"),
        (WITH_CONSTANT.replace("P6G0", "AAAA"), "does not hold a tensor"),
        (WITH_CONSTANT.replace('"root": 1', '"root": 9'), "is damaged"),
        ("def @f() { meta[relay.Constant][0] }\n^#[metadata] {", "not valid JSON"),
        ("def @f(%x: Tensor[(^None, None), int8]) { 0 }", "write `?`"),
        ("def @f(%x: Tensor[(2, ^_), int8]) { 0 }", "write `?`"),
        ("def @f() -> (int32) { ^1 }", "a tuple of one field"),
        ("def @f() { 1 ^+ @f() }", "the result of the recursive function"),
    ],
    ids=lambda text: text[:50],
)
def test_an_error_points_at_its_cause_and_explains_it(marked, words):
    before = marked[: marked.index("^")]
    with pytest.raises(tw.Error) as caught:
        tw.parse(marked.replace("^", ""))
    assert words in str(caught.value)
    span = caught.value.span
    assert (span.line, span.column) == (before.count("\n") + 1, len(before.split("\n")[-1]) + 1)


@pytest.mark.parametrize(
    ("start", "opening"),
    [
        ("", "("),
        ("", "["),
        ("", "{"),
        ("", "negative("),
        ("", "Some(("),
        ("", "fn () {"),
        ("", "if ("),
        ("", "1 == 1 < 1 + 1 * negative(fn () { let %x = 1 == 1 < 1 + 1 * "),
        ("", "match (1) { _ => "),
        ("match (1) { ", "Some("),
        ("let %x: ", "List["),
        ("let %x: ", "fn () -> "),
        ("let %x: Tensor[(", "max("),
        ("sum(1, axis=", "["),
    ],
)
def test_nesting_past_the_limit_is_refused(start, opening):
    with pytest.raises(tw.Error, match=f"nest more than {MAX_NESTING} deep"):
        tw.parse(f"def @main() {{ {start}{opening * 5000}")


def test_a_declared_name_runs_to_its_colon_even_through_spaces():
    module = tw.parse("def @main(%my x: int32, %my : int32) { %my x - %my }")
    assert tw.interpret(tw.parse(str(module)))(**{"my x": 5, "my": 2}) == 3


def test_a_size_may_be_named_like_a_placeholder_in_quotes():
    module = tw.parse('def @main(%x: Tensor[($"Any", $"None", $"_"), int8]) { %x }')
    assert str(tw.parse(str(module))) == str(module)


def test_blocks_may_nest_up_to_the_limit_and_no_further():
    def chain(arms):
        return "if (False) { 0 } else " * arms + "{ 1 }"

    assert evaluate(chain(MAX_NESTING - 1)) == 1
    with pytest.raises(tw.Error, match="nest more than"):
        evaluate(chain(MAX_NESTING))


def test_a_dimension_that_explodes_when_multiplied_out_is_refused():
    product = " * ".join(f"(a{k} + b{k})" for k in range(60))
    with pytest.raises(tw.Error, match="multiplied out"):
        tw.parse(f"def @main(%x: Tensor[({product}), int8]) {{ %x }}")


LONG = 10_000


@pytest.mark.parametrize(
    "body",
    [
        "let %x = 0;" + "let %x = %x + 1;" * LONG + "%x",
        "%0 = 0;" + "".join(f"%{k + 1} = %{k} + 1;" for k in range(LONG)) + f"%{LONG}",
        "0" + " + 1" * LONG,
        "[" + "1, " * LONG + "]",
        "Cons(1, " * LONG + "Nil" + ")" * LONG,
    ],
    ids=["lets", "graph", "infix", "list", "cons"],
)
def test_length_is_not_nesting(body):
    main = parse_module(f"def @main() {{ {body} }}").functions["main"]
    assert len(main.body.bindings) >= LONG
