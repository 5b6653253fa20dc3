"""There are no strings, so a classifier whose labels are strings gives their positions instead."""

from collections.abc import Iterable, Sequence

import attrs
import numpy as np
import onnx
from onnx import numpy_helper

from twinvm.base.errors import LoadError
from twinvm.importers.onnx.survey import names_read, needed
from twinvm.ir.module import CLASS_LABELS, Module

_STRING = onnx.TensorProto.STRING
_NUMBERED = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}
_ONLY_MOVE = {
    *("ArrayFeatureExtractor", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice"),
    *("Squeeze", "Transpose", "Unsqueeze", "Where"),
}


def without_strings(
    model: onnx.ModelProto, outputs: Sequence[str]
) -> tuple[onnx.ModelProto, tuple[str, ...]]:
    """The model with a number for each label, and the labels in the order of those numbers."""
    if not any(node.domain == "ai.onnx.ml" for node in model.graph.node):
        return model, ()
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    positions: dict[bytes, int] = {}
    labelled: set[str] = set()

    def numbered(labels: Iterable[bytes]) -> list[int]:
        return [positions.setdefault(label, len(positions)) for label in labels]

    for tensor in copy.graph.initializer:
        if tensor.data_type == _STRING:
            array = np.array(numbered(tensor.string_data), "int64").reshape(tensor.dims)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
            labelled.add(tensor.name)
    for node in needed(copy.graph.node, outputs):
        given = {each.name: each for each in node.attribute}
        if (
            node.op_type in _NUMBERED
            and (stated := given.get("classlabels_strings"))
            and stated.strings
        ):
            name, numbers = _NUMBERED[node.op_type], numbered(stated.strings)
            stated.CopyFrom(onnx.AttributeProto(name=name, type=stated.INTS, ints=numbers))
            labelled.update(node.output[:1])
        elif not labelled.isdisjoint(names_read(node)):
            if node.op_type == "Cast" and "to" in given and given["to"].i == _STRING:
                given["to"].i = onnx.TensorProto.INT64
            elif node.op_type not in _ONLY_MOVE:
                advice = "only a classifier's labels can be strings: train it on numbers instead"
                raise LoadError(f"`{node.op_type}` computes with strings", help=advice)
            labelled.update(node.output)
    return copy, tuple(label.decode(errors="replace") for label in positions)


def with_labels(module: Module, labels: tuple[str, ...]) -> Module:
    if not labels:
        return module
    main = module.functions["main"]
    main = attrs.evolve(main, attributes={**main.attributes, CLASS_LABELS: labels})
    return attrs.evolve(module, functions={**module.functions, "main": main})
