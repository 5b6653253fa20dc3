"""Loading ONNX files: what they become, and how a file that cannot be used is refused."""

import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from engines import plain, run_everywhere
from onnx_text import load, model_of, saved

import twinvm as tw
from twinvm.ir.equality import same_module

CHAIN = """(float[n, 2] x, float[2] b) => (float[n, 2] y) {
    [shift] sum = Add(x, b)
    positive = Relu(sum)
    y = Mul(positive, positive) }"""
X, B = [[1.0, -2.0]], [1.0, 1.0]


def test_inputs_keep_their_names_order_and_symbols(tmp_path):
    module = load(tmp_path, CHAIN)
    assert "%x: Tensor[(n, 2), float32], %b: Tensor[(2), float32]" in " ".join(str(module).split())
    assert plain(run_everywhere(module, b=B, x=X)) == [[4, 0]]
    assert same_module(module, tw.parse(str(module)))
    assert module.output_names == tw.parse(str(module)).output_names == ("y",)


def test_any_tensor_can_be_asked_for(tmp_path):
    def result(outputs):
        module = load(tmp_path, CHAIN, outputs=outputs)
        return module.output_names, plain(tw.interpret(module)(X, B))

    assert result("sum") == (("sum",), [[2, -1]])
    assert result(["y", "sum"]) == (("y", "sum"), ([[4, 0]], [[2, -1]]))
    assert result("*") == (("sum", "positive", "y"), ([[2, -1]], [[2, 0]], [[4, 0]]))
    with pytest.raises(tw.ArgumentError, match="did you mean `positive`"):
        result("positiv")


def test_the_command_line_takes_a_model_and_a_tensor(tmp_path):
    from twinvm.cli import main

    path = str(saved(tmp_path, model_of(CHAIN)))
    ran = CliRunner().invoke(
        main, ["run", path, "--tensor=sum", "-i", "x=[[5,6]]", "-i", "b=[1,1]"]
    )
    assert ran.exit_code == 0 and "6." in ran.output and "7." in ran.output


def test_an_option_must_apply_to_the_file(tmp_path):
    program = tmp_path / "f.relay"
    program.write_text("def @main() { 1 }")
    with pytest.raises(tw.ArgumentError, match=r"`outputs` applies only to \.onnx, \.tflite"):
        tw.load(program, outputs="y")
    with pytest.raises(tw.ArgumentError, match=r"`float16` applies only to \.onnx models"):
        tw.Session().load(program, float16="strict")
    with pytest.raises(tw.ArgumentError, match="`float16` can be 'strict', found True"):
        load(tmp_path, CHAIN, float16=True)


def test_a_failure_names_the_node(tmp_path):
    module = load(tmp_path, "(float[3] x, int64 i) => (float y) { [lookup] y = Gather(x, i) }")
    with pytest.raises(tw.BoundsError, match=r"index 3 is out of range(.|\n)*node 'lookup'"):
        run_everywhere(module, [1, 2, 3], 3)


UNSUPPORTED = """(float[2] x) => (float[2] y) {
    fine = Neg(x)
    a = ImageDecoder(fine)
    b = ImageDecoder(a)
    y = acme.Frobnicate(b) }"""


def test_unsupported_operators_are_listed_at_once_with_counts(tmp_path):
    listed = r"ImageDecoder \(2 uses\)\n  acme.Frobnicate \(1 use\)"
    with pytest.raises(tw.LoadError, match=listed):
        load(tmp_path, UNSUPPORTED)


def test_what_comes_before_an_unsupported_operator_still_runs(tmp_path):
    assert plain(tw.interpret(load(tmp_path, UNSUPPORTED, outputs="fine"))([1, 2])) == [-1, -2]


@pytest.mark.parametrize(
    ("graph", "opset", "message"),
    [
        ("(float[2] x) => (float[2] y) { y = Add(x, x) }", 6, "Add of opset 6"),
        ("(float[2] x) => (float[2] y) { y = Neg(x) }", 999, "newer than the `onnx` package"),
        (
            "(complex64[2] x) => (float[2] y) { y = Neg(x) }",
            21,
            "'x' has the unsupported.*COMPLEX64",
        ),
        ("(float[] x) => (float[] y) { y = Neg(x) }", 21, "'x' has no rank"),
        (
            "(float[1, 1] x, int64[k] a) => (float[] y) { y = Squeeze(x, a) }",
            21,
            "do not settle that",
        ),
        ("(float[n, 1] x) => (float[] y) { y = Squeeze(x) }", 21, "whether the size `n` is 1"),
        ("(float[2] x) => (float[2] y) { y = Add(x) }", 21, "cannot take 1 inputs"),
        ('(float[2] x) => (float[2] y) { y = Sum(x, "") }', 21, "lacks the input `data_0`"),
        ("(float[2] x) => (float[2] y) { y = Concat(x) }", 21, "lacks the attribute `axis`"),
        ("(float[2] x) => (float[2] y) { y = Elu<alpha=1>(x) }", 21, "must be of type FLOAT"),
        ("(float[2] x) => (float[2] y) { y = Softmax<axis=4>(x) }", 21, "has no axis 4"),
        ("(float[2] x) => (float[2] y) { y = Neg(z)\n z = Neg(y) }", 21, "nothing before it"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_its_cause(tmp_path, graph, opset, message):
    with pytest.raises(tw.LoadError, match=message):
        load(tmp_path, graph, opset=opset)


def test_nodes_may_come_in_any_order(tmp_path):
    module = load(tmp_path, "(float x) => (float y) { y = Add(z, z)\n z = Neg(x) }")
    assert tw.interpret(module)(2) == -4


def test_a_damaged_file_never_gets_past_an_error_of_ours(tmp_path):
    model = model_of(
        """(float[n, 1, 4, 4] x) => (float[n, 4] y)
        <float[1, 1, 1, 1] w = {2}, int64[2] s = {0, -1}> {
        c = Conv<strides=[2, 2], auto_pad="SAME_UPPER">(x, w)
        y = Reshape(c, s) }"""
    )
    whole, path = model.SerializeToString(), tmp_path / "model.onnx"
    for cut in range(len(whole)):
        path.write_bytes(whole[:cut])
        with pytest.raises(tw.LoadError):
            tw.load(path)
    refused = 0
    for at in range(len(whole)):
        for byte in (0, whole[at] ^ 1, 0x7F, 0xFF):
            path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
            try:
                str(tw.load(path))
            except (tw.LoadError, tw.TypeCheckError):
                refused += 1
    assert refused > len(whole)


def test_a_foreign_file_is_refused(tmp_path):
    (tmp_path / "page.onnx").write_text("<!DOCTYPE html><title>Not Found</title>")
    with pytest.raises(tw.LoadError, match=r"page\.onnx is not an ONNX model"):
        tw.load(tmp_path / "page.onnx")


def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    path = saved(tmp_path, model_of(CHAIN))
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(tw.LoadError, match=r"pip install 'twinvm\[onnx\]'"):
        tw.load(path)


class TestExternalData:
    WEIGHTS = np.array([9, 1, 2], "<f4").tobytes()

    def saved_with(self, folder, location, offset=4):
        model = model_of("(float[2] x) => (float[2] y) { y = Add(x, w) }")
        weights = model.graph.initializer.add(name="w", dims=[2], data_type=onnx.TensorProto.FLOAT)
        weights.data_location = onnx.TensorProto.EXTERNAL
        weights.external_data.add(key="location", value=str(location))
        weights.external_data.add(key="offset", value=str(offset))
        folder.mkdir(exist_ok=True)
        return saved(folder, model)

    def test_it_is_read_from_beside_the_model(self, tmp_path):
        (tmp_path / "weights.bin").write_bytes(self.WEIGHTS)
        module = tw.load(self.saved_with(tmp_path, "weights.bin"))
        assert plain(tw.interpret(module)([10, 10])) == [11, 12]

    def test_a_download_cache_of_links_works(self, tmp_path):
        blob, snapshot = self.saved_with(tmp_path / "blobs", "weights.bin"), tmp_path / "snapshot"
        (blob.parent / "0123").write_bytes(self.WEIGHTS)
        snapshot.mkdir()
        (snapshot / "model.onnx").symlink_to(blob)
        (snapshot / "weights.bin").symlink_to(blob.parent / "0123")
        assert plain(tw.interpret(tw.load(snapshot / "model.onnx"))([0, 0])) == [1, 2]

    @pytest.mark.parametrize("way", ["../outside.bin", "absolute", "link.bin"])
    def test_it_cannot_leave_the_models_folder(self, tmp_path, way):
        outside = tmp_path / "outside.bin"
        outside.write_bytes(self.WEIGHTS)
        path = self.saved_with(tmp_path / "model", outside if way == "absolute" else way)
        (path.parent / "link.bin").symlink_to(outside)
        with pytest.raises(tw.LoadError, match="outside the model's folder"):
            tw.load(path)

    def test_a_missing_or_short_file_is_named(self, tmp_path):
        path = self.saved_with(tmp_path, "weights.bin", offset=8)
        with pytest.raises(tw.LoadError, match=r"weights\.bin: No such file"):
            tw.load(path)
        (tmp_path / "weights.bin").write_bytes(self.WEIGHTS)
        with pytest.raises(tw.LoadError, match=r"needs 8 bytes at 8 in 'weights\.bin'"):
            tw.load(path)


FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>\n'


def test_local_functions_are_inlined_with_their_attributes(tmp_path):
    text = f"""(float[2] x) => (float[2] y) {{
        z = local.leak<slope=0.5>(x)
        y = local.leak(z) }}
    {FUNCTION} leak <slope: float = 0.25> (a) => (b) {{
        b = LeakyRelu<alpha: float = @slope>(a) }}"""
    assert plain(run_everywhere(load(tmp_path, text), [-8, 3])) == [-1, 3]


def test_functions_that_never_end_are_refused_quickly(tmp_path):
    call = "(float x) => (float y) { y = local.f0(x) }\n"
    with pytest.raises(tw.LoadError, match="calls itself"):
        load(tmp_path, f"{call}{FUNCTION} f0 (a) => (b) {{ b = local.f0(a) }}")
    doubling = [
        f"{FUNCTION} f{k} (a) => (b) {{ c = local.f{k + 1}(a)\n b = local.f{k + 1}(c) }}\n"
        for k in range(60)
    ]
    with pytest.raises(tw.LoadError, match="more than 1,000,000 nodes"):
        load(tmp_path, call + "".join(doubling))
