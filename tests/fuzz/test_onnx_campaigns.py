import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pages
import pytest
from click.testing import CliRunner

import twinvm as tw
from twinvm.cli import main
from twinvm.fuzz.bounds.judgement import judge
from twinvm.fuzz.campaign import findings
from twinvm.fuzz.campaign.workers import CampaignPlan, Turn
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.others import adapters
from twinvm.fuzz.others.trials import gist
from twinvm.ir.values.data import tensors
from twinvm.tools.against.checking import expected_outputs

OPERATORS = ["tanh", "abs", "negative"]
WITHOUT_TWINVM = (
    "import runpy, sys; sys.modules['twinvm'] = None; runpy.run_path(sys.argv[1], None, '__main__')"
)


def with_tanh(change):
    """An engine that goes wrong on models that have a Tanh, as `change` says."""

    def run(model, inputs):
        import onnxruntime

        proto = onnx.load_from_string(model)
        for node in proto.graph.node:
            if node.op_type == "Tanh":
                change(node)
        return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, inputs)

    return tw.OnnxEngine("theirs", run)


def becomes(op_type):
    return lambda node: setattr(node, "op_type", op_type)


def campaign(engine, **options):
    focus = {"operators": OPERATORS, "graphs_only": True, "dtypes": ["float32"], "finite": True}
    return tw.run_campaign(engines=[engine], **{"count": 12} | focus | options)


@pytest.fixture
def no_shrinking(monkeypatch):
    monkeypatch.setattr("twinvm.fuzz.campaign.collector._SHRINKING_A_MODEL", 0)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    done = campaign(with_tanh(becomes("Erf")), out=tmp_path_factory.mktemp("findings"))
    assert done.passed < done.programs - 1
    (finding,) = done.findings
    return finding


def test_onnx_runtime_passes_and_the_share_judged_is_told(tmp_path):
    options = "--engine onnxruntime --count 10 -j 1 --dtypes float32 --finite --static-shapes"
    result = CliRunner().invoke(main, ["fuzz", *options.split(), "--json", "--out", str(tmp_path)])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["findings"]) == (0, [])
    assert report["shares"]["judged"] > 0.9 and "machine code" not in report["cpu_seconds"]


def test_a_finding_is_one_node_and_shows_without_twinvm(found):
    model = onnx.load(found.folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == ["Tanh"]
    assert [x.size for x in found.inputs.values()] == [1]
    assert findings.load(found.folder).versions["onnx"] == onnx.__version__
    command = [sys.executable, "-c", WITHOUT_TWINVM, found.folder / "reproduce.py"]
    shown = subprocess.run(command, capture_output=True, text=True)
    assert shown.returncode == 1 and "AssertionError: a wrong value" in shown.stderr


def test_a_finding_replays_until_it_is_fixed(found):
    assert tw.replay_finding(found.folder, [with_tanh(becomes("Erf"))]).oracle == "result"
    assert tw.replay_finding(found.folder, ["onnxruntime"]) is None


def test_known_findings_are_passed_over_and_new_ones_are_not(found, tmp_path, no_shrinking):
    again = campaign(with_tanh(becomes("Erf")), seed=1, known=found.folder.parent, out=tmp_path)
    assert again.ok and again.known and not list(tmp_path.iterdir())
    assert not campaign(
        with_tanh(becomes("IsNaN")), count=4, max_findings=1, known=found.folder.parent
    ).ok


def test_a_known_finding_that_does_not_record_its_kind_is_replayed_for_it(tmp_path):
    engine = tw.ExternalEngine("theirs", lambda module, inputs: ())
    text, inputs = "def @main(%x: float32) { tanh(%x) }", {"x": np.array(1, "float32")}
    findings.save(tw.Finding("result", "", text, inputs, 0, 0, engine="theirs"), tmp_path)
    done = campaign(engine, operators=["tanh"], count=2, known=tmp_path)
    assert (done.known, done.findings) == (2, [])


def test_what_an_engine_does_not_support_is_counted_and_then_avoided():
    def refuse(node):
        raise NotImplementedError(f"no Tanh, which {node.name} is")

    done = campaign(with_tanh(refuse), count=40)
    assert list(done.unsupported) == ["theirs: no Tanh, which # is"]
    assert done.ok and done.passed == 40 - done.unsupported.total() > 30
    again = campaign(with_tanh(refuse), count=40, jobs=2)
    assert again.as_json()["fingerprint"] == done.as_json()["fingerprint"]


def test_an_engine_that_supports_nothing_does_not_pass():
    def run(model, inputs):
        raise NotImplementedError

    done = campaign(tw.OnnxEngine("idle", run), count=8)
    assert not done.ok and done.unsupported == {"idle: no reason given": 8}


def test_a_result_that_varies_within_its_rounding_is_a_finding(no_shrinking):
    calls = itertools.count()

    def run(model, inputs):
        way = np.float32(np.inf if next(calls) % 2 else -np.inf)
        return [np.asarray(np.nextafter(x, way)) for x in adapters.onnxruntime(model, inputs)]

    done = campaign(tw.OnnxEngine("theirs", run), operators=["tanh"], count=2)
    assert [each.oracle for each in done.findings] == ["varies"]


def test_a_crash_is_blamed_on_its_node(no_shrinking):
    engine = tw.OnnxEngine("theirs", lambda model, _: os.abort() if b"Tanh" in model else [])
    (finding,) = campaign(engine, operators=["tanh"], count=1).findings
    assert finding.kind == "theirs: crash: the process died (SIGABRT) in Tanh"


def test_a_hang_is_blamed_on_its_node():
    def run(model, inputs):
        time.sleep(1000 * (b"Tanh" in model))

    (finding,) = campaign(
        tw.OnnxEngine("theirs", run, timeout=2), operators=["tanh"], count=1
    ).findings
    assert finding.summary.startswith("theirs: Tanh: the process hung")


def test_computing_float64_in_float32_is_one_finding(no_shrinking):
    def run(model, inputs):
        narrowed = {name: x.astype("float32").astype(x.dtype) for name, x in inputs.items()}
        return adapters.onnxruntime(model, narrowed)

    done = campaign(tw.OnnxEngine("theirs", run), dtypes=["float64"], count=6)
    assert [each.kind for each in done.findings] == ["theirs: result: wide floats lose bits"]
    assert done.passed < 4


def test_misreading_an_operand_is_one_finding(no_shrinking):
    def run(model, inputs):
        return adapters.onnxruntime(model, {name: np.asarray(x + 1) for name, x in inputs.items()})

    done = campaign(tw.OnnxEngine("theirs", run), count=3, static_shapes=True)
    assert [each.kind for each in done.findings] == ["theirs: result: a wrong value in Identity"]


def test_messages_about_different_models_have_one_gist():
    def message(name, shape):
        return f"Node '{name}' of {shape}: bad rank {len(shape)} in Resize(({'v,' * len(shape)}))"

    assert gist(message("Add_12", [1, 2])) == gist(message("x0", [3]))
    assert gist("no Resize for int8") != gist("no Conv for int8")


def test_programs_keep_to_their_palette():
    plan = CampaignPlan(palette=Palette(["float64"], finite=True, static_shapes=True))
    for index in range(0, 60, 2):
        sample = plan.fit_sample(Turn(index))
        arrays = tensors(list(sample.inputs.values()))
        assert {x.dtype.name for x in arrays} <= {"float64", "bool", "int32", "int64"}
        assert all(np.isfinite(x).all() for x in arrays) and "?" not in sample.text.replace(
            "h?", ""
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtypes": ["flaot32"]}, "did you mean `float32`"),
        ({"dtypes": ["int8"], "operators": ["tanh"]}, "takes none of the dtypes"),
        ({"engines": ["litert"]}, "twinvm check FILE.tflite --against litert"),
        ({"engines": ["onnxruntime"] * 2}, "one name"),
        ({"known": "no/such/folder"}, "there is no folder"),
    ],
)
def test_mistakes_get_clear_errors(options, message):
    with pytest.raises(tw.Error, match=message):
        tw.run_campaign(count=1, **options)


def test_the_pytest_example_in_the_docs_passes(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs" / "other-engines.md"
    (code,) = (code for _, code in pages.BLOCK.findall(page.read_text()) if "KNOWN" in code)
    (tmp_path / "known").mkdir()
    monkeypatch.chdir(tmp_path)
    exec(code, namespace := {})
    namespace["test_the_engine_has_no_new_fault"](tmp_path)


def test_float64_may_have_the_float32_constants_of_onnx_s_own_definition():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (double[1] x) => (double[1] y) { y = Gelu<approximate="tanh">(x) }""")
    (expected,) = expected_outputs(model.SerializeToString(), {"x": np.ones(1)})
    assert not judge(expected, np.array([0.8411919857864306]), "y").fault
    assert judge(expected, np.array([0.841193]), "y").fault
