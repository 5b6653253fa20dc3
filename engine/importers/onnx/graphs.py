"""Translates a model's graph node by node, inlining functions and opening subgraphs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import attrs
import onnx
from onnx.defs import OpSchema

from twinvm.base.naming import unused_name
from twinvm.base.source import Source, Span
from twinvm.importers.bindings import Bindings, Undecided, type_of
from twinvm.importers.common import Selection, refuse_unsupported, restated
from twinvm.importers.onnx import protos
from twinvm.importers.onnx.cases import Cases
from twinvm.importers.onnx.choices import check_choice
from twinvm.importers.onnx.containers import from_lists, sequence_library, to_lists
from twinvm.importers.onnx.idioms import recognised
from twinvm.importers.onnx.labels import with_labels, without_strings
from twinvm.importers.onnx.node import CONVERTERS, Node, Subgraph
from twinvm.importers.onnx.precision import (
    Precision,
    Unpacked,
    Value,
    changed,
    held,
    of_element_type,
    rounded,
    unrounded,
)
from twinvm.importers.onnx.protos import Store, Unsupported
from twinvm.importers.onnx.refusals import NeedsMore, blaming, unsettled
from twinvm.importers.onnx.small_integers import SMALL_INTEGERS
from twinvm.importers.onnx.survey import (
    Definitions,
    Opsets,
    Schema,
    domain_of,
    formal_at,
    full_name,
    needed,
    opsets_of,
    stated_ranks,
    subgraphs,
)
from twinvm.importers.onnx.weights import weights_of
from twinvm.importers.options import RESTATE_SHAPE, LoadOptions
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const, var
from twinvm.ir.builder.location import at, here
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array
from twinvm.ir.module import Module
from twinvm.ir.types import Hole, TensorType, Type, leaves


def inputs_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs, but for those that an initializer gives a value."""
    given = {each.name for each in graph.initializer}
    given.update(each.values.name for each in graph.sparse_initializer)
    return [each for each in graph.input if each.name not in given]


def translate(
    model: onnx.ModelProto,
    store: Store | None,
    options: LoadOptions,
    types: Mapping[str, Type] | None = None,
    values: Mapping[str, Array] | None = None,
) -> Module:
    """The module for a model. `types` overrides inputs' types, and `values` fixes them."""
    store = store or Store()
    graph, source = model.graph, str(store.path or model.graph.name or "the model")
    definitions, opsets = Definitions.of(model), opsets_of(model)
    computed = [name for node in graph.node for name in node.output if name]
    selection = Selection.of(options.outputs, [each.name for each in graph.output], computed)
    model, labels = without_strings(model, selection.names)
    graph = model.graph
    nodes = needed(graph.node, selection.names)
    stored = weights_of(graph, nodes, options.weights)
    nodes = [each for each in nodes if stored.keys().isdisjoint(each.output)]
    declared = {d.dim_param for each in graph.input for d in each.type.tensor_type.shape.dim}
    shapes = restated(options.shapes, [each.name for each in inputs_of(graph)])
    declared.update(
        n for shape in (options.shapes or {}).values() for n in shape if isinstance(n, str)
    )
    bindings = Bindings(declared, var(seed_name(graph), "int64"))
    translator = _Translator(
        source, store, definitions, bindings, options.float16 == "strict", values is not None
    )
    with translator.blaming("the model", ""):
        if opsets.get("", 0) > onnx.defs.onnx_opset_version():
            raise Unsupported(f"uses opset {opsets['']}, which is newer than the `onnx` package")
        refuse_unsupported(source, definitions.unsupported(nodes, opsets))
        params = {
            each.name: translator.parameter(
                each, (types or {}).get(each.name), shapes.get(each.name)
            )
            for each in inputs_of(graph)
        }
        weights = {name: translator.array(each, name) for name, each in stored.items()}
        params |= {name: var(name, shape=x.shape, dtype=x.dtype) for name, x in weights.items()}
        given = params | {name: const(value) for name, value in (values or {}).items()}
        codes = {each.name: each.type.tensor_type.elem_type for each in graph.input}
        codes.update((each.name, each.data_type) for each in graph.initializer)

        def body() -> list[Expr]:
            inputs = {
                name: translator.argument(each, name, codes.get(name, 0))
                for name, each in given.items()
            }
            frame = _Frame(opsets).entering(graph, inputs)
            try:
                results = translator.run(graph, nodes, selection.names, frame)
            except Undecided as stop:
                raise unsettled(stop.question, bindings) from None
            return [
                rounded(changed(each, partial(to_lists, bindings=bindings))) for each in results
            ]

        block, results = bindings.in_block(body)
        main = block.close(selection.result(results))
        seed = [bindings.seed] if bindings.draws else []
        module = selection.module([*params.values(), *seed], main, sequence_library(), weights)
        return with_labels(module, labels)


def seed_name(graph: onnx.GraphProto) -> str:
    return unused_name("seed", {each.name for each in graph.input})


@attrs.frozen
class _Frame:
    """What the names in a graph or a function's body mean."""

    opsets: Opsets
    values: ChainMap[str, Any] = attrs.field(factory=ChainMap)
    """A `Value`, an initializer that has not been read yet, or None for an input left out."""
    attributes: Mapping[str, Any] = attrs.field(factory=dict)
    """Those of the call that is being inlined."""
    caller: str = ""
    operator: str = ""
    """The model's operator, if this is the function by which ONNX defines it."""

    def entering(self, graph: onnx.GraphProto, inputs: Mapping[str, Value]) -> _Frame:
        own: dict[str, Any] = {each.name: each for each in graph.initializer}
        own.update((each.values.name, each) for each in graph.sparse_initializer)
        return attrs.evolve(self, values=self.values.new_child(own | dict(inputs)))


@attrs.frozen
class _Translator:
    source: str
    store: Store
    definitions: Definitions
    bindings: Bindings
    is_strict: bool
    can_fix_inputs: bool

    @contextmanager
    def blaming(self, subject: str, name: str, operator: str = "") -> Iterator[None]:
        """Label what is built inside with `name`, and blame `subject` for whatever goes wrong."""
        with at(Span(Source(self.source), label=name, form=operator)), blaming(subject):
            yield

    def parameter(
        self, declared: onnx.ValueInfoProto, type_: Type | None, shape: Sequence[Dim | None] | None
    ) -> Expr:
        subject = f"the input {declared.name!r}"
        with self.blaming(subject, declared.name):
            stated = protos.type_of(
                declared.type, lambda: dims.symbol(self.bindings.fresh()), shape
            )
            if any(isinstance(leaf, Hole) for leaf in leaves(type_ or stated)):
                advice = f"state its shape with {RESTATE_SHAPE}; the sizes may be names"
                error = NeedsMore(f"{subject} has no rank, and ranks are static", here(), advice)
                error.types = frozenset([declared.name])
                raise error
            return var(declared.name, type_ or stated)

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto, name: str) -> Array:
        with self.blaming(f"the tensor {name!r}", name):
            return protos.array_of(tensor, self.store)

    def argument(self, given: Expr, name: str, code: int) -> Value:
        """A sequence is widened once, and not by each node that reads an item of it."""
        is_as_given = self.is_strict or isinstance(type_of(given), TensorType)
        value = of_element_type(given, code) if is_as_given else unrounded(given)
        return self._bound(changed(value, from_lists), name)

    def _bound(self, value: Value, name: str) -> Value:
        return changed(
            value, lambda each: self.bindings.bind(recognised(each, self.bindings), name)
        )

    def run(
        self,
        body: onnx.GraphProto | onnx.FunctionProto,
        nodes: Sequence[onnx.NodeProto],
        outputs: Sequence[str],
        frame: _Frame,
    ) -> list[Value]:
        """The `outputs` that some `nodes` of `body` compute."""
        step = partial(self._node, frame)
        Cases(self.bindings, nodes, outputs, step, partial(stated_ranks, body)).run(frame.values)
        return [self._read(name, frame) for name in outputs]

    def _node(self, frame: _Frame, node: onnx.NodeProto, values: ChainMap[str, Any]) -> None:
        frame = frame if values is frame.values else attrs.evolve(frame, values=values)
        name = node.name or next(filter(None, node.output))
        name = f"{frame.caller}/{name}" if frame.caller else name
        operator = frame.operator or node.op_type
        with self.blaming(f"`{operator}`", name, operator):
            inputs = [self._read(each, frame) if each else None for each in node.input]
            pairs = zip(node.output, self._convert(node, inputs, frame, name), strict=False)
            values.update({output: self._bound(each, output) for output, each in pairs if output})

    def _read(self, name: str, frame: _Frame) -> Any:
        owner = next((each for each in frame.values.maps if name in each), None)
        if owner is None:
            raise Unsupported(f"reads {name!r}, which nothing before it computes")
        if isinstance(owner[name], onnx.TensorProto | onnx.SparseTensorProto):
            with self.blaming(f"the tensor {name!r}", name):
                owner[name] = self._constant(owner[name])
        return owner[name]

    def _constant(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Value:
        if isinstance(tensor, onnx.TensorProto) and (small := SMALL_INTEGERS.get(tensor.data_type)):
            return Unpacked(
                small.unpacked(protos.stored_in(tensor, self.store), tensor.dims), small
            )
        return const(protos.array_of(tensor, self.store))

    def _convert(
        self, node: onnx.NodeProto, inputs: list[Value | None], frame: _Frame, name: str
    ) -> Sequence[Value]:
        definition = self.definitions.find(node, frame.opsets)
        if definition is None:
            raise Unsupported("is not supported")
        given = self._given(node, frame)
        if isinstance(definition, onnx.FunctionProto):
            return self._inline(definition, node, inputs, given, frame, name)
        _check(definition, inputs, given)
        schema, domain = definition, domain_of(node)
        defaults = {k: (each.default_value, frame) for k, each in schema.attributes.items()}
        attributes = {k: v for k, v in defaults.items() if v[0].name} | given
        precision = Precision(schema, inputs, self.bindings, self.is_strict)
        if converter := CONVERTERS.by_name.get(full_name(schema.domain, schema.name)):
            decoded = {
                key: self._decoded(each, home, precision)
                for key, (each, home) in attributes.items()
            }
            view = Node(
                node.op_type,
                schema.since_version,
                decoded,
                list(node.output),
                self.bindings,
                precision.small_operand,
                precision.small_result(attributes),
                self.can_fix_inputs,
            )
            results = converter(view, *precision.operands())
            return precision.results(
                [results] if isinstance(results, Expr) else results, attributes
            )
        # A graph of the model's own has to know which of its inputs stand for float16.
        has_graph = any(subgraphs(node))
        operands: Sequence[Value | None] = inputs if has_graph else precision.operands()
        function = _function(schema, frame.opsets[domain], node, operands, given)
        defining = attrs.evolve(frame, operator=frame.operator or node.op_type)
        inlined = self._inline(function, node, operands, attributes, defining, name)
        return inlined if has_graph else precision.results(list(map(held, inlined)), attributes)

    def _given(self, node: onnx.NodeProto, frame: _Frame) -> dict[str, Any]:
        """Each attribute of the node, with the frame that it was written in."""
        return {
            each.name: frame.attributes[each.ref_attr_name] if each.ref_attr_name else (each, frame)
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in frame.attributes
            if not each.name.startswith("__")  # ONNX leaves such names to tools' own notes.
        }

    def _decoded(self, attribute: onnx.AttributeProto, frame: _Frame, precision: Precision) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match value:
            case bytes():
                return value.decode()
            case [bytes(), *_]:
                return [each.decode() for each in value]
            case onnx.TensorProto() | onnx.SparseTensorProto():
                return protos.array_of(value, self.store)
            case onnx.GraphProto():
                return Subgraph(value, partial(self._subgraph, value, frame, precision))
        return value

    def _subgraph(
        self, graph: onnx.GraphProto, frame: _Frame, precision: Precision, inputs: Sequence[Expr]
    ) -> list[Expr]:
        names = [each.name for each in inputs_of(graph)]
        if len(names) != len(inputs):
            raise ValueError(f"its graph takes {len(names)} inputs, and is given {len(inputs)}")
        outputs = [each.name for each in graph.output]
        inner = frame.entering(graph, dict(zip(names, precision.entering(inputs), strict=True)))
        return precision.leaving(self.run(graph, needed(graph.node, outputs), outputs, inner))

    def _inline(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Sequence[Value | None],
        attributes: dict[str, Any],
        frame: _Frame,
        name: str,
    ) -> list[Value]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        defaults = {each.name: (each, frame) for each in function.attribute_proto}
        opsets = {**frame.opsets, **opsets_of(function)}
        inner = _Frame(opsets, ChainMap(values), defaults | attributes, name, frame.operator)
        wanted = [own for own, outer in zip(function.output, node.output, strict=False) if outer]
        results = iter(self.run(function, needed(function.node, wanted), wanted, inner))
        return [next(results) if outer else const(0) for outer in node.output]


def _check(schema: Schema, inputs: list[Value | None], given: Mapping[str, Any]) -> None:
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ValueError(f"it cannot take {len(inputs)} inputs")
    for index, actual in enumerate(inputs):
        formal = formal_at(schema.inputs, index)
        if actual is None and formal.option != OpSchema.FormalParameterOption.Optional:
            raise ValueError(f"it lacks the input `{formal.name}`")
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in given:
            raise ValueError(f"it lacks the attribute `{name}`")
        if name in given and given[name][0].type != int(attribute.type):
            raise ValueError(f"its attribute `{name}` must be of type {attribute.type.name}")
        if name in given:
            check_choice(schema.name, name, given[name][0])
    if unknown := given.keys() - schema.attributes.keys():
        raise ValueError(f"it has no attribute `{min(unknown)}` in this opset")


def _function(
    schema: Schema,
    opset: int,
    node: onnx.NodeProto,
    inputs: Sequence[Value | None],
    given: Mapping[str, Any],
) -> onnx.FunctionProto:
    """ONNX's own definition of an operator, for these operands and attributes."""

    def version(available: list[int]) -> int:
        return max((each for each in available if each <= opset), default=min(available))

    function = onnx.FunctionProto()
    if not schema.has_context_dependent_function:
        body = schema.get_function_with_opset_version(version(schema.function_opset_versions))
        function.ParseFromString(body)
        return function
    names = [
        name if each is not None else "" for name, each in zip(node.input, inputs, strict=True)
    ]
    call = onnx.NodeProto(op_type=node.op_type, input=names, output=node.output)
    for name, (attribute, _) in given.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    operands = [protos.proto_of(None if each is None else type_of(held(each))) for each in inputs]
    body = schema.get_context_dependent_function_with_opset_version(
        version(schema.context_dependent_function_opset_versions),
        call.SerializeToString(),
        [each.SerializeToString() for each in operands],
    )
    if not body:
        raise Unsupported("has no definition for these operands and attributes")
    function.ParseFromString(body)
    return function
