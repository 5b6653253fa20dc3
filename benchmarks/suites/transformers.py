"""MiniLM and distilgpt2 against ONNX Runtime, each compiled once for every length."""

from collections.abc import Iterator
from functools import partial

import attrs
import numpy as np

import twinvm as tw
from benchmarks import language_models
from benchmarks.bench import Bench, Row
from benchmarks.decoders import DISTILGPT2
from benchmarks.peers import onnx_session

LENGTHS = (16, 128, 512)
PROMPT_TOKENS, NEW_TOKENS = 16, 16


def rows(bench: Bench) -> Iterator[Row]:
    yield from _minilm(bench)
    yield from _distilgpt2(bench)


def _minilm(bench: Bench) -> Iterator[Row]:
    works = {n: work for n in LENGTHS if bench.wants(work := f"MiniLM, length {n}")}
    if not works:
        return
    path = language_models.minilm(bench.models)
    compiled = tw.compile(tw.load(path), threads=bench.threads)
    session = onnx_session(path, bench.threads)
    for length, work in works.items():
        feed = language_models.minilm_feed(
            np.random.default_rng(0).integers(999, 9999, (1, length))
        )
        ours, theirs = partial(compiled, **feed), partial(session.run, None, feed)
        difference = np.abs(ours() - theirs()[0]).max()
        assert difference <= 1e-4, f"{work}: the results differ by {difference}"
        row = bench.compare(work, ours, {"ONNX Runtime": theirs}, 0.95)
        yield attrs.evolve(row, note=f"results agree to {difference:.0e}")


def _distilgpt2(bench: Bench) -> Iterator[Row]:
    work = "distilgpt2, per generated token"
    if not bench.wants(work):
        return
    path = DISTILGPT2.file(bench.models)
    compiled = tw.compile(tw.load(path), threads=bench.threads)
    session = onnx_session(path, bench.threads)
    prompt = list(range(1000, 1000 + PROMPT_TOKENS))
    _, *cache = session.run(None, DISTILGPT2.feed(prompt[:-1]))
    ours, theirs = (
        partial(DISTILGPT2.greedy, run, prompt[-1:], NEW_TOKENS, cache)
        for run in (lambda feed: compiled(**feed), partial(session.run, None))
    )
    assert ours() == theirs(), f"{work}: the tokens differ"
    row = bench.compare(work, ours, {"ONNX Runtime": theirs}, 1.0)
    note = f"the same {NEW_TOKENS} tokens after {PROMPT_TOKENS}"
    yield attrs.evolve(row, ours=row.ours / NEW_TOKENS, theirs=row.theirs / NEW_TOKENS, note=note)
