"""ONNX models of many kinds, as PyTorch and ONNX Runtime's quantisers write them.

Each is made once, and kept in the folder of models.
"""

import tempfile
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import numpy as np

from benchmarks import language_models, resnets
from benchmarks.language_models import Feed

if TYPE_CHECKING:
    import torch

_QUANTISED = 0.2
"""A last bit may tip a value into the next step, and ONNX Runtime's sums of bytes may saturate."""

Axes = Mapping[int, str]
Writer = Callable[[Path, Path], None]
"""Is given the file to write, and the folder of models."""


@attrs.frozen
class Model:
    file: Callable[[Path], Path]
    """From the folder of models."""
    feed: Feed
    has_open_sizes: bool = True
    tolerance: float = 1e-3
    """How far engines may be apart, relative to the norm of the result."""


def _kept(name: str, write: Writer, feed: Feed) -> Model:
    def file(models: Path) -> Path:
        path = models / f"{name}.onnx"
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=models) as folder:
                with warnings.catch_warnings(action="ignore"):
                    write(draft := Path(folder, path.name), models)
                draft.replace(path)
        return path

    return Model(file, feed)


def _exported(
    name: str, network: Callable[[Path], "torch.nn.Module"], feed: Feed, open_axes: Axes
) -> Model:
    def write(path: Path, models: Path) -> None:
        import torch

        torch.manual_seed(0)
        with torch.no_grad():
            torch.onnx.export(
                network(models).eval(),
                tuple(map(torch.from_numpy, feed.values())),
                str(path),
                input_names=list(feed),
                dynamic_axes=dict.fromkeys(feed, open_axes),
                opset_version=17,
                dynamo=False,
            )

    return _kept(name, write, feed)


def _trained(repository: str, feed: Feed, open_axes: Axes, part: str = "") -> Model:
    """A model of the `transformers` library, or a `part` of it, as far as its first result."""

    def network(models: Path) -> "torch.nn.Module":
        import torch
        from transformers import AutoModel

        whole = AutoModel.from_pretrained(repository, cache_dir=models, attn_implementation="eager")

        class FirstResult(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = whole.get_submodule(part)

            def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
                return self.model(**dict(zip(feed, inputs, strict=True)))[0]

        return FirstResult()

    return _exported(
        "-".join(filter(None, (Path(repository).name, part))), network, feed, open_axes
    )


def _unet(_: Path) -> "torch.nn.Module":
    from benchmarks.unet import UNet

    return UNet()


def _mobilenet(_: Path) -> "torch.nn.Module":
    """With random weights, large enough that the values do not fade into subnormals."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2Model

    network = MobileNetV2Model(MobileNetV2Config(tf_padding=False), add_pooling_layer=False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    return network


def _dynamically_quantised(name: str, model: Model) -> Model:
    def write(path: Path, models: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(model.file(models), path)

    return attrs.evolve(_kept(name, write, model.feed), tolerance=_QUANTISED)


def _qdq(name: str, model: Model, activations: str) -> Model:
    def write(path: Path, models: Path) -> None:
        from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

        class Samples(CalibrationDataReader):
            get_next = staticmethod(partial(next, iter([model.feed]), None))

        quantize_static(model.file(models), path, Samples(), activation_type=QuantType[activations])

    return attrs.evolve(_kept(name, write, model.feed), tolerance=_QUANTISED)


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


_TEXT = language_models.minilm_feed(np.random.default_rng(0).integers(999, 9999, (1, 128)))
_BATCH: Axes = {0: "batch"}
_SEQUENCES: Axes = {0: "batch", 1: "length"}
_IMAGES: Axes = {0: "batch", 2: "height", 3: "width"}

RESNET50 = Model(
    partial(resnets.onnx_twin, 50, 1), {"image": resnets.images(1)}, has_open_sizes=False
)
MOBILENET = _exported("mobilenet-v2", _mobilenet, {"image": resnets.images(1)}, _BATCH)
UNET = _exported("unet", _unet, {"image": _noise(1, 3, 64, 64)}, _IMAGES)
MINILM = Model(language_models.minilm, _TEXT)
DISTILBERT = _trained(
    "distilbert/distilbert-base-uncased",
    {name: _TEXT[name] for name in ("input_ids", "attention_mask")},
    _SEQUENCES,
)
WHISPER = _trained(
    "openai/whisper-tiny", {"input_features": _noise(1, 80, 3000)}, _BATCH, "encoder"
)
WAV2VEC2 = _trained("facebook/wav2vec2-base-960h", {"input_values": _noise(1, 32_000)}, _SEQUENCES)
MINILM_INT8 = _dynamically_quantised("all-MiniLM-L6-v2-dynamic", MINILM)
DISTILBERT_INT8 = _dynamically_quantised("distilbert-base-uncased-dynamic", DISTILBERT)
UNET_QDQ = _qdq("unet-qdq-int8", UNET, "QInt8")  # The quantiser's default.
UNET_QDQ_UNSIGNED = _qdq("unet-qdq-uint8", UNET, "QUInt8")
