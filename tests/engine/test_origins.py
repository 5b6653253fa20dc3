"""What `tw.load` takes besides a path."""

import gzip
import io

import litert
import onnx
import pytest

import twinvm as tw

TEXT = "def @main(%x: Tensor[(2), float32]) { abs(%x) }"
MODEL = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["": 21]> m (float[2] x) => (float[2] y) { y = Abs(x) }'
)


def content(kind, folder):
    if kind == "twx":
        tw.compile(tw.parse(TEXT)).save(folder / "saved.twx")
        return (folder / "saved.twx").read_bytes()
    x = litert.Tensor("float32", (2,), is_input=True)
    flat = litert.serialized(litert.Graph([litert.Operator("ABS", [x], [x.like(shape=(2,))])]))
    return {"relay": TEXT.encode("utf-8-sig"), "onnx": MODEL.SerializeToString(), "tflite": flat}[
        kind
    ]


@pytest.mark.parametrize("kind", ["relay", "twx", "onnx", "tflite"])
def test_bytes_and_open_files(kind, tmp_path):
    (tmp_path / "unnamed").write_bytes(raw := content(kind, tmp_path))
    with open(tmp_path / "unnamed", "rb") as file:
        for given in (raw, bytearray(raw), io.BytesIO(raw), file):
            assert tw.interpret(tw.load(given))([-1, 2]).tolist() == [1, 2]
        assert not file.closed


def test_a_model_proto_is_left_as_it_was():
    before = MODEL.SerializeToString()
    assert tw.load(MODEL, shapes={"x": ["n"]}).output_names == ("y",)
    assert tw.check(MODEL, against="onnx-reference").ok
    assert MODEL.SerializeToString() == before


def test_only_a_named_file_can_import(tmp_path):
    (tmp_path / "one.relay").write_text("def @one() { 1 }")
    (path := tmp_path / "main.relay").write_text('import "one.relay"\ndef @main() { @one() }')
    with open(path) as file:
        assert tw.interpret(tw.load(file))() == 1
    with pytest.raises(tw.ParseError, match="only a file or the REPL can import"):
        tw.load(path.read_bytes())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (3, "expected a path, bytes, an open file"),
        (io.BytesIO(), "nothing left to read"),
        (io.TextIOWrapper(io.BytesIO(b"\xff"), "utf-8"), 'mode "rb"'),
        (gzip.open(io.BytesIO(gzip.compress(b"cut short")[:-9])), "cannot read"),  # noqa: SIM115
        (b"\x08\xff", "not an ONNX model"),
        (b"\x00\xff", "<bytes> is not UTF-8"),
        (onnx.ModelProto(), "lacks a graph"),
    ],
)
def test_what_cannot_be_loaded(given, message):
    with pytest.raises(tw.Error, match=message):
        tw.load(given)
