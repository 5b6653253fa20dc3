"""A step of training against the faster of JAX's `jit` and PyTorch, all from the same weights."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import twinvm as tw
from benchmarks.bench import Bench, Row
from benchmarks.timing import Job
from examples import train

SINGLE_THREADED = True
RATE = 2**-7
HEADS, WORDS = 4, 32


class Work(NamedTuple):
    """A loss, in twinvm as the body of a function of `%p`, `%x` and `%y`, and for the peers."""

    body: str
    loss: Callable[..., Any]
    params: Sequence[tuple[int, ...]]
    x: tuple[int, ...]
    y: tuple[int, ...]


class Peer(NamedTuple):
    """What JAX and PyTorch spell differently."""

    relu: Callable[..., Any]
    gelu: Callable[..., Any]
    log_softmax: Callable[..., Any]
    layer_norm: Callable[..., Any]
    attention: Callable[..., Any]
    conv: Callable[..., Any]
    pool: Callable[..., Any]


def _mlp(ops: Peer, p: Any, x: Any, y: Any) -> Any:
    return -(ops.log_softmax(ops.relu(x @ p[0] + p[1]) @ p[2] + p[3]) * y).sum() / len(x)


def _cnn(ops: Peer, p: Any, x: Any, y: Any) -> Any:
    pooled = ops.pool(ops.relu(ops.conv(ops.relu(ops.conv(x, p[0])), p[1])))
    return -(ops.log_softmax(pooled.reshape(len(x), -1) @ p[2] + p[3]) * y).sum() / len(x)


def _block(ops: Peer, p: Any, x: Any, y: Any) -> Any:
    normal = ops.layer_norm(x, p[0], p[1])
    heads = [(normal @ w).reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2) for w in p[2:5]]
    x = x + ops.attention(*heads).swapaxes(1, 2).reshape(x.shape) @ p[5]
    x = x + ops.gelu(ops.layer_norm(x, p[6], p[7]) @ p[8] + p[9]) @ p[10] + p[11]
    return ((x - y) ** 2).mean()


WORKS = {
    "MLP 784-256-10, batch 128": Work(
        "-sum(nn.log_softmax(nn.relu(%x @ %p.0 + %p.1) @ %p.2 + %p.3) * %y) / 128",
        _mlp,
        [(784, 256), (256,), (256, 10), (10,)],
        (128, 784),
        (128, 10),
    ),
    "the digits CNN, batch 32": Work(
        "-sum(nn.log_softmax(@digits.scores(digits.Net(%p.0, %p.1, %p.2, %p.3), %x)) * %y) / 32",
        _cnn,
        [(8, 1, 3, 3), (16, 8, 3, 3), (256, 10), (10,)],
        (32, 1, 8, 8),
        (32, 10),
    ),
    "a transformer block, 8 x 64 x 128": Work(
        """let %normal = nn.layer_norm(%x, %p.0, %p.1);
           let %heads = fn (%w) { transpose(reshape(%normal @ %w, [8, 64, 4, 32]), [0, 2, 1, 3]) };
           let %scores = %heads(%p.2) @ transpose(%heads(%p.3), [0, 1, 3, 2]) / sqrt(32);
           let %mixed = transpose(nn.softmax(%scores) @ %heads(%p.4), [0, 2, 1, 3]);
           let %x = %x + reshape(%mixed, [8, 64, 128]) @ %p.5;
           let %x = %x + nn.gelu(nn.layer_norm(%x, %p.6, %p.7) @ %p.8 + %p.9) @ %p.10 + %p.11;
           mean(square(%x - %y))""",
        _block,
        [*[(128,)] * 2, *[(128, 128)] * 4, *[(128,)] * 2, (128, 512), (512,), (512, 128), (128,)],
        (8, 64, 128),
        (8, 64, 128),
    ),
}


def _drawn(*shapes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(len(shapes))
    return tuple(np.float32(rng.normal(0, 0.1, shape)) for shape in shapes)


def _type(shapes: Sequence[tuple[int, ...]]) -> tw.TupleType:
    return tw.TupleType(tuple(tw.TensorType(shape, "float32") for shape in shapes))


def our_step(work: Work) -> Job:
    p, (x, y) = _type(work.params), _type([work.x, work.y]).fields
    text = f"""import "digits" as digits
        def @loss(%p: {p}, %x: {x}, %y: {y}) {{ {work.body} }}
        def @main(%p: {p}, %x: {x}, %y: {y}) {{ @sgd(%p, grad(@loss)(%p, %x, %y), {RATE}) }}"""
    module = tw.parse(text, imports={"digits": train.load("digits")})
    return partial(tw.compile(module, threads=1), _drawn(*work.params), *_drawn(work.x, work.y))


def _jax_step(work: Work) -> Job:
    import jax

    def layer_norm(x: Any, scale: Any, shift: Any) -> Any:
        return jax.nn.standardize(x, epsilon=1e-5) * scale + shift

    def attention(q: Any, k: Any, v: Any) -> Any:
        return jax.nn.softmax(q @ k.swapaxes(2, 3) / q.shape[-1] ** 0.5) @ v

    def pool(x: Any) -> Any:
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")

    gelu = partial(jax.nn.gelu, approximate=False)
    conv = partial(jax.lax.conv, window_strides=(1, 1), padding="SAME")
    ops = Peer(jax.nn.relu, gelu, jax.nn.log_softmax, layer_norm, attention, conv, pool)

    @jax.jit
    def step(p: Any, x: Any, y: Any) -> Any:
        return jax.tree.map(lambda w, g: w - RATE * g, p, jax.grad(work.loss, 1)(ops, p, x, y))

    args = jax.device_put((_drawn(*work.params), *_drawn(work.x, work.y)))
    return lambda: jax.block_until_ready(step(*args))


def _torch_step(loss: Callable[[Any], Any], params: Sequence[np.ndarray]) -> Job:
    """As usual in PyTorch, it changes its weights in place."""
    import torch

    p = [torch.tensor(each, requires_grad=True) for each in params]
    optimiser = torch.optim.SGD(p, RATE)

    def step() -> list[Any]:
        optimiser.zero_grad()
        loss(p).backward()
        optimiser.step()
        return [each.detach() for each in p]

    return step


def _torch_loss(work: Work) -> Callable[[Any], Any]:
    import torch
    from torch.nn import functional

    ops = Peer(
        functional.relu,
        functional.gelu,
        partial(functional.log_softmax, dim=-1),
        lambda x, scale, shift: functional.layer_norm(x, x.shape[-1:], scale, shift),
        functional.scaled_dot_product_attention,
        partial(functional.conv2d, padding=1),
        partial(functional.max_pool2d, kernel_size=2),
    )
    x, y = map(torch.from_numpy, _drawn(work.x, work.y))
    return lambda p: work.loss(ops, p, x, y)


# The TreeLSTM of `examples/train_phrases.relay`, with vectors of 300 and states of 150.

TREE_PARAMS = [(8, 300), (450, 300), (450,), (750, 300), (750,), (2, 150)]


def _phrase(words: int, rng: np.random.Generator) -> tw.Data:
    if words == 1:
        return tw.Data("Word", int(rng.integers(4)) * 2)  # None negates.
    left = int(rng.integers(1, words))
    return tw.Data("Join", _phrase(left, rng), _phrase(words - left, rng))


def our_tree_step() -> Job:
    text = f"""import "phrases"
        def @main(%p: {_type(TREE_PARAMS)}, %phrase: Phrase) {{
          let %loss = fn (%p) {{ @loss((%p.0, (%p.1, %p.2), (%p.3, %p.4), %p.5), %phrase) }};
          @sgd(%p, grad(%loss)(%p), {RATE})
        }}"""
    program = tw.compile(tw.parse(text, imports={"phrases": train.load("phrases")}), threads=1)
    return partial(program, _drawn(*TREE_PARAMS), _phrase(WORDS, np.random.default_rng(0)))


def _torch_tree_loss(phrase: tw.Data, p: Any) -> Any:
    import torch
    from torch.nn.functional import linear

    def encode(tree: tw.Data) -> tuple[Any, Any]:
        if tree.constructor == "Word":
            write, show, news = linear(p[0][tree.fields[0], None], p[1], p[2]).chunk(3, 1)
            cell = write.sigmoid() * news.tanh()
        else:
            left, right = map(encode, tree.fields)
            write, show, news, a, b = linear(torch.cat((left[0], right[0]), 1), *p[3:5]).chunk(5, 1)
            cell = write.sigmoid() * news.tanh() + a.sigmoid() * left[1] + b.sigmoid() * right[1]
        return show.sigmoid() * cell.tanh(), cell

    return -linear(encode(phrase)[0], p[5]).log_softmax(-1)[0, 0]


def _compare(
    bench: Bench,
    title: str,
    start: Sequence[np.ndarray],
    ours: Job,
    peers: dict[str, Job],
    most: float,
) -> Row:
    own: Any = ours()
    for name, peer in peers.items():
        theirs: Any = peer()
        for before, a, b in zip(start, own, theirs, strict=True):
            allowed = 0.01 * np.abs(a - before).max() + 1e-7
            assert np.abs(a - np.asarray(b)).max() <= allowed, f"{title}: {name} steps elsewhere"
    return bench.compare(title, ours, peers, most)


def rows(bench: Bench) -> Iterator[Row]:
    for name, work in WORKS.items():
        if bench.wants(title := f"Training {name}"):
            start = _drawn(*work.params)
            peers = {"JAX": _jax_step(work), "PyTorch": _torch_step(_torch_loss(work), start)}
            yield _compare(bench, title, start, our_step(work), peers, 1)
    if bench.wants(title := f"Training a TreeLSTM, {WORDS} words"):
        start, phrase = _drawn(*TREE_PARAMS), _phrase(WORDS, np.random.default_rng(0))
        peers = {"PyTorch": _torch_step(partial(_torch_tree_loss, phrase), start)}
        yield _compare(bench, title, start, our_tree_step(), peers, 1 / 3)
