"""Every TFLite operator against LiteRT, on the first few cases of the fuzzer."""

import re

import pytest
from tflite_cases import RECIPES
from tflite_cases.departures import DEPARTURES
from tflite_cases.judging import AGREED, DIFFERED, PAGE, described, trial

from twinvm.importers.tflite.model import DETECTION, LANDMARKS, MEDIAPIPE
from twinvm.importers.tflite.node import CONVERTERS

RESOLVED = ("CALL_ONCE", "VAR_HANDLE")
"""The operators that leave nothing to convert."""
IMPORTED = {*CONVERTERS.by_name, *RESOLVED} - {*LANDMARKS}
"""LiteRT lacks the others, so `test_landmarks.py` checks them."""


@pytest.mark.parametrize("name", RECIPES)
def test_integers_equal_litert_and_floats_are_close(name, peer, tmp_path):
    agreed = 0
    for number in range(12):
        case, verdict = trial(peer, tmp_path, name, 0, number, compiles=not agreed)
        assert verdict.kind != DIFFERED, f"{verdict.detail}\n{described(case)}"
        agreed += verdict.kind == AGREED
        if agreed == 4:
            return
    pytest.fail(f"only {agreed} cases were compared")


def test_the_fuzzer_draws_every_operator_that_we_import():
    assert RECIPES.keys() == {name.removeprefix("CUSTOM ").strip("'") for name in IMPORTED}


@pytest.mark.parametrize(
    ("fault", "said"),
    [(lambda node: ~node[0].expr, "and LiteRT"), (lambda node: node.refuse("no"), "LoadError")],
)
def test_the_fuzzer_sees_a_wrong_value_and_a_refusal(fault, said, peer, tmp_path, monkeypatch):
    monkeypatch.setitem(CONVERTERS.by_name, "LOGICAL_AND", fault)
    _, verdict = trial(peer, tmp_path, "LOGICAL_AND", 0, 0)
    assert verdict.kind == DIFFERED
    assert said in verdict.detail


def test_the_docs_give_evidence_for_every_departure():
    listed = re.findall(r"^\| `([a-z0-9_]+)` \|", PAGE.split("| Evidence |")[1], re.MULTILINE)
    assert set(listed) == {each.__name__ for group in DEPARTURES.values() for each in group}


def test_the_docs_list_every_operator_that_we_import():
    listed = re.findall(r"\b[A-Z][A-Z0-9_]+\b", PAGE.split("| Family |")[1].split("##")[0])
    assert sorted(listed) == sorted(IMPORTED - {DETECTION, *MEDIAPIPE})
    assert f"These {len(listed)} builtin operators" in PAGE
