"""Imports TVM's Relax modules. `functions` walks one, and `operators` translates each call."""

from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.importers.tvm.modules import translate
from twinvm.ir.module import Module


def load(origin: Origin, options: LoadOptions) -> Module:
    return translate(origin.content, origin.name, options)
