"""Random operators: their distributions, and which draws repeat."""

import numpy as np
import pytest
from engines import EVERY_LEVEL, run_everywhere
from onnx_text import load, model_of, saved

import twinvm as tw
from twinvm import onnx_backend

COUNT = 4000


@pytest.mark.parametrize(
    ("node", "x", "mean", "deviation"),
    [
        ("RandomNormalLike<mean=3.0, scale=2.0>(x)", 0, 3, 2),
        (f"RandomNormal<shape=[1, {COUNT}], dtype=10>()", 0, 0, 1),
        ("RandomUniformLike<low=-1.0, high=5.0, dtype=11>(x)", 0, 2, 3**0.5),
        (f"RandomUniform<shape=[1, {COUNT}]>()", 0, 0.5, 12**-0.5),
        ("Bernoulli<dtype=6>(x)", 0.2, 0.2, 0.4),
        ("Dropout(x, ratio, training)", 3, 3, 6),
        (f"Multinomial<sample_size={COUNT}>(logits)", 0, 1.6, 0.8),
    ],
)
def test_draws_have_their_distribution(tmp_path, node, x, mean, deviation):
    stored = "float ratio = {0.8}, bool training = {1}, float[1, 3] logits = {0, -99, 1.3863}"
    graph = f"(float[1, n] x) => (float[1, n] y) <{stored}> {{ y = {node} }}"
    y = tw.interpret(load(tmp_path, graph))(np.full((1, COUNT), x), seed=1).astype("float64")
    assert y.shape == (1, COUNT)
    assert abs(y.mean() - mean) < 4 * deviation / COUNT**0.5
    assert y.std() == pytest.approx(deviation, rel=0.06)


NESTED = """(int64 seed) => (float[2] a, float[2] b, float[n, n, 2] c) {
    a = RandomUniform<shape=[2], seed=1.0>()
    b = RandomUniform<shape=[2], seed=1.0>()
    c = Loop(seed, "") <body = outer (int64 i, bool go) => (bool on, float[n, 2] row) {
        on = Identity(go)
        row = Loop(seed, "") <body = inner (int64 j, bool go2) => (bool on2, float[2] item) {
            on2 = Identity(go2)
            item = RandomUniform<shape=[2]>()
        }>
    }>
}"""


def test_no_two_nodes_turns_or_seeds_draw_alike(tmp_path):
    module = load(tmp_path, NESTED)
    first = run_everywhere(module, seed=3, seed_=0, engines=EVERY_LEVEL[2:])
    numbers = np.concatenate([x.ravel() for x in (*first, *tw.interpret(module)(3, 1))])
    assert len(set(numbers)) == len(numbers) == 44


def test_a_node_draws_the_same_in_a_part_of_its_model(tmp_path):
    whole, part = (tw.interpret(load(tmp_path, NESTED, outputs=k))(1, 5) for k in (None, "b"))
    assert whole[1].tolist() == part.tolist()


def test_dropout_takes_its_mode_at_run_time(tmp_path):
    graph = (
        '(float[n] x, bool training) => (float[n] y, bool[n] m) { y, m = Dropout(x, "", training) }'
    )
    dropout = tw.interpret(load(tmp_path, graph))
    y, mask = dropout(np.ones(20), True, 0)
    assert y.tolist() == (2 * mask).tolist() and 0 < mask.sum() < 20
    assert [each.tolist() for each in dropout([1, 2], False, 0)] == [[1, 2], [True, True]]


def test_a_check_needs_only_the_inputs_of_the_file(tmp_path):
    model = model_of("(float[2] x) => (float[2] y) { y = Bernoulli(x) }")
    assert tw.check(saved(tmp_path, model), {"x": [0.5, 0.5]}).ok


def test_the_backend_draws_anew_unless_it_is_given_a_seed():
    model = model_of("() => (float[1] y) { y = RandomNormal<shape=[1]>() }")
    run = onnx_backend.prepare(model, engine="interp").run
    assert run([]).y == run([], seed=0).y != run([]).y
