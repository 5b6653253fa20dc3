"""Imports ONNX models. `graphs` walks a model, and `operators` translates each kind of node."""

from twinvm.base.collector import collector_paused
from twinvm.base.shelf import put_back
from twinvm.importers.onnx.graphs import translate
from twinvm.importers.onnx.protos import Store, read_model
from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.ir.module import Module


@collector_paused()
def load(origin: Origin, options: LoadOptions) -> Module:
    store = Store(origin.path)
    module = translate(read_model(origin, store), store, options)
    put_back(store.taken)
    return module
