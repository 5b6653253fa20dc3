"""Picks the stored tensors that `weights=` turns into parameters."""

from collections.abc import Iterator, Sequence

import onnx

from twinvm.importers.common import WEIGHT_DTYPES, chosen_weights
from twinvm.importers.onnx import protos
from twinvm.importers.onnx.survey import names_read, subgraphs
from twinvm.importers.options import Weights

_SIZES_IN_FLOATS = {"OneHot": (1,), "Range": (0, 1, 2), "Resize": (1, 2), "Upsample": (1,)}
"""The operands that decide a shape, though they may be floats."""


def weights_of(
    graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], asked: Weights
) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    """Initializers, or the values of `Constant` nodes. "*" takes initializers that `nodes` read."""
    if asked is None:
        return {}
    stored: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {}
    stored.update((each.name, each) for each in graph.initializer)
    stored.update((each.values.name, each) for each in graph.sparse_initializer)
    read = {name for node in nodes for name in names_read(node)} - set(_sizes(nodes))
    codes = set(map(protos.code_for, WEIGHT_DTYPES))
    every = [name for name, each in stored.items() if name in read and _code(each) in codes]
    for node in graph.node:
        if node.op_type == "Constant":
            stored.update((node.output[0], each.t) for each in node.attribute if each.HasField("t"))
    return {name: stored[name] for name in chosen_weights(asked, stored, every)}


def _code(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> int:
    return (tensor if isinstance(tensor, onnx.TensorProto) else tensor.values).data_type


def _sizes(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        positions = _SIZES_IN_FLOATS.get(node.op_type, ())
        yield from (name for k, name in enumerate(node.input) if k in positions)
        for graph in subgraphs(node):
            yield from _sizes(graph.node)
