"""Transforms and sequences, whose cost must grow no faster than the job."""

from random import Random

import numpy as np
import pytest
from engines import plain, run_everywhere
from onnx_text import load

import twinvm as tw


def signal(*shape):
    parts = np.random.default_rng(shape).standard_normal(shape)
    return parts, parts @ np.array([1, 1j])[: shape[-1]]


def assert_spectrum(found, expected):
    np.testing.assert_allclose(found @ [1, 1j], expected, rtol=0, atol=1e-14 * abs(expected).max())


@pytest.mark.parametrize("length", [4096, 16001])
def test_a_long_transform_is_accurate_and_needs_linear_memory(tmp_path, length):
    module = load(tmp_path, f"(double[1, {length}, 2] x) => (double[] y) {{ y = DFT(x) }}")
    x, z = signal(1, length, 2)
    found = tw.interpret(module, limits=tw.Limits(memory=1000 * length))(x)
    assert_spectrum(found, np.fft.fft(z))


def test_a_transform_may_have_a_symbolic_length(tmp_path):
    module = load(tmp_path, "(double[b, n, 2] x) => (double[] y) { y = DFT<inverse=1>(x) }")
    compiled = tw.compile(module)
    for length in (1, 2, 7, 64, 100_003):
        x, z = signal(2, length, 2)
        assert_spectrum(compiled(x), np.fft.ifft(z))
    assert compiled(x[:, :7]).tobytes() == tw.interpret(module)(x[:, :7]).tobytes()


@pytest.mark.parametrize("length", [600, 2048])
def test_a_long_transform_cuts_or_pads_and_has_a_real_inverse(tmp_path, length):
    graph = f"""(double[2, 1000, 3, 1] x) => (double[] y, double[] back)
    <int64 n = {{{length}}}, int64 axis = {{1}}> {{
        y = DFT<onesided=1>(x, n, axis)
        back = DFT<onesided=1, inverse=1>(y, n, axis) }}"""
    x, z = signal(2, 1000, 3, 1)
    y, back = tw.interpret(load(tmp_path, graph))(x)
    assert_spectrum(y, np.fft.rfft(z.real, length, axis=1))
    np.testing.assert_allclose(back[..., 0], np.fft.irfft(y @ [1, 1j], length, axis=1), atol=1e-13)


def test_long_frames_are_transformed_too(tmp_path):
    graph = """(double[1, n, 1] x, double[800] window) => (double[] y) <int64 hop = {300}> {
        y = STFT(x, hop, window) }"""
    (x, z), window = signal(1, 2000, 1), np.hanning(800)
    frames = np.lib.stride_tricks.sliding_window_view(z.real, 800, axis=1)[:, ::300]
    assert_spectrum(tw.interpret(load(tmp_path, graph))(x, window), np.fft.rfft(frames * window))


EDITS = """(int64[n] positions, bool[n] inserts) => (seq(int64) edited, int64[n] read)
<int64 n0 = {0}> {
    count = Size(positions)
    first = SequenceConstruct(n0)
    edited, read = Loop(count, , first) <body = b (int64 i, bool c, seq(int64) old)
        => (bool d, seq(int64) new, int64 item) {
        d = Identity(c)
        at = Gather(positions, i)
        insert = Gather(inserts, i)
        found = SequenceAt(old, at)
        length = SequenceLength(old)
        item = Add(found, length)
        new = If(insert) <
            then_branch = t () => (seq(int64) longer) { longer = SequenceInsert(old, i, at) },
            else_branch = e () => (seq(int64) shorter) { shorter = SequenceErase(old, at) }> }> }"""


@pytest.mark.parametrize("place", ["front", "back", "anywhere"])
def test_a_loop_edits_a_sequence_as_python_does_a_list_in_few_steps(tmp_path, place):
    random, items, positions, inserts, read = Random(0), [0], [], [], []
    for step in range(3000):
        anywhere = random.randrange(-len(items), len(items))
        positions.append(at := {"front": 0, "back": -1, "anywhere": anywhere}[place])
        inserts.append(len(items) == 1 or random.random() < (0.9 if step < 2000 else 0.1))
        read.append(items[at] + len(items))
        items.insert(at, step) if inserts[-1] else items.pop(at)
    module = load(tmp_path, EDITS)
    # An edit makes a call for each level that it goes down, so this holds the tree to its balance.
    compiled = tw.compile(module, limits=tw.Limits(depth=40))
    assert plain(compiled(positions, inserts)) == (items, read)
    run_everywhere(module, positions[:30], inserts[:30])


def test_a_sequence_that_is_only_spelt_out_or_handed_on_needs_no_tree(tmp_path):
    graph = """(seq(float[2]) xs, float[2] x) => (seq(float[2]) ys, seq(float[2]) zs) {
        ys = Identity(xs)
        one = SequenceConstruct(x)
        zs = SequenceInsert(one, x) }"""
    assert "Sequence" not in str(load(tmp_path, graph))


def test_an_item_of_another_rank_is_refused(tmp_path):
    graph = "(seq(float) xs, float[2] x) => (seq(float[]) ys) { ys = SequenceInsert(xs, x) }"
    with pytest.raises(tw.LoadError, match="one rank and dtype for all the tensors"):
        load(tmp_path, graph)
