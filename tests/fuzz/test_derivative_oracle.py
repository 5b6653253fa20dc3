"""The oracle finds wrong rules, and is not misled by kinks, jumps or rounding."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import twinvm as tw
from twinvm.fuzz.campaign import collector
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.judging.machines import Machines
from twinvm.fuzz.judging.oracles import judge

X = np.array([0, 0.5, 0.5, -1.5])
PLANTED = {
    "tanh_has_the_slope_of_tan": "tanh(%x)",
    "quotient_loses_a_sign": "1 / (%x + 3)",
    "pullback_keeps_one_of_two_uses": "%x * sin(%x)",
    "pullback_of_a_take_overwrites": "%x[tensor([1, 1])]",
}


def verdict_on(body):
    text = f"def @main(%x: Tensor[(4), float64]) {{ {body} }}"
    return judge(Sample(text, {"x": X}), setups=())


@pytest.mark.parametrize(
    ("body", "is_confirmed"),
    [
        ("(abs(%x), max(%x), floor(%x), sort(%x))", True),
        ("if (%x[0] == 0) { %x } else { -%x }", True),
        ("(%x + 1e12) - 1e12", False),
        ("atanh(tanh(%x + 16))", False),
        ("sqrt(%x - %x)", False),
        ("trunc(1e8 * %x)", False),
        ("stop_gradient(%x) * %x", False),
        ('cast(cast(%x, "float16"), "float64")', False),
        ('reinterpret(%x, "int64")', False),
    ],
)
def test_a_right_derivative_passes(body, is_confirmed):
    verdict = verdict_on(body)
    assert verdict.fault is None, verdict.fault.summary
    assert verdict.tally.events["confirmed derivatives"] == is_confirmed


def test_a_narrow_input_is_not_moved():
    text = 'def @main(%x: float16, %y: float64) { cast(%x, "float64") * %y }'
    verdict = judge(Sample(text, {"x": np.array(2, "float16"), "y": np.array(3.0)}), setups=())
    assert verdict.fault is None and verdict.tally.events["confirmed derivatives"]


def test_each_wrong_rule_is_found():
    script = """
import os, planted, test_derivative_oracle as test
for name, body in test.PLANTED.items():
    if not os.fork():
        planted.FAULTS[name]()
        print(test.verdict_on(body).fault.oracle, flush=True)
        os._exit(0)
    os.wait()"""
    found = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent)
    assert found.split() == [b"derivative"] * len(PLANTED)


def test_a_campaign_confirms_most_derivatives():
    report = tw.run_campaign(count=12, gradients=True, graphs_only=True, operators=["tanh", "add"])
    assert report.ok and report.as_json()["shares"]["confirmed"] > 0.5
    with pytest.raises(tw.ArgumentError, match="VM alone"):
        tw.run_campaign(count=1, gradients=True, engines=["onnxruntime"])


def test_a_crash_in_a_derivative_is_kept_with_that_derivative(monkeypatch):
    def die(*_):
        os._exit(3)

    monkeypatch.setattr(Machines, "executable", die)
    monkeypatch.setattr(collector, "_SHRINKING_SECONDS", 0)
    [finding] = tw.run_campaign(gradients=True, count=1, jobs=1, out=None).findings
    assert finding.oracle == "crash" and "vjp(" in finding.program
