import numpy as np
import pytest

import twinvm as tw
from twinvm.ir.text.entries import is_incomplete, parse_entry
from twinvm.ir.types import TensorType
from twinvm.ir.values.reading import parse_value

INT = TensorType((), "int32")


def test_an_entry_sees_earlier_definitions_and_takes_only_the_variables_it_uses():
    known = tw.parse("type T { A } def @f() { A }")
    text = "def @g() { (@f(), A) } let %c = %b + 1; %c"
    entry = parse_entry(text, "<in>", known, {"a": INT, "b": INT})
    assert (list(entry.functions), entry.names, entry.has_value) == (["g"], ("c",), True)
    assert [param.name for param in entry.statements.params] == ["b"]


def test_a_definition_does_not_see_variables():
    with pytest.raises(tw.Error, match="no variable `%a`"):
        parse_entry("def @g() { %a }", "<in>", tw.parse(""), {"a": INT})


@pytest.mark.parametrize(
    "text", ["(1,", "1 +", "let %x =", "def @f(%x)", "def @f() {", "if (True) { 1 }", "/* a"]
)
def test_unfinished_input_asks_for_more(text):
    assert is_incomplete(text)


@pytest.mark.parametrize("text", ["", "let %x = 1", "def @f() { 1 }", "1 // (", "(1))", '"a'])
def test_finished_or_hopeless_input_does_not(text):
    assert not is_incomplete(text)


def test_values_read_as_a_python_caller_would_pass_them():
    plain, typed, data = parse_value("([1, -0.1], 3u8, Some(tensor([True])))")
    assert plain == [1, -0.1]
    assert typed.dtype == np.uint8
    assert data == tw.Data("Some", np.array([True]))
