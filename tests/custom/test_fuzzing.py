"""Random kernels, and `tw.fuzz_op`."""

import itertools
import re
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

import twinvm as tw
from twinvm.fuzz.generation.loops import kernel_in, kernel_program, kernel_registered

VECTOR = tw.TensorType(("n",), "float32")


@pytest.fixture(autouse=True)
def registry():
    with tw.Registry():
        yield


class Strict(np.ndarray):
    """An array whose indices do not count from the end."""

    def __getitem__(self, index):
        return super().__getitem__(_forward(index))

    def __setitem__(self, index, value):
        super().__setitem__(_forward(index), value)


def _forward(index):
    if np.min(index) < 0:
        raise IndexError(index)
    return index


def run_by_python(text, inputs):
    def zeros(shape, dtype):
        return np.zeros(shape, dtype).view(Strict)

    loops = dict.fromkeys(("parallel", "vectorize", "unroll"), range)
    names = {"tw": SimpleNamespace(output_tensor=zeros, scratch_tensor=zeros, **loops)}
    exec(kernel_in(text), names)
    shift = int(text.rpartition("shift=")[2][0])
    with np.errstate(all="ignore"):
        return names["kernel"](*(each.view(Strict) for each in inputs.values()), shift=shift)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_kernel_computes_what_python_would(seed):
    text, inputs = kernel_program(Random(seed), plain=True)
    with kernel_registered(text):
        reference = tw.interpret(tw.parse(text))
    try:
        expected = run_by_python(text, inputs)
    except IndexError:
        with pytest.raises(tw.BoundsError):
            reference(**inputs)
    else:
        for ours, theirs in zip(reference(**inputs), expected, strict=True):
            np.testing.assert_array_equal(ours, np.asarray(theirs), strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_the_engines_agree_on_a_random_kernel(seed):
    text, inputs = kernel_program(Random(seed))
    with kernel_registered(text):
        report = tw.check(tw.parse(text), inputs)
    assert report.ok, report


def flaws(function, **options):
    tw.register_implementation("negative", tw.external(function), target="npu", **options)
    report = tw.fuzz_op("negative", [VECTOR], target="npu", count=6)
    assert report.cases == 6
    return {flaw.kind: flaw.summary for flaw in report.flaws}


def test_a_sound_implementation_passes():
    assert flaws(lambda x, out: np.negative(x, out=out)) == {}


def test_an_element_that_is_never_written_is_flagged():
    def skips_the_last(x, out):
        out[:-1] = -x[:-1]

    assert "'skips_the_last' does not write 1 of the" in flaws(skips_the_last)["unwritten"]


def test_adding_into_the_zeroed_output_is_no_flaw():
    assert "unwritten" not in flaws(lambda x, out: np.add(out, 1, out=out))


def test_a_result_that_varies_between_runs_is_flagged():
    calls = itertools.count()
    assert "varies" in flaws(lambda x, out: out.fill(next(calls)))


def test_an_inexact_implementation_passes_only_within_its_tolerance():
    def nearly(x, out):
        out[...] = -x * np.float32(1 - 2**-20)

    assert set(flaws(nearly)) == {"engines"}
    assert flaws(nearly, rtol=1e-5, atol=1e-30, replace=True) == {}


def test_a_built_in_operator_supplies_its_own_calls():
    tw.register_implementation("abs", lambda x: tw.op.where(x < 0, -x, x), target="npu")
    report = tw.fuzz_op("abs", target="npu", count=12)
    assert re.search(r"is -0\.0 \(0x80+\) instead of 0", str(report))


def test_a_kernel_is_compared_with_a_reference_on_arrays():
    flip = tw.kernel("""
        def flip(x):
            out = tw.output_tensor(x.shape, x.dtype)
            for i in range(len(x)):
                out[i] = x[len(x) - 1 - i]
            return out
    """)
    assert tw.fuzz_op(flip, [VECTOR], reference=lambda x: x[::-1], count=4).ok
    report = tw.fuzz_op(flip, [VECTOR], reference=lambda x: x, count=4)
    assert [flaw.kind for flaw in report.flaws] == ["reference"]


def test_a_target_with_no_implementation_cannot_pass():
    tw.register_implementation("abs", lambda x: tw.op.abs(x), target="npu")
    tw.register_implementation("exp", lambda x: tw.op.exp(x), priority=20)
    with pytest.raises(tw.ArgumentError, match="no call of `exp`"):
        tw.fuzz_op("exp", target="npu", count=1)


def test_a_reference_with_a_tolerance_may_be_more_precise():
    def report(function):
        def reference(x):
            return function(x.astype(np.float64))

        vector = tw.TensorType((3,), "float32")
        return tw.fuzz_op(tw.op.tanh, [vector], reference=reference, rtol=1e-6, count=1)

    assert report(np.tanh).ok
    assert [flaw.kind for flaw in report(np.cosh).flaws] == ["reference"]
