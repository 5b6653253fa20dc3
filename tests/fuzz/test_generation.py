import subprocess
import sys
from random import Random

import attrs
import pytest

import twinvm as tw
from twinvm.fuzz.generation import forms
from twinvm.fuzz.generation.draft import Draft, Scope, listed
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.programs import _style, generate
from twinvm.fuzz.generation.sizes import annotation
from twinvm.fuzz.judging.oracles import judge
from twinvm.fuzz.judging.tally import Tally
from twinvm.ir import nodes, walk
from twinvm.ir.text.metadata import metadata_text
from twinvm.ir.types import PRELUDE


def own_values(module):
    functions = [f for name, f in module.functions.items() if not name.startswith(PRELUDE)]
    return [binding.value for f in functions for binding in walk.all_bindings(f.body)]


def test_programs_pass_the_interpreters_oracles_and_mostly_give_informative_results():
    total = Tally()
    for index in range(200):
        verdict = judge(generate(2, index), setups=())
        assert verdict.fault is None, verdict.fault.summary
        assert not verdict.inconclusive
        total.add(verdict.tally)
    events = total.events
    assert 2 < events["failing programs"] < 30
    assert events["collapsed tensors"] < events["result tensors"] / 4
    assert events["formula checks"] > 200


def test_programs_use_the_whole_language():
    modules = [tw.parse(generate(2, index).text) for index in range(200)]
    values = [value for module in modules for value in own_values(module)]
    assert {type(value).__name__ for value in values} >= {
        *("OpCall", "Call", "Function", "MakeTuple", "Project"),
        *("Construct", "If", "Match", "Ascribe"),
    }
    functions = [f for m in modules for name, f in m.functions.items() if PRELUDE not in name]
    assert any(function.dim_params for function in functions)
    assert any(f.type_params for f in functions + values if isinstance(f, nodes.Function))


@pytest.mark.parametrize("step", [forms.indexing, forms.shapes])
def test_a_tensor_is_indexed_at_its_own_rank_however_little_its_type_says(step):
    for seed in range(60):
        rng = Random(seed)
        style = attrs.evolve(_style(rng, [], False, Palette()), dynamism=3, large=False)
        scope = Scope(Draft(rng, style, 1, step), in_main=True)
        step(scope)
        result = scope.locals[-1]
        header = f"def @main({listed(scope.draft.params)}) -> {annotation(result.type)}"
        constants = scope.draft.speller.constants
        metadata = metadata_text(constants) if constants else ""
        tw.parse(f"{header} {scope.braced(result)}\n{metadata}")


def test_a_focused_graph_has_only_the_chosen_operators():
    for index in range(20):
        module = tw.parse(generate(0, index, ["exp", "nn.dense"], graphs_only=True).text)
        plumbing = nodes.MakeTuple | nodes.Var
        calls = [value for value in own_values(module) if not isinstance(value, plumbing)]
        assert {call.operator.name for call in calls} <= {"exp", "nn.dense"}


def test_another_process_generates_the_same_programs():
    digest = "tw.digest([(np.frombuffer(s.text.encode(), 'u1'), *s.inputs.values()) for s in all])"
    script = (
        "import numpy as np, twinvm as tw; from twinvm.fuzz.generation.programs import generate;"
        f"all = [generate(3, index) for index in range(40)]; print({digest})"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second
