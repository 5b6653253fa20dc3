"""Control flow, data, names and refusals in `tw.to_onnx`, and the fuzzer's round trip."""

import attrs
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from exported_models import assert_close, node_types, run_onnxruntime, session_of

import twinvm as tw
from twinvm.cli import main
from twinvm.fuzz.generation.programs import Sample, generate
from twinvm.fuzz.judging.oracles import judge
from twinvm.ir.onnx import exporter
from twinvm.ir.onnx.rules import RULES
from twinvm.tools.round_trip import ENGINE

VECTOR = "Tensor[(n), float32]"
ITEM = "Tensor[(?), float32]"
X = np.float32([1, -2, 3])
COUNTS = [(X, np.array(count, "int32")) for count in (0, 1, 4)]
LISTS = [([],), ([X],), ([X, X[:1], -X],)]


@pytest.mark.parametrize(
    ("text", "calls", "control"),
    [
        (
            f"""def @main(%x: {VECTOR}, %k: int32) {{
              if (%k > 0) {{ (%x, %k) }} else {{ (-%x, 7) }}
            }}""",
            COUNTS,
            "If",
        ),
        (
            f"""def @main(%x: {VECTOR}, %k: int32) {{
              @iterate(fn (%y: {VECTOR}) {{ %y * %x }}, %k)(%x)
            }}""",
            COUNTS,
            "Loop If",
        ),
        (
            f"""def @grow(%x: Tensor[(m), float32], %k: int32) -> {ITEM} {{
              if (%k <= 0) {{ %x + iota(shape=[m], dtype="float32") }}
              else {{ @grow(concatenate((%x, %x)), %k - 1) }}
            }}
            def @main(%x: {VECTOR}, %k: int32) {{ @grow(%x, %k) }}""",
            COUNTS,
            "Loop If",
        ),
        (
            f"""def @even(%k: int32) -> bool {{ if (%k == 0) {{ True }} else {{ @odd(%k - 1) }} }}
            def @odd(%k: int32) -> bool {{ if (%k == 0) {{ False }} else {{ @even(%k - 1) }} }}
            def @main(%x: {VECTOR}, %k: int32) {{ @even(%k) }}""",
            COUNTS,
            "Loop If If If",
        ),
        (
            f"""def @main(%x: {VECTOR}, %k: int32) {{
              @foldl(fn (%a, %p) {{ %a + %p.0 * %p.1 }}, %x, @zip([%x, -%x], [2f, 3f]))
            }}""",
            COUNTS,
            "",
        ),
        (
            f"def @main(%xs: List[{ITEM}]) {{ (@map(fn (%x) {{ %x * 2f }}, %xs), @length(%xs)) }}",
            LISTS,
            "Loop If Loop If Loop If",
        ),
        (
            f"def @main(%xs: List[{VECTOR}]) {{ reshape(@hd(%xs), newshape=[1, -1]) * 2f }}",
            LISTS[1:2],
            "",
        ),
        (f"def @main(%xs: List[{ITEM}]) {{ @hd(%xs) }}", LISTS[1:], ""),
        (
            """type Pair { Pair(Tensor[(3), float32], int32) }
            def @main(%p: Pair) { match (%p) { Pair(%x, %k) => Pair(-%x, %k) } }""",
            [(tw.Data("Pair", *COUNTS[1]),)],
            "",
        ),
    ],
)
def test_control_flow_and_data(text, calls, control):
    module = tw.parse(text)
    found = [each for each in node_types(tw.to_onnx(module).graph) if each in ("If", "Loop")]
    assert found == control.split()
    for args in calls:
        expected = exporter.spread_out(tw.interpret(module)(*args))
        assert_close(run_onnxruntime(module, *args), expected)


def test_a_composite_exports_as_its_parts_and_a_kernel_is_refused():
    with tw.Registry():
        tw.register_op("gate", lambda x: tw.op.concatenate([tw.op.exp(x), tw.op.split(x, 3)[1]]))

        @tw.kernel
        def same(x):
            out = tw.output_tensor(x.shape, x.dtype)
            for i in range(x.shape[0]):
                out[i] = x[i]
            return out

        tw.register_op("same", same)
        module = tw.parse("def @main(%x: Tensor[(3), float32]) { gate(%x) }")
        assert node_types(tw.to_onnx(module).graph) == ["Exp", "Split", "Concat"]
        assert_close(run_onnxruntime(module, X), [tw.interpret(module)(X)])
        with pytest.raises(tw.CompileError, match="`same` has no ONNX form"):
            tw.to_onnx(tw.parse(f"def @main(%x: {VECTOR}) {{ same(%x) }}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('def @main(%x: float32) {\n reinterpret(%x, dtype="int32") }', "`reinterpret`"),
        (
            "def @main(%k: int32) -> int32 {\n if (%k < 1) { 1 } else { %k * @main(%k - 1) } }",
            "recursion outside tail position",
        ),
        ("def @main(\n%x: Option[int32]) { 1 }", r"a parameter of type Option\[int32\]"),
        (
            "def @main(%c: bool) {\n (if (%c) { fn () { 1 } } else { fn () { 2 } })() }",
            "choosing a function",
        ),
        ("def @main(%x: int32) -> int32 {\n @main(%x) }", "never ends"),
        ("def @main(%x: int32) -> int32 {\n @hd([]) }", "never gives a result"),
    ],
)
def test_what_has_no_form_is_refused_where_it_is(text, message):
    with pytest.raises(tw.CompileError, match=message) as caught:
        tw.to_onnx(tw.parse(text))
    assert caught.value.span.line == 2


def test_names_and_sizes():
    text = f"def @f(%output: ({VECTOR}, {ITEM})) {{\n  (exp(%output.0), %output.1) }}"
    graph = tw.to_onnx(tw.parse(text, "f.relay"), "f").graph
    assert [each.name for each in graph.input] == ["output.0", "output.1"]
    assert [each.name for each in graph.output] == ["output_0", "output_1"]
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "n"
    assert graph.node[0].name.startswith("exp at f.relay:2:4 #")
    fixed = tw.to_onnx(tw.parse(text), "f", dims={"n": 2, "?": 5}).graph
    assert [each.type.tensor_type.shape.dim[0].dim_value for each in fixed.input] == [2, 5]
    named = tw.parse('def @main(%y: int32, output_tensor_names=["y", "z"]) { (%y, -%y) }')
    assert [each.name for each in tw.to_onnx(named).graph.output] == ["y_", "z"]


@pytest.mark.parametrize(("limit", "files"), [(10**9, 1), (100, 2)])
def test_the_command_puts_large_weights_beside_the_model(limit, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exporter, "MOST_BYTES_INSIDE", limit)
    x, weights = tw.var("x", "float32"), np.arange(3000, dtype="float32")
    module = tw.module(tw.Function([x], x * tw.const(weights) + tw.const(-weights)))
    (tmp_path / "f.relay").write_text(str(module))
    written = CliRunner().invoke(main, ["export", "f.relay", "--format", "onnx", "-o", "m.onnx"])
    assert written.stdout.split() == ["m.onnx", "m.onnx.data"][:files]
    onnx.checker.check_model("m.onnx", full_check=True)
    assert_close(session_of("m.onnx").run(None, {"x": np.array(3, "float32")}), [2 * weights])
    assert_close([tw.interpret(tw.load("m.onnx"))(3.0)], [2 * weights])
    refused = CliRunner().invoke(main, ["export", "f.relay", "-o", "m.onnx", "--threads", "2"])
    assert refused.exit_code
    assert "--threads applies only to --format c" in refused.output


def test_generated_programs_survive_the_round_trip():
    verdicts = [judge(generate(0, index), [ENGINE]) for index in range(40)]
    assert [each.fault for each in verdicts if each.fault] == []
    assert sum(not each.inconclusive for each in verdicts) > 20


@pytest.mark.parametrize("name", ["tanh", "expm1"])
def test_the_round_trip_sees_a_wrong_rule_whether_exact_or_not(name, monkeypatch):
    sample = Sample(f"def @main(%x: {VECTOR}) {{ {name}(%x) }}", {"x": X})
    assert not judge(sample, [ENGINE]).fault
    right = RULES[name]
    wrong = attrs.evolve(right, form=lambda x: right.form(x) * 1.00001)
    monkeypatch.setitem(RULES, name, wrong)
    assert judge(sample, [ENGINE]).fault
