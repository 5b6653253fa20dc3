"""The incremental evaluator: from Python, through a pipe and in a notebook."""

import sys

import numpy as np
import pytest
from click.testing import CliRunner
from engines import assert_same_bits, plain

import twinvm as tw
from twinvm.cli import main
from twinvm.repl.shell import Shell


@pytest.fixture
def session():
    return tw.Session()


@pytest.mark.parametrize("engine", ["interp", "vm", "step"])
def test_entries_build_on_each_other(engine):
    session = tw.Session(engine)
    session.run("type Pair { Pair(int32, List[int32]) } def @twice(%x: int32) { 2 * %x }")
    session.run("let %k = 3; let %add = fn (%x: int32) { %x + %k }; let %k = 100")
    reply = session.run("Pair(%k, @map(%add, @map(@twice, [1, 2])))")
    assert str(reply) == "Pair(100, [5, 7]) : Pair"
    assert list(session) == ["k", "add"]


def test_a_binding_is_evaluated_once(session):
    calls = []
    session.bind("f", lambda x: calls.append(x) or x, "fn (int32) -> int32")
    session.run("let %y = %f(4)")
    assert session.run("%y + %y").value == 8
    assert str(session.type_of("[%f(1)]")) == "List[int32]"
    assert calls == [4]


def test_callers_see_a_function_that_is_defined_again(session):
    for entry in ["def @f() { 1 }", "def @g() { [@f()] }", "def @h() { @g() }", "def @f() { 2.5 }"]:
        session.run(entry)
    assert str(session.run("@h()")) == "[2.5] : List[float32]"


def test_users_of_a_type_see_its_new_constructors(session):
    session.run("type T { A, B(int32) } type Box { Box(T) } def @b() { Box(B(1)) } let %old = A")
    session.run("type T { C, B(int32), A }")
    taken_apart = "match (@b()) { Box(B(%n)) => %n, _ => 0 }"
    assert session.run(f"({taken_apart}) + (match (%old) {{ A => 10, _ => 0 }})").value == 11


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("def @f(%x: (int32, int32)) { 5 }", "define @g again"),
        ("type T { Other }", "define @g again"),
        ("def @f(%x: int32) { 5 } let %x = 9; %missing", "missing"),
        ("def @f(%x: int32) { 5 } let %x = 9; @nth([1], 1)", "outside the list"),
    ],
)
def test_an_entry_that_fails_changes_nothing(session, entry, message):
    session.run("type T { One } def @f(%x: int32) { %x } def @g() { (@f(1), One) } let %x = 2")
    with pytest.raises(tw.Error, match=message):
        session.run(entry)
    assert str(session.run("(@g(), %x)")) == "((1, One), 2) : ((int32, T), int32)"


def test_values_from_python_are_copied_and_get_their_evident_types(session):
    x = np.zeros(2)
    session["v"] = (x, 1, 0.5, [np.int8([1]), np.int8([1, 2])])
    x[...] = 9
    reply = session.run("%v")
    assert str(reply.type) == "(Tensor[(2), float64], int32, float32, List[Tensor[(?), int8]])"
    assert plain(reply.value) == ([0, 0], 1, 0.5, [[1], [1, 2]])
    with pytest.raises(tw.ArgumentError, match="cannot tell the type of `e`"):
        session["e"] = []


def test_a_saved_session_loads_with_the_same_bits(session, tmp_path):
    session.run("type T { A(float16) } def @main() { 1 } let %t = [A(0.1f16)]; let %f = @main")
    session["odd name"] = np.append(np.random.default_rng(0).normal(size=99), [-0.0, np.nan])
    assert session.save(tmp_path / "s.relay") == ["f"]
    restored = tw.Session()
    restored.load(tmp_path / "s.relay")
    assert_same_bits([restored[name] for name in restored], [session["t"], session["odd name"]])
    assert tw.interpret(tw.load(tmp_path / "s.relay"))() == restored.run("@main()").value == 1


def piped(text, status=0):
    result = CliRunner().invoke(main, [], input=text, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_piped_entries_span_lines_and_go_on_after_an_error():
    lines = "\ufeffdef @f(%n: int32)\r\n{\n if (%n > 0) { 1 }\n else { 2 }\n}\n\n// {\n%no\n@f(\n0)"
    result = piped(lines, status=1)
    assert result.stdout == "def @f(%n: int32) -> int32\n2 : int32\n"
    assert result.stderr.count("error:") == 1


def test_an_exception_from_python_does_not_end_the_session(capsys):
    shell = Shell()
    shell.bind("f", lambda: 1 // 0, "fn () -> int32")
    assert not shell.execute("%f()")
    assert shell.execute(":env")
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize("command", [":q", "quit", "exit()"])
def test_quit_ends_piped_input(command):
    assert piped(f"1\n{command}\n%no\n").stdout == "1 : int32\n"


@pytest.mark.parametrize("aside", ["// {", "/* [\n ( */", "/* a://b { */", 'let %"{" = 0;'])
def test_a_bracket_in_a_comment_or_a_name_does_not_prolong_a_piped_entry(aside):
    assert piped(f"{{\n{aside}\n1 }}\n2\n").stdout == "1 : int32\n2 : int32\n"


def test_an_assignment_as_in_python_is_shown_the_let():
    assert "`let %x = ...`" in piped("x = 1", status=1).stderr


def test_an_array_file_loads_whole_or_not_at_all(session, tmp_path):
    np.savez(tmp_path / "bad.npz", a=1, b="text")
    np.savez(tmp_path / "good.npz", c=2)
    with pytest.raises(tw.ArgumentError, match="`b`"):
        session.load(tmp_path / "bad.npz")
    session.load(tmp_path / "good.npz")
    assert list(session) == ["c"]


def test_a_name_may_have_its_sigil_and_a_bad_one_costs_nothing(session):
    session["%x"] = 1
    with pytest.raises(tw.ArgumentError, match="name of a variable"):
        session[3] = 1
    assert session.run("%x").value == session["%x"] == 1


def test_nothing_is_saved_over_a_file_of_another_format(session, tmp_path):
    (model := tmp_path / "model.onnx").write_text("precious")
    for saved in (session, tw.compile(tw.parse("def @main() { 1 }"), native=False)):
        with pytest.raises(tw.ArgumentError, match=r"cannot be written as a \.onnx file"):
            saved.save(model)
    assert model.read_text() == "precious"


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (":type @nth", "def @nth[A](%xs: List[A], %n: int32) -> A"),
        (":t (1,\n2f)", "(int32, float32)"),
        (":doc nn.pad", '`pad_mode` is one of "constant"'),
        (":doc grad", "grad(function)\n\nThe function that gives the gradient"),
        (":doc vjp", "`(y, pullback)`"),
        (":doc map_floats", "map_floats(function, value, others...)"),
        (":doc @hd", "match? (%xs)"),
        ("type P { x: int8, y: bool }\n:doc P", "type P { x: int8, y: bool }"),
        (":doc Some", "type Option[A] { Some(A), None }"),
        ("let %x = 1\ndef @f() { 2 }\n:env", "def @f() -> int32\n%x: int32 = 1\n"),
        ("let %x = 2f\n:check exp(%x)", "ok: all"),
        ("let %x = 2f\n%x * 2f\n:trace", "multiply = 4.0"),
        ("let %x = 2f\n:engine step\n:trace %x * 2f", "=> 4.0"),
        ("def @f(%x: float32) { -%x }\n:show optimized @f", "prim.negative"),
        (":time 1 + 1", "on interp, best of"),
        (":help", ":reload"),
        ('ones(shape=[50, 50], dtype="int8")', "min 1, max 1, mean 1\n[[1, 1, 1, ..., 1, 1, 1],"),
    ],
)
def test_commands(commands, expected):
    assert expected in piped(commands).stdout


@pytest.mark.parametrize(
    "command",
    [
        ":",
        ":nope",
        ":load",
        ":load no.relay",
        ":load ~no-such-user/f.relay",
        ":reload",
        ":engine x",
        ":show",
        ":doc x",
        ":show asm @map",
        ":time",
    ],
)
def test_a_misused_command_is_an_error(command):
    assert piped(command, status=1).stderr.startswith("error: ")


@pytest.mark.parametrize(
    ("name", "advice"),
    [("loop", "language.md"), ("int8", "language.md"), ("gard", "did you mean `grad`")],
)
def test_a_name_with_no_entry_gets_advice(name, advice):
    assert advice in piped(f":doc {name}", status=1).stderr


def test_files_load_and_reload(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=np.int32(5))
    (tmp_path / "my f.relay").write_text("def @f(%x: int32) { %x + 1 }")
    lines = (
        ":load my f.relay\n:load data.npz\n@f(%x)\ndef @f(%x: int32) { 0 }\n@f(%x)\n:reload\n@f(%x)"
    )
    answers = [line for line in piped(lines).stdout.splitlines() if line.endswith(" : int32")]
    assert answers == ["6 : int32", "0 : int32", "6 : int32"]


def test_the_cell_magic_exchanges_arrays_with_the_notebook(tmp_path, monkeypatch, capsys):
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it.
    notebook = InteractiveShell(user_ns={"x": np.float32([1, -2])})
    notebook.run_cell("%load_ext twinvm").raise_error()
    notebook.run_cell("%%twinvm -i x -o y\nlet %y = nn.relu(%x)").raise_error()
    assert_same_bits(notebook.user_ns["y"], np.float32([1, 0]))
    assert notebook.run_cell("%%twinvm --engine vm\nsum(%x + %y)").result == 0
    assert not notebook.run_cell("%%twinvm\n%z").success
    shown = capsys.readouterr()
    assert "<cell>:1:1" in shown.err and "Traceback" not in shown.out + shown.err


@pytest.mark.parametrize(
    "entry",
    [
        "let %half = 7 // 2",
        "let %n = 7; let %half = %n//%n;\r\n",
        "(7 // -2)",
        "abs(7.0) // 2.5f ",
        "(7, 1).0 // 2",
        "if (True) { 7 } else { 9 } // 2",
        "def @half(%x: int32) {\n  %x // 2\n}",
        "def @half(%x: int32) { %x // 2 }",
    ],
)
def test_a_comment_that_looks_like_a_floor_division_is_refused(entry):
    result = CliRunner().invoke(main, ["repl"], input=f"{entry}\n40 + 2\n")
    assert "floor_divide(" in result.stderr
    assert (result.stdout, result.exit_code) == ("42 : int32\n", 1)


@pytest.mark.parametrize(
    "entry",
    [
        "7 // 2 rows",
        "let %x = 7; // 2\n%x",
        "7\n// 2",
        "7 /* // 2\n*/",
        "3 + // 2\n4",
        "def @f() { 1 } // 2\n7",
    ],
)
def test_other_comments_stay_comments(session, entry):
    assert session.run(entry).value == 7


def test_a_file_may_have_any_comment(session, tmp_path):
    (path := tmp_path / "f.relay").write_text("def @main() {\n  7 // 2\n}")
    session.load(path)
    assert session.run("@main()").value == tw.interpret(tw.load(path))() == 7
