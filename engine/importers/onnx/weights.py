"""Picks the stored tensors that `weights=` turns into parameters."""

from collections.abc import Iterator, Sequence

import onnx

from twinvm.importers.common import WEIGHT_DTYPES, chosen_weights
from twinvm.importers.onnx import protos
from twinvm.importers.onnx.survey import names_read, subgraphs
from twinvm.importers.options import Weights

_SETTINGS = {"OneHot": (1,), "Pow": (1,), "Range": (0, 1, 2), "Resize": (1, 2), "Upsample": (1,)}
"""The operands that are no weights, though they may be floats: exponents, and those of shapes."""


def weights_of(
    graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], asked: Weights
) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    """Initializers, or the values of `Constant` nodes. "*" takes initializers that `nodes` read."""
    if asked is None:
        return {}
    stored: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {}
    stored.update((each.name, each) for each in graph.initializer)
    stored.update((each.values.name, each) for each in graph.sparse_initializer)
    read = {name for node in nodes for name in names_read(node)} - set(_settings(nodes))
    every = [name for name, each in stored.items() if name in read and _may_be_weight(each)]
    for node in graph.node:
        if node.op_type == "Constant":
            stored.update((node.output[0], each.t) for each in node.attribute if each.HasField("t"))
    return {name: stored[name] for name in chosen_weights(asked, stored, every)}


def _may_be_weight(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> bool:
    code = (tensor if isinstance(tensor, onnx.TensorProto) else tensor.values).data_type
    return bool(tensor.dims) and code in map(protos.code_for, WEIGHT_DTYPES)


def _settings(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        positions = _SETTINGS.get(node.op_type, ())
        yield from (name for k, name in enumerate(node.input) if k in positions)
        for graph in subgraphs(node):
            yield from _settings(graph.node)
