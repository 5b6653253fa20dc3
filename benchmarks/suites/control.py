"""Loops, recursion, lists and trees, and the cost of a call from Python."""

import gc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import twinvm as tw
from benchmarks.bench import Bench, Row
from benchmarks.peers import onnx_session
from examples import treelstm

SINGLE_THREADED = True

XORSHIFT = """
def @main(%state: uint64, %steps: int64) -> uint64 {
  if (%steps == 0i64) { %state } else {
    let %a = bitwise_xor(%state, left_shift(%state, 13u64));
    let %b = bitwise_xor(%a, right_shift(%a, 7u64));
    @main(bitwise_xor(%b, left_shift(%b, 17u64)), %steps - 1i64)
  }
}
"""
FIBONACCI = """
def @main(%n: int64) -> int64 { if (%n < 2i64) { %n } else { @main(%n - 1i64) + @main(%n - 2i64) } }
"""
LISTS = """
def @upto(%n: int64, %rest: List[int64]) -> List[int64] {
  if (%n == 0i64) { %rest } else { @upto(%n - 1i64, Cons(%n, %rest)) }
}
def @main(%n: int64) {
  @foldl(fn(%sum, %x) { %sum + %x }, 0i64, @map(fn(%x) { %x * 3i64 }, @upto(%n, Nil)))
}
"""
ADD = "def @main(%a: Tensor[(4), float32], %b: Tensor[(4), float32]) { %a + %b }"


def rows(bench: Bench) -> Iterator[Row]:
    cases: dict[str, Callable[[Bench, str], Row]] = {
        "xorshift loop, 10M steps": _xorshift,
        "fib(30)": _fibonacci,
        "build, map and fold a list of 1M": _lists,
        "RNN, 256 steps, hidden size 64": _rnn,
        "TreeLSTM, 32 words, hidden size 150": _treelstm,
        "call that adds two arrays of 4": _call,
        "call that adds two PyTorch tensors of 4": _call_with_tensors,
        "step of a stream, with a state of 4": _step,
    }
    return (case(bench, work) for work, case in cases.items() if bench.wants(work))


def _xorshift(bench: Bench, work: str) -> Row:
    import numba

    @numba.njit("uint64(uint64, int64)")
    def loop(state, steps):
        for _ in range(steps):
            state ^= state << np.uint64(13)
            state ^= state >> np.uint64(7)
            state ^= state << np.uint64(17)
        return state

    ours = partial(tw.compile(tw.parse(XORSHIFT)), 1, 10**7)
    theirs = partial(loop, 1, 10**7)
    assert int(ours()) == theirs()
    return bench.compare(work, ours, {"Numba": theirs}, at_most=2)


def _fibonacci(bench: Bench, work: str) -> Row:
    import numba

    @numba.njit
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    ours, theirs = partial(tw.compile(tw.parse(FIBONACCI)), 30), partial(fib, 30)
    assert ours() == theirs()
    return bench.compare(work, ours, {"Numba": theirs}, at_most=2)


def _linked_tuples(count: int) -> int:
    """Loops and no closures, with the cycle collector off: as quick as CPython gets."""
    gc.disable()
    cells = backwards = mapped = None
    for item in range(count, 0, -1):
        cells = (item, cells)
    while cells:
        item, cells = cells
        backwards = (item * 3, backwards)
    while backwards:
        item, backwards = backwards
        mapped = (item, mapped)
    total = 0
    while mapped:
        item, mapped = mapped
        total += item
    gc.enable()
    return total


def _lists(bench: Bench, work: str) -> Row:
    ours, theirs = partial(tw.compile(tw.parse(LISTS)), 10**6), partial(_linked_tuples, 10**6)
    assert ours() == theirs()
    return bench.compare(work, ours, {"CPython": theirs}, at_most=1 / 5)


def _rnn(bench: Bench, work: str, steps: int = 256, hidden: int = 64) -> Row:
    import jax

    rng = np.random.default_rng(0)
    u, w = 0.1 * rng.standard_normal((2, hidden, hidden), np.float32)
    xs, start = rng.standard_normal((steps, 1, hidden), np.float32), np.zeros((1, hidden), "f")

    loop, step = tw.GlobalVar("loop"), tw.var("step", "int32")
    inputs, state = tw.var("inputs", shape=xs.shape), tw.var("state", shape=start.shape)
    x = tw.op.take(inputs, step, axis=0)
    after = tw.op.tanh(tw.op.nn.dense(x, u) + tw.op.nn.dense(state, w))
    body = tw.If(step == steps, state, loop(inputs, step + 1, after))
    module = tw.module({loop: tw.Function([inputs, step, state], body, state.type)})
    ours = partial(tw.compile(module, threads=bench.threads)["loop"], xs, np.array(0, "i"), start)

    @jax.jit
    def scan(xs, start):
        return jax.lax.scan(lambda h, x: (jax.numpy.tanh(x @ u.T + h @ w.T), None), start, xs)[0]

    on_device = jax.device_put((xs, start))
    np.testing.assert_allclose(ours(), scan(*on_device), atol=1e-4)
    peers = {"jax.lax.scan": lambda: scan(*on_device).block_until_ready()}
    return bench.compare(work, ours, peers, at_most=1)


def _random_brackets(words: int, rng: np.random.Generator) -> str:
    if words == 1:
        return f"w{rng.integers(10_000)}"
    left = int(rng.integers(1, words))
    return f"({_random_brackets(left, rng)} {_random_brackets(words - left, rng)})"


def _treelstm(bench: Bench, work: str) -> Row:
    import torch

    weights = treelstm.random_weights()
    phrase = treelstm.read_phrase(_random_brackets(32, np.random.default_rng(0)))
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}

    def as_torch(tree):
        is_word = tree.constructor == "Word"
        return torch.from_numpy(tree.fields[0]) if is_word else tuple(map(as_torch, tree.fields))

    def gates(x, layer, count):
        summed = torch.nn.functional.linear(x, tensors[layer], tensors[f"{layer}_bias"])
        return summed.chunk(count, 1)

    def encode(tree):
        if isinstance(tree, tuple):
            left, right = map(encode, tree)
            write, show, news, a, b = gates(torch.cat((left[0], right[0]), 1), "join", 5)
            cell = write.sigmoid() * news.tanh() + (a.sigmoid() * left[1] + b.sigmoid() * right[1])
        else:
            write, show, news = gates(tree, "word", 3)
            cell = write.sigmoid() * news.tanh()
        return show.sigmoid() * cell.tanh(), cell

    ours = partial(tw.compile(treelstm.treelstm(weights), threads=bench.threads), phrase)
    theirs = partial(torch.inference_mode()(encode), as_torch(phrase))
    np.testing.assert_allclose(ours(), theirs()[0], atol=1e-4)
    return bench.compare(work, ours, {"PyTorch": theirs}, at_most=1 / 3)


def _call(bench: Bench, work: str) -> Row:
    import onnx

    path = bench.models / "add.onnx"
    header = '<ir_version: 8, opset_import: ["": 17]>'
    graph = "add (float[4] a, float[4] b) => (float[4] c) { c = Add(a, b) }"
    onnx.save(onnx.parser.parse_model(header + graph), path)
    a, b = np.random.default_rng(0).random((2, 4), np.float32)
    ours = partial(tw.compile(tw.parse(ADD)), a, b)
    theirs = partial(onnx_session(path, bench.threads).run, ["c"], {"a": a, "b": b})
    assert np.array_equal(ours(), theirs()[0])
    return bench.compare(work, ours, {"ONNX Runtime": theirs}, at_most=1 / 2)


def _call_with_tensors(bench: Bench, work: str) -> Row:
    import torch

    add, arrays = tw.compile(tw.parse(ADD)), np.ones((2, 4), np.float32)
    ours = partial(add, *map(torch.from_numpy, arrays))
    return bench.compare(work, ours, {"with arrays": partial(add, *arrays)})


def _step(bench: Bench, work: str) -> Row:
    add, (a, b) = tw.compile(tw.parse(ADD)), np.ones((2, 4), np.float32)
    ours = partial(tw.Stream(add, {"b": 0}, {"b": b}), a)
    return bench.compare(work, ours, {"a plain call": partial(add, a, b)})
