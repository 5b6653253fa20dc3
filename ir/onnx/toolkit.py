"""What rules are written with, besides the arithmetic of traced tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.nodes import Constant
from twinvm.ir.onnx.graph import REFUSED
from twinvm.ir.onnx.writer import tensor, writer
from twinvm.ir.ops.expansion import result_type
from twinvm.ir.ops.tensor import Tensor, broadcast_shape, constant
from twinvm.ir.types import TensorType

_WORDS = ("int32", "int64")
_ORDERED = ("int8", "uint8", *_WORDS)
_COMPARED = (*_ORDERED, "uint32", "uint64")
_INTEGERS_TAKEN: dict[str, tuple[DType, ...]] = {
    **dict.fromkeys(("Less", "LessOrEqual", "Greater", "GreaterOrEqual"), dtypes.INTEGER),
    **dict.fromkeys(("ScatterElements", "ScatterND"), dtypes.INTEGER),
    **dict.fromkeys(("Max", "Min", "Clip"), _COMPARED),
    **dict.fromkeys(("ArgMax", "ArgMin", "TopK"), _ORDERED),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), ("bool", *_ORDERED)),
    **dict.fromkeys(("ReduceSum", "ReduceProd", "CumSum", "MatMul"), _WORDS),
    "Neg": dtypes.SIGNED,
    "Pad": ("bool", *_COMPARED),
    "Trilu": ("bool", *_WORDS),
    "Unique": ("int8", "int64"),
    "Where": ("uint8", *_WORDS),
}
"""For nodes that leave some out, the dtypes besides floats that ONNX and ONNX Runtime both take."""


def node(
    op_type: str,
    /,
    *inputs: Tensor | None,
    shape: Sequence[Dim] | None = None,
    dtype: DType | None = None,
    **attributes: Any,
) -> Tensor:
    """A node with one output, by default of the shape and dtype of its first input."""
    first = next(each for each in inputs if each is not None)
    type_ = TensorType(first.shape if shape is None else tuple(shape), dtype or first.dtype)
    return nodes(op_type, inputs, [type_], **attributes)[0]


def nodes(
    op_type: str, inputs: Sequence[Tensor | None], types: Sequence[TensorType], **attributes: Any
) -> tuple[Tensor, ...]:
    """The outputs of a node that has several."""
    computed = [TensorType(each.shape, taken_as(op_type, each.dtype)) for each in types]
    edges = [None if x is None else x.cast(taken_as(op_type, x.dtype)).atom for x in inputs]
    outputs = map(tensor, writer().add(op_type, edges, computed, **attributes))
    return tuple(each.cast(type_.dtype) for each, type_ in zip(outputs, types, strict=True))


def taken_as(op_type: str, dtype: DType) -> DType:
    """Few nodes take bfloat16 or a float8. Those that meet one only move it, which is exact."""
    is_widened = dtype in dtypes.ADDED_TO_NUMPY and op_type not in ("Cast", "Reshape", REFUSED)
    return dtypes.computed_in(dtype) if is_widened else dtype


def pointwise(
    op_type: str, *inputs: Tensor, dtype: DType | None = None, **attributes: Any
) -> Tensor:
    """A node that broadcasts its inputs, which have one dtype."""
    shape = broadcast_shape(*(each.shape for each in inputs))
    result = node(
        op_type, *(fit(op_type, x) for x in inputs), shape=shape, dtype=dtype, **attributes
    )
    return result.cast(dtype or inputs[0].dtype)


def fit(op_type: str, x: Tensor) -> Tensor:
    """`x` in a dtype that the node takes, from which a cast gives it back."""
    taken = _INTEGERS_TAKEN.get(op_type)
    if taken is None or x.dtype in (*taken, *dtypes.FLOAT):
        return x
    return x.cast(next((each for each in taken if np.can_cast(x.dtype, each)), "int64"))


def fit_in_order(op_type: str, x: Tensor) -> Tensor:
    """`fit` for a node that compares, where the upper half of uint64 must not turn negative."""
    return fit(op_type, x ^ (1 << 63) if x.dtype == "uint64" else x)


def from_order(x: Tensor, dtype: DType) -> Tensor:
    """Undo `fit_in_order`."""
    return x.cast(dtype) ^ (1 << 63) if dtype == "uint64" else x.cast(dtype)


def refused(what: str, *inputs: Tensor, dtype: DType | None = None) -> Tensor:
    """A stand-in for the step `what`, which no ONNX node can take."""
    return node(REFUSED, *inputs, dtype=dtype, what=what)


def approximately() -> None:
    """Say that the rest of this rule rounds in other places than the operator does."""
    writer().is_exact = False


def result_shape() -> Shape:
    """That of the operator call being exported."""
    call = writer().call
    assert call is not None
    type_ = result_type(call)
    assert isinstance(type_, TensorType)
    return type_.shape


def literal(x: Tensor) -> Array | None:
    edge = writer().original(x.atom)
    return edge.value if isinstance(edge, Constant) else None


def are_static(*sizes: Dim | None) -> bool:
    return all(isinstance(size, int) for size in sizes)


def is_empty(*tensors: Tensor) -> bool:
    return any(0 in each.shape for each in tensors)


def filled(value: float, dtype: DType, shape: Sequence[Dim]) -> Tensor:
    return constant(value, dtype).stretch(shape)


def moved(x: Tensor, source: int, target: int) -> Tensor:
    """`x` with one axis in another place."""
    order = list(range(x.rank))
    order.insert(target % x.rank, order.pop(source))
    return x.transpose(order)


def flattened(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with `axes` merged into one last axis."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    count = dims.product(x.shape[axis] for axis in axes)
    return x.transpose([*kept, *axes]).reshape([*(x.shape[axis] for axis in kept), count])
