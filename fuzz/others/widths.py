"""An engine that computes a wide dtype in 32 bits has one fault, though every operator shows it."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from twinvm.fuzz.others.parts import Part
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.values.data import Value, tensors

_NEEDS_ALL_ITS_BITS = {"float64": 1 + 2**-40, "int64": 2**40, "uint64": 2**40, "uint32": 2**32 - 1}


def wide_dtypes(part: Part, outputs: Value) -> Iterator[DType]:
    """Those of which the model has values that float32 or int32 cannot stand for."""
    arrays = tensors([*part.inputs.values(), outputs])
    if "Slice" not in part.operators:  # Its huge bounds only say "to the end".
        arrays += map(numpy_helper.to_array, part.model().graph.initializer)
    yield from dict.fromkeys(each.dtype.name for each in arrays if _is_wide(each))


def _is_wide(array: Array) -> bool:
    if array.dtype.name not in _NEEDS_ALL_ITS_BITS:
        return False
    return array.dtype == "float64" or not np.array_equal(array, array.astype("int32"))


def division(dtype: DType, like: Part) -> Part:
    """A model that only an engine with all of the dtype's bits gets right."""
    inputs = {"x": np.array([_NEEDS_ALL_ITS_BITS[dtype]], dtype), "y": np.array([3], dtype)}
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y, z = (helper.make_tensor_value_info(name, code, [1]) for name in "xyz")
    model: onnx.ModelProto = like.model()
    model.graph.CopyFrom(
        helper.make_graph([helper.make_node("Div", "xy", "z")], "div", [x, y], [z])
    )
    return Part(model.SerializeToString(), inputs)
