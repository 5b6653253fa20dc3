"""MiniLM, as published in ONNX form, and tokenizers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MINILM = "Xenova/all-MiniLM-L6-v2"

Feed = dict[str, np.ndarray]


def minilm(models: Path, name: str = "model") -> Path:
    return Path(hf_hub_download(MINILM, f"onnx/{name}.onnx", cache_dir=models))


def tokenizer(repository: str, models: Path) -> Tokenizer:
    loaded = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json", cache_dir=models))
    loaded.no_padding()
    loaded.no_truncation()
    return loaded


def minilm_feed(rows: Sequence[Sequence[int]]) -> Feed:
    """Rows of tokens, padded on the right to the longest."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, "int64")
    ids[mask] = np.concatenate(rows)
    return {"input_ids": ids, "attention_mask": mask.astype("int64"), "token_type_ids": ids * 0}
