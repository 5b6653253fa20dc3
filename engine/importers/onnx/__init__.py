"""Imports ONNX models. `graphs` walks a model, and `operators` translates each kind of node."""

from twinvm.importers.onnx.graphs import translate
from twinvm.importers.onnx.protos import read_model
from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.ir.module import Module


def load(origin: Origin, options: LoadOptions) -> Module:
    return translate(read_model(origin), origin.path, options)
