"""A SmolLM2 token against ONNX Runtime, with weights in float32, float16 and 4 bits."""

from collections.abc import Iterator
from functools import partial

import attrs
import numpy as np

import twinvm as tw
from benchmarks.bench import Bench, Row
from benchmarks.decoders import SMOLLM2, Form
from benchmarks.peers import onnx_session

CONTEXT = 16
# By our form: each row's name, the peer's form and the target.
RACES: dict[Form, list[tuple[str, Form, float]]] = {
    "float32": [("SmolLM2 token, float32", "float32", 0.70)],
    "float16": [("SmolLM2 token, float16", "float16", 0.45)],
    "4bit": [
        ("SmolLM2 token, 4 bits", "4bit", 0.35),
        ("SmolLM2 token, 4 bits, accuracy_level=4", "4bit-int8", 0.70),
    ],
}


def rows(bench: Bench) -> Iterator[Row]:
    for form, races in RACES.items():
        if wanted := [race for race in races if bench.wants(race[0])]:
            yield from _token(bench, form, wanted)


def _token(bench: Bench, form: Form, races: list[tuple[str, Form, float]]) -> Iterator[Row]:
    compiled = tw.compile(tw.load(SMOLLM2.file(bench.models, form)), threads=bench.threads)
    _, *cache = compiled(**SMOLLM2.feed(range(1000, 1000 + CONTEXT)))
    feed = SMOLLM2.feed([1000 + CONTEXT], cache)
    for work, peers_form, at_most in races:
        session = onnx_session(SMOLLM2.file(bench.models, peers_form), bench.threads)
        ours, theirs = partial(compiled, **feed), partial(session.run, None, feed)
        difference = np.abs(ours()[0] - theirs()[0]).max()
        row = bench.compare(work, ours, {"ONNX Runtime": theirs}, at_most)
        yield attrs.evolve(row, note=f"logits agree to {difference:.0e}")
