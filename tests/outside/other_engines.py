"""Checks other engines on real models: `python -m tests.outside.other_engines FOLDER`.

The models are downloaded into FOLDER, unless they are there. Each check must find nothing wrong.
"""

import os
import re
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download

import twinvm as tw
from benchmarks import language_models, resnets

ENGINES = ("onnxruntime", "openvino")


def resnet18(folder):
    return resnets.onnx_twin(18, 1, folder), [resnets.images(1)]


def minilm(folder, name="model"):
    tokenizer = language_models.tokenizer(language_models.MINILM, folder)
    sentences = ["Hello.", "A longer sentence, so that the other needs padding. " * 3]
    feed = language_models.minilm_feed([tokenizer.encode(each).ids for each in sentences])
    return language_models.minilm(folder, name), feed


def whisper_encoder(folder):
    """Ten seconds of noise, and then the silence that pads every recording to thirty."""
    features = np.full((1, 80, 3000), -0.6, "float32")
    features[..., :1000] = np.random.default_rng(0).uniform(-1, 1, (80, 1000))
    path = hf_hub_download("Xenova/whisper-tiny", "onnx/encoder_model.onnx", cache_dir=folder)
    return path, [features]


MODELS = {
    "resnet18": resnet18,
    "minilm": minilm,
    "minilm_quantized": lambda folder: minilm(folder, "model_quantized"),
    "whisper_encoder": whisper_encoder,
}


def cpu_seconds():
    """Of this process, and of the engines' once they have ended."""
    return sum(os.times()[:4])


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--only", default="", metavar="REGEX", help="Just the 'MODEL ENGINE's that match.")
def main(folder, only):
    folder.mkdir(parents=True, exist_ok=True)
    verdicts = []
    for name, engine in [(m, e) for m in MODELS for e in ENGINES if re.search(only, f"{m} {e}")]:
        path, inputs = MODELS[name](folder)
        start = cpu_seconds()
        report = tw.check(path, inputs, against=engine)
        click.echo(f"{name}, {engine}: {cpu_seconds() - start:.0f} CPU seconds")
        click.echo(str(report).rpartition("\n\n")[2] + "\n")
        verdicts.append(report.ok)
    raise SystemExit(not (verdicts and all(verdicts)))


if __name__ == "__main__":
    main()
