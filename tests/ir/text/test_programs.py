"""Ordinary programs, written as a person would, against the same in NumPy."""

import numpy as np
from engines import plain

import twinvm as tw

RANDOM = np.random.default_rng


def run(text, *args):
    return tw.interpret(tw.parse(text))(*args)


def test_beam_search():
    text = """
    type Path { tokens: List[int32], score: float32 }
    def @longer(%logp: Tensor[(v, v), float32], %path: Path) {
      let (%best, %ids) = topk(%logp[%path.tokens[0]], k=2);
      @map(fn (%i) { Path(Cons(%ids[%i], %path.tokens), %path.score + %best[%i]) }, @range(2))
    }
    def @main(%logp: Tensor[(v, v), float32]) {
      let %beam = loop (%beam = [Path([0], 0)]) for _ in range(4) {
        let %all = @flat_map(fn (%path) { @longer(%logp, %path) }, %beam);
        @take(@sort_by(fn (%path) { -%path.score }, %all), 3)
      };
      @rev(%beam[0].tokens)
    }"""
    logp = RANDOM(0).normal(size=(6, 6)).astype(np.float32)
    beam = [([0], 0)]
    for _ in range(4):
        longer = [
            ([*tokens, k], score + logp[tokens[-1], k])
            for tokens, score in beam
            for k in np.argsort(-logp[tokens[-1]])[:2]
        ]
        beam = sorted(longer, key=lambda path: -path[1])[:3]
    assert plain(run(text, logp)) == beam[0][0]


def test_conjugate_gradients():
    text = """def @main(%a: Tensor[(n, n), float64], %b: Tensor[(n), float64]) {
      loop (%x = zeros_like(%b), %r = %b, %p = %b, %i = 0) while (%r @ %r > 1e-20 && %i < n) {
        let %alpha = (%r @ %r) / (%p @ %a @ %p);
        let %next = %r - %alpha * %a @ %p;
        (%x + %alpha * %p, %next, %next + (%next @ %next) / (%r @ %r) * %p, %i + 1)
      }.0
    }"""
    root, b = RANDOM(0).normal(size=(5, 5)), RANDOM(1).normal(size=5)
    a = root @ root.T + np.eye(5)
    np.testing.assert_allclose(run(text, a, b), np.linalg.solve(a, b), rtol=1e-8)


def test_k_means():
    text = """
    def @step(%x, %centres) {
      let %nearest = argmin(sum((%x[:, None] - %centres) ** 2, -1), 1);
      let %members = one_hot(%nearest, depth=%centres.shape[0]);
      %members.T @ %x / maximum(sum(%members, 0)[:, None], 1)
    }
    def @main(%x: Tensor[(n, d), float32]) {
      loop (%centres = %x[:3]) for _ in range(5) { @step(%x, %centres) }
    }"""
    x = RANDOM(0).normal(size=(30, 2)).astype(np.float32)
    centres = x[:3]
    for _ in range(5):
        nearest = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
        centres = np.stack([x[nearest == k].mean(0) for k in range(3)])
    np.testing.assert_allclose(run(text, x), centres, rtol=1e-5)


def test_the_mandelbrot_set():
    text = """def @main(%w: int32, %h: int32) {
      let %cr = linspace(-2.0, 1.0, %w);
      let %ci = linspace(-1.0, 1.0, %h)[:, None];
      let %step = fn ((%zr, %zi, %count)) {
        let %in = %zr * %zr + %zi * %zi <= 4;
        let %zr2 = where(%in, %zr * %zr - %zi * %zi + %cr, %zr);
        (%zr2, where(%in, 2 * %zr * %zi + %ci, %zi), %count.at[%in].add(1))
      };
      @iterate(%step, 8)((zeros([%h, %w]), zeros([%h, %w]), zeros([%h, %w], "int32"))).2
    }"""
    c = np.linspace(-2, 1, 7) + 1j * np.linspace(-1, 1, 5)[:, None]
    z, count = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(8):
        inside = (z * z.conj()).real <= 4
        z, count = np.where(inside, z * z + c, z), count + inside
    assert run(text, 7, 5).tolist() == count.tolist()
