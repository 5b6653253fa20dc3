"""Language models that write text, exported to ONNX here with a key-value cache."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import onnx

from benchmarks.language_models import Feed

# `4bit-int8` lets ONNX Runtime quantise the activations too: its `accuracy_level=4`.
Form = Literal["float32", "float16", "4bit", "4bit-int8"]


@dataclass(frozen=True)
class Decoder:
    """Takes `input_ids` and the cache so far, and gives the logits and the longer cache."""

    repository: str
    layers: int
    cached_heads: int
    head_size: int

    @property
    def carry(self) -> dict[str, str]:
        """Each input of the cache, and the output that takes its place at the next step."""
        parts = [f"{kind}_{layer}" for layer in range(self.layers) for kind in ("key", "value")]
        return {f"past_{part}": f"present_{part}" for part in parts}

    def file(self, models: Path, form: Form = "float32") -> Path:
        path = models / f"{Path(self.repository).name}-{form}.onnx"
        if not path.exists():
            draft = path.with_suffix(".partial")
            if form == "float32":
                self._export(draft, models)
            else:
                onnx.save(_narrowed(onnx.load(self.file(models)), form), draft, format="protobuf")
            draft.replace(path)
        return path

    def feed(self, tokens: Sequence[int], cache: Sequence[np.ndarray] = ()) -> Feed:
        empty = np.zeros((1, self.cached_heads, 0, self.head_size), "float32")
        past = zip(self.carry, cache or [empty] * len(self.carry), strict=True)
        return {"input_ids": np.array([tokens], "int64"), **dict(past)}

    def greedy(
        self,
        run: Callable[[Feed], Sequence[np.ndarray]],
        prompt: list[int],
        count: int,
        cache: Sequence[np.ndarray] = (),
    ) -> list[int]:
        """The likeliest next token, `count` times over. `cache` is of what came before `prompt`."""
        tokens: list[int] = []
        for _ in range(count):
            logits, *cache = run(self.feed(tokens[-1:] or prompt, cache))
            tokens.append(int(logits[0, -1].argmax()))
        return tokens

    def _export(self, path: Path, models: Path) -> None:
        import torch
        from transformers import AutoModelForCausalLM, DynamicCache

        model = AutoModelForCausalLM.from_pretrained(
            self.repository, cache_dir=models, attn_implementation="eager", dtype=torch.float32
        )

        class WithCache(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = model

            def forward(self, ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
                cache = DynamicCache()
                for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
                    cache.update(keys, values, layer)
                logits = self.model(ids, past_key_values=cache, use_cache=True).logits
                return logits, *(part for each in cache.layers for part in (each.keys, each.values))

        axes = {name: {0: "batch", 2: "past"} for name in self.carry}
        past = [torch.zeros(2, self.cached_heads, 5, self.head_size) for _ in self.carry]
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                WithCache().eval(),
                (torch.ones(2, 3, dtype=torch.int64), *past),
                str(path),
                input_names=["input_ids", *self.carry],
                output_names=["logits", *self.carry.values()],
                dynamic_axes={"input_ids": {0: "batch", 1: "length"}, **axes},
                opset_version=17,
                dynamo=False,
            )


def _narrowed(model: onnx.ModelProto, form: Form) -> onnx.ModelProto:
    """As ONNX Runtime's own tools write it. Inputs and outputs stay float32."""
    if form == "float16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        with warnings.catch_warnings(action="ignore"):
            return convert_float_to_float16(model, keep_io_types=True)

    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    level = 4 if form == "4bit-int8" else None
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=level)
    quantizer.process()
    return quantizer.model.model


DISTILGPT2 = Decoder("distilbert/distilgpt2", layers=6, cached_heads=12, head_size=64)
SMOLLM2 = Decoder("HuggingFaceTB/SmolLM2-135M-Instruct", layers=30, cached_heads=3, head_size=64)
