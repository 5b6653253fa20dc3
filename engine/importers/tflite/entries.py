"""Finds the ways into a model, its first graph and its signatures, and applies the options."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import attrs

from twinvm.base.errors import LoadError
from twinvm.base.naming import unused_name
from twinvm.importers.common import (
    WEIGHT_DTYPES,
    Selection,
    chosen_weights,
    refuse_unsupported,
    require_state_option,
    restated,
)
from twinvm.importers.options import LoadOptions
from twinvm.importers.tflite.functions import Entry, module_of, selection_of
from twinvm.importers.tflite.graphs import Importer, unsupported_uses
from twinvm.importers.tflite.model import Graph, Signature, Tensor
from twinvm.importers.tflite.state import (
    Budget,
    PureModel,
    initial_state,
    kept_state,
    without_effects,
)
from twinvm.ir.builder.control import Scope
from twinvm.ir.builder.location import here, label
from twinvm.ir.dims import Dim
from twinvm.ir.module import INITIAL_STATE, LEFT_OUT, Module


@attrs.frozen
class _Way:
    """An `Entry` before it is known which cells the functions carry."""

    model: PureModel
    inputs: Mapping[str, Tensor]
    selection: Selection


def translate(graphs: Sequence[Graph], source: str, options: LoadOptions) -> Module:
    """A signature that cannot be imported is left out, so that the rest of the model still runs."""
    budget, left_out = Budget(graphs), list[str]()
    importer = Importer(source, budget, _shapes(graphs, options))
    aliases: dict[str, Signature] = {}
    with label("", source):
        main, weights = _main(graphs, budget, options)
        ways = {"main": main}
        for graph in graphs if options.outputs is None else ():
            for signature in graph.signatures:
                name = unused_name(signature.name, {"", INITIAL_STATE, *ways, *aliases})
                if graph is graphs[0] and _only_renames(signature, graph):
                    aliases[name] = signature
                    continue
                with _or_left_out(name, left_out):
                    ways[name] = _tried(signature, graph, graphs, importer, source)
        kept = kept_state([each.model for each in ways.values()])
        refuse_unsupported(source, unsupported_uses(main.model.computing(kept)))
        require_state_option(source, bool(kept), options)
        carried = kept if options.state == "carry" else {}
        main.model.require_assigned(carried)
        entries = {}
        for name, way in ways.items():
            with _or_left_out(name, left_out):
                way.model.require_assigned(carried)
                entries[name] = Entry(way.model.carrying(carried), way.inputs, way.selection)
        start = initial_state([each.model for each in ways.values()], kept)
        module = module_of(importer, entries, aliases, start if options.state == "carry" else None)
    function = module.functions["main"]
    if left_out:
        function = attrs.evolve(
            function, attributes={**function.attributes, LEFT_OUT: (*left_out,)}
        )
    stored = {each.name: each.data for each in weights if each.data is not None}
    return attrs.evolve(module, functions={**module.functions, "main": function}, weights=stored)


def _main(
    graphs: Sequence[Graph], budget: Budget, options: LoadOptions
) -> tuple[_Way, list[Tensor]]:
    """The first graph, with the chosen outputs, and the weights that are among its inputs."""
    graph = graphs[0]
    results = (each for operator in graph.operators for each in operator.outputs)
    computed = {each.name: each for each in results if each.kind != "resource"}
    by_name = computed | {each.name: each for each in graph.outputs}
    selection = Selection.of(options.outputs, [each.name for each in graph.outputs], list(computed))
    chosen = attrs.evolve(graph, outputs=tuple(by_name[name] for name in selection.names))
    model = without_effects(chosen, graphs, budget)

    used = model.computing(kept_state([model])).operators
    read = {each for operator in used for each in operator.inputs}
    operands = (each for operator in graph.operators for each in operator.inputs)
    stored = {x.name: x for x in operands if x and x.data is not None and x not in graph.inputs}
    read -= {each for operator in used if operator.name == "POW" for each in operator.inputs[1:]}
    every = (k for k, x in stored.items() if x in read and x.shape and x.dtype in WEIGHT_DTYPES)
    weights = [stored[name] for name in chosen_weights(options.weights, stored, every)]
    inputs = (*graph.inputs, *weights)
    if len(set(inputs)) < len(inputs):
        raise LoadError("the model lists an input twice", here())
    model = attrs.evolve(model, main=attrs.evolve(model.main, inputs=inputs))
    return _Way(model, {each.name: each for each in inputs}, selection), weights


def _shapes(graphs: Sequence[Graph], options: LoadOptions) -> dict[Tensor, list[Dim | None]]:
    """An input may be named as `@main` or as a signature names it."""
    inputs = [(each.name, each) for each in graphs[0].inputs]
    inputs += (
        pair for graph in graphs for each in graph.signatures for pair in each.inputs.items()
    )
    shapes = restated(options.shapes, dict(inputs))
    return {tensor: shapes[name] for name, tensor in inputs if name in shapes}


def _only_renames(signature: Signature, graph: Graph) -> bool:
    takes_all = Counter(signature.inputs.values()) == Counter(graph.inputs)
    return takes_all and set(signature.outputs.values()) <= set(graph.outputs)


def _tried(
    signature: Signature, graph: Graph, graphs: Sequence[Graph], importer: Importer, source: str
) -> _Way:
    """Imported once on its own, since what it does to the state counts only if it can run."""
    called = Graph((*signature.inputs.values(),), (*signature.outputs.values(),), graph.operators)
    model = without_effects(called, graphs, Budget(graphs))
    way, whole = _Way(model, signature.inputs, selection_of(signature)), model.computing(model.last)
    refuse_unsupported(source, unsupported_uses(whole))
    importer.run(whole, list(importer.parameters(way.inputs).values()), Scope())
    return way


@contextmanager
def _or_left_out(name: str, notes: list[str]) -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        notes.append(f"@{name} was left out: {' '.join(error.message.split())}")
