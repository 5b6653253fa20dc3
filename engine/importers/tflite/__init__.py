"""Imports TFLite models. Quantised results are those of LiteRT's reference kernels, bit for bit."""

from pathlib import Path

import attrs

from twinvm.base.errors import LoadError
from twinvm.importers.common import (
    WEIGHT_DTYPES,
    Selection,
    chosen_weights,
    refuse_unsupported,
    restated,
)
from twinvm.importers.options import LoadOptions
from twinvm.importers.tflite.graphs import Importer, unsupported_uses
from twinvm.importers.tflite.model import Graph, Tensor, read_model
from twinvm.importers.tflite.state import Budget, without_effects
from twinvm.ir.builder.location import label
from twinvm.ir.module import Module


def load(path: Path, options: LoadOptions) -> Module:
    source = str(path)
    main, *others = read_model(path.read_bytes(), source)
    selection, chosen = _selected(main, options)
    budget = Budget([main, *others])
    with label("", source):
        model = without_effects([attrs.evolve(main, outputs=chosen), *others], budget)
        graph, kept = model.main, model.kept_state()
        refuse_unsupported(
            source, unsupported_uses(graph.computing([*graph.outputs, *kept.values()]))
        )
        if kept and options.state is None:
            raise LoadError(
                f"{source} keeps state, and does not say whether it lasts between calls",
                help='load it with state="reset" (--state reset) to start every call afresh, or '
                'with state="carry" (--state carry) to pass the state in and get it back',
            )
        shapes = restated(options.shapes, [each.name for each in main.inputs])
        used = graph.computing([*graph.outputs, *kept.values()])
        importer = Importer(source, budget, shapes, _weights(main, used, options))
        if options.state != "carry":
            return importer.main(graph.computing(graph.outputs), selection)
        call = graph.computing([*graph.outputs, *kept.values()], given=list(kept))
        start = attrs.evolve(graph.computing(list(kept)), inputs=())
        return importer.carrying(call, start, selection)


def _weights(main: Graph, used: Graph, options: LoadOptions) -> list[Tensor]:
    read = {each for operator in used.operators for each in operator.inputs}
    operands = (each for operator in main.operators for each in operator.inputs)
    stored = {x.name: x for x in operands if x and x.data is not None and x not in main.inputs}
    every = (name for name, x in stored.items() if x in read and x.dtype in WEIGHT_DTYPES)
    return [stored[name] for name in chosen_weights(options.weights, stored, every)]


def _selected(main: Graph, options: LoadOptions) -> tuple[Selection, tuple[Tensor, ...]]:
    results = (each for operator in main.operators for each in operator.outputs)
    computed = {each.name: each for each in results if each.kind != "resource"}
    by_name = computed | {each.name: each for each in main.outputs}
    selection = Selection.of(options.outputs, [each.name for each in main.outputs], list(computed))
    return selection, tuple(by_name[name] for name in selection.names)
