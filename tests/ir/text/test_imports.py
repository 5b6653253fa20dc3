"""`import`, from files and at the prompt."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from engines import plain

import twinvm as tw
from twinvm.cli import main
from twinvm.ir.equality import first_difference

SHAPES = """
type Size = int32;
type Shape { Square(Size), Dot }
type List[A] { Cons(A, List[A]), Nil }
def @area(%s: Shape) { match (%s) { Square(%a) => @square(%a), Dot => 0 } }
def @square(%a) { %a * %a }
def @areas(%all: List[Shape]) { @map(@area, %all) }
def @main() { 7 }
def @again() { @main() }
"""


@pytest.fixture
def files(tmp_path):
    """Writes files by their stems, and gives the path of the first."""

    def write(**texts):
        paths = [tmp_path / f"{name.replace('_', '/')}.relay" for name in texts]
        for path, text in zip(paths, texts.values(), strict=True):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        return paths[0]

    return write


def run(path, *args):
    module = tw.load(path)
    assert first_difference(module, tw.parse(str(module))) is None
    return plain(tw.interpret(module)(*args))


def test_an_import_brings_all_but_main(files):
    text = """def @main() { (@areas([Square((3: Size))]), @square(0.5), @again(), @shapes.main()) }
    import "shapes.relay";"""
    assert run(files(top=text, shapes=SHAPES)) == ([9], 0.25, 7, 7)


def test_a_named_import_keeps_its_names_apart(files):
    text = """import "lib/shapes.relay" as s
    type Shape { Dot }
    def @square(%a: s.Size) { -%a }
    def @main() { (@s.areas([s.Square(@square(3)), s.Dot]), @s.main(), Dot) }"""
    assert run(files(top=text, lib_shapes=SHAPES)) == ([9, 0], 7, tw.Data("Dot"))


def test_a_file_that_two_import_is_read_once_from_beside_each(files):
    top = files(
        top='import "a.relay" as a import "lib/b.relay" def @main() { @use(@a.make()) }',
        a='import "lib/shapes.relay" def @make() { Square(4) }',
        lib_b='import "../lib/shapes.relay" as s def @use(%s: s.Shape) { @s.area(%s) + @s.main() }',
        lib_shapes=SHAPES,
    )
    assert run(top) == 23


def test_a_generic_function_reads_the_fields_of_its_importers_record(files):
    top = files(
        top='import "util.relay" type P { x: int32 } def @main() { @x(P(2)) }',
        util="def @x(%p) { %p.x }",
    )
    assert run(top) == 2


@pytest.mark.parametrize("sequences", [False, True])
def test_a_model_is_imported(files, tmp_path, sequences):
    body = "y = Neg(x)"
    if sequences:
        body = "s = SequenceConstruct(x) t = SequenceInsert(s, x) i = Constant<value = int64 {1}>()"
        body += " z = SequenceAt(t, i) y = Neg(z)"
    header = '<ir_version: 8, opset_import: ["": 17]> net (float[n] x) => (float[n] y)'
    onnx.save(onnx.parser.parse_model(f"{header} {{ {body} }}"), tmp_path / "net.onnx")
    text = """import "net.onnx" as first import "net.onnx"
    type Sequence { Items }
    def @main(%x: Tensor[(2), float32]) { @first.main(%x) + @net.main(%x[:1]) }"""
    assert run(files(top=text), np.float32([1, 2])) == [-2, -3]


@pytest.mark.parametrize(
    ("texts", "where", "words"),
    [
        (
            {"top": 'import "a.relay"', "a": 'import "top.relay"'},
            "a",
            "top.relay imports .*a.relay",
        ),
        ({"top": 'import "top.relay"'}, "top", "in a circle"),
        ({"top": 'import "gone.relay"'}, "top", "cannot read .*gone.relay"),
        ({"top": 'import "a.txt"'}, "top", "must end in one of: .relay"),
        ({"top": r'import "a\u0000.relay"'}, "top", "no file has a name"),
        ({"top": "import a"}, "top", 'write `import "util.relay"`'),
        ({"top": 'def @main() { import "a.relay"; 1 }', "a": ""}, "top", "outside all functions"),
        ({"top": 'import "a.relay" as prelude', "a": SHAPES}, "top", "belong to the prelude"),
        ({"top": 'import "a.relay"', "a": "def @f() { 1 + True }"}, "a", "one dtype"),
        ({"top": 'import "a.relay" def @g() { 1 }', "a": "def @f() { @g() }"}, "a", "no function"),
        (
            {"top": 'import "a.relay" def @area() { 1 }', "a": SHAPES},
            "top",
            "`@area` is defined in both",
        ),
        (
            {"top": 'import "a.relay" type T { Dot }', "a": SHAPES},
            "top",
            "`Dot` is defined in both",
        ),
        ({"top": 'import "a.relay" import "b.relay"', "a": SHAPES, "b": SHAPES}, "top", "as util"),
    ],
)
def test_a_faulty_import_is_reported_where_it_is(files, texts, where, words):
    with pytest.raises(tw.Error, match=words) as caught:
        tw.load(files(**texts))
    assert caught.value.span.source.name.endswith(f"{where}.relay")


def test_a_string_never_reads_the_disk(files):
    path = files(shapes=SHAPES)
    with pytest.raises(tw.ParseError, match="only a file or the REPL can import"):
        tw.parse(f'import "{path}"', str(path))


def test_the_prompt_imports_from_the_current_folder_and_again_after_an_edit(files, monkeypatch):
    monkeypatch.chdir(files(shapes=SHAPES).parent)
    session = tw.Session()
    session.run('import "shapes.relay" as s')
    session.run("def @f(%n: s.Size) { @s.area(s.Square(%n)) }")
    assert session.run("@f(3)").value == 9
    files(shapes=SHAPES.replace("%a * %a", "%a + %a"))
    session.run('import "shapes.relay" as s')
    assert session.run("@f(3)").value == 6
    session.load(files(lib_top='import "near.relay"', lib_near="def @near() { 1 }"))
    assert session.run("@near()").value == 1


def test_an_output_cannot_replace_an_imported_file(files, tmp_path):
    top = files(top='import "shapes.relay" def @main() { @again() }', shapes=SHAPES)
    done = CliRunner().invoke(main, ["show", str(top), "-o", str(tmp_path / "shapes.relay")])
    assert done.exit_code
    assert "would replace the input" in done.output
    assert (tmp_path / "shapes.relay").read_text() == SHAPES
