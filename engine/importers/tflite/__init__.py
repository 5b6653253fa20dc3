"""Imports TFLite models. Quantised results are those of LiteRT's reference kernels, bit for bit."""

from pathlib import Path

from twinvm.importers.options import LoadOptions
from twinvm.importers.tflite.entries import translate
from twinvm.importers.tflite.model import read_model
from twinvm.ir.module import Module


def load(path: Path, options: LoadOptions) -> Module:
    source = str(path)
    return translate(read_model(path.read_bytes(), source), source, options)
