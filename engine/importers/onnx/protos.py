"""Reads ONNX's files, tensors and types."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from twinvm.base.errors import LoadError
from twinvm.base.files import note_input, reporting
from twinvm.base.shelf import Shelf
from twinvm.importers.onnx.small_integers import SMALL_INTEGERS
from twinvm.importers.onnx.wire import without_large_data
from twinvm.importers.sources import Origin
from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.symbol_names import is_spellable
from twinvm.ir.types import LIST, OPTION, AdtType, Hole, TensorType, Type, erased

_CODES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in dtypes.ALL
} | {code: each.dtype for code, each in SMALL_INTEGERS.items()}
# What exporters write for a size that they do not know. Two of these need not be equal.
_PLACEHOLDERS = ("", "None", "-1", "*")
_TAKEN = "twinvm.taken"


class Unsupported(Exception):
    """What part of a model needs and cannot have. Whoever knows which part makes it an error."""


@attrs.frozen
class Store:
    """Where a model's tensors are, if not in its messages: beside its file, or taken out of it."""

    path: Path | None = None
    shelf: Shelf = attrs.field(factory=Shelf)
    taken: list[Array] = attrs.field(factory=list)

    def lightened(self, origin: Origin) -> bytes:
        """The serialised model, whose large tensors now refer to this store."""

        def take(offset: int, size: int) -> onnx.TensorProto:
            entry = onnx.StringStringEntryProto(key=_TAKEN, value=str(len(self.taken)))
            self.taken.append(self.shelf.read(file, offset, size))
            return onnx.TensorProto(external_data=[entry])

        with origin.opened() as file:
            return without_large_data(file, take)


def read_model(origin: Origin, store: Store | None = None) -> onnx.ModelProto:
    """Without a `store`, the model is whole, as other engines need it."""
    model: onnx.ModelProto = origin.content
    try:
        if not origin.is_object:
            model = onnx.load_model_from_string(store.lightened(origin) if store else origin.read())
    except DecodeError:
        message = f"{origin.name} is not an ONNX model, or is cut short or damaged"
        advice = "fetch it again; a clone made without Git LFS has only a pointer to the model"
        raise LoadError(message, help=advice) from None
    if not model.HasField("graph") or not model.opset_import:
        raise LoadError(f"{origin.name} is not a whole ONNX model: it lacks a graph or an opset")
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    for location in {entry.value for entry in entries if entry.key == "location"}:
        if origin.path:  # Even if the outputs chosen do not need it.
            note_input(origin.path.parent / str(location))
    return model


def dtype_for(code: int) -> DType:
    if code not in _CODES:
        names: dict[int, str] = {number: name for name, number in onnx.TensorProto.DataType.items()}
        raise Unsupported(f"has the unsupported element type {names.get(code, code)}")
    return _CODES[code]


def code_for(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto, store: Store) -> Array:
    """The read-only values of a tensor."""
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"the shape {list(tensor.dims)} is negative")
    if isinstance(tensor, onnx.SparseTensorProto):
        values, at = array_of(tensor.values, store), array_of(tensor.indices, store)
        array = np.zeros(tensor.dims, values.dtype)
        array.flat[at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), array.shape)] = values
    elif small := SMALL_INTEGERS.get(tensor.data_type):
        array = small.values(stored_in(tensor, store), tensor.dims)
    elif dtype_for(tensor.data_type) and tensor.data_location == onnx.TensorProto.EXTERNAL:
        array = _external(tensor, store)
    elif taken := [store.taken[int(x.value)] for x in tensor.external_data if x.key == _TAKEN]:
        array = taken[-1].view(_stored_dtype(tensor)).reshape(tensor.dims)
    else:
        array = numpy_helper.to_array(tensor)
    array.flags.writeable = False
    return array


def stored_in(tensor: onnx.TensorProto, store: Store) -> Array:
    """`array_of`, but for integers of fewer than 8 bits the bytes that they are packed into."""
    small = SMALL_INTEGERS.get(tensor.data_type)
    if small and min(tensor.dims, default=0) >= 0:
        as_bytes = onnx.TensorProto()
        as_bytes.CopyFrom(tensor)
        as_bytes.data_type, as_bytes.dims[:] = as_bytes.UINT8, [small.bytes_for(tensor.dims)]
        tensor = as_bytes
    return array_of(tensor, store)


def _stored_dtype(tensor: onnx.TensorProto) -> np.dtype[Any]:
    return np.dtype(dtype_for(tensor.data_type)).newbyteorder("<")


def _external(tensor: onnx.TensorProto, store: Store) -> Array:
    entries = {each.key: each.value for each in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset") or 0)
    if (model := store.path) is None:
        raise Unsupported(f"keeps its data in {location!r}, which was not loaded with the model")
    file = Path(os.path.realpath(model.parent / location))
    # In a download cache, the model and its data are both links into one other folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    if Path(location).is_absolute() or not any(map(file.is_relative_to, folders)):
        raise Unsupported(f"keeps its data in {location!r}, which is outside the model's folder")
    dtype, count = _stored_dtype(tensor), math.prod(tensor.dims)
    with reporting("read the model's data in", model.parent / location):
        size = count * dtype.itemsize
        if (
            not 0 <= offset <= file.stat().st_size - size
            or int(entries.get("length", size)) != size
        ):
            raise Unsupported(f"needs {size} bytes at {offset} in {location!r}, which lacks them")
        with file.open("rb") as data:
            return store.shelf.read(data, offset, size).view(dtype).reshape(tensor.dims)


def type_of(
    declared: onnx.TypeProto, unnamed: Callable[[], Dim], shape: Sequence[Dim | None] | None = None
) -> Type:
    """A value's type, with a `Hole` for a tensor of no stated rank. `shape` replaces its own."""
    match declared.WhichOneof("value"):
        case "tensor_type":
            tensor = declared.tensor_type
            dtype = dtype_for(tensor.elem_type)
            if shape is not None:
                return TensorType(tuple(unnamed() if n is None else n for n in shape), dtype)
            if not tensor.HasField("shape"):
                return Hole()
            return TensorType(tuple(_size(each, unnamed) for each in tensor.shape.dim), dtype)
        # Inside sequences and optionals every size is `?`, so that two of one rank have one type.
        case "sequence_type":
            item = type_of(declared.sequence_type.elem_type, unnamed, shape)
            return AdtType(LIST, (erased(item),))
        case "optional_type":
            item = type_of(declared.optional_type.elem_type, unnamed, shape)
            return AdtType(OPTION, (erased(item),))
        case kind:
            raise Unsupported(f"has the unsupported type {kind}" if kind else "has no type")


def _size(declared: onnx.TensorShapeProto.Dimension, unnamed: Callable[[], Dim]) -> Dim:
    if declared.HasField("dim_value") and declared.dim_value >= 0:
        return declared.dim_value
    name = declared.dim_param
    return unnamed() if name in _PLACEHOLDERS or not is_spellable(name) else dims.symbol(name)


def proto_of(type_: Type | None) -> onnx.TypeProto:
    """What ONNX is told of an operand's type, to choose an operator's definition by."""
    match type_:
        case TensorType(shape, dtype):
            sizes = [size if isinstance(size, int) else str(size) for size in shape]
            return onnx.helper.make_tensor_type_proto(code_for(dtype), sizes)
        case AdtType(name, (item,)) if name != OPTION:
            return onnx.helper.make_sequence_type_proto(proto_of(item))
        case AdtType(_, (item,)):
            return onnx.helper.make_optional_type_proto(proto_of(item))
    return onnx.TypeProto()
