"""Imports TFLite models. Quantised results are those of LiteRT's reference kernels, bit for bit."""

from pathlib import Path

from twinvm.importers.common import Selection, refuse_unsupported
from twinvm.importers.options import LoadOptions
from twinvm.importers.tflite.graphs import Importer, needed_for, unsupported_uses
from twinvm.importers.tflite.model import read_model
from twinvm.ir.builder.location import label
from twinvm.ir.module import Module


def load(path: Path, options: LoadOptions) -> Module:
    source = str(path)
    graphs = read_model(path.read_bytes(), source)
    main = graphs[0]
    computed = {each.name: each for operator in main.operators for each in operator.outputs}
    declared = {each.name: each for each in main.outputs}
    selection = Selection.of(options.outputs, [each.name for each in main.outputs], list(computed))
    by_name = computed | declared
    main = needed_for(main, [by_name[name] for name in selection.names])
    refuse_unsupported(source, unsupported_uses(main, graphs))
    with label("", source):
        inputs, body = Importer(graphs, source).main(main, selection)
        return selection.module(inputs, body)
