"""A run-time matrix by a vector, and two solvers that are made of that, against NumPy's BLAS.

Every size is symbolic, as in a program that is compiled once for all problems.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

import twinvm as tw
from benchmarks.bench import Bench, Row
from benchmarks.suites.matmul import BLAS

AT_MOST, STEPS = 1.2, 20
SIZES = (256, 1000, 2048)

CONJUGATE_GRADIENTS = """
def @main(%a: Tensor[(n, n), DTYPE], %b: Tensor[(n), DTYPE]) {
  let (%x, _, _) = loop (%x = zeros_like(%b), %r = %b, %p = %b) for %k in range(STEPS) {
    let %error = %r @ %r;
    let %image = %a @ %p;
    let %length = %error / (%p @ %image);
    let %next = %r - %length * %image;
    (%x + %length * %p, %next, %next + %next @ %next / %error * %p)
  };
  %x
}"""
LOGISTIC_REGRESSION = """
def @main(%x: Tensor[(n, d), DTYPE], %y: Tensor[(n), DTYPE]) {
  loop (%w = zeros([d], "DTYPE")) for %k in range(STEPS) {
    %w - %x.T @ (sigmoid(%x @ %w) - %y) / n
  }
}"""


def conjugate_gradients(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    x, r, p = np.zeros_like(b), b, b
    for _ in range(STEPS):
        error, image = r @ r, a @ p
        length = error / (p @ image)
        x, r = x + length * p, r - length * image
        p = r + r @ r / error * p
    return x


def logistic_regression(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    w = np.zeros(x.shape[1], x.dtype)
    for _ in range(STEPS):
        w = w - x.T @ (1 / (1 + np.exp(-(x @ w))) - y) / len(y)
    return w


def rows(bench: Bench) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for dtype, n in product(("float32", "float64"), SIZES):
        a, v = rng.random((n, n), dtype), rng.random(n, dtype)
        text = "def @main(%a: Tensor[(m, n), DTYPE], %v: Tensor[(n), DTYPE]) { %a @ %v }"
        yield from _race(bench, f"matrix by vector, {n}, {dtype}", text, np.matmul, a, v)
        text = "def @main(%v: Tensor[(m), DTYPE], %a: Tensor[(m, n), DTYPE]) { %v @ %a }"
        yield from _race(bench, f"vector by matrix, {n}, {dtype}", text, np.matmul, v, a)
    for dtype in ("float32", "float64"):
        a, v = rng.random((1000, 1000), dtype), rng.random(1000, dtype)
        definite = (a + a.T - 1) / 40 + np.eye(1000, dtype=dtype)
        work = f"conjugate gradients, 1000, {dtype}"
        yield from _race(bench, work, CONJUGATE_GRADIENTS, conjugate_gradients, definite, v)
        x, y = rng.standard_normal((10_000, 100), dtype), rng.random(10_000, dtype).round()
        work = f"logistic regression, 10000x100, {dtype}"
        yield from _race(bench, work, LOGISTIC_REGRESSION, logistic_regression, x, y)


def _race(
    bench: Bench, work: str, text: str, peer: Callable[..., np.ndarray], *args: np.ndarray
) -> Iterator[Row]:
    if not bench.wants(work):
        return
    text = text.replace("DTYPE", args[0].dtype.name).replace("STEPS", str(STEPS))
    ours = partial(tw.compile(tw.parse(text), threads=bench.threads), *args)
    np.testing.assert_allclose(ours(), peer(*args), rtol=1e-3, atol=1e-3)
    name = BLAS if peer is np.matmul else "NumPy"
    yield bench.compare(work, ours, {name: partial(peer, *args)}, AT_MOST)
