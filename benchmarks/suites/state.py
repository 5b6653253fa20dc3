"""State that is updated in place: a step costs what it touches, however large the state is."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

import twinvm as tw
from benchmarks.bench import Bench, Row
from benchmarks.decoders import SMOLLM2
from benchmarks.timing import seconds

FEW_ROWS, MANY_ROWS = 64, 262_144
FEW_TURNS, MANY_TURNS = 10_000, 100_000
SHORT_CONTEXT, LONG_CONTEXT, TOKENS = 32, 2000, 12

_UPDATE = """def @main(%i: int32, %row: Tensor[(64), float32], %table: Tensor[(n, 64), float32]) {
  (%table[%i], %table.at[%i].add(%row))
}"""
# Each loop's first state, and its step.
_LOOPS = {
    "scatters": ("zeros([%n, 16])", "%s.at[%i].set(%s[%i - 1] + 1)"),
    "scatters in a tuple": ("(zeros([%n, 16]), 0f)", "(%s.0.at[%i].set(%s.1), %s.1 + 1)"),
    "appends": ("ones([1, 16])", "concatenate((%s, %s[-1:] + 1))"),
    "appends along an inner axis": (
        "ones([2, 3, 1, 4])",
        "concatenate((%s, %s[:, :, -1:] + 1), axis=2)",
    ),
}


def rows(bench: Bench) -> Iterator[Row]:
    if bench.wants(work := f"One row of {MANY_ROWS:,} updated"):
        small, large = (_updating(size, bench) for size in (FEW_ROWS, MANY_ROWS))
        yield bench.compare(work, large, {f"of {FEW_ROWS}": small}, 1.1)
    for name, (start, step) in _LOOPS.items():
        if bench.wants(work := f"{MANY_TURNS:,} {name}"):
            text = (
                f"def @main(%n: int32) {{ loop (%s = {start}) for %i in range(%n) {{ {step} }} }}"
            )
            loop = tw.compile(tw.parse(text), threads=bench.threads)
            many, few = bench.method.race(partial(loop, MANY_TURNS), partial(loop, FEW_TURNS))
            yield Row(work, many, f"10 x {FEW_TURNS:,}", few * MANY_TURNS / FEW_TURNS, 1.5)
    if bench.wants(work := f"SmolLM2 token, context of {LONG_CONTEXT:,}"):
        yield _token(work, bench)


def _updating(size: int, bench: Bench) -> partial:
    program = tw.compile(tw.parse(_UPDATE), threads=bench.threads)
    stream = tw.Stream(program, carry={"table": 1}, initial={"table": np.ones((size, 64), "f")})
    return partial(stream, np.array(7, "int32"), np.ones(64, "float32"))


def _token(work: str, bench: Bench) -> Row:
    """Each step lengthens the context, so there are just a few, centred on the length named."""
    program = tw.compile(tw.load(SMOLLM2.file(bench.models)), threads=bench.threads)
    random, streams = np.random.default_rng(0), {}
    for context in (LONG_CONTEXT, SHORT_CONTEXT):
        shape = (1, SMOLLM2.cached_heads, context - TOKENS // 2 - 3, SMOLLM2.head_size)
        cache = [random.standard_normal(shape, np.float32) for _ in SMOLLM2.carry]
        stream = tw.Stream(
            program, carry=SMOLLM2.carry, initial=dict(zip(SMOLLM2.carry, cache, strict=True))
        )
        for token in (5, 6, 7):  # After two steps the cache has room to grow.
            logits, *cache = program(**SMOLLM2.feed([token], cache))
            assert tw.digest(stream([[token]])) == tw.digest(logits), f"{work}: the bits differ"
        assert tw.digest(list(stream.state.values())) == tw.digest(cache), f"{work}: caches differ"
        streams[context] = partial(stream, np.array([[8]]))
    times = {context: [] for context in streams}
    for _, context in itertools.product(range(TOKENS), streams):
        times[context].append(seconds(streams[context]))
    long, short = (float(np.median(each)) for each in times.values())
    return Row(work, long, f"of {SHORT_CONTEXT}", short, 1.5, note="the bits of plain calls")
