"""Imports TFLite models. Quantised results are those of LiteRT's reference kernels, bit for bit."""

from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.importers.tflite.entries import translate
from twinvm.importers.tflite.model import read_model
from twinvm.ir.module import Module


def load(origin: Origin, options: LoadOptions) -> Module:
    return translate(read_model(origin.read(), origin.name), origin.name, options)
