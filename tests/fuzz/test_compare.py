import hashlib

import numpy as np
import pytest

import twinvm as tw
from twinvm.fuzz.compare.bits import Tolerance, first_difference
from twinvm.fuzz.compare.checking import compare_engines
from twinvm.fuzz.compare.engines import Engine
from twinvm.fuzz.compare.inputs import InputRecipe
from twinvm.fuzz.generation.programs import generate
from twinvm.interp.interpreter import Interpreter
from twinvm.interp.primitives import _BY_NAME
from twinvm.ir.nodes import PrimCall
from twinvm.ir.values.signature import arrange_arguments, bind_arguments, global_signature
from twinvm.vm.optimizations import Optimization
from twinvm.vm.options import VmOptions
from twinvm.vm.passes import common

ONE = np.float32([1, 1])
DIFFERENT = [
    ONE,
    np.nextafter(ONE, 2),
    ONE.astype(np.float64),
    ONE.view(np.int32),
    ONE.reshape(1, 2),
    ONE * 0,
    ONE * -0.0,
    ONE * np.nan,
    (ONE,),
    [ONE],
    ([ONE], []),
    ([], [ONE]),
    tw.Data("A", ONE),
    tw.Data("B", ONE),
]


def test_any_difference_in_bits_or_structure_shows_and_changes_the_digest():
    for a in DIFFERENT:
        assert [first_difference(a, b) is None for b in DIFFERENT] == [a is b for b in DIFFERENT]
    assert len(set(map(tw.digest, DIFFERENT))) == len(DIFFERENT)


def test_a_digest_reads_all_of_a_value_or_refuses_it():
    values = [1, 2, 1.0, 2.0, True, {"a": ONE}, {"a": -ONE}, {"b": ONE}, {"a": ONE, "b": ONE}]
    assert len(set(map(tw.digest, values))) == len(values)
    assert tw.digest({"a": 1.0, "b": ONE}) == tw.digest({"b": ONE, "a": np.float64(1)})
    for value in (None, "text", [ONE, {1, 2}], np.array([None]), 10**30):
        with pytest.raises(tw.ArgumentError, match="there is no digest of"):
            tw.digest(value)


def test_all_nans_are_one_value_in_any_layout():
    nans = np.uint32([0xFFC00000, 0x7F800001]).view(np.float32)
    assert first_difference(nans, ONE * np.nan) is None
    assert tw.digest(nans) == tw.digest(nans.astype(">f4")[::-1]) == tw.digest(ONE * np.nan)


def test_the_digest_is_pinned():
    spelled = b"a tuple of 1\nint16[2]\n\x01\x00\xff\xff"
    assert tw.digest((np.int16([1, -1]),)) == hashlib.sha256(spelled).hexdigest()
    inner = hashlib.sha256(b"None of 0\n").hexdigest()
    spelled = f"Some of 1\ndata {inner}\n".encode()
    assert tw.digest(tw.Data("Some", tw.Data("None"))) == hashlib.sha256(spelled).hexdigest()


def test_a_digest_reads_a_shared_subtree_once_and_does_not_show_the_sharing():
    def tree(depth):
        if not depth:
            return tw.Data("Leaf", ONE)
        left = tree(depth - 1)
        return tw.Data("Node", left, left)

    assert tw.digest(tree(100)) == tw.digest(tw.Data("Node", tree(99), tree(99)))
    assert tw.digest(tree(100)) != tw.digest(tw.Data("Node", tree(99), tree(98)))


def test_a_difference_names_the_element_and_both_values():
    expected, found = ([(), np.float32([[1, x]])] for x in (0.0, -0.0))
    assert str(first_difference(expected, found)) == (
        "result[1][0, 1] is -0.0 (0x80000000) instead of 0.0 (0x00000000); 1 of 2 elements differ"
    )
    assert first_difference(expected, found, Tolerance()) is None


def test_made_up_inputs_fit_any_signature():
    text = """type T[A] { Node(T[A], T[A]), Many(List[T[A]], A), Leaf(fn (A) -> Option[A]) }
    def @main(%a: Tensor[(n, ?), uint8], %b: Tensor[(n + 1), bool], %t: (T[float16],)) { () }"""
    signature = global_signature(tw.parse(text), "main")
    for seed in range(5):
        args = InputRecipe(signature, {"a": np.ones((7, 1), int)}, seed=seed).arguments()
        assert bind_arguments(signature, args, {}).symbols == {"n": 7}


def faulty(monkeypatch, **references):
    """An engine that is the interpreter with some primitives replaced."""

    class Faulty(Interpreter):
        def _run(self, *args):
            with monkeypatch.context() as patch:
                for name, wrong in references.items():
                    patch.setitem(_BY_NAME, name, wrong)
                return super()._run(*args)

    return Engine("faulty", Faulty)


@pytest.mark.parametrize(
    "middle", ["sqrt(%a)", "@hd(@map(fn (%e) { if (True) { sqrt(%e) } else { %e } }, [%a]))"]
)
def test_the_first_operator_that_differs_is_named(monkeypatch, middle):
    text = f"""def @main(%x: Tensor[(n), float32]) {{
      let %a = %x + %x * %x;
      let %b = {middle};
      let %c = sqrt(%b * 2f) - %a;
      (%x, %c * %c)
    }}"""
    engine = faulty(monkeypatch, sqrt=lambda x: np.sqrt(x) + (x > 5))
    report = compare_engines(tw.parse(text), [[1, 3]], [engine])
    assert not report.ok and not report.inconclusive
    assert (report.culprit.operator, report.culprit.span.line) == ("sqrt", 3)
    assert "[1] is 4.464102 (0x408ed9ec) instead of 3.4641016" in str(report)
    assert "its kernel is to blame" in str(report)


def test_a_fault_that_needs_two_operators_together_is_found_at_the_second(monkeypatch):
    products = []

    def multiply(a, b):
        products.append(a * b)
        return products[-1]

    def subtract(a, b):
        return a - b + any(a is product for product in products)

    text = "def @main(%x: Tensor[(1), float32]) {\nlet %a = abs(%x) * %x;\nlet %b = %a - %x;\n-%b }"
    engine = faulty(monkeypatch, multiply=multiply, subtract=subtract)
    report = compare_engines(tw.parse(text), [[3]], [engine])
    assert (report.culprit.operator, report.culprit.span.line) == ("subtract", 3)
    assert "no operator differs on its own" in str(report)


def test_the_pass_to_blame_is_named(monkeypatch):
    def ignoring_order(call, at):
        return common._once((call.primitive, frozenset(call.args)), call, at)

    monkeypatch.setattr(common, "RULES", ((PrimCall, ignoring_order),))
    text = "def @main(%x: int32, %y: int32) {\nlet %a = %x - %y;\nlet %b = %y - %x;\n(%a, %b) }"
    report = compare_engines(tw.parse(text), [1, 3], [Engine("vm", VmOptions())])
    assert (report.culprit.operator, report.culprit.span.line) == ("subtract", 3)
    assert "the pass `share common work` is to blame" in str(report)


@pytest.mark.parametrize(("seed", "left_out"), list(enumerate(Optimization)))
def test_any_one_pass_can_be_left_out(seed, left_out):
    engines = [Engine("vm", VmOptions(without=left_out))]
    for sample in (generate(seed, index) for index in range(3)):
        module = tw.parse(sample.text)
        args = arrange_arguments(global_signature(module, "main"), (), sample.inputs)
        assert compare_engines(module, args, engines).ok


def test_failures_must_agree_too(monkeypatch):
    module = tw.parse("def @main(%i: int32) { @nth([1, 2], abs(%i)) }")
    engine = faulty(monkeypatch, absolute=lambda x: x)
    assert compare_engines(module, [5], [engine]).ok
    assert "MatchError" in str(compare_engines(module, [-1], [engine]).differences["faulty"])
