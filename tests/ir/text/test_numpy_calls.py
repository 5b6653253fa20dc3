"""Calls that are written as in NumPy give NumPy's results."""

import numpy as np
import pytest
from engines import plain

import twinvm as tw

PARAMS = "%x: Tensor[(n, 3), float32], %k: int32"
X, K = np.float32([[4, -1, 0.5], [2, 8, -3.5]]), 4

CASES = {
    "arange(3)": np.arange(3),
    "arange(n)": np.arange(2),
    "arange(n - 5)": np.arange(-3),
    "arange(%k)": np.arange(K),
    "arange(2.5)": np.arange(2.5),
    "arange(1, 3.5)": np.arange(1, 3.5),
    "arange(-1, %x[0, 2])": np.arange(-1, 0.5),
    "arange(2147483647, 2147483649)": np.arange(2147483647, 2147483649),
    'arange(n, dtype="float64") / 2': np.arange(2) / 2,
    "clip(%x, 0, %x[1, 0])": np.clip(X, 0, 2),
    "clip(%x, -%x[1], 1)": np.clip(X, -X[1], 1),
    "clip(%x, a_max=%x[0, 2], a_min=%x[1, 0])": np.clip(X, 2, 0.5),
    "clip(%x, None, 1)": np.clip(X, None, 1),
    "clip(%x, 0, 1 / 4)": np.clip(X, 0, 1 / 4),
    "clip(arange(5), 1, %k - 1)": np.clip(np.arange(5), 1, 3),
    "clip(arange(5), a_min=0, a_max=n - 1)": np.clip(np.arange(5), 0, 1),
    "roll(%x, %k + 1)": np.roll(X, K + 1, 0),
    "roll(%x, -%k, -1)": np.roll(X, -K, -1),
    "roll(%x[%x > 0], shift=%k - 1)": np.roll(X[X > 0], K - 1),
    "roll(%x[%x > 9], %k)": X[X > 9],
    'einsum("ij,kj->ik", %x, %x)': X @ X.T,
    'einsum("ij->j", %x)': X.sum(0),
    "stack([[1, %x[0, 2]], [0, n]])": np.stack([[1, 0.5], [0, 2]]),
    "stack([[[1, %k]], [[3, 5]]], axis=2)": np.stack([[[1, K]], [[3, 5]]], axis=2),
    "concatenate([[0], %x[0], [1, 2]])": np.concatenate([[0], X[0], [1, 2]]),
    "concatenate((%x, [[7], [8]]), axis=1)": np.concatenate((X, [[7], [8]]), axis=1),
    "one_hot(arange(n), 3)": np.eye(3)[:2],
    "one_hot(1, n)": np.eye(2)[1],
    "one_hot(arange(n), %k, axis=0)": np.eye(K)[:, :2],
    'nn.pad(%x, pad_width=1, pad_mode="edge")': np.pad(X, 1, "edge"),
    "nn.pad(%x, 9, pad_width=(n, 1))": np.pad(X, (2, 1), constant_values=9),
    "nn.pad(%x[0], pad_width=[0, %k])": np.pad(X[0], (0, K)),
    "nn.pad(%x, pad_width=%k - 3)": np.pad(X, 1),
    "variance(%x[:, 0])": X[:, 0].var(),
    "variance(%x.T, axis=1, unbiased=True)": X.var(0, ddof=1),
    "variance(%x, axis=1, exclude=True)": X.var(0),
}


@pytest.mark.parametrize("text", CASES)
def test_a_call_gives_what_numpy_does(text):
    """It is in a generic function, whose printed text must mean the same."""
    header = "%x: Tensor[(n, 3), D], %k"
    module = tw.parse(f"def @f[D]({header}) {{ {text} }} def @main({PARAMS}) {{ @f(%x, %k) }}")
    for each in (module, tw.parse(str(module))):
        assert plain(tw.interpret(each)(X, K)) == CASES[text].tolist()


def test_the_vm_agrees():
    module = tw.parse(f"def @main({PARAMS}) {{ ({', '.join(CASES)}) }}")
    assert tw.digest(tw.compile(module)(X, K)) == tw.digest(tw.interpret(module)(X, K))


def test_known_sizes_stay_in_the_type():
    text = str(tw.parse(f"def @main({PARAMS}) {{ (arange(n), arange(1, 4), roll(%x, %k)) }}"))
    assert "-> (Tensor[(n), int32], Tensor[(3), int32], Tensor[(n, 3), float32])" in text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("roll(%x, %x[0, 0])", "`roll` needs an integer scalar shift, found float32"),
        ("roll([%x], %k)", "`roll` needs a tensor"),
        ("roll(%x, %k, 2)", "has no axis 2"),
        ("clip(%x, %x)", "needs the attribute `a_max`"),
        ("arange(%x)", "`arange` needs"),
        ("nn.leaky_relu(%x, 1 / 5)", "cannot be computed"),
        ("arange(0, 1, 0.25)", "other than 0 in int32: give it a float `dtype`"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(tw.Error) as caught:
        tw.interpret(tw.parse(f"def @main({PARAMS}) {{ {text} }}"))(X, K)
    assert words in str(caught.value)
