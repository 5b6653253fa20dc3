import json
import mmap
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import twinvm as tw
from twinvm.cli import main
from twinvm.fuzz import sandbox
from twinvm.fuzz.campaign import findings
from twinvm.fuzz.compare.engines import Engine
from twinvm.fuzz.generation.programs import Sample, generate
from twinvm.fuzz.judging import c_driver, oracles
from twinvm.fuzz.judging.c_driver import has_c_compiler
from twinvm.fuzz.judging.setups import VmSetup

REGRESSIONS = sorted((Path(__file__).parent / "regressions").iterdir())
CAPS_MEMORY = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")


def faithful(module, inputs):
    return tw.interpret(module)(**inputs)


def when(operator, misbehave, **tolerance):
    """An engine that goes wrong on programs that mention `operator`."""

    def run(module, inputs):
        result = faithful(module, inputs)
        return misbehave(result) if f"{operator}(" in str(module) else result

    return tw.ExternalEngine("theirs", run, **tolerance)


def campaign(engine, **options):
    options = {"count": 12, "operators": ["exp", "abs"], "graphs_only": True} | options
    return tw.run_campaign(engines=[engine], **options)


def twinvm_fuzz(*args, **options):
    command = [sys.executable, "-m", "twinvm", "fuzz", *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def test_the_vm_passes_a_short_campaign(tmp_path):
    process = twinvm_fuzz("--count", 12, "--jobs", 1, "--json", cwd=tmp_path)
    report = json.loads(process.communicate()[0])
    assert (process.returncode, report["passed"], report["findings"]) == (0, 12, [])
    assert report["coverage"]["instructions"]["reached"] > 5
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("folder", REGRESSIONS, ids=lambda folder: folder.name)
def test_a_fault_once_found_stays_fixed(folder):
    assert "\n// expected: " in findings.load(folder).program
    finding = tw.replay_finding(folder)
    assert finding is None, str(finding)


@pytest.mark.parametrize(
    ("body", "right", "wrong"),
    [
        ("(1.5, [2u8])", "(1.5, [2u8])", "(1.5, [3u8])"),
        ("@nth([1], 4)", "MatchError", "1"),
        ("1", "1", "MatchError"),
        ("zeros(shape=[2000])", f"digest {tw.digest(np.zeros(2000, 'float32'))}", "digest 00"),
    ],
)
def test_a_program_is_held_to_the_result_that_it_states(body, right, wrong):
    def verdict(statement):
        return oracles.judge(Sample(f"def @main() {{ {body} }}\n{statement}\n", {}), ())

    assert verdict("").expected == right
    assert verdict(f"// expected: {right}").fault is None
    assert verdict(f"// expected: {wrong}").fault.oracle == "expected"


@pytest.mark.skipif(not has_c_compiler(), reason="there is no C compiler")
@pytest.mark.parametrize(("size", "form"), [("2", "in a workspace"), ("n", "with a heap")])
def test_an_export_is_judged_as_c_runs_it(monkeypatch, size, form):
    text = f"def @main(%x: Tensor[({size}), int32]) {{ (%x * %x, (sum(%x),)) }}"
    sample, setups = Sample(text, {"x": np.array([2, 3], "int32")}), [VmSetup(exported=True)]
    verdict = oracles.judge(sample, setups)
    assert (verdict.fault, verdict.inconclusive) == (None, None)
    assert f"export: {form}" in verdict.tally.decisions
    monkeypatch.setattr(
        c_driver,
        "_SUPPORT",
        c_driver._SUPPORT.replace(
            "fwrite(memory,", 'fwrite(size == 8 && ((int *)memory)[1] ? "garbage" : memory,'
        ),
    )
    assert oracles.judge(sample, setups).fault.oracle == "result"


def test_a_seed_gives_the_same_programs_however_the_work_is_split(monkeypatch):
    engine = tw.ExternalEngine("same", faithful)
    alone = campaign(engine).as_json()
    monkeypatch.setattr(sandbox, "REQUESTS_PER_CHILD", 2)
    assert campaign(engine, jobs=3).as_json()["fingerprint"] == alone["fingerprint"]
    assert campaign(engine, seed=1).as_json()["fingerprint"] != alone["fingerprint"]


def test_a_wrong_result_is_shrunk_saved_once_and_replayed(tmp_path):
    engine = when("exp", lambda result: ())
    done = campaign(engine, out=tmp_path)
    (finding,) = done.findings
    assert done.passed < done.programs - 1
    assert "the first operator that differs is `exp`" in finding.summary
    assert len(finding.code.splitlines()) == 3
    assert "\n// expected: " in finding.program
    assert all(value.size <= 1 for value in finding.inputs.values())
    assert tw.replay_finding(finding.folder, [engine]).oracle == "result"
    assert tw.replay_finding(finding.folder, [tw.ExternalEngine("fixed", faithful)]) is None


def test_an_engine_is_held_to_its_own_tolerance():
    def nudged(result):
        if isinstance(result, tuple):
            return tuple(map(nudged, result))
        return np.asarray(np.nextafter(result, np.inf)) if result.dtype.kind == "f" else result

    options = {"operators": ["tanh"]}
    assert campaign(when("tanh", nudged), **options).findings
    assert not campaign(when("tanh", nudged, rtol=1e-2, atol=1e-6), **options).findings


def exceed_the_cap(_):
    """The cap is above what the worker inherited, which depends on the tests that ran before."""
    return np.empty(psutil.Process().parent().memory_info().data + (6 << 30), "uint8")


@pytest.mark.parametrize(
    ("oracle", "misbehave"),
    [
        ("crash", lambda _: os.kill(os.getpid(), signal.SIGSEGV)),
        ("exception", lambda _: 1 // 0),
        pytest.param("exception", exceed_the_cap, marks=CAPS_MEMORY),
        ("hang", lambda _: time.sleep(1000)),
    ],
    ids=["crash", "exception", "memory", "hang"],
)
def test_the_campaign_outlives_whatever_an_engine_does(monkeypatch, oracle, misbehave):
    if oracle == "hang":
        monkeypatch.setattr(sandbox, "SECONDS_PER_REQUEST", 3)

    def has_exp(seed, index):
        return "exp(" in generate(seed, index, ["exp", "abs"], graphs_only=True).text

    seed = next(seed for seed in range(100) if has_exp(seed, 0) and not has_exp(seed, 1))
    done = campaign(when("exp", misbehave), count=2, seed=seed)
    assert (done.programs, done.passed) == (2, 1)
    assert [finding.oracle for finding in done.findings] == [oracle]


def test_programs_that_an_engine_passes_over_are_not_passes():
    def decline(_):
        raise NotImplementedError

    done = campaign(when("exp", decline))
    assert not done.findings
    assert 0 < done.inconclusive == done.programs - done.passed
    assert done.ok and done.as_json()["coverage"]["operators"]["missed"] == ["exp"]


def decline_all(module, inputs):
    raise NotImplementedError


def out_of_time(*args):
    raise tw.TimeLimitError("out of time")


@CAPS_MEMORY
def test_what_the_parent_holds_does_not_count_against_a_program():
    with mmap.mmap(-1, 5 << 30, flags=mmap.MAP_PRIVATE):  # It is never touched.
        assert tw.replay_finding(REGRESSIONS[0]) is None


def test_a_campaign_in_which_one_engine_runs_nothing_does_not_pass():
    engines = [tw.ExternalEngine("same", faithful), tw.ExternalEngine("idle", decline_all)]
    done = tw.run_campaign(count=6, engines=engines)
    assert not done and not done.findings
    assert done.as_json()["coverage"]["operators"]["reached"] == 0
    assert "idle: the engine does not take this program" in str(done)


def test_a_campaign_in_which_the_vm_runs_nothing_does_not_pass(monkeypatch):
    monkeypatch.setattr(
        oracles.Machines, "engine", lambda _, setup: Engine(setup.name, out_of_time)
    )
    done = tw.run_campaign(count=2, operators=["abs"], graphs_only=True)
    assert (done.ok, done.passed, done.inconclusive) == (False, 0, 2)


def test_a_failing_program_is_no_pass_for_an_engine_that_is_not_given_it():
    sample = Sample("def @main(%i: int32) { @nth([1], %i) }", {"i": np.array(5, "int32")})
    assert oracles.judge(sample, [tw.ExternalEngine("same", faithful)]).inconclusive


@pytest.mark.parametrize("limit", ["--count", "--time"])
def test_a_campaign_of_no_programs_does_not_pass(limit):
    result = CliRunner().invoke(main, ["fuzz", limit, "0", "-j", "1"])
    assert result.exit_code == 1 and "no program was compared" in result.stdout


def saved_finding(out, program="def @main() { 1 }", **fields):
    return findings.save(tw.Finding("result", "", program, {}, 0, 0, **fields), out).folder


def test_a_replay_that_cannot_tell_is_not_a_fix(tmp_path):
    with pytest.raises(tw.LimitError, match="inconclusive"):
        idle = tw.ExternalEngine("idle", decline_all)
        tw.replay_finding(saved_finding(tmp_path, engine="idle"), [idle])
    endless = "def @f(%n: int32) -> int32 { @f(%n) + 1 }\ndef @main() { @f(0) }"
    result = CliRunner().invoke(main, ["fuzz", "--replay", str(saved_finding(tmp_path, endless))])
    assert result.exit_code == 1 and "inconclusive" in result.output


def test_a_replay_needs_the_plugins_that_were_loaded(tmp_path):
    process = twinvm_fuzz(
        "--replay", saved_finding(tmp_path, has_plugins=True), stderr=subprocess.PIPE
    )
    assert "--plugin" in process.communicate()[1] and process.returncode == 2


def test_no_finding_replaces_another_and_none_is_saved_twice(tmp_path):
    programs = [f"def @main() {{ {number} }}" for number in (1, 2, 3, 2)]
    folders = [saved_finding(tmp_path, each) for each in programs]
    assert [findings.load(each).program for each in folders] == programs
    assert sorted(tmp_path.iterdir()) == folders[:3]


def test_an_operator_that_is_run_alone_keeps_every_operand():
    def run(module, inputs):
        assert len(inputs) == len(module.functions["main"].params)
        return ()

    text = "def @main(%a: int32, %b: int32) { %a - %b }"
    sample = Sample(text, {"a": np.array(1, "int32"), "b": np.array(2, "int32")})
    fault = oracles.judge(sample, [tw.ExternalEngine("theirs", run)]).fault
    assert (fault.oracle, fault.operator) == ("result", "subtract")


def test_ctrl_c_keeps_the_findings(tmp_path):
    (tmp_path / "theirs.py").write_text(
        "import twinvm as tw\nENGINE = tw.ExternalEngine('theirs', lambda module, inputs: ())"
    )
    process = twinvm_fuzz(
        "--engine", "theirs:ENGINE", "--count", 10**6, "-j", 1, "--json", cwd=tmp_path
    )
    while not list(tmp_path.glob("findings/*/finding.json")) and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    report = json.loads(process.communicate()[0])
    assert (process.returncode, report["interrupted"]) == (1, True)
    assert len(report["findings"]) == len(list(tmp_path.glob("findings/*"))) > 0


def test_a_finding_keeps_inputs_of_any_shape(tmp_path):
    nested = [(np.float16([[np.nan, -0.0]]), tw.Data("Some", np.array(200, "uint8")), ())]
    inputs = {"x": np.zeros((0, 2), "int8"), "xs": nested}
    folder = findings.save(tw.Finding("result", "", "text", inputs, 0, 0), tmp_path).folder
    assert tw.digest([*findings.load(folder).inputs.values()]) == tw.digest([*inputs.values()])


def test_mistakes_get_clear_errors(tmp_path):
    with pytest.raises(tw.ArgumentError, match=r"did you mean `nn\.relu`"):
        tw.run_campaign(operators=["nn.rleu"])
    with pytest.raises(tw.LoadError, match="cannot read a finding"):
        tw.replay_finding(tmp_path)
    (tmp_path / "finding.json").write_text('{"format": 99}')
    with pytest.raises(tw.LoadError, match="later release"):
        tw.replay_finding(tmp_path)


def test_a_cluster_that_loses_a_worker_judges_the_same_programs():
    from distributed import Client, LocalCluster

    engine = tw.ExternalEngine("same", lambda module, inputs: tw.interpret(module)(**inputs))
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def kill_a_worker(_):
            while victims:
                os.kill(victims.pop(), signal.SIGKILL)

        spread = campaign(
            engine, count=100, scheduler=cluster.scheduler_address, progress=kill_a_worker
        )
    assert (spread.programs, spread.passed, victims) == (100, 100, [])
    assert spread.as_json()["fingerprint"] == campaign(engine, count=100).as_json()["fingerprint"]
