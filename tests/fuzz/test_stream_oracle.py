"""The oracle that holds streams to plain calls."""

import runpy
from pathlib import Path
from random import Random

import pytest

from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.generation.stateful import stateful_program
from twinvm.fuzz.judging.oracles import judge
from twinvm.fuzz.judging.setups import VmSetup


def verdicts(count):
    samples = (Sample(*stateful_program(Random(seed))) for seed in range(count))
    return (judge(each, [VmSetup(threads=1)], explain=False) for each in samples)


def test_stateful_programs_pass_through_steps_and_failures():
    found = list(verdicts(6))
    assert [each.fault for each in found] == [None] * 6
    for event in ("stream steps", "stream failures"):
        assert sum(each.tally.events[event] for each in found)


@pytest.mark.parametrize(
    "name",
    ["stream_keeps_a_borrowed_argument", "stream_leaks_its_arguments", "fork_shares_its_state"],
)
def test_a_planted_fault_is_found(name, monkeypatch):
    def replace(owner, name, make):
        monkeypatch.setattr(owner, name, make(getattr(owner, name)))

    plant = runpy.run_path(Path(__file__).with_name("planted.py"))["FAULTS"][name]
    plant.__globals__["replace"] = replace
    plant()
    fault = next(each.fault for each in verdicts(40) if each.fault)
    assert fault.oracle == "stream" or "leaked" in fault.summary
