"""Looks a model over before it is translated: which nodes are needed, and what defines each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import attrs
import onnx
from onnx.defs import SchemaError

from twinvm.base.discovery import import_all
from twinvm.base.errors import LoadError
from twinvm.importers.onnx import operators
from twinvm.importers.onnx.node import CONVERTERS
from twinvm.importers.onnx.protos import Unsupported
from twinvm.importers.onnx.schemas import DECLARED

import_all(operators)

Opsets: TypeAlias = Mapping[str, int]
Schema: TypeAlias = Any
"""An `onnx.defs.OpSchema`, whose stubs lack most of its members."""

OLDEST_OPSET = 7
NEWEST_OPSET = 29
MOST_NODES = 1_000_000
_AHEAD_OF_ONNX = {
    "LayerNormalization": 17,
    "com.microsoft.DequantizeLinear": 21,
    "com.microsoft.QuantizeLinear": 21,
}
"""What ONNX Runtime's tools write into older models, and the opset in which ONNX caught up."""


def domain_of(proto: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def full_name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if domain else op_type


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in proto.opset_import}


def formal_at(formals: Sequence[Any], index: int) -> Any:
    """What a schema says of an input or output. The last that it lists may be variadic."""
    return formals[min(index, len(formals) - 1)]


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.HasField("g"))


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names = [*(name for inner in graph.node for name in names_read(inner))]
        names += [each.name for each in graph.output]
        yield from (name for name in names if name not in own)


def stated_ranks(body: onnx.GraphProto | onnx.FunctionProto) -> dict[str, int]:
    """Those of tensors, and of the tensors in sequences, that the model gives a shape."""
    outputs = body.output if isinstance(body, onnx.GraphProto) else ()
    ranks = {}
    for each in (*body.value_info, *outputs):
        for type_ in (each.type, each.type.sequence_type.elem_type):
            if type_.tensor_type.HasField("shape"):
                ranks[each.name] = len(type_.tensor_type.shape.dim)
    return ranks


def needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on: in the model's order, but each after those it reads."""
    makers = {name: k for k, node in enumerate(nodes) for name in node.output if name}
    sources: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (k := pending.pop()) not in sources:
            sources[k] = [makers[name] for name in names_read(nodes[k]) if name in makers]
            pending += sources[k]
    placed: dict[int, None] = {}
    entered, pending = set(), sorted(sources, reverse=True)
    while pending:
        if (k := pending[-1]) in entered:
            placed[pending.pop()] = None  # In a cycle, it then reads a name that is not yet there.
        else:
            entered.add(k)
            pending += [source for source in sources[k] if source not in entered]
    return [nodes[k] for k in placed]


@attrs.define
class Definitions:
    """Says what each node means: a function of the model's own, or one of ONNX's operators."""

    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    _surveyed: dict[int, Counter[str] | None] = attrs.field(factory=dict)

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "Definitions":
        return cls({(domain_of(each), each.name, each.overload): each for each in model.functions})

    def find(self, node: onnx.NodeProto, opsets: Opsets) -> onnx.FunctionProto | Schema | None:
        domain = domain_of(node)
        if own := self.functions.get((domain, node.op_type, node.overload)):
            return own
        name, opset = full_name(domain, node.op_type), opsets.get(domain, 0)
        if name in DECLARED:
            return DECLARED[name]
        if name in _AHEAD_OF_ONNX:
            name, domain, opset = node.op_type, "", max(opset, _AHEAD_OF_ONNX[name])
        schema = _schema(node.op_type, opset, domain)
        if schema is None:
            return None
        if not domain:
            oldest = _schema(node.op_type, OLDEST_OPSET, domain)
            if not (oldest or schema).since_version <= schema.since_version <= NEWEST_OPSET:
                return None
        if name in CONVERTERS.by_name:
            return schema
        return schema if schema.has_function or schema.has_context_dependent_function else None

    def unsupported(self, nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> list[str]:
        """An operator's name for each use of one that cannot be translated."""
        uses = self._uses(nodes, opsets)
        if uses.total() > MOST_NODES:
            raise Unsupported(f"has more than {MOST_NODES:,} nodes once its functions are inlined")
        del uses[""]
        return list(uses.elements())

    def _uses(self, nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> Counter[str]:
        """Counts the nodes, with every supported one under the empty name."""
        uses: Counter[str] = Counter()
        for node in nodes:
            definition = self.find(node, opsets)
            uses["" if definition else self._describe(node, opsets)] += 1
            if isinstance(definition, onnx.FunctionProto):
                uses += self._function_uses(definition, opsets)
            for graph in subgraphs(node):
                uses += self._uses(graph.node, opsets)
        return uses

    def _function_uses(self, function: onnx.FunctionProto, opsets: Opsets) -> Counter[str]:
        if id(function) not in self._surveyed:
            self._surveyed[id(function)] = None
            inner = {**opsets, **opsets_of(function)}
            self._surveyed[id(function)] = self._uses(function.node, inner)
        if (uses := self._surveyed[id(function)]) is None:
            raise Unsupported(f"has a function {function.name!r} that calls itself")
        return uses

    def _describe(self, node: onnx.NodeProto, opsets: Opsets) -> str:
        if (domain := domain_of(node)) == "com.microsoft.nchwc":
            message = "the model was optimised for the vector width of one CPU, in the NCHWc layout"
            advice = "load the original, or save it at ONNX Runtime's level `ORT_ENABLE_EXTENDED`"
            raise LoadError(message, help=advice)
        if (name := full_name(domain, node.op_type)) in CONVERTERS.by_name:
            return f"{name} of opset {opsets.get(domain, 'none')}"
        return name if isinstance(name, str) and name.isprintable() else repr(name)


@lru_cache(maxsize=1024)
def _schema(op_type: str, opset: int, domain: str) -> Schema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (SchemaError, TypeError):
        return None
