"""Imports ONNX models. `graphs` walks a model, and `operators` translates each kind of node."""

from pathlib import Path

from twinvm.importers.onnx.graphs import translate
from twinvm.importers.onnx.protos import read_model
from twinvm.importers.options import LoadOptions
from twinvm.ir.module import Module


def load(path: Path, options: LoadOptions) -> Module:
    return translate(read_model(path), path, options)
