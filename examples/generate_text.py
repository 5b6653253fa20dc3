"""Writes text a token at a time. A seed gives the same text on any number of threads.

The model's key/value cache and the sampler's key each stay in a stream. With no MODEL, one
attention head continues PROMPT by what followed like contexts in a few lines that it has read.
MODEL is an ONNX decoder that takes tokens and `past...` inputs, and gives logits and `present...`.
Reading its tokenizer takes `pip install 'tokenizers<1'`.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import click
import numpy as np

import twinvm as tw

SAMPLER = """
def @main(%logits: Tensor[(1, length, vocabulary), float32], %heat: float32, %key: uint64) {
  let (%now, %later) = random.split(%key);
  (random.categorical(%now, %logits[0, -1] / %heat), %later)
}
"""

# A key spells out the four bytes before a position, and its value the byte there.
ATTENTION = """
def @spelt(%bytes: Tensor[(n, 4), int64]) { reshape(one_hot(%bytes, 256), [n, 1024]) }

def @main(
  %tokens: Tensor[(1, n), int64],
  %past_bytes: Tensor[(4), int64],
  %past_keys: Tensor[(past, 1024), float32],
  %past_values: Tensor[(past, 256), float32],
  output_tensor_names=["logits", "present_bytes", "present_keys", "present_values"],
) {
  let %bytes = concatenate((%past_bytes, %tokens[0]));
  let %contexts = @spelt(sliding_window(%bytes, axis=0, window_shape=[4], strides=[1]));
  let %keys = concatenate((%past_keys, %contexts[:-1]));
  let %values = concatenate((%past_values, one_hot(%tokens[0], 256)));
  let %query = %contexts[-1:] * repeat(tensor([2, 6, 8, 10], dtype="float32"), 256, 0);
  let %chances = nn.softmax(nn.dense(%query, %keys)) @ %values;
  (log(%chances)[None], %bytes[-4:], %keys, %values)
}
"""
READING = """\
the cat sat on the mat and the dog sat on the log. the owl sat in the oak and looked at the moon.
the dog ran to the pond and the cat ran to the barn. the fox looked at the hen and ran to the wood.
the hen sat in the barn and the fox sat in the rain. the moon looked at the pond and the owl slept.
"""


def decoder(module: tw.Module, threads: int | None) -> tw.Stream:
    """From new tokens to logits. The cache starts empty, for a batch of one."""
    program = tw.compile(module, threads=threads)
    types = program.signature.parameters
    pasts = [name for name in types if name.startswith("past")]
    presents = [name for name in module.output_names if name.startswith("present")]

    def empty(cache: tw.TensorType) -> np.ndarray:
        shape = [size if isinstance(size, int) else int(size == batch) for size in cache.shape]
        return np.zeros(shape, cache.dtype)

    batch = next(iter(types.values())).shape[0]
    carry = dict(zip(pasts, presents, strict=True))
    return tw.Stream(program, carry, initial={name: empty(types[name]) for name in pasts})


def generate(model: tw.Stream, prompt: Sequence[int], seed: int, heat: float) -> Iterator[int]:
    sample = tw.Stream(tw.compile(tw.parse(SAMPLER)), {"key": 1}, {"key": seed})
    tokens = list(prompt)
    while True:
        tokens = [int(sample(model([tokens]), heat))]
        yield tokens[0]


@click.command(help=__doc__)
@click.argument("prompt", default="the cat")
@click.option("--model", type=click.Path(exists=True, path_type=Path), metavar="MODEL")
@click.option("--tokenizer", type=click.Path(exists=True), help="The model's tokenizer.json.")
@click.option("--count", type=click.IntRange(0), default=100, help="How many tokens to write.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--temperature", type=click.FloatRange(0, min_open=True), default=0.8)
@click.option("--threads", type=click.IntRange(1))
def main(
    prompt: str,
    model: Path | None,
    tokenizer: str | None,
    count: int,
    seed: int,
    temperature: float,
    threads: int | None,
) -> None:
    if not prompt or bool(model) != bool(tokenizer):
        raise click.UsageError("give a prompt, and either both --model and --tokenizer or neither")
    if model:
        from tokenizers import Tokenizer

        words = Tokenizer.from_file(tokenizer)
        stream, given, decode = (
            decoder(tw.load(model), threads),
            words.encode(prompt).ids,
            words.decode,
        )
    else:
        stream, given = decoder(tw.parse(ATTENTION), threads), list(prompt.encode())
        stream([list(READING.encode())])

        def decode(tokens: list[int]) -> str:
            return bytes(tokens).decode(errors="replace")

    print(prompt + decode(list(islice(generate(stream, given, seed, temperature), count))))


if __name__ == "__main__":
    main()
