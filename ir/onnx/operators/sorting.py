"""Sorting and searching. `TopK` is stable, and leaves the place of NaN open."""

from typing import Any

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT, DType
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import filled, fit_in_order, from_order, is_empty, node, nodes
from twinvm.ir.ops.checks import measure
from twinvm.ir.ops.expansion import Traced
from twinvm.ir.ops.library.reductions import sum_over, widened
from twinvm.ir.ops.shapes import as_int64, inserted, is_positive, replaced, scalar, vector
from twinvm.ir.ops.tensor import Tensor, maximum
from twinvm.ir.primitives import indexing
from twinvm.ir.types import TensorType


def _top(x: Tensor, count: Dim, axis: int, ascending: bool) -> tuple[Tensor, Tensor]:
    shape = replaced(x.shape, axis % x.rank, count)
    if is_empty(x):
        return filled(0, x.dtype, shape), filled(0, "int64", shape)
    keys = fit_in_order("TopK", x)
    types = TensorType(shape, keys.dtype), TensorType(shape, "int64")
    values, order = nodes("TopK", (keys, vector([count])), types, axis=axis, largest=not ascending)
    return from_order(values, x.dtype), order


@exports(indexing.argsort)
def order_of_keys(keys: Tensor) -> Tensor:
    return _top(keys, keys.shape[-1], -1, True)[1]


@exports("sort")
def sort(x: Tensor, *, axis: int, is_ascend: bool, **_: object) -> Tensor:
    return _top(x, x.shape[axis], axis, is_ascend)[0]


@exports("argsort")
def argsort(x: Tensor, *, axis: int, is_ascend: bool, dtype: DType | None) -> Tensor:
    return _top(x, x.shape[axis], axis, is_ascend)[1].cast(dtype or "int32")


@exports("topk")
def topk(
    x: Tensor, *, k: Dim, axis: int, ret_type: str, is_ascend: bool, dtype: DType | None
) -> Tensor | tuple[Tensor, ...]:
    count = dims.maximum(k, x.shape[axis] * is_positive(1 - k))
    values, order = _top(x, count, axis, is_ascend)
    order = order.cast(dtype or "int32")
    return (values, order) if ret_type == "both" else values if ret_type == "values" else order


@exports("dyn.topk")
def dynamic_topk(x: Tensor, count: Tensor, *, k: object, **attributes: Any) -> Traced:
    size = measure(maximum(as_int64(scalar(count, "`count`"), "`count`"), 0))
    return topk(x, k=size, **attributes)


@exports("searchsorted")
def searchsorted(sequence: Tensor, values: Tensor, *, right: bool, dtype: DType) -> Tensor | None:
    if values.dtype not in FLOAT:
        return None
    wanted = widened(values).reshape((*values.shape, 1))
    if sequence.rank > 1:
        sequence = sequence.reshape(inserted(sequence.shape, sequence.rank - 1, 1))
    known = widened(sequence)
    # NaN sorts last.
    if right:
        is_before = (known <= wanted) | wanted.not_equal(wanted)
    else:
        is_before = ~(known >= wanted) & known.equal(known)
    return sum_over(is_before.cast("int64"), [values.rank]).cast(dtype)


@exports("argwhere")
def argwhere(x: Tensor, *, dtype: DType) -> Tensor | None:
    if not x.rank:
        return None
    found = node("NonZero", x.cast("bool"), shape=(x.rank, dims.ANY), dtype="int64")
    return found.transpose((1, 0)).cast(dtype)


@exports("unique")
def unique(x: Tensor, *, sorted: bool, return_counts: bool, dtype: DType) -> tuple[Tensor, ...]:
    keys = fit_in_order("Unique", widened(x).reshape((x.size,)))
    found, each = TensorType((dims.ANY,), "int64"), TensorType(keys.shape, "int64")
    types = TensorType((dims.ANY,), keys.dtype), found, each, found
    values, firsts, groups, counts = nodes("Unique", [keys], types, sorted=sorted)
    integers = [firsts, groups, vector(values.shape), *[counts] * return_counts]
    return (from_order(values, x.dtype), *(each.cast(dtype) for each in integers))
