"""Checks SmolLM2 in each of its forms: `python -m tests.outside.smollm2 FOLDER`.

The model is downloaded into FOLDER and exported there. ONNX Runtime must pass `check --against`,
and write the same greedy text as the VM, whose weights must take no more than the file's size and
a quarter. The published bfloat16 weights must give the bits of widening them first.
"""

import re
from functools import partial
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download

import twinvm as tw
from benchmarks.decoders import SMOLLM2
from benchmarks.language_models import tokenizer
from benchmarks.peers import onnx_session
from tests.outside.other_engines import cpu_seconds
from twinvm.datafiles import read_data

PROMPT, NEW_TOKENS = "The three largest cities in France are", 24
TIED_LAYERS = """
def @main(%ids: Tensor[(n), int32], %table: Tensor[(v, d), DTYPE]) {
  let %wide = cast(%table, "float32");
  nn.dense(%wide[%ids], %wide)
}"""


def exported(form, folder):
    path, words = SMOLLM2.file(folder, form), tokenizer(SMOLLM2.repository, folder)
    prompt, session = words.encode(PROMPT).ids, onnx_session(path, 1)
    compiled = tw.compile(tw.load(path), threads=1)
    ours, theirs = (
        SMOLLM2.greedy(run, prompt, NEW_TOKENS)
        for run in (lambda feed: compiled(**feed), partial(session.run, None))
    )
    yield ours == theirs, f"the greedy text is {words.decode(ours)!r}"

    constants = compiled._runner.tier.image.interface.constants
    share = sum(each.nbytes for each in constants) / path.stat().st_size
    yield share <= 1.25, f"the compiled weights take {share:.2f} of the file's size"

    _, *cache = session.run(None, SMOLLM2.feed(prompt[:-2]))
    report = tw.check(path, SMOLLM2.feed(prompt[-2:], cache), against="onnxruntime")
    yield report.ok, str(report).rpartition("\n\n")[2]


def published(folder):
    path = hf_hub_download(SMOLLM2.repository, "model.safetensors", cache_dir=folder)
    weights = read_data(Path(path))
    yield {x.dtype.name for x in weights.values()} == {"bfloat16"}, f"{len(weights)} tensors load"

    ids, table = np.int32([1, 504, 49_151]), weights["model.embed_tokens.weight"]
    narrow, wide = (
        tw.compile(tw.parse(TIED_LAYERS.replace("DTYPE", dtype)), threads=1)(ids, table)
        for dtype in ("bfloat16", "float32")
    )
    yield tw.digest(narrow) == tw.digest(wide), "its first and last layers give float32's bits"


CHECKS = {form: partial(exported, form) for form in ("float32", "float16", "4bit")}
CHECKS["bfloat16"] = published


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--only", default="", metavar="REGEX", help="Just the forms that match.")
def main(folder, only):
    folder.mkdir(parents=True, exist_ok=True)
    verdicts = []
    for form in filter(partial(re.search, only), CHECKS):
        start = cpu_seconds()
        for is_right, what in CHECKS[form](folder):
            click.echo(f"{form}: {'ok' if is_right else 'FAILS'}: {what}")
            verdicts.append(is_right)
        click.echo(f"{form}: {cpu_seconds() - start:.0f} CPU seconds\n")
    raise SystemExit(not (verdicts and all(verdicts)))


if __name__ == "__main__":
    main()
