"""An ONNX model as a graph for the judge. Each node is imported alone, at the sizes it meets."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path

import attrs
import numpy as np
import onnx
from onnx import numpy_helper

from twinvm.base.errors import LimitError
from twinvm.fuzz.bounds.bounded import Bounded, Known, Undecided
from twinvm.fuzz.bounds.evaluation import BoundedProgram
from twinvm.fuzz.nodewise.graph import Compute, Given, Graph, Node, Role, role_of
from twinvm.importers.onnx import protos
from twinvm.importers.onnx.graphs import NeedsMore, translate
from twinvm.importers.onnx.survey import names_read, needed, subgraphs
from twinvm.importers.options import LoadOptions
from twinvm.ir import dims
from twinvm.ir.types import LIST, AdtType, TensorType, Type
from twinvm.tools.against.allowances import continuous, multiplied_out, with_float32_constants

_ROLES: dict[Role, str] = {
    "product": "Attention|Conv|Einsum|Gemm|GRU|LSTM|MatMul|RNN",
    "reduction": "(?<!Batch)Normalization|LRN|Pool|Reduce|Resize|Softmax",
    "dequantize": "DequantizeLinear",
}
_QUANTIZERS = ("DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "QuantizeLinear")
_LARGEST_FILE = 2**31 - 1


def onnx_graph(source: Path | bytes) -> Graph:
    path = source if isinstance(source, Path) else None
    model = protos.read_model(source) if isinstance(source, Path) else onnx.load_from_string(source)
    content = _self_contained(model, path) if path else source
    assert isinstance(content, bytes)
    graph, stored = model.graph, {}
    for each in (*graph.initializer, *graph.sparse_initializer):
        name = each.name if isinstance(each, onnx.TensorProto) else each.values.name
        stored[name] = protos.array_of(each, path)
    declared = {each.name: each for each in (*graph.value_info, *graph.output)}
    outputs = [each.name for each in graph.output]
    nodes = [_node(each, model) for each in needed(graph.node, outputs)]

    def returning(names: Sequence[str]) -> bytes:
        del graph.output[:]
        graph.output.extend(declared.get(n, onnx.ValueInfoProto(name=n)) for n in names)
        return bytes(model.SerializeToString())

    def feeding(chosen: Sequence[Node], given: Given) -> tuple[bytes, Given]:
        results = [name for node in chosen for name in node.outputs]
        return _fed(onnx.load_from_string(returning(results)), set(results), given)

    return Graph(nodes, outputs, stored, content, returning, feeding=feeding)


def _fed(model: onnx.ModelProto, results: set[str], given: Given) -> tuple[bytes, Given]:
    feeds = {}
    for node in model.graph.node:
        for k, name in enumerate(node.input if results.intersection(node.output) else ()):
            if isinstance(value := given.get(name), np.ndarray):
                node.input[k] = f"{name}#fed"
                feeds[node.input[k]] = value
    for name, value in feeds.items():
        type_ = protos.proto_of(TensorType(value.shape, value.dtype.name))
        model.graph.input.append(onnx.ValueInfoProto(name=name, type=type_))
    return model.SerializeToString(), feeds


def _self_contained(model: onnx.ModelProto, path: Path) -> bytes:
    """An engine is given only bytes, so external data is moved into `model`."""
    external = [x for x in _tensors(model.graph) if x.data_location == onnx.TensorProto.EXTERNAL]
    size = path.stat().st_size
    for tensor in external:
        size += (array := protos.array_of(tensor, path)).nbytes
        if size > _LARGEST_FILE:
            advice = "check a part of it, which `onnx.utils.extract_model` can cut out"
            raise LimitError(f"{path} takes over 2 GiB with its weights", help=advice)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model.SerializeToString() if external else path.read_bytes()


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (each.t for each in node.attribute if each.HasField("t"))
        for inner in subgraphs(node):
            yield from _tensors(inner)


def _node(node: onnx.NodeProto, model: onnx.ModelProto) -> Node:
    inputs = tuple(filter(None, dict.fromkeys(names_read(node))))
    outputs = tuple(filter(None, node.output))
    given, results = (
        [onnx.ValueInfoProto(name=name) for name in names] for names in (inputs, outputs)
    )
    alone = onnx.ModelProto(
        graph=onnx.helper.make_graph([node], model.graph.name, given, results),
        opset_import=model.opset_import,
        functions=model.functions,
    )
    compute: Compute = _Alone(alone, inputs)
    if node.op_type == "DequantizeLinear" and len(inputs) == 3:
        compute = partial(multiplied_out, compute)
    choices = {each.s for each in node.attribute}
    if node.op_type == "HardSwish" or (node.op_type == "Gelu" and b"tanh" in choices):
        compute = partial(with_float32_constants, compute)
    is_resize = node.op_type in ("Resize", "Upsample") and b"tf_crop_and_resize" not in choices
    if is_resize and choices & {b"linear", b"cubic"}:
        compute = partial(continuous, compute)
    role = role_of(node.op_type, _ROLES)
    return Node(node.name or outputs[0], node.op_type, inputs, outputs, compute, role)


@attrs.define
class _Alone:
    """A model of one node. Operands stay parameters, so that the importer computes nothing."""

    model: onnx.ModelProto
    inputs: Sequence[str]
    _fixed: frozenset[str] = frozenset()
    """The operands, such as axes, that it cannot import the node without."""
    _programs: dict[Hashable, BoundedProgram] = attrs.field(factory=dict)

    def __call__(self, args: Sequence[Known]) -> list[Known]:
        given = dict(zip(self.inputs, args, strict=True))
        types = {name: _type_of(each) for name, each in given.items()}
        values = {
            n: x.certain() for n, x in given.items() if n in self._fixed and isinstance(x, Bounded)
        }
        key = *types.values(), *(each.tobytes() for each in values.values())
        if key not in self._programs:
            for declared in self.model.graph.input:
                declared.type.CopyFrom(protos.proto_of(types[declared.name]))
            try:
                module = translate(self.model, None, LoadOptions(float16="strict"), types, values)
            except NeedsMore as error:
                if error.values <= self._fixed:
                    raise
                self._fixed |= error.values
                return self(args)
            self._programs[key] = BoundedProgram(
                module, self.model.graph.node[0].op_type in _QUANTIZERS
            )
        return self._programs[key](args)


def _type_of(value: Known) -> Type:
    if isinstance(value, Bounded):
        return TensorType(value.shape, value.type_name)
    if not value:  # An empty sequence does not say what it would hold.
        raise Undecided
    return AdtType(LIST, (TensorType((dims.ANY,) * len(value[0].shape), value[0].type_name),))
