"""Faults that leave a program's plain result right, so that another oracle must see them."""

import os
import sys

import attrs
import numpy as np
import pytest

from twinvm.fuzz.campaign.workers import sandboxed, verdict_of
from twinvm.fuzz.generation.loops import with_kernel
from twinvm.fuzz.generation.networks.miniatures import (
    AVX2_MINIATURES,
    EXPORTED_MINIATURES,
    MINIATURES,
    QUANTISED_MINIATURES,
)
from twinvm.fuzz.generation.networks.models import generate_miniature
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.generation.themes import THEMES, THEMES_FOR_C, generate_on_a_theme
from twinvm.fuzz.judging import saving
from twinvm.fuzz.judging.c_driver import has_c_compiler
from twinvm.fuzz.judging.oracles import judge
from twinvm.fuzz.judging.setups import VmSetup
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import Lanes
from twinvm.vm.boundary import forms, frozen, settings, values
from twinvm.vm.boundary.runner import Runner
from twinvm.vm.export import dataflow, exporter, names, workspace
from twinvm.vm.export.steps import StepWriter
from twinvm.vm.kernels.schedules.contraction import arithmetic
from twinvm.vm.kernels.schedules.writer import KernelWriter
from twinvm.vm.llvm.machine import machine_for
from twinvm.vm.saved import executables
from twinvm.vm.step import stepper
from twinvm.vm.step import tier as step_tier

NATIVE, STEP, HASTY = VmSetup(), VmSetup(native=False), VmSetup(native=False, hasty=True)
SAVED = VmSetup(saved=True)
X = {"x": np.arange(3, dtype="int32")}
DOWN = """def @down(%n: int32) -> int32 { if (%n <= 0) { 1 } else { %n ^ @down(%n - 1) * 3 } }
def @main(%fuel: int32) { @down(%fuel) }"""
FUEL = {"fuel": np.array(3, "int32")}


def main(body):
    return Sample(f"def @main(%x: Tensor[(3), int32]) {{ {body} }}", X)


def whole_vectors(load):
    return lambda self, buffer, at, lanes, *rest: load(self, buffer, at, Lanes(lanes.width), *rest)


def one_short(local):
    return lambda self, size, dtype: local(self, size - 1, dtype)


def blind_to_order(allow):
    def allow_in_place(self, formula, but_not=()):
        self._overwritable += [read.slot for read in formula.reads]

    return allow_in_place


def changed(**fields):
    return lambda make: lambda *args, **given: make(*args, **given | fields)


def one_deeper(load):
    def loaded(self, tier, options):
        limits = attrs.evolve(options.limits, depth=options.limits.depth + 1)
        load(self, tier, attrs.evolve(options, limits=limits))

    return loaded


def frozen_as_zeros(make):
    def init(self, tag, words, keeps=None):
        make(self, tag, words, keeps)
        if isinstance(keeps, np.ndarray):
            keeps[...] = 0

    return init


def failing_in_a_fork(in_a_run):
    processes = set()

    def run(self, work):
        processes.add(os.getpid())
        return in_a_run(self, work) if len(processes) == 1 else os.abort()

    return run


SHALLOW = changed(depth_limit=1_000_000)
BACKWARDS = Sample(
    "def @main(%x: Tensor[(99), int32]) { reverse(%x) }", {"x": np.arange(99, dtype="int32")}
)
TURNED = Sample(
    "def @main(%x: Tensor[(64, 64), int32]) { transpose(%x) }", {"x": np.eye(64, dtype="int32")}
)
SECOND = """def kernel(x):
    out = tw.output_tensor((1,), x.dtype)
    out[0] = x[1]
    return out
"""
CUSTOM = Sample(with_kernel(main("fuzz.kernel(%x)").text, SECOND), X)
FAULTS = {
    "stack": (TURNED, HASTY, LoopBuilder, "local", one_short, "crash"),
    "discarded read": (main("%x + 1"), HASTY, LoopBuilder, "load", whole_vectors, "crash"),
    "untrue offer": (BACKWARDS, HASTY, KernelWriter, "allow_in_place", blind_to_order, "error"),
    "closure": (main("fn () { %x }"), NATIVE, frozen.Frozen, "__init__", frozen_as_zeros, "result"),
    "type name": (main("Some(%x)"), NATIVE, values, "Data", changed(type_name=None), "error"),
    "observer": (main("%x + 1"), STEP, stepper.Step, "read", lambda _: lambda *_: X["x"], "error"),
    "depth": (Sample(DOWN, FUEL), STEP, settings.LoadedSettings, "__init__", one_deeper, "limit"),
    "deep": (Sample(DOWN, FUEL), NATIVE, settings.layout, "Settings", SHALLOW, "limit"),
    "fork": (main("fuzz.external(%x)"), SAVED, Runner, "in_a_run", failing_in_a_fork, "error"),
    "arguments": (
        main("%x + 1"),
        HASTY,
        step_tier,
        "_argument_words",
        lambda _: lambda _: 1,
        "error",
    ),
    "stale code": (
        CUSTOM,
        SAVED,
        executables,
        "_has_custom_operators",
        lambda _: lambda _: False,
        "error",
    ),
    "damage": (main("%x"), SAVED, saving, "load_executable", lambda _: id, "error"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_that_spares_the_result(monkeypatch, name):
    sample, setup, owner, attribute, change, oracle = FAULTS[name]
    assert judge(sample, [setup]).fault is None
    monkeypatch.setattr(owner, attribute, change(getattr(owner, attribute)))
    with sandboxed(lambda *_: judge(sample, [setup], explain=False), ()) as sandbox:
        assert verdict_of(sandbox.ask(None)).fault.oracle == oracle


def test_a_size_that_a_function_must_refuse_is_tried(monkeypatch):
    text = "def @main(%x: Tensor[(n), int32], %y: Tensor[(n), int32]) { (%x, %y) }"
    monkeypatch.setattr(forms.Forms, "_size", lambda *_: -1)
    fault = judge(Sample(text, X | {"y": X["x"]}), [NATIVE]).fault
    assert "in the made-up call @main(" in fault.summary and "ArgumentError" in fault.summary


@pytest.mark.skipif(sys.platform != "linux" or not has_c_compiler(), reason="it links an export")
def test_an_export_with_no_heap_must_take_a_batch_to_be_1(monkeypatch):
    sample = Sample("def @main(%x: Tensor[(n, 3), int32]) { -%x }", {"x": X["x"][None]})
    setup = VmSetup(threads=1, exported=True, hasty=True)
    assert judge(sample, [setup]).fault is None
    monkeypatch.setattr(exporter, "_batch_sizes", lambda _: [])
    assert "has no heap" in judge(sample, [setup]).fault.summary


@pytest.mark.skipif(sys.platform != "linux" or not has_c_compiler(), reason="it links an export")
def test_a_static_loop_must_be_exported_with_no_heap(monkeypatch):
    sample = main("loop (%y = %x) for %i in range(%x[2]) { %y + %x }")
    setup = VmSetup(threads=1, exported=True, hasty=True)
    assert judge(sample, [setup]).fault is None
    monkeypatch.setattr(workspace, "StepWriter", lambda tables, _: StepWriter(tables, False))
    assert "has no heap" in judge(sample, [setup]).fault.summary


@pytest.mark.skipif(sys.platform != "linux" or not has_c_compiler(), reason="it links an export")
@pytest.mark.parametrize(
    ("owner", "name", "wrong", "complaint"),
    [
        (dataflow, "without_libm_rounding", str, "for a microcontroller needs `floorf`"),
        (exporter, "_batch_sizes", lambda _: ["n"], "guesses the size `n`"),
        (names, "plain", lambda _: "port", "has no parameter `in_x`"),
    ],
)
def test_an_export_is_held_to_its_manual(monkeypatch, owner, name, wrong, complaint):
    sample = Sample("def @main(%x: Tensor[(n), float32]) { floor(%x) }", {"x": np.ones(3, "f")})
    setup = VmSetup(threads=1, exported=True, hasty=True)
    assert judge(sample, [setup]).fault is None
    monkeypatch.setattr(owner, name, wrong)
    assert complaint in judge(sample, [setup]).fault.summary


def test_an_instruction_that_the_cpu_lacks_is_a_fault(monkeypatch):
    product = 'nn.dense(%x, tensor([[1, 2, 3, 4], [5, 6, 7, 8]], dtype="int8"), out_dtype="int32")'
    sample = Sample(
        f"def @main(%x: Tensor[(2, 4), uint8]) {{ {product} }}", {"x": np.ones((2, 4), "B")}
    )
    bytewise, other = arithmetic._bytewise, machine_for("x86_64-linux-gnu", "alderlake")
    monkeypatch.setenv("TWINVM_CACHE_SIZE", "0")
    monkeypatch.setattr(arithmetic, "_bytewise", lambda _, *rest: bytewise(other, *rest))
    fault = judge(sample, [attrs.evolve(HASTY, cpu="x86-64-v3")], explain=False).fault
    assert "x86-64-v3 has no instruction for" in fault.summary


@pytest.mark.parametrize("cpu", ["cascadelake", "neoverse-n1"])
def test_another_cpus_dot_products_run_here(cpu):
    weights = np.arange(-60, 60).reshape(6, 20).tolist()
    product = f'nn.dense(%x, tensor({weights}, dtype="int8"), out_dtype="int32")'
    text = f"def @main(%x: Tensor[(3, 20), int8]) {{ {product} }}"
    inputs = {"x": np.arange(-120, 120, 4, "int8").reshape(3, 20)}
    verdict = judge(Sample(text, inputs), [attrs.evolve(HASTY, cpu=cpu)])
    assert verdict.fault is None and "arithmetic: fours of 8 bits" in verdict.tally.decisions


def test_every_theme_and_miniature_runs_on_the_interpreter():
    samples = [generate_on_a_theme(1, number) for number in range(len(THEMES))]
    samples.append(generate_on_a_theme(1, 0, THEMES_FOR_C))
    samples += [generate_miniature(1, number) for number in range(len(MINIATURES))]
    for models in (QUANTISED_MINIATURES, AVX2_MINIATURES, EXPORTED_MINIATURES):
        samples += [generate_miniature(1, n, models=models) for n in range(len(models))]
    for sample in samples:
        verdict = judge(sample, ())
        assert (verdict.fault, verdict.inconclusive) == (None, None), sample.text
