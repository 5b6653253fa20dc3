"""Turns a `torch.export` program into a module: its inputs, weights, assumptions and state."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from twinvm.base.errors import ArgumentError, LoadError
from twinvm.base.naming import unused_name
from twinvm.importers.bindings import Bindings
from twinvm.importers.common import (
    WEIGHT_DTYPES,
    Selection,
    blaming,
    chosen_weights,
    refuse_unsupported,
    require_state_option,
)
from twinvm.importers.options import LoadOptions, Weights
from twinvm.importers.scalars import as_tensor, computed
from twinvm.importers.torch.decompositions import decompositions
from twinvm.importers.torch.graphs import Translator, array_of, needed, unsupported
from twinvm.importers.torch.node import CONVERTERS
from twinvm.importers.torch.results import Names
from twinvm.importers.torch.sizes import guard, symbol_of
from twinvm.ir.builder.control import Function
from twinvm.ir.builder.expressions import const, var
from twinvm.ir.dtypes import Array
from twinvm.ir.module import INITIAL_STATE, Module
from twinvm.ir.types import TensorType, TupleType

_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_CHANGED = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_LEAST_TRACED = 2
"""PyTorch traces as if no size were below this, and yet lets one be."""


def translate(
    program: ExportedProgram, guards: Sequence[str], names: Names, source: str, options: LoadOptions
) -> Module:
    """`guards` are what tracing assumed of the inputs, besides the ranges of their sizes."""
    parts = _Parts.of(_decomposed(program, source), names, source)
    graph, changed = parts.program.graph, parts.changed
    require_state_option(source, bool(changed), options)
    tensors = {n.name: n for n in graph.nodes if isinstance(n.meta.get("val"), torch.Tensor)}
    made = [name for name, node in tensors.items() if node.op == "call_function"]
    selection = Selection.of(options.outputs, list(parts.outputs), made)
    known = tensors if options.outputs == "*" else tensors | parts.outputs
    results = [known[name] for name in selection.names]
    carried = changed if options.state == "carry" else {}
    nodes = needed(graph, [*results, *carried.values()], with_checks=options.outputs is None)
    refuse_unsupported(source, unsupported(nodes))

    arrays = parts.arrays(source)
    weights = _weights({k: x for k, x in arrays.items() if k not in carried}, options.weights)
    named = {n: n.name for n in parts.inputs} | {parts.stored[name]: name for name in weights}
    bindings = Bindings(set(), var(unused_name("seed", named.values()), "int64"))
    translator = Translator(source, bindings, _under_no_grad(graph, program.graph))
    params = translator.parameters(named)
    types = tuple(TensorType(arrays[name].shape, arrays[name].dtype.name) for name in carried)
    state = var(unused_name("state", named.values()), TupleType(types))

    def body() -> Any:
        translator.values.update(parts.constants)
        translator.values.update({parts.stored[name]: const(x) for name, x in arrays.items()})
        translator.values.update(zip(map(parts.stored.__getitem__, carried), state, strict=True))
        translator.enter(named, params)
        given = {id(x): translator.values[parts.stored[name]] for name, x in weights.items()}
        tied = {parts.stored[name]: given[id(x)] for name, x in arrays.items() if id(x) in given}
        translator.values.update(tied)
        _check_assumptions(translator, parts, program.range_constraints, guards)
        translator.run(nodes)
        result = selection.result(list(map(as_tensor, translator.read(results))))
        after = tuple(translator.read(list(carried.values())))
        return (result, after) if options.state == "carry" else result

    result = bindings.closed(body)
    params += [bindings.seed] * bool(bindings.draws) + [state] * (options.state == "carry")
    first = Function([], tuple(const(arrays[name]) for name in carried))
    others = {INITIAL_STATE: first} if options.state == "carry" else {}
    return selection.module(params, result, weights=weights, others=others)


def _decomposed(program: ExportedProgram, source: str) -> ExportedProgram:
    table = dict(torch.export.default_decompositions().items())
    table = {each: rule for each, rule in table.items() if str(each) not in CONVERTERS.by_name}
    try:
        # With oneDNN, a recurrent layer would stay one operator of that library's.
        with warnings.catch_warnings(action="ignore"), torch.backends.mkldnn.flags(enabled=False):
            return program.run_decompositions(table | decompositions())
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        message = f"PyTorch cannot reduce {source} to its core operators: {cause}"
        raise LoadError(message, help="`torch.onnx.export` may write a model that loads") from error


def _under_no_grad(graph: torch.fx.Graph, original: torch.fx.Graph) -> set[torch.fx.Node]:
    """Decomposing dissolves each `no_grad` block, but notes which nodes came from it."""
    switch = torch.ops.higher_order.wrap_with_set_grad_enabled
    blocks = {node.name for node in original.nodes if node.target is switch and not node.args[0]}
    return {n for n in graph.nodes if any(x.name in blocks for x in n.meta.get("from_node", ()))}


def _weights(arrays: Mapping[str, Array], asked: Weights) -> dict[str, Array]:
    """Names that are tied have one array, and so one parameter. "*" takes the first name."""
    names: dict[int, str] = {}
    for name, array in arrays.items():
        names.setdefault(id(array), name)
    every = (name for name in names.values() if arrays[name].dtype.name in WEIGHT_DTYPES)
    chosen: dict[int, str] = {}
    for name in chosen_weights(asked, arrays, every):
        if (first := chosen.setdefault(id(arrays[name]), name)) != name:
            message = f"the weights {first!r} and {name!r} are tied, and so are one tensor"
            raise ArgumentError(message, help="name only one of them")
    return {name: arrays[name] for name in chosen.values()}


@attrs.frozen
class _Parts:
    """What the placeholders and results of a program's graph are for."""

    program: ExportedProgram
    inputs: list[torch.fx.Node] = attrs.field(factory=list)
    constants: dict[torch.fx.Node, Any] = attrs.field(factory=dict)
    """The arguments that tracing fixed."""
    stored: dict[str, torch.fx.Node] = attrs.field(factory=dict)
    outputs: dict[str, Any] = attrs.field(factory=dict)
    changed: dict[str, torch.fx.Node] = attrs.field(factory=dict)
    """The new value of each stored tensor that a call changes."""

    @classmethod
    def of(cls, program: ExportedProgram, names: Names, source: str) -> "_Parts":
        parts, graph, signature = cls(program), program.graph, program.graph_signature
        placeholders = graph.find_nodes(op="placeholder")
        for node, given in zip(placeholders, signature.input_specs, strict=True):
            if given.kind in _STORED:
                parts.stored[str(given.target)] = node
            elif given.kind != InputKind.USER_INPUT:
                message = f"{source} takes {node.name!r}, a {given.kind.name}, which is no tensor"
                raise LoadError(message, help="export a model that holds only tensors")
            elif isinstance(given.arg, ConstantArgument):
                parts.constants[node] = given.arg.value
            else:
                parts.inputs.append(node)
        results: Any = graph.output_node().args[0]
        keys = iter(names)
        for k, (result, made) in enumerate(zip(results, signature.output_specs, strict=True)):
            if made.kind == OutputKind.USER_INPUT_MUTATION:
                advice = "change a `clone()` of it, and return that"
                raise LoadError(f"{source} changes its input {made.target!r} in place", help=advice)
            if made.kind in _CHANGED:
                parts.changed[str(made.target)] = result
            elif made.kind == OutputKind.USER_OUTPUT:
                name = next(keys, None) or getattr(result, "name", "output")
                if result is not None:
                    parts.outputs[f"{name}_{k}" if name in parts.outputs else name] = result
        return parts

    def arrays(self, source: str) -> dict[str, Array]:
        """Tied names, such as those of an embedding and of the last layer, get one array."""
        tensors: dict[str, Any] = {**self.program.constants, **self.program.state_dict}
        arrays: dict[str, Array] = {}
        firsts: dict[object, str] = {}
        for name in self.stored:
            with blaming(f"the tensor {name!r}", name, source):
                x = tensors[name]
                place = (x.data_ptr() or name, x.shape, x.stride(), x.dtype, x.is_neg())
                first = firsts.setdefault(place, name)
                arrays[name] = array_of(x) if first == name else arrays[first]
        return arrays


def _check_assumptions(
    translator: Translator, parts: _Parts, ranges: Mapping[Any, Any], guards: Sequence[str]
) -> None:
    """The graph holds only the path that tracing took, which other sizes might have left."""
    require = translator.bindings.require
    inputs = {node.name: translator.values[node] for node in (*parts.inputs, *parts.constants)}
    numbers = {symbol_of(node.meta["val"]): inputs[node.name] for node in parts.inputs}
    sizes: dict[Any, Any] = {**numbers, **translator.symbols}
    for symbol, allowed in ranges.items():
        if (size := sizes.get(str(symbol))) is None:
            continue
        least = _LEAST_TRACED if str(symbol) in translator.symbols else 0
        limits = {"greater_equal": allowed.lower} if allowed.lower > least else {}
        for comparison, limit in {**limits, "less_equal": allowed.upper}.items():
            if limit.is_Integer and limit < 2**62:
                message = f"found {symbol} outside the range that it was exported for, {allowed}"
                with blaming("the range", str(symbol), translator.source):
                    require(as_tensor(computed(comparison, size, int(limit))), message)
    for code in guards:
        with blaming(f"the assumption `{code}`", "guards", translator.source):
            require(guard(code, inputs), f"found that {code} is false, which exporting assumed")
