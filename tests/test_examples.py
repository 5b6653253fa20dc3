"""The programs in examples/ give what NumPy does, with the same bits on both engines."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from engines import assert_same_bits

import twinvm as tw
from examples import generate_text, train

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *args):
    module = tw.load(EXAMPLES / f"{name}.relay")
    result = tw.interpret(module)(*args)
    assert_same_bits(tw.compile(module)(*args), result)
    return result


def test_rnn():
    steps = json.loads((EXAMPLES / "rnn.json").read_text())["steps"]
    weights = np.array([[4, -2, 0, 8, 4], [2, 4, -4, -8, 6], [0, 1, 4, 2, -4]]) / 8
    state = np.zeros((1, 3))
    for x in steps:
        state = np.tanh(np.hstack([state, x]) @ weights.T)
    assert np.allclose(run("rnn", steps), np.exp(state) / np.exp(state).sum())


def test_kmeans_finds_the_centres():
    assert np.allclose(sorted(run("kmeans", 0).tolist()), [[0, 0], [2, 6], [5, 1]], atol=0.25)


def test_mandelbrot():
    x = np.linspace(-2, 1, 31).astype("float32")
    y = np.linspace(-1.125, 1.125, 20).astype("float32")[:, None]
    re, im, steps = np.zeros((3, 20, 31), "float32")
    for _ in range(50):
        inside = re * re + im * im <= 4
        re, im = np.where(inside, [re * re - im * im + x, 2 * re * im + y], [re, im])
        steps += inside
    assert np.array_equal(run("mandelbrot", 31, 20), steps)


def test_conjugate_gradient(capsys):
    root, b = np.split(np.random.default_rng(0).normal(size=(9, 8)), [8])
    a = root @ root.T + np.eye(8)
    assert np.allclose(run("conjugate_gradient", a, b[0]), np.linalg.solve(a, b[0]), atol=1e-10)
    assert capsys.readouterr().err.startswith("step 0 residual ")


def test_a_wide_beam_finds_the_best_path():
    scores = -np.random.default_rng(3).random((4, 4), "float32")
    paths = [(0, *rest) for rest in itertools.product(range(4), repeat=3)]
    best = max(paths, key=lambda path: scores[path[:-1], path[1:]].sum())
    tokens, score = run("beam_search", scores, 16, 3)
    assert tuple(tokens) == best and np.isclose(score, scores[best[:-1], best[1:]].sum())


def test_a_seed_gives_the_same_text_on_any_number_of_threads():
    def text(*options):
        return CliRunner().invoke(generate_text.main, ["the owl", "--count=40", *options]).stdout

    written = text("--threads=1")
    assert written == "the owl sat on the cat ran to the barn and the \n"
    assert text("--threads=3") == written != text("--threads=1", "--seed=1")


@pytest.mark.parametrize(
    ("task", "data"),
    [
        ("digits", [np.float32(np.eye(64)[:40].reshape(-1, 1, 8, 8)), np.int32(range(40)) % 10]),
        ("phrases", []),
    ],
)
def test_a_short_training_run_moves_the_weights_alike_on_both_engines(task, data):
    interpreter, vm = tw.interpret(module := train.load(task)), tw.compile(module)
    assert_same_bits(trained := vm(*data, 0, 2), interpreter(*data, 0, 2))
    assert tw.digest(trained) != tw.digest(vm(*data, 0, 0))
    if task == "phrases":
        assert train.accuracy(task, vm, vm(0, train.STEPS[task])) >= 0.97
