"""Fine-tune the last layer of MiniLM, imported from ONNX, to tell the past from the future.

    pip install huggingface-hub 'tokenizers<1'
    python examples/finetune_minilm.py

The first number of a sentence's embedding learns to be positive for the future. The other five
layers stay constants, so nothing is kept or computed for their gradients. The model, of 90 MB, is
downloaded from Hugging Face.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import twinvm as tw

REPOSITORY, LAST_LAYER = "Xenova/all-MiniLM-L6-v2", "/layer.5/"
TO_LEARN = ["we", "my neighbour"], ["paint the door", "cook dinner", "visit Rome", "open a shop"]
TO_TEST = ["they", "the teacher"], ["clean the car", "play chess", "climb a hill", "order tea"]

PROGRAM = """
import "minilm" as minilm

type Weights = {types};
type Tokens = Tensor[(?, ?), int64];

def @scores(%w: Weights, %ids: Tokens, %mask: Tokens) {{
  let %hidden = @minilm.main(%ids, %mask, zeros_like(%ids), {fields});
  let %counted = cast(%mask, "float32");
  sum(%hidden[:, :, 0] * %counted, axis=1) / sum(%counted, axis=1)
}}

def @main(%w: Weights, %ids: Tokens, %mask: Tokens, %signs: Tensor[(?), float32], %steps: int32) {{
  let %loss = fn (%w) {{ mean(nn.softplus(-%signs * @scores(%w, %ids, %mask))) }};
  let (%tuned, _) = loop (%w = %w, %state = @adam_state(%w)) for %step in range(%steps) {{
    let (%value, %grads) = value_and_grad(%loss)(%w);
    print("step", %step, "loss", %value);
    @adam(%w, %grads, %state, 3e-4)
  }};
  %tuned
}}
"""


def last_layer(path: str) -> list[str]:
    """The names of the stored tensors that its nodes read."""
    graph = onnx.load(path).graph
    read = {name for node in graph.node if LAST_LAYER in node.name for name in node.input}
    return [each.name for each in graph.initializer if each.name in read]


def batch(
    tokenizer: Tokenizer, subjects: Sequence[str], deeds: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tokens, their mask, and -1 for each sentence in the past or 1 for one in the future."""
    sentences = []
    for subject, deed in itertools.product(subjects, deeds):
        sentences += [f"{subject} {deed.replace(' ', 'ed ', 1)}", f"{subject} will {deed}"]
    rows = tokenizer.encode_batch(sentences)
    ids, mask = np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])
    return ids, mask, np.resize(np.float32([-1, 1]), len(rows))


@click.command(help=__doc__)
@click.option("--steps", type=click.IntRange(0), default=20)
@click.option("--threads", type=click.IntRange(1))
@click.option("--models", type=click.Path(file_okay=False, path_type=Path), help="Keep it here.")
def main(steps: int, threads: int | None, models: Path | None) -> None:
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx", cache_dir=models)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json", cache_dir=models))
    tokenizer.enable_padding()
    minilm = tw.load(path, weights=last_layer(path))
    weights = tuple(minilm.weights.values())
    text = PROGRAM.format(
        types=tw.TupleType(tuple(tw.TensorType(each.shape, "float32") for each in weights)),
        fields=", ".join(f"%w.{k}" for k in range(len(weights))),
    )
    program = tw.compile(tw.parse(text, imports={"minilm": minilm}), threads=threads)
    tuned = program(weights, *batch(tokenizer, *TO_LEARN), steps)
    *tokens, signs = batch(tokenizer, *TO_TEST)
    for name, each in {"before": weights, "after": tuned}.items():
        right = np.mean(np.sign(program["scores"](each, *tokens)) == signs)
        print(f"accuracy on new sentences {name}: {right:.0%}")
    print("digest of the weights:", tw.digest(tuned))


if __name__ == "__main__":
    main()
