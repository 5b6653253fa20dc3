import numpy as np

import twinvm as tw
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.shrinking import code_edits
from twinvm.fuzz.shrinking.shrinker import shrink
from twinvm.fuzz.shrinking.subject import Subject
from twinvm.ir.text.printer import print_module


def shrunk(text, inputs, shows_fault):
    def still_fails(sample):
        try:
            module = tw.parse(sample.text)
            return shows_fault(sample.text, tw.interpret(module)(**sample.inputs))
        except tw.Error:
            return False

    return shrink(Sample(text, inputs), still_fails, seconds=600)


def test_inputs_are_merged_or_become_literals():
    row = "Tensor[(1), int32]"
    text = f"def @main(%a: {row}, %b: {row}, %k: int32) {{ (%a + %b) * %k }}"
    inputs = {"a": np.int32([3]), "b": np.int32([3]), "k": np.array(7, "int32")}
    small = shrunk(text, inputs, lambda text, result: "+" in text and result.tolist() == [42])
    assert len(small.inputs) == 1


def test_a_parameter_that_matters_stays_without_its_readers():
    text = "def @main(%a: int8, %b: float32) { (abs(%a), exp(%b)) }"
    inputs = {"a": np.array(1, "int8"), "b": np.array(1, "float32")}
    small = shrunk(text, inputs, lambda text, _: "%a: int8" in text and "exp" in text)
    assert "abs" not in small.text


def test_a_match_becomes_an_if_where_any_branch_will_do():
    text = "def @main(%xs: List[int32]) { match (%xs) { Nil => 5, Cons(_, _) => 6 } }"
    small = shrunk(text, {"xs": []}, lambda text, _: "5" in text and "6" in text)
    assert "List" not in small.text
    assert "if" in small.text


def test_a_loop_becomes_its_first_turn():
    module = tw.parse("def @main(%x: int32) { loop (%y = %x) while (%y < 90) { %y * 7 } }")
    [turn] = code_edits.first_turns(Subject(module, {"x": np.array(2, "int32")}))
    text = print_module(turn.module, inferred=False)
    assert tw.interpret(tw.parse(text))(2) == (2, 14)
