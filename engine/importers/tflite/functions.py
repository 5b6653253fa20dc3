"""Makes a module's functions: `@main`, one for each signature, and `@initial_state`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import attrs

from twinvm.base.naming import unused_name
from twinvm.importers.common import Selection
from twinvm.importers.tflite.graphs import Importer
from twinvm.importers.tflite.model import Graph, Signature, Tensor
from twinvm.importers.tflite.operators.control import settled
from twinvm.ir.builder.control import Function, GlobalVar, Scope
from twinvm.ir.builder.expressions import Expr, ExprLike, ascribe, var
from twinvm.ir.module import INITIAL_STATE, OUTPUT_NAMES, Module
from twinvm.ir.types import TupleType


@attrs.frozen
class Entry:
    """A way into the model. Further inputs and outputs of `graph`, if any, are a state."""

    graph: Graph
    inputs: Mapping[str, Tensor]
    selection: Selection


class _Built(NamedTuple):
    parameters: Mapping[str, Expr]
    body: ExprLike


def selection_of(signature: Signature) -> Selection:
    return Selection(tuple(signature.outputs), len(signature.outputs) != 1)


def module_of(
    importer: Importer,
    entries: Mapping[str, Entry],
    aliases: Mapping[str, Signature] | None = None,
    start: Graph | None = None,
) -> Module:
    """With `start`, which computes the first state, every function takes and returns the state.

    `aliases` only give other names to the inputs and outputs of `@main`, and so just call it.
    """
    others: dict[str, Expr] = {}
    if start is None:
        built = {name: _call(importer, each, None)[1] for name, each in entries.items()}
    else:
        first = importer.inline(start, [])
        kept, built = _carrying(importer, entries, first)
        others[INITIAL_STATE] = Function([], ascribe(first, kept))
    main, selections = entries["main"], {name: each.selection for name, each in entries.items()}
    for name, signature in (aliases or {}).items():
        built[name] = _alias(signature, main, built["main"], carries=start is not None)
        selections[name] = selection_of(signature)
    parameters, body = built.pop("main")
    others |= {
        name: Function([*each.parameters.values()], each.body) for name, each in built.items()
    }
    module = main.selection.module([*parameters.values()], body, others=others)
    named = {
        name: attrs.evolve(
            module.functions[name], attributes={OUTPUT_NAMES: selections[name].names}
        )
        for name in built
    }
    return attrs.evolve(module, functions={**module.functions, **named})


def _call(importer: Importer, entry: Entry, kept: TupleType | None) -> tuple[list[Expr], _Built]:
    """The state after a call, and the function."""
    parameters, scope = importer.parameters(entry.inputs), Scope()
    args, count = list(parameters.values()), len(entry.selection.names)
    if kept is None:
        results = importer.run(entry.graph, args, scope)
        return [], _Built(parameters, scope.ret(entry.selection.result(results)))
    state = var(name := unused_name("state", parameters), kept)
    cells = zip(entry.graph.inputs[len(args) :], state, strict=True)
    results = importer.run(entry.graph, [*args, *(importer.named(scope, *c) for c in cells)], scope)
    after = results[count:]
    body = scope.ret((entry.selection.result(results[:count]), ascribe(tuple(after), kept)))
    return after, _Built({**parameters, name: state}, body)


def _carrying(
    importer: Importer, entries: Mapping[str, Entry], first: Expr
) -> tuple[TupleType, dict[str, _Built]]:
    """All the functions share one state, so its type must hold whatever any of them leaves."""
    built: dict[str, tuple[TupleType, _Built]] = {}
    kept = None
    while stale := [name for name in entries if name not in built or built[name][0] != kept]:
        state = first if kept is None else var("", kept)
        kept, _ = built[stale[0]] = settled(state, partial(_call, importer, entries[stale[0]]))
    assert kept is not None
    return kept, {name: function for name, (_, function) in built.items()}


def _alias(signature: Signature, main: Entry, built: _Built, carries: bool) -> _Built:
    """It takes the weights and the state that `@main` does too."""
    own_names = {tensor: name for name, tensor in main.inputs.items()}
    renamed = {own_names[tensor]: name for name, tensor in signature.inputs.items()}
    for name in built.parameters:
        renamed.setdefault(name, unused_name(name, renamed.values()))
    args = {old: var(new, built.parameters[old].type) for old, new in renamed.items()}
    call = GlobalVar("main")(*(args[name] for name in built.parameters))
    result = call[0] if carries else call
    results: Sequence[Expr] = [
        result[main.selection.names.index(each.name)] if main.selection.is_tuple else result
        for each in signature.outputs.values()
    ]
    chosen = selection_of(signature).result(results)
    return _Built(
        {renamed[old]: each for old, each in args.items()}, (chosen, call[1]) if carries else chosen
    )
