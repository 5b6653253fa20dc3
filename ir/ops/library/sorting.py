"""Sorting and searching. Sorts are stable, put NaN last in either direction, and treat -0 as 0."""

from typing import Literal, TypeAlias

from twinvm.ir import dims, dtypes
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim
from twinvm.ir.ops.checks import measure, normal_axis, refuse, require_at_most
from twinvm.ir.ops.library.indexing import along_axis, pick, place, unraveled
from twinvm.ir.ops.library.reductions import sum_over, widened
from twinvm.ir.ops.library.scans import cumsum
from twinvm.ir.ops.library.slicing import joined, slice_axis, stack
from twinvm.ir.ops.narrowing import IndexName, as_positions, require_positions
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import conformed, inserted, is_positive, positions, replaced, vector
from twinvm.ir.ops.tensor import Tensor, constant, emit, same_dtype, select
from twinvm.ir.primitives import indexing

Returned: TypeAlias = Literal["both", "values", "indices"]


def _keys(x: Tensor, ascending: bool = True) -> Tensor:
    """Integers that ascend in the order wanted."""
    if x.dtype not in dtypes.FLOAT:
        keys = x.cast("uint8") if x.dtype == "bool" else x
        return keys if ascending else ~keys
    x = widened(x)
    integer = dtypes.FORMATS[x.dtype].signed
    highest = dtypes.highest(integer)
    size = abs(x).bitcast(integer)
    keys = select(x < 0 if ascending else x > 0, -size, size)
    return select(x.not_equal(x), highest, keys)


def _order(x: Tensor, axis: int, ascending: bool) -> Tensor:
    others = replaced(range(x.rank), axis)
    order = emit(indexing.argsort, _keys(x, ascending).transpose((*others, axis)))
    return order.transpose(inserted(range(x.rank - 1), axis, x.rank - 1))


@operator("sort")
def sort(
    x: Tensor, *, axis: int = -1, is_ascend: bool = True, dtype: DTypeName | None = None
) -> Tensor:
    """The elements in order along `axis`. `dtype` is ignored, as in Relay."""
    axis = normal_axis(axis, x.rank)
    return pick(x, along_axis(_order(x, axis, is_ascend), axis))


@operator("argsort")
def argsort(
    x: Tensor, *, axis: int = -1, is_ascend: bool = True, dtype: DTypeName | None = "int32"
) -> Tensor:
    """The positions along `axis` that put the elements in order."""
    axis = normal_axis(axis, x.rank)
    return as_positions(_order(x, axis, is_ascend), dtype or "int32", x.shape[axis] - 1)


@operator("topk")
def topk(
    x: Tensor,
    *,
    k: Dim,
    axis: int = -1,
    ret_type: Returned = "both",
    is_ascend: bool = False,
    dtype: DTypeName | None = "int32",
) -> Tensor | tuple[Tensor, ...]:
    """The first `k` results of `sort`, of `argsort`, or of both. A `k` below 1 takes them all."""
    axis = normal_axis(axis, x.rank)
    size = x.shape[axis]
    require_at_most(k, size, "cannot take ", k, " of ", size, " elements")
    count = dims.maximum(k, size * is_positive(1 - k))
    order = slice_axis(_order(x, axis, is_ascend), axis, 0, count)
    if ret_type == "values":
        return pick(x, along_axis(order, axis))
    indices = as_positions(order, dtype or "int32", size - 1)
    return indices if ret_type == "indices" else (pick(x, along_axis(order, axis)), indices)


@operator("searchsorted")
def searchsorted(
    sequence: Tensor, values: Tensor, *, right: bool = False, dtype: DTypeName = "int32"
) -> Tensor:
    """For each value, how many elements of `sequence` sort before it, or if `right`, not after it.

    A `sequence` above rank 1 holds one sequence for each row of `values`.
    """
    same_dtype(sequence, values)
    last = normal_axis(-1, sequence.rank)
    if last and values.rank != sequence.rank:
        refuse("needs one sequence, or one for each row of values")
    rows = values if last else values.reshape((values.size,))
    rows = conformed(rows, (*sequence.shape[:last], rows.shape[last]), "`values`")
    length, count = sequence.shape[last], rows.shape[last]
    # Sort both together, stably, and count the sequence's elements along the way.
    order = _order(joined((sequence, rows) if right else (rows, sequence), last), last, True)
    passed = cumsum(order < length if right else order >= count, axis=last, dtype="int64")
    unsorted = place(passed, along_axis(order, last), passed)
    found = slice_axis(unsorted, last, length if right else 0, count)
    return as_positions(found.reshape(values.shape), dtype, length)


def true_positions(mask: Tensor) -> Tensor:
    """Where a bool vector is true."""
    count = measure(sum_over(mask.cast("int64"), [0]))
    # Each false element goes to one spare slot at the end.
    slots = select(mask, cumsum(mask, dtype="int64") - 1, count)
    packed = place(constant(0, "int64").stretch((count + 1,)), [slots], positions(mask.shape, 0))
    return slice_axis(packed, 0, 0, count)


@operator("argwhere")
def argwhere(x: Tensor, *, dtype: IndexName = "int32") -> Tensor:
    """The coordinates of the elements other than 0, one row each, in row-major order."""
    require_positions(dims.maximum(0, *x.shape) - 1, dtype)
    flat = true_positions(x.cast("bool").reshape((x.size,)))
    if not x.rank:
        return constant(0, dtype).stretch((*flat.shape, 0))
    return stack(tuple(unraveled(flat, x.shape)), axis=1).cast(dtype)


@operator("unique")
def unique(
    x: Tensor, *, sorted: bool = True, return_counts: bool = False, dtype: IndexName = "int32"
) -> tuple[Tensor, ...]:
    """The distinct elements of `x`, flattened: in order, or else in order of appearance.

    The result holds those elements, where each first appears, which of them each element of `x`
    is, a vector with their number, and if asked, how often each appears. All but the first are
    of `dtype`. Every NaN counts as one element.
    """
    require_positions(x.size, dtype)
    x = x.reshape((x.size,))
    order = _order(x, 0, True)
    keys = pick(_keys(x), [order])
    previous = keys.remap(keys.shape, lambda i: [i - 1], 0)
    is_new = keys.not_equal(previous) | positions(x.shape, 0).equal(0)
    starts = true_positions(is_new)
    firsts = pick(order, [starts])
    counts = starts.remap(starts.shape, lambda i: [i + 1], x.size) - starts
    groups = cumsum(is_new, dtype="int64") - 1
    if not sorted:
        by_appearance = _order(firsts, 0, True)
        firsts, counts = pick(firsts, [by_appearance]), pick(counts, [by_appearance])
        groups = pick(_order(by_appearance, 0, True), [groups])
    integers = [firsts, place(groups, [order], groups), vector(starts.shape)]
    integers += [counts] * return_counts
    return (pick(x, [firsts]), *(each.cast(dtype) for each in integers))
