"""Checks what other tools write: `python -m tests.outside.onnx_extensions FOLDER`.

It puts MiniLM and ResNet-18 through ONNX Runtime's optimisers and quantisers, converts pipelines of
scikit-learn, and downloads a piper voice, all into FOLDER. ONNX Runtime must pass `check --against`
on each, and the VM's outputs must be near its own.
"""

import logging
import re
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

import twinvm as tw
from tests.outside.other_engines import cpu_seconds, minilm, resnet18
from tests.support.pipelines import PIPELINES, converted
from twinvm.fuzz.others import adapters
from twinvm.tools.against.onnx_graphs import onnx_graph

ROUNDING, HALF = 1e-4, 5e-3
"""The greatest root mean square error, over that of the output."""
STEPS = None
"""Where activations are quantised, a last bit that differs becomes a whole step, which each layer
passes on. The limit is then the error of quantising: ONNX Runtime's, against the original model."""


def optimized(source, target, feed, level="EXTENDED"):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(
        onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}"
    )
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def fused(source, target, feed, float16=False):
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(source), "bert", num_heads=12, hidden_size=384, opt_level=0)
    if float16:
        model.convert_float_to_float16()
    model.save_model_to_file(str(target))


# Weights get 7 bits, since ONNX Runtime's sums of two products saturate on a CPU without VNNI.
def dynamic(source, target, feed):
    floats = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, target, reduce_range=True, extra_options=floats)


def static(form, source, target, feed, **options):
    feeds = iter([feed])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quantize_static(
        source,
        target,
        reader,
        quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,
        **options,
    )


def four_bits(source, target, feed):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def coded(source, target, feed):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


TOOLS = {
    "basic": partial(optimized, level="BASIC"),
    "extended": optimized,
    "fused": fused,
    "fused16": partial(fused, float16=True),
    "dynamic": dynamic,
    "qoperator": partial(static, "QOperator"),
    "qdq": partial(static, "QDQ"),
    "4bit": four_bits,
    "bnb4": coded,
}
CHAINS = {
    **dict.fromkeys(["minilm-basic", "minilm-extended", "minilm-fused"], ROUNDING),
    **dict.fromkeys(["minilm-4bit", "minilm-bnb4", "resnet18-extended"], ROUNDING),
    "minilm-fused16": HALF,
    **dict.fromkeys(["minilm-dynamic", "minilm-dynamic-extended", "minilm-fused-dynamic"], STEPS),
    **dict.fromkeys(["minilm-qoperator", "minilm-qdq", "minilm-qdq-extended"], STEPS),
    **dict.fromkeys(["resnet18-qoperator", "resnet18-qdq-extended"], STEPS),
}
"""A model, and the tools that it goes through in turn."""


def chain(name, folder):
    before, _, tool = name.rpartition("-")
    if name == "minilm":
        return minilm(folder)
    if name == "resnet18":
        path, (images,) = resnet18(folder)
        return path, {"image": images}
    source, feed = chain(before, folder)
    if not (path := folder / f"{name}.onnx").exists():
        TOOLS[tool](source, draft := folder / f"{name}.partial.onnx", feed)
        draft.replace(path)
    return path, feed


def pipeline(name, folder):
    model, samples = converted(name, rows=500, trees=100)
    onnx.save(model, path := folder / f"{name}.onnx")
    return path, {"X": samples}


def piper(folder):
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    phonemes = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]
    return hf_hub_download("rhasspy/piper-voices", voice, cache_dir=folder), {
        "input": np.array([phonemes]),
        "input_lengths": np.array([len(phonemes)]),
        "scales": np.array([0, 1, 0], "float32"),
    }


MODELS = {
    **{name: (partial(chain, name), limit) for name, limit in CHAINS.items()},
    **{name: (partial(pipeline, name), ROUNDING) for name in PIPELINES},
    "piper": (piper, 10 * ROUNDING),
}


def peer_outputs(path, feed):
    graph = onnx_graph(Path(path))
    return [*graph.results(graph.outputs, adapters.onnxruntime(graph.content, feed)).values()]


def vm_outputs(path, feed):
    main = tw.compile(tw.load(path), threads=1)["main"]
    found = main(*({"seed": 0, **feed}[name] for name in main.signature.names))
    return found if isinstance(found, tuple) else [found]


def error_of(found, expected):
    def relative(ours, theirs):
        wide = theirs.astype("float64")
        fits = ours.shape == theirs.shape
        return np.linalg.norm(ours - wide) / np.linalg.norm(wide) if fits else np.inf

    return np.max([relative(*pair) for pair in zip(found, expected, strict=True)])


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--only", default="", metavar="REGEX", help="Just the models that match.")
def main(folder, only):
    folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    verdicts = []
    for name in (name for name in MODELS if re.search(only, name)):
        make, limit = MODELS[name]
        start = cpu_seconds()
        with warnings.catch_warnings(action="ignore"):
            path, feed = make(folder)
        uses = Counter(node.op_type for node in onnx.load(path).graph.node if node.domain)
        report, expected = tw.check(path, feed, against="onnxruntime"), peer_outputs(path, feed)
        error = error_of(vm_outputs(path, feed), expected)
        limit = limit or error_of(expected, peer_outputs(*chain(name.partition("-")[0], folder)))
        click.echo(f"{name}, with {', '.join(uses) or 'no other domain'}")
        click.echo(str(report).rpartition("\n\n")[2])
        seconds = cpu_seconds() - start
        click.echo(f"the VM is off by {error:.1g}, of {limit:.1g}; {seconds:.0f} CPU seconds\n")
        verdicts.append(report.ok and error <= limit)
    raise SystemExit(not (verdicts and all(verdicts)))


if __name__ == "__main__":
    main()
