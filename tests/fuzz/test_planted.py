"""A few of the planted faults, hunted as the benchmark hunts them all."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PLANTED = Path(__file__).with_name("planted.py")


def python(*args):
    return subprocess.check_output([sys.executable, *args], cwd=PLANTED.parent)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name",
    [
        "uninitialised_accumulator",
        "vector_tail_overruns",
        "kernel_writes_its_input",
        "buffer_reused_while_live",
        "retain_forgotten",
        "failure_at_the_wrong_span",
    ],
)
def test_an_unfocused_campaign_finds_and_shrinks_a_planted_fault(name):
    outcome = json.loads(python(PLANTED, name, "0", "600", "1"))
    assert len(outcome["program"].splitlines()) <= 10, outcome


@pytest.mark.parametrize(
    ("name", "operator", "oracle"),
    [
        ("composite_rounds_ties_to_even", "round", "formula"),
        ("printer_keeps_six_digits", "add", "printer"),
    ],
)
def test_faults_that_both_engines_share_are_found(name, operator, oracle):
    script = (
        f"import planted, twinvm as tw; planted.FAULTS[{name!r}]();"
        f"done = tw.run_campaign(count=500, max_findings=1, operators=[{operator!r}]);"
        "print(done.findings[0].oracle)"
    )
    assert python("-c", script).split() == [oracle.encode()]


def test_every_fault_still_has_something_to_patch():
    script = "import planted; print(len([plant() for plant in planted.FAULTS.values()]))"
    assert int(python("-c", script)) >= 20
