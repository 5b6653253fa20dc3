"""An ONNX model as a graph for the judge. Each node is imported alone, at the sizes it meets."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import onnx

from twinvm.api import interpret
from twinvm.base.errors import LimitError
from twinvm.fuzz.bounds.bounded import Bounded, Known, Undecided
from twinvm.fuzz.bounds.evaluation import BoundedProgram
from twinvm.fuzz.nodewise.graph import Compute, Given, Graph, Node, Role, role_of
from twinvm.importers.onnx import protos
from twinvm.importers.onnx.graphs import seed_name, translate
from twinvm.importers.onnx.labels import without_strings
from twinvm.importers.onnx.refusals import NeedsMore
from twinvm.importers.onnx.small_integers import SMALL_INTEGERS
from twinvm.importers.onnx.survey import names_read, needed, subgraphs
from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.ir import dims
from twinvm.ir.dtypes import Array
from twinvm.ir.types import LIST, AdtType, TensorType, Type
from twinvm.tools.against.allowances import (
    continuous,
    coupled,
    drawn_within,
    multiplied_out,
    rounding_its_input,
    with_float32_constants,
    within_a_step,
)

_ROLES: dict[Role, str] = {
    "product": "Attention|Conv|Einsum|Gemm|GRU|LSTM|MatMul|RNN",
    "reduction": "(?<!Batch)Normalization|LRN|Pool|Reduce|Resize|Softmax",
    "dequantize": "DequantizeLinear",
}
_QUANTIZERS = "QGemm|QLinear|Quantize"
_RANDOM = "Bernoulli|Multinomial|Random"
_MOST_DEVIATIONS = 10
_ANY_SEED = Bounded(np.array(0, "int64"), np.dtype("int64"), np.array(np.inf))
_LARGEST_FILE = 2**31 - 1


def onnx_graph(source: Path | bytes) -> Graph:
    path = source if isinstance(source, Path) else None
    model = protos.read_model(Origin.of(source))
    content = _self_contained(model, path) if path else source
    assert isinstance(content, bytes)
    graph, stored = model.graph, {}
    outputs = [each.name for each in graph.output]
    ours, labels = without_strings(model, outputs)
    for each in (*ours.graph.initializer, *graph.sparse_initializer):
        name = each.name if isinstance(each, onnx.TensorProto) else each.values.name
        stored[name] = protos.array_of(each, protos.Store(path))
    declared = {each.name: each for each in (*graph.value_info, *graph.output)}
    small = {x.name: x.data_type for x in graph.initializer if x.data_type in SMALL_INTEGERS}
    nodes = [_node(each, ours, small) for each in needed(ours.graph.node, outputs)]
    columns = {x.output[0]: _keys(x) for x in graph.node if x.op_type == "ZipMap"}

    def reading(name: str, found: Any) -> Any:
        if name in columns and isinstance(found, list) and all(isinstance(x, dict) for x in found):
            rows = [[row.get(key, np.nan) for key in columns[name]] for row in found]
            return np.array(rows, "float32").reshape(len(rows), len(columns[name]))
        if labels and isinstance(found, np.ndarray) and found.dtype.kind in "OU":
            positions = {label: k for k, label in enumerate(labels)}
            return np.array([positions.get(x, -1) for x in found.flat], "int64").reshape(
                found.shape
            )
        if isinstance(found, np.ndarray) and re.fullmatch("u?int[24]", found.dtype.name):
            return found.astype(found.dtype.name[:-1] + "8")
        return found

    def returning(names: Sequence[str]) -> bytes:
        del graph.output[:]
        graph.output.extend(declared.get(n, onnx.ValueInfoProto(name=n)) for n in names)
        return bytes(model.SerializeToString())

    def feeding(chosen: Sequence[Node], given: Given) -> tuple[bytes, Given]:
        results = [name for node in chosen for name in node.outputs]
        return _fed(onnx.load_from_string(returning(results)), set(results), given)

    return Graph(nodes, outputs, stored, content, returning, (), feeding, reading, seed_name(graph))


def _keys(zip_map: onnx.NodeProto) -> list[int | str]:
    return [key for x in zip_map.attribute for key in (*x.ints, *map(bytes.decode, x.strings))]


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
        size += (array := protos.stored_in(tensor, protos.Store(path))).nbytes
        if size > _LARGEST_FILE:
            advice = "check a part of it, which `onnx.utils.extract_model` can cut out"
            raise LimitError(f"{path} takes over 2 GiB with its weights", help=advice)
        tensor.raw_data, tensor.data_location = array.tobytes(), tensor.DEFAULT
        del tensor.external_data[:]
    return model.SerializeToString() if external else path.read_bytes()


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (each.t for each in node.attribute if each.HasField("t"))
        for inner in subgraphs(node):
            yield from _tensors(inner)


def _node(node: onnx.NodeProto, model: onnx.ModelProto, small: Mapping[str, int]) -> Node:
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
    compute: Compute = _Alone(alone, inputs, small)
    if node.op_type == "DequantizeLinear" and len(inputs) == 3:
        compute = partial(multiplied_out, compute)
    choices = {each.s for each in node.attribute}
    if node.op_type == "HardSwish" or (node.op_type == "Gelu" and b"tanh" in choices):
        compute = partial(with_float32_constants, compute)
    is_resize = node.op_type in ("Resize", "Upsample") and b"tf_crop_and_resize" not in choices
    if is_resize and choices & {b"linear", b"cubic"}:
        compute = partial(continuous, compute)
    role = "random" if _draws(node, model) else role_of(node.op_type, _ROLES)
    if node.domain == "com.microsoft" and node.op_type.startswith("QLinear"):
        compute, role = partial(within_a_step, compute, [True]), "quantized"
    if any(each.name == "accuracy_level" and each.i > 1 for each in node.attribute):
        compute = partial(rounding_its_input, compute)
    if node.op_type.startswith("Random"):
        compute = partial(drawn_within, compute, *_range_of(node))
    if node.op_type == "SVMClassifier" and any(
        x.name == "prob_a" and x.floats for x in node.attribute
    ):
        voting = _Alone(_without(alone, "prob_a"), inputs, small)
        compute = partial(coupled, voting, partial(_interpreted, alone))
    return Node(node.name or outputs[0], node.op_type, inputs, outputs, compute, role)


def _without(alone: onnx.ModelProto, name: str) -> onnx.ModelProto:
    copy = onnx.load_from_string(alone.SerializeToString())
    attributes = copy.graph.node[0].attribute
    attributes.remove(next(each for each in attributes if each.name == name))
    return copy


def _interpreted(alone: onnx.ModelProto, x: Array) -> Any:
    (declared,) = alone.graph.input
    declared.type.CopyFrom(protos.proto_of(TensorType(x.shape, x.dtype.name)))
    return interpret(translate(alone, None, LoadOptions()))(x)


def _range_of(random: onnx.NodeProto) -> tuple[float, float]:
    """A centre and a radius."""
    given = {"low": 0.0, "high": 1.0, "mean": 0.0, "scale": 1.0}
    given.update((each.name, each.f) for each in random.attribute)
    if "Uniform" in random.op_type:
        return (given["high"] + given["low"]) / 2, abs(given["high"] - given["low"]) / 2
    return given["mean"], _MOST_DEVIATIONS * abs(given["scale"])


def _draws(node: onnx.NodeProto, model: onnx.ModelProto) -> bool:
    if re.match(_RANDOM, node.op_type) or (node.op_type == "Dropout" and any(node.input[2:])):
        return True
    called = (x for x in model.functions if (x.domain, x.name) == (node.domain, node.op_type))
    bodies = [each.node for each in (*subgraphs(node), *called)]
    return any(_draws(inner, model) for body in bodies for inner in body)


@attrs.define
class _Alone:
    """A model of one node. Operands stay parameters, so that the importer computes nothing."""

    model: onnx.ModelProto
    inputs: Sequence[str]
    small: Mapping[str, int]
    """The element types of the initializers that are given with more bits than they have."""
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
                if declared.name in self.small:
                    declared.type.tensor_type.elem_type = self.small[declared.name]
            try:
                module = translate(self.model, None, LoadOptions(float16="strict"), types, values)
            except NeedsMore as error:
                if error.values <= self._fixed:
                    raise
                self._fixed |= error.values
                return self(args)
            saturates = re.search(_QUANTIZERS, self.model.graph.node[0].op_type)
            self._programs[key] = BoundedProgram(module, bool(saturates))
        program = self._programs[key]
        return program([*args, _ANY_SEED][: len(program.module.functions["main"].params)])


def _type_of(value: Known) -> Type:
    if isinstance(value, Bounded):
        return TensorType(value.shape, value.type_name)
    if not value:  # An empty sequence does not say what it would hold.
        raise Undecided
    return AdtType(LIST, (TensorType((dims.ANY,) * len(value[0].shape), value[0].type_name),))
