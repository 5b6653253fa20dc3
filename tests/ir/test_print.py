"""`print` writes the same text, in program order, however the program is run."""

import pytest

import twinvm as tw
from twinvm.fuzz.compare.checking import compare_engines
from twinvm.fuzz.compare.engines import Engine
from twinvm.fuzz.generation.programs import generate
from twinvm.fuzz.judging.oracles import judge
from twinvm.fuzz.judging.setups import VmSetup

ORDERED = """
def @noisy(%x: int32) { print("noisy", %x); %x }
def @main(%x: Tensor[(n), float32], %i: int32) {
  let %unused = @noisy(1) + @noisy(1);
  print(%x * 2);
  print(%x * 2);
  loop (%sum = 0) for %k in range(2) { print(%k, end=","); %sum + %k };
  if (False) { print("never") } else { () };
  print([(%i, Some(2.5))]);
  %x[%i];
  print("after");
  %x
}"""
BEFORE_INDEXING = "noisy 1\nnoisy 1\n[2.0, 4.0]\n[2.0, 4.0]\n0,1,[({}, Some(2.5))]\n"


@pytest.mark.parametrize(
    "options", [None, {"opt_level": 0}, {"opt_level": 1, "native": False}, {}], ids=str
)
def test_nothing_is_dropped_shared_or_moved_past_a_failure(options, capsys):
    mod = tw.parse(ORDERED)
    program = tw.interpret(mod) if options is None else tw.compile(mod, **options)
    program([1, 2], 0)
    assert capsys.readouterr() == ("", BEFORE_INDEXING.format(0) + "after\n")
    with pytest.raises(tw.BoundsError):
        program([1, 2], 2)
    assert capsys.readouterr().err == BEFORE_INDEXING.format(2)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ("print()", ""),
        ('print(0.1f64, True, "a\\u001bb")', "0.1 True a\\x1bb"),
        ("print((), (1,), [], None, @id)", "() (1,) [] None <function>"),
        ("print(Rose(1, [Rose(2, []), Rose(3, [])]))", "Rose(1, [Rose(2, []), Rose(3, [])])"),
        ("@map(print, [[1], [2, 3]])", "[1]\n[2, 3]"),
        ("let %show = fn (%x) { print(%x) }; %show(1); %show([2.5])", "1\n[2.5]"),
    ],
)
def test_any_value_can_be_printed(call, text, capsys):
    mod = tw.parse(f"def @main() {{ {call} }}")
    for each in (mod, tw.parse(str(mod))):
        tw.interpret(each)()
        assert capsys.readouterr().err == text + "\n"


def test_a_type_that_grows_without_end_is_refused():
    with pytest.raises(tw.TypeCheckError, match="more than 2,000 parts"):
        tw.parse("type N[A] { Z, S(A, N[(A, A)]) } def @main(%n: N[bool]) { print(%n) }")


def test_the_builder_prints(capsys):
    x, scope = tw.var("x", "int32"), tw.Scope()
    scope.let("shown", tw.op.print("x is", [x, 2], end="!"))
    assert tw.interpret(tw.module(tw.Function([x], scope.ret(x))))(1) == 1
    assert capsys.readouterr().err == "x is [1, 2]!"


def test_a_check_compares_the_text_and_shows_none(capsys):
    mod, other = (tw.parse(f"def @main() {{ print({n}); 0 }}") for n in (1, 2))
    assert tw.check(mod).ok
    wrong = Engine("wrong", lambda module, limits: tw.interpret(other))
    report = compare_engines(mod, [], [wrong])
    assert not report.ok and "printed line 1" in str(report)
    assert capsys.readouterr() == ("", "")


def test_a_saved_program_prints_and_an_export_is_refused(tmp_path, capsys):
    mod = tw.parse("def @main(%x: float32) { print(%x); %x }")
    tw.compile(mod).save(tmp_path / "noisy.twx")
    tw.load(tmp_path / "noisy.twx")(1.5)
    assert capsys.readouterr().err == "1.5\n"
    with pytest.raises(tw.CompileError, match="cannot export `print`"):
        tw.export(mod, tmp_path / "noisy")
    with pytest.raises(tw.CompileError, match="`print` has no ONNX form"):
        tw.to_onnx(mod)


def test_the_fuzzer_prints_and_shows_none_of_it(capsys):
    samples = (generate(0, index, extensions=True) for index in range(100))
    sample = next(each for each in samples if "print(" in each.text)
    assert judge(sample, [VmSetup()]).fault is None
    assert capsys.readouterr() == ("", "")
