"""A TFLite model as a graph for the judge. Each operator is imported alone, as ONNX's nodes are."""

import struct
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path

import attrs
import tflite

from twinvm.fuzz.bounds.bounded import Bounded, Known
from twinvm.fuzz.bounds.evaluation import BoundedProgram
from twinvm.fuzz.nodewise.graph import Compute, Graph, Node, Role, role_of
from twinvm.importers.common import Selection
from twinvm.importers.sources import Origin
from twinvm.importers.tflite import model
from twinvm.importers.tflite.functions import Entry, module_of
from twinvm.importers.tflite.graphs import Importer
from twinvm.importers.tflite.model import Operator, Tensor, read_model
from twinvm.importers.tflite.state import Budget, without_effects
from twinvm.ir.builder.location import label
from twinvm.tools.against.allowances import continuous, quantizing_at_will, within_a_step

_ROLES: dict[Role, str] = {
    "product": "CONV|FULLY_CONNECTED|LSTM|MATMUL|RNN|SVDF",
    "reduction": "MEAN|NORMALIZATION|POOL|REDUCE|RESIZE|SOFTMAX|SUM",
    "dequantize": "DEQUANTIZE",
}
_NEVER_ROUND = {
    *("DEPTH_TO_SPACE", "EXPAND_DIMS", "GATHER", "GATHER_ND", "MAX_POOL_2D", "MIRROR_PAD", "PACK"),
    *("PAD", "PADV2", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPACE_TO_DEPTH", "SPLIT"),
    *("SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK"),
}
_OUTPUTS_SLOT = 8  # Of a subgraph, in the schema.
_MOST_SIZES = 64


def tflite_graph(model: Path | bytes) -> Graph:
    origin = Origin.of(model)
    content, source = origin.read(), origin.name
    graphs = read_model(content, source)
    with label("", source):
        main = without_effects(graphs[0], graphs, Budget(graphs)).main
    main = main.computing(main.outputs)
    raw = tflite.Model.GetRootAs(content).Subgraphs(0)
    numbers = {each.name: raw.Outputs(k) for k, each in enumerate(graphs[0].outputs)}
    for k, operator in enumerate(graphs[0].operators):
        numbers |= {
            each.name: raw.Operators(k).Outputs(j) for j, each in enumerate(operator.outputs)
        }
    # Each new value of a state is a tensor that the file does not have.
    names = {x: x.name for each in graphs[0].operators for x in each.outputs if not x.is_state}
    names |= {each: each.name for each in main.inputs}
    added = [x for each in main.operators for x in each.outputs if x not in names]
    names |= {each: f"{each.name}#{k}" for k, each in enumerate(added)}
    stored = {x.name: x.data for x in main.outputs if x not in names and x.data is not None}
    outputs = [names.get(each, each.name) for each in main.outputs]
    numbers |= {name: raw.Outputs(k) for k, name in enumerate(outputs)}

    def node(operator: Operator) -> Node:
        operands = [each for each in dict.fromkeys(operator.inputs) if each and each in names]
        inputs, results = (tuple(names[x] for x in each) for each in (operands, operator.outputs))
        compute = _allowing(operator, _Alone(operator, operands, source, graphs))
        return Node(
            results[0], operator.name, inputs, results, compute, role_of(operator.name, _ROLES)
        )

    def returning(wanted: Sequence[str]) -> bytes:
        """Offsets point forward, so a new list can go at the end of the file."""
        field = raw._tab.Pos + raw._tab.Offset(_OUTPUTS_SLOT)
        patched = bytearray(content) + bytes(-len(content) % 4)
        struct.pack_into("<I", patched, field, len(patched) - field)
        listed = struct.pack(f"<I{len(wanted)}i", len(wanted), *(numbers[n] for n in wanted))
        return bytes(patched + listed)

    hidden = {name for tensor, name in names.items() if name not in numbers or not _shows(tensor)}
    return Graph(list(map(node, main.operators)), outputs, stored, content, returning, hidden)


def _allowing(operator: Operator, compute: Compute) -> Compute:
    if not all(map(_shows, operator.outputs)):  # Complex numbers are held as bits.
        return lambda args: [None] * len(operator.outputs)
    if operator.name == "RESIZE_BILINEAR":
        compute = partial(continuous, compute)
    has_integers = any(each and each.is_quantized for each in operator.inputs)
    if has_integers and role_of(operator.name, _ROLES) == "product":
        compute = partial(quantizing_at_will, compute)
    if operator.name in _NEVER_ROUND:
        return compute
    return partial(within_a_step, compute, [each.is_quantized for each in operator.outputs])


def _shows(tensor: Tensor) -> bool:
    return tensor.is_supported and tensor.kind == tensor.dtype


@attrs.frozen
class _Alone:
    operator: Operator
    operands: Sequence[Tensor]
    """Those that the file does not store."""
    source: str
    graphs: Sequence[model.Graph]
    _programs: dict[Hashable, BoundedProgram] = attrs.field(factory=dict)

    def __call__(self, args: Sequence[Known]) -> list[Known]:
        given = {k: x for k, x in zip(self.operands, args, strict=True) if isinstance(x, Bounded)}
        fixed = {tensor: x.certain() for tensor, x in given.items() if _may_be_sizes(x)}
        key = *(x.shape for x in given.values()), *(x.tobytes() for x in fixed.values())
        if key not in self._programs:
            own = {
                tensor: attrs.evolve(
                    tensor, shape=x.shape, signature=x.shape, data=fixed.get(tensor)
                )
                for tensor, x in given.items()
            }
            self._programs[key] = self._imported(own)
        return self._programs[key]([x for tensor, x in given.items() if tensor not in fixed])

    def _imported(self, own: Mapping[Tensor, Tensor]) -> BoundedProgram:
        inputs = tuple(each and own.get(each, each) for each in self.operator.inputs)
        operator = attrs.evolve(self.operator, inputs=inputs)
        parameters = tuple(each for each in own.values() if each.data is None)
        alone = model.Graph(parameters, operator.outputs, (operator,))
        selection = Selection(tuple(each.name for each in operator.outputs), is_tuple=True)
        entry = Entry(alone, {str(k): each for k, each in enumerate(parameters)}, selection)
        with label("", self.source):
            module = module_of(Importer(self.source, Budget(self.graphs)), {"main": entry})
        return BoundedProgram(module, any(each.is_quantized for each in operator.outputs))


def _may_be_sizes(x: Bounded) -> bool:
    return x.type_name in ("int32", "int64") and x.value.size <= _MOST_SIZES and x.is_exact
