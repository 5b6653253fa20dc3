"""Checks real ONNX models against ONNX Runtime: `python -m tests.outside.onnx_models FOLDER`.

MiniLM and distilgpt2 are downloaded into FOLDER, unless they are there. The model zoo's graphs come
with the `onnx` package.
"""

import re
from functools import partial
from pathlib import Path

import click
import numpy as np
import onnx

import twinvm as tw
from benchmarks import language_models
from benchmarks.decoders import DISTILGPT2
from benchmarks.peers import onnx_session
from twinvm.ir.equality import same_module

ZOO = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
SENTENCES = [
    "Hello.",
    "The same bits on every engine, whatever the batch.",
    "A long sentence, so that the others need padding, " * 25,
]


def minilm_rows(folder):
    tokenizer = language_models.tokenizer(language_models.MINILM, folder)
    return [tokenizer.encode(sentence).ids for sentence in SENTENCES]


def check_minilm(folder):
    path, rows = language_models.minilm(folder), minilm_rows(folder)
    module, session = tw.load(path), onnx_session(path, 1)
    assert same_module(module, tw.parse(str(module))), "printing and parsing changes it"
    compiled, worst = tw.compile(module), 0
    alone = [compiled(**language_models.minilm_feed([row]))[0] for row in rows]
    for batch in ([0], [1, 0], [0, 1, 2], [2, 1, 1, 0, 2]):
        feed = language_models.minilm_feed([rows[k] for k in batch])
        found = compiled(**feed)
        worst = np.maximum(worst, np.abs(found - session.run(None, feed)[0]).max())
        for k, padded in zip(batch, found, strict=True):
            assert padded[: len(rows[k])].tobytes() == alone[k].tobytes(), "padding changes bits"
    assert worst <= 1e-4, f"it differs from ONNX Runtime by {worst}"
    reference = tw.interpret(module)(**language_models.minilm_feed(rows[:1]))
    assert reference.tobytes() == alone[0].tobytes(), "the interpreter gives other bits"
    return f"within {worst:.1e} of ONNX Runtime; the same bits padded, alone and interpreted"


def check_quantized_minilm(folder):
    path, rows = language_models.minilm(folder, "model_quantized"), minilm_rows(folder)
    module, feed = tw.load(path), language_models.minilm_feed(rows[1:2])
    found, (expected,) = tw.compile(module)(**feed), onnx_session(path, 1).run(None, feed)
    assert tw.interpret(module)(**feed).tobytes() == found.tobytes(), "the engines disagree"
    # A last-bit difference moves an activation by a whole step, so only the direction is compared.
    cosine = np.vdot(found, expected) / np.linalg.norm(found) / np.linalg.norm(expected)
    assert cosine >= 0.99, f"its cosine with ONNX Runtime's result is {cosine}"
    return f"cosine {cosine:.5f} with ONNX Runtime; the same bits interpreted"


def check_distilgpt2(folder):
    path = DISTILGPT2.file(folder)
    tokenizer = language_models.tokenizer(DISTILGPT2.repository, folder)
    prompt = tokenizer.encode("The first thing a compiler does is").ids
    expected = DISTILGPT2.greedy(partial(onnx_session(path, 1).run, None), prompt, 32)
    compiled = tw.compile(tw.load(path))
    found = DISTILGPT2.greedy(lambda feed: compiled(**feed), prompt, 32)
    assert found == expected, f"it writes {tokenizer.decode(found)!r}"
    return f"the same 32 tokens as ONNX Runtime: {tokenizer.decode(found)!r}"


def check_zoo(path, folder):
    """The weights are all alike, and so are the outputs: a tensor from the middle says more."""
    model = onnx.load(path)
    middle = model.graph.node[len(model.graph.node) * 7 // 8].output[0]
    names = [model.graph.output[0].name, middle]
    model.graph.output.append(onnx.ValueInfoProto(name=middle))
    session = onnx_session(model.SerializeToString(), 1)
    rng = np.random.default_rng(0)
    feed = {each.name: rng.random(each.shape, "float32") for each in session.get_inputs()}
    expected = session.run(names, feed)
    for pair in zip(tw.compile(tw.load(path, outputs=names))(**feed), expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=2e-3, atol=1e-6, strict=True)
    return "its output, and a tensor from the middle, match ONNX Runtime's"


CHECKS = {
    "minilm": check_minilm,
    "minilm_quantized": check_quantized_minilm,
    "distilgpt2": check_distilgpt2,
    **{path.stem: partial(check_zoo, path) for path in sorted(ZOO.glob("*.onnx"))},
}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--only", default="", metavar="REGEX", help="Just the models whose names match.")
def main(folder, only):
    folder.mkdir(parents=True, exist_ok=True)
    names, failures = [name for name in CHECKS if re.search(only, name)], 0
    for name in names:
        try:
            click.echo(f"{name}: {CHECKS[name](folder)}")
        except (AssertionError, tw.Error) as error:
            failures += 1
            click.echo(f"{name} FAILS: {error}")
    raise SystemExit(failures > 0 or not names)


if __name__ == "__main__":
    main()
