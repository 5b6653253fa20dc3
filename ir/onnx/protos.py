"""Turns a graph into ONNX's Protocol Buffers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import IO, Any, TypeAlias

import attrs
import numpy as np
import onnx
from onnx import helper, numpy_helper

from twinvm.base.diagnostics import printable
from twinvm.ir import dims
from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import Constant
from twinvm.ir.onnx.graph import Edge, Graph, Node
from twinvm.ir.onnx.writer import identity
from twinvm.ir.symbol_names import MadeName
from twinvm.ir.types import AdtType, TensorType, Type

OPSET = 21
"""The first with today's `GroupNormalization`, and old enough for the usual engines."""
_IR_VERSION = 10
_PAGE = 4096

Outside: TypeAlias = tuple[str, IO[bytes]]
"""A file for the large constants, and its name as seen from the model's folder."""


def model_proto(
    graph: Graph, name: str, outputs: Sequence[tuple[str, Type]], outside: Outside | None
) -> onnx.ModelProto:
    """`graph`, whose inputs have names, with outputs of these names and types."""
    model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="twinvm")
    model.opset_import.add(domain="", version=OPSET)
    taken = {each.name for each in graph.inputs} | {name for name, _ in outputs}
    _Encoder(model.graph, outside, taken).graph(graph, model.graph, name, outputs)
    return model


@attrs.define
class _Encoder:
    """Messages are filled where they stand, because one over 2 GB cannot be copied."""

    main: onnx.GraphProto
    outside: Outside | None
    taken: set[str]
    names: dict[Hashable, str] = attrs.field(factory=dict)
    count: int = 0

    def graph(
        self, graph: Graph, proto: onnx.GraphProto, name: str, outputs: Sequence[tuple[str, Type]]
    ) -> None:
        proto.name = name
        for var in graph.inputs:
            self.names[var] = var.name or self._fresh("carried")
            proto.input.add(name=self.names[var], type=_type_proto(var.type))
        made = {var for node in graph.nodes for var in node.outputs}
        copies = []
        for edge, (output, type_) in zip(graph.outputs, outputs, strict=True):
            proto.output.add(name=output, type=_type_proto(type_))
            if edge in made and edge not in self.names:
                self.names[edge] = output
            else:
                copies.append((edge, output))
        for node in graph.nodes:
            self._node(node, proto.node.add())
        for edge, output in copies:
            label = self._fresh("result")
            proto.node.add(
                op_type="Identity", name=label, input=[self._name(edge)], output=[output]
            )

    def _node(self, node: Node, proto: onnx.NodeProto) -> None:
        proto.op_type = node.op_type
        proto.name = self._fresh(printable(f"{node.origin} at {node.span} "), "#")
        proto.input.extend("" if edge is None else self._name(edge) for edge in node.inputs)
        while proto.input and not proto.input[-1]:
            proto.input.pop()
        for var in node.outputs:
            if var not in self.names:
                self.names[var] = self._fresh(node.op_type)
            proto.output.append(self.names[var])
        for key, value in node.attributes.items():
            if isinstance(value, Graph):
                inner = proto.attribute.add(name=key, type=onnx.AttributeProto.GRAPH).g
                outputs = [(self._fresh(key), edge.type) for edge in value.outputs]
                self.graph(value, inner, self._fresh(key), outputs)
            elif value is not None:
                proto.attribute.append(helper.make_attribute(key, _attribute(value)))

    def _name(self, edge: Edge) -> str:
        key = identity(edge)
        if key not in self.names:
            assert isinstance(edge, Constant), edge
            name = self.names[key] = self._fresh("constant")
            code = helper.np_dtype_to_tensor_dtype(edge.value.dtype)
            tensor = self.main.initializer.add(name=name, data_type=code, dims=edge.value.shape)
            self._store(tensor, edge.value)
        return self.names[key]

    def _store(self, tensor: onnx.TensorProto, value: Array) -> None:
        if self.outside is None or value.nbytes < _PAGE:
            tensor.raw_data = value.tobytes()
            return
        name, file = self.outside
        file.write(bytes(-file.tell() % _PAGE))  # So that an engine can map it.
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, entry in ("location", name), ("offset", file.tell()), ("length", value.nbytes):
            tensor.external_data.add(key=key, value=str(entry))
        file.write(value.reshape(-1).view(np.uint8).data)

    def _fresh(self, stem: str, mark: str = "_") -> str:
        self.count += 1
        name = f"{stem}{mark}{self.count}"
        return self._fresh(stem, mark) if name in self.taken else name


def _attribute(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return helper.np_dtype_to_tensor_dtype(value)
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    return int(value) if isinstance(value, bool) else value


def _type_proto(type_: Type) -> onnx.TypeProto:
    if isinstance(type_, AdtType):
        return helper.make_sequence_type_proto(_type_proto(type_.args[0]))
    assert isinstance(type_, TensorType)
    code = helper.np_dtype_to_tensor_dtype(np.dtype(type_.dtype))
    return helper.make_tensor_type_proto(code, list(map(_dimension, type_.shape)))


def _dimension(size: dims.Dim) -> int | str | None:
    """ONNX has no arithmetic on sizes, so only a size that the user named keeps its name."""
    if isinstance(size, int):
        return size
    name = dims.symbol_name(size)
    return None if isinstance(name, MadeName) else name
