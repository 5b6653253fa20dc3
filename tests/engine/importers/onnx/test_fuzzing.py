"""Random nodes against ONNX Runtime. `tests/outside/onnx_fuzz.py` runs many more."""

from pathlib import Path

import twinvm as tw
from tests.support.onnx_fuzz import campaign, listed
from tests.support.onnx_fuzz.drafts import RECIPES
from tests.support.onnx_fuzz.peer import Peer, PeerRefuses
from twinvm.importers.onnx.node import CONVERTERS


def test_random_nodes_agree():
    assert campaign.run_campaign(seed=0, cases=200).faults() == []


def test_random_nodes_of_other_domains_agree():
    names = sorted(name for name in RECIPES if "." in name)
    assert campaign.run_campaign(0, len(names) + 20, names, vm_every=40).faults() == []


def test_every_converter_has_a_recipe():
    assert CONVERTERS.by_name.keys() <= RECIPES.keys()


def test_the_docs_list_whatever_is_excused():
    pages = [Path(__file__).parents[4] / f"docs/{k}.md" for k in ("onnx", "onnx-extensions")]
    page = " ".join(word for each in pages for word in each.read_text().split())
    names = [*listed.DIFFERENCES, *listed.REFUSALS]
    assert [name for name in names if name not in page] == []


def test_wrong_values_and_refusals_fail_a_run(monkeypatch):
    def refuse(node, x):
        raise tw.LoadError("no")

    monkeypatch.setitem(CONVERTERS.by_name, "Cos", lambda node, x: tw.op.sin(x))
    monkeypatch.setitem(CONVERTERS.by_name, "Sin", refuse)
    faults = "\n".join(campaign.run_campaign(0, 8, ["Cos", "Sin"]).faults())
    assert "Cos-" in faults and "refused: no" in faults


def test_a_run_that_compares_nothing_fails(monkeypatch):
    def refuse(self, model, feed):
        raise PeerRefuses

    monkeypatch.setattr(Peer, "run", refuse)
    assert campaign.run_campaign(0, 5, ["Abs"]).faults() == ["only 0 cases agreed, of 5 wanted"]
