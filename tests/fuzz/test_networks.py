import itertools
from random import Random

import attrs
import numpy as np
import pytest

import twinvm as tw
from twinvm.fuzz.campaign import steering
from twinvm.fuzz.campaign.summary import possible_decisions
from twinvm.fuzz.campaign.workers import CampaignPlan, Turn
from twinvm.fuzz.generation.networks.miniatures import AVX2_MINIATURES, Several
from twinvm.fuzz.generation.networks.models import MODELS, generate_miniature, generate_network
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.passing import continuations
from twinvm.fuzz.generation.programs import Sample, generate
from twinvm.fuzz.judging.oracles import judge
from twinvm.fuzz.judging.setups import VmSetup
from twinvm.fuzz.shrinking.shrinker import shrink
from twinvm.ir import walk
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.nodes import OpCall
from twinvm.ir.types import dims_in
from twinvm.ir.values.data import tensors
from twinvm.vm.compiler import Compilation
from twinvm.vm.decisions import recording
from twinvm.vm.kernels.emit.code import kernel_code
from twinvm.vm.llvm.machine import machine_for
from twinvm.vm.native.translation import translate

X86 = "x86_64-linux-gnu"


def decisions_for(sample, cpu=None):
    """With no CPU, those of the passes alone."""
    made, target = set(), tw.Target(triple=X86, cpu=cpu)
    compilation = Compilation(tw.parse(sample.text), target=target)
    with recording(made):
        assert compilation.optimized
        for kernel in compilation.bytecode.kernels if cpu else ():
            kernel_code(kernel)
    return made


def test_the_fuzzer_reaches_every_decision_that_is_declared():
    """No machine code is made, so it can try CPUs that this is not. Exports have a test apart."""
    cpus = ("haswell", "alderlake")
    wanted = {name for cpu in cpus for name in possible_decisions(machine_for(X86, cpu))}
    wanted = {name for name in wanted if not name.startswith("export")}
    assert len(wanted) > 100
    with recording(made := set()):
        program = Compilation(tw.parse(continuations(Random(0)).text))
        translate(program.bytecode, program.machine)
    wanted -= made
    for number in range(1500):
        # Programs of the whole language are the ones that reach the passes' rules.
        if any(name.startswith("rule") for name in wanted):
            wanted -= decisions_for(generate(0, number))
        if number < len(MODELS) or not all(name.startswith("rule") for name in wanted):
            wanted -= decisions_for(generate_network(0, number), cpus[number % 3 == 0])
        if number >= len(MODELS):
            wanted -= decisions_for(generate_miniature(0, number), cpus[number % 3 == 0])
            wanted -= decisions_for(generate_miniature(0, number, None, AVX2_MINIATURES), "haswell")
        if not wanted:
            return
    pytest.fail(f"no program makes these decisions; add a model that does: {sorted(wanted)}")


def test_the_results_of_networks_could_show_a_fault():
    dull = []
    for number in range(len(MODELS)):
        sample = generate_network(1, number)
        results = tensors(tw.interpret(tw.parse(sample.text))(**sample.inputs))
        result = max(results, key=np.size)
        values, counts = np.unique(result[np.isfinite(result)], return_counts=True)
        if result.size > 20 and (len(values) < 5 or counts.sum() < result.size / 2):
            dull.append(number)
    assert len(dull) < len(MODELS) / 8


def written(model):
    return [
        generate_miniature(0, number, models=[Several(model, 1, dynamic=1)]) for number in range(6)
    ]


def test_a_constant_of_an_open_size_becomes_an_input():
    def scaled(net):
        x = net.data([net.length(2, 30)], "int32")
        return net.call("multiply", x, net.constant(np.full(x.shape, 3), "int32"))

    for sample in written(scaled):
        run = tw.interpret(tw.parse(sample.text))
        assert sample.further_inputs
        for inputs in sample.further_inputs:
            assert (tensors(run(**inputs))[0].shape, len(inputs)) == (inputs["x0"].shape, 2)


def test_open_sizes_go_far_beyond_their_spans_but_keep_to_a_budget():
    def square(net):
        return net.data([net.length(2, 30)] * 2, "int8")

    sides = [len(inputs["x0"]) for each in written(square) for inputs in each.further_inputs]
    assert 60 < max(sides) < 320


def test_a_palette_is_kept_to():
    operators = {"matmul", "nn.dense", "nn.conv2d", "add", "nn.relu", "sum", "transpose"}
    palette = Palette(["float64"], operators, finite=True, static_shapes=True)
    for number in range(15):
        sample = generate_network(0, number, palette=palette)
        main = tw.parse(sample.text).functions["main"]
        calls = [b for b in walk.all_bindings(main.body) if isinstance(b.value, OpCall)]
        assert {b.value.operator.name for b in calls} <= operators
        assert {b.var.type.dtype for b in calls} == {"float64"}
        assert all(isinstance(size, int) for size in dims_in(main.type))
        assert all(np.isfinite(array).all() for array in sample.inputs.values())
    assert generate_network(0, 0, palette=attrs.evolve(palette, operators=())) is None


def steered(jobs):
    """A campaign's turns, with verdicts in any order. Network 5 alone does a rare thing."""
    plan, rng = CampaignPlan(), Random(jobs)
    dealer, turns, busy = steering.Steering(plan), [], []
    while len(turns) < 1200:
        fresh = list(itertools.islice(iter(dealer.next_turn, None), jobs - len(busy)))
        turns += fresh
        busy += fresh
        done = busy.pop(rng.randrange(len(busy)))
        is_rare = 5 in (done.like, plan.network_number(done.index))
        dealer.note(done, ["common", f"usual {done.index % 3}", *["rare"] * is_rare])
    return turns[:1200]


def test_steering_favours_what_is_rare_whatever_order_verdicts_come_in():
    turns = steered(jobs=1)
    assert turns == steered(jobs=3) == steered(jobs=200)
    likes = [turn.like for turn in turns if turn.like is not None]
    assert likes.count(5) > len(likes) / 2 > 15


def test_a_network_like_another_is_a_relative_and_no_copy():
    plan, kept = CampaignPlan(), 0
    networks = [index for index in range(70) if plan.network_number(index) is not None]
    for number, index in enumerate(networks[:10]):
        first, second = plan.sample(Turn(index)), plan.sample(Turn(networks[-1], number))
        assert tw.digest([*first.inputs.values()]) != tw.digest([*second.inputs.values()])
        kept += first.text.count("let ") == second.text.count("let ")
    assert kept >= 7


def test_a_fault_that_needs_the_further_inputs_is_found_and_kept_with_them(monkeypatch):
    text = "def @main(%x: Tensor[(n), int32]) { %x + %x }"
    short, long = ({"x": np.ones(size, "int32")} for size in (1, 200))
    sample, vectors = Sample(text, short, [long]), LoopBuilder.vectors

    def tail_alone(self, extent, width, part=None):
        return vectors(self, extent % width, width, part)

    def is_wrong(sample):
        return bool(judge(sample, [VmSetup()], explain=False).fault)

    monkeypatch.setattr(LoopBuilder, "vectors", tail_alone)
    assert not is_wrong(Sample(text, short)) and is_wrong(sample)
    assert shrink(sample, is_wrong, seconds=0).inputs is long
