"""Cuts an ONNX model down to the fewest nodes that still show a fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain

import attrs
import numpy as np
import onnx
from onnx import helper, numpy_helper

from twinvm.base.search import reachable
from twinvm.fuzz.others.parts import Part
from twinvm.ir.values.data import Value

_MOST_TRIES = 60
_READ_ONLY_SIZES = ("Shape", "Size")


def smallest_part(whole: Part, values: Mapping[str, Value], shows: Callable[[Part], bool]) -> Part:
    """`values` has the results of the nodes, which stand in for those that are cut away."""
    model = whole.model()
    nodes = list(model.graph.node)
    cutter, best = _Cutter(model, {**values, **whole.inputs}, {}), whole
    if (static := cutter.part(nodes)) and shows(static):
        best = static
    else:
        graph = onnx.shape_inference.infer_shapes(model).graph
        declared = {each.name: each for each in (*graph.value_info, *graph.input, *graph.output)}
        cutter = attrs.evolve(cutter, declared=declared)
    span, tries = len(nodes), 0
    while span > 1:
        span = (min(span, len(nodes)) + 1) // 2
        for start in reversed(range(0, len(nodes), span)):
            rest = nodes[:start] + nodes[start + span :]
            if rest and tries < _MOST_TRIES and (part := cutter.part(rest)):
                tries += 1
                if shows(part):
                    nodes, best = rest, part
    return next(filter(shows, _mere_operands(best)), best) if len(nodes) == 1 else best


def _mere_operands(part: Part) -> Iterator[Part]:
    """Each operand, only passed on. An engine that misreads one gets every operator wrong."""
    graph = part.model().graph
    for operand in (*graph.input, *graph.initializer):
        model, name = part.model(), operand.name
        if isinstance(operand, onnx.TensorProto):
            type_ = helper.make_tensor_type_proto(operand.data_type, operand.dims)
            given, stored = [], [operand]
        else:
            type_, given, stored = operand.type, [operand], []
        copy = helper.make_node("Identity", [name], [f"{name}_copy"])
        output = onnx.ValueInfoProto(name=copy.output[0], type=type_)
        model.graph.CopyFrom(helper.make_graph([copy], graph.name, given, [output], stored))
        yield Part(model.SerializeToString(), {x.name: part.inputs[x.name] for x in given})


def growing_parts(whole: Part, values: Mapping[str, Value]) -> Iterator[Part]:
    """Each node alone, and then each with all that it needs. A search meets a fault only once."""
    model = whole.model()
    nodes, cutter = list(model.graph.node), _Cutter(model, {**values, **whole.inputs}, {})
    makers = {name: k for k, node in enumerate(nodes) for name in node.output}

    def sources(k: int) -> list[int]:
        return [makers[name] for name in _read(nodes[k]) if name and name in makers]

    alone = ([k] for k in range(len(nodes)))
    with_sources = (sorted(reachable([k], sources)) for k in range(len(nodes)) if sources(k))
    parts = (cutter.part([nodes[k] for k in each]) for each in chain(alone, with_sources))
    return filter(None, parts)


@attrs.frozen
class _Cutter:
    whole: onnx.ModelProto
    values: Mapping[str, Value]
    declared: Mapping[str, onnx.ValueInfoProto]
    """The types to state. A value that is not here gets the sizes that it has."""

    def part(self, nodes: Sequence[onnx.NodeProto]) -> Part | None:
        """None if a value at its edge is not known."""
        model, made = self.whole, _made(nodes)
        read = dict.fromkeys(name for node in nodes for name in _read(node))
        results = {each.name for each in model.graph.output}
        outputs = [name for name in made if name in results or name not in read]
        stored = [each for each in model.graph.initializer if each.name in read]
        cut = [name for name in (*self._inputs, *_made(model.graph.node)) if name in read]
        cut = [name for name in cut if name not in made]
        if not all(name in self.values and self._type(name) for name in (*cut, *outputs)):
            return None
        varying = self._varying()
        inputs = {
            n: self.values[n] for n in cut if n in varying or isinstance(self.values[n], list)
        }
        stored += [numpy_helper.from_array(self.values[n], n) for n in cut if n not in inputs]
        ends = (
            [onnx.ValueInfoProto(name=n, type=self._type(n)) for n in e] for e in (inputs, outputs)
        )
        graph = helper.make_graph(nodes, model.graph.name, next(ends), next(ends), stored)
        header = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
        return Part(helper.make_model(graph, **header).SerializeToString(), inputs)

    @property
    def _inputs(self) -> list[str]:
        return [each.name for each in self.whole.graph.input]

    def _varying(self) -> set[str]:
        """The values that an engine cannot work out before the run."""
        varying = set(self._inputs)
        for node in self.whole.graph.node:
            if varying & {*_read(node)} and (self.declared or node.op_type not in _READ_ONLY_SIZES):
                varying.update(node.output)
        return varying

    def _type(self, name: str) -> onnx.TypeProto | None:
        value, stated = self.values[name], self.declared.get(name)
        if stated and (isinstance(value, list) or stated.type.tensor_type.HasField("shape")):
            return stated.type
        if not isinstance(value, list):
            return _tensor_type(value.dtype, value.shape)
        if not value:
            return None
        return helper.make_sequence_type_proto(_tensor_type(value[0].dtype, [None] * value[0].ndim))


def _tensor_type(dtype: np.dtype[np.generic], shape: Sequence[int | None]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def _made(nodes: Sequence[onnx.NodeProto]) -> dict[str, None]:
    return dict.fromkeys(name for node in nodes for name in node.output if name)


def _read(node: onnx.NodeProto) -> Iterator[str]:
    """What it and its subgraphs read. In an exported model no name stands for two values."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read(inner)
