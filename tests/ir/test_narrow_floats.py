"""bfloat16 and the float8s: casts against ml_dtypes, literals, and their ways in and out."""

from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from engines import assert_same_bits, run_everywhere
from safetensors.numpy import save_file

import twinvm as tw
from twinvm.base.floatenv import ieee_environment
from twinvm.cli import main
from twinvm.fuzz.compare.engines import Engine
from twinvm.ir.dtypes import ADDED_TO_NUMPY, ALL, FLOAT_FORMATS, NARROW
from twinvm.vm.options import VmOptions


def every(dtype):
    bits = FLOAT_FORMATS[dtype].bits
    return np.arange(1 << bits).astype(f"uint{bits}").view(dtype)


def casts(pairs):
    """Each array at each dtype, from both engines."""
    params = [tw.var(f"x{k}", shape=x.shape, dtype=x.dtype.name) for k, (x, _) in enumerate(pairs)]
    results = tuple(x.astype(dtype) for x, (_, dtype) in zip(params, pairs, strict=True))
    module = tw.module(tw.Function(params, results))
    return run_everywhere(module, *(x for x, _ in pairs), engines=[Engine("vm", VmOptions())])


@pytest.mark.parametrize("dtype", NARROW)
def test_the_table_agrees_with_ml_dtypes(dtype):
    ours, theirs = FLOAT_FORMATS[dtype], ml_dtypes.finfo(dtype)
    found = ours.largest, ours.epsilon, ours.smallest_normal
    assert found == tuple(map(float, (theirs.max, theirs.eps, theirs.smallest_normal)))
    assert np.array(np.nan, dtype).view(ours.unsigned) == ours.quiet_nan_bits


@ieee_environment()
@pytest.mark.parametrize("dtype", ADDED_TO_NUMPY)
def test_every_value_and_every_tie_casts_as_in_ml_dtypes(dtype):
    wide = every(dtype).astype("float32")
    ordered = np.unique(wide[np.isfinite(wide)]).astype("float64")
    beyond = 2 * ordered[-1] - ordered[-2]
    ties = (np.array([-beyond, *ordered]) + np.array([*ordered, beyond])) / 2
    near = [np.nextafter(ties.astype("float32"), end) for end in np.float32([-np.inf, np.inf])]
    singles = np.concatenate([wide, ties.astype("float32"), *near, np.float32([1e-45, -3.4e38])])
    sources = [singles, *(every(other) for other in NARROW if other != dtype)]
    sources += [np.arange(-(2**15), 2**15).astype(each) for each in ("int16", "uint8", "bool")]
    pairs = [(x, dtype) for x in sources] + [(every(dtype), t) for t in ("float32", "float64")]
    assert_same_bits(casts(pairs), tuple(x.astype("float32").astype(t) for x, t in pairs))

    # These are ties in float32, so going through it would round them to even.
    below, above = (np.nextafter(ties, end) for end in (-np.inf, np.inf))
    expected = tuple(each.astype(dtype) for each in near)
    assert_same_bits(casts([(below, dtype), (above, dtype)]), expected)


def test_wide_integers_round_once_to_bfloat16():
    pairs, expected = [], []
    for dtype in ("int32", "uint32", "int64", "uint64"):
        limits = np.iinfo(dtype)
        ties = [odd << shift for odd in (257, 259, 511) for shift in range(56)]
        values = [sign * tie + step for tie in ties for sign in (1, -1) for step in (-1, 0, 1)]
        values = [n for n in values if limits.min <= n <= limits.max] + [limits.min, limits.max, 0]
        units = [2 ** max(abs(n).bit_length() - 8, 0) for n in values]
        nearest = [round(Fraction(n, unit)) * unit for n, unit in zip(values, units, strict=True)]
        pairs.append((np.array(values, dtype), "bfloat16"))
        expected.append(np.float32([float(n) for n in nearest]).astype("bfloat16"))
    assert_same_bits(casts(pairs), tuple(expected))


def test_a_narrow_float_casts_to_an_integer_as_its_float32_does():
    x = every("bfloat16")[::7]
    integers = [each for each in ALL if each not in FLOAT_FORMATS]
    found = casts([(each, dtype) for each in (x, x.astype("float32")) for dtype in integers])
    assert_same_bits(found[: len(integers)], found[len(integers) :])


def value_of(text):
    return tw.interpret(tw.parse(f"def @main() {{ {text} }}"))()


@pytest.mark.parametrize(
    ("text", "dtype", "value"),
    [
        ("1.00390625000000000001bf16", "bfloat16", 1 + 2**-7),
        ("1.00390625bf16", "bfloat16", 1),
        ("-infbf16", "bfloat16", -np.inf),
        ("464f8e4m3fn", "float8_e4m3fn", 448),
        ("1e-3f8e4m3fn * 0.5", "float8_e4m3fn", 0),
        ("2f8e5m2 * 1.25", "float8_e5m2", 2.5),
        ("cast(465f, 'float8_e4m3fn')", "float8_e4m3fn", np.nan),
    ],
)
def test_literals(text, dtype, value):
    assert_same_bits(value_of(text.replace("'", '"')), np.array(value, dtype))


@pytest.mark.parametrize("text", ["465f8e4m3fn", "inff8e4m3fn", "1e5f8e5m2", "1f8e4m3fn * 1000"])
def test_a_literal_must_fit(text):
    with pytest.raises(tw.Error, match="does not fit in float8"):
        value_of(text)


@pytest.mark.parametrize("dtype", ADDED_TO_NUMPY)
def test_constants_survive_text_and_twx(dtype, tmp_path):
    values = every(dtype)
    samples = values[:: len(values) // 64 + 1]
    parts = (tw.const(values), *map(tw.const, samples), tw.const(samples[:5]))
    module = tw.module(tw.Function([], parts))
    expected = tw.interpret(module)()
    assert_same_bits(tw.interpret(tw.parse(str(module)))(), expected)
    tw.compile(module).save(tmp_path / "narrow.twx")
    assert_same_bits(tw.load(tmp_path / "narrow.twx")(), expected)


def test_a_constant_is_printed_in_the_fewest_digits():
    assert "0.1bf16" in str(tw.parse("def @main() { 0.10009765625bf16 }"))


@pytest.mark.parametrize(
    ("given", "dtype", "error"),
    [
        (np.array([1000.0]), "float8_e4m3fn", "1000.0, which does not fit"),
        (np.array([np.inf]), "float8_e4m3fn", "inf, which does not fit"),
        (np.array([1e10], "bfloat16"), "float16", "which does not fit"),
        (np.array([1], "bfloat16"), "int32", "floats of dtype bfloat16"),
        (np.zeros(1, "V1"), "float32", "elements of dtype void8"),
    ],
)
def test_an_argument_that_would_change_is_refused(given, dtype, error):
    program = tw.interpret(tw.parse(f"def @main(%x: Tensor[(1), {dtype}]) {{ %x }}"))
    with pytest.raises(tw.ArgumentError, match=error):
        program(given)


@pytest.mark.parametrize("dtype", ADDED_TO_NUMPY)
def test_files_of_every_kind_are_read_and_written(dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.array([1.5, -0.25], dtype)
    Path("x.json").write_text("[1.5, -0.25]")
    save_file({"x": x, "unused": np.ones(1, "complex64")}, "x.safetensors")
    np.save("plain.npy", x.view(f"V{x.itemsize}"))

    def run(param, source, *options):
        Path("f.relay").write_text(f"def @main(%x: Tensor[(2), {param}]) {{ %x }}")
        command = ["run", "f.relay", "--engine=interp", f"--input=x=@{source}", *options]
        return CliRunner().invoke(main, command, catch_exceptions=False).output

    for source, target in ("x.json", "x.npy"), ("plain.npy", "x.npz"):
        run(dtype, source, f"--output={target}")
    assert_same_bits(np.load("x.npy").view(dtype), x)
    for source in ("x.npy", "x.npz", "x.safetensors"):
        assert run("float32", source) == "[1.5, -0.25]\n"
