"""Reading and writing elements by index.

Indices may have any integer dtype. Unless an operator says otherwise, a negative one counts from
the end, and one out of range is a `BoundsError`. Writes to one place apply in row-major order.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from twinvm.base.errors import BoundsError
from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import INTEGER, SIGNED, highest
from twinvm.ir.ops.checks import (
    check,
    normal_axis,
    refuse,
    require,
    require_at_most,
    require_dtype,
    require_rank,
)
from twinvm.ir.ops.library.reductions import average, fold_over
from twinvm.ir.ops.library.reshaping import along
from twinvm.ir.ops.library.slicing import stack
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import (
    as_int64,
    conformed,
    measured_sizes,
    positions,
    replaced,
    require_sizes,
    row,
    scalar,
    stretched,
)
from twinvm.ir.ops.tensor import (
    Tensor,
    broadcast_shape,
    constant,
    emit,
    maximum,
    minimum,
    same_dtype,
    select,
)
from twinvm.ir.primitives import indexing

Reduction: TypeAlias = Literal["update", "add", "mul", "mean", "min", "max"]

_COMBINES = {
    "update": "replace",
    "add": "add",
    "mul": "multiply",
    "min": "minimum",
    "max": "maximum",
}


def check_range(values: Tensor, low: Dim, high: Dim, noun: str, size: Dim) -> None:
    """Fail unless all the int64 `values` lie from `low` to `high`, inclusive."""
    least = fold_over(values, range(values.rank), "minimum")
    most = fold_over(values, range(values.rank), "maximum")
    culprit = select(most > high, most, least)
    message = (f"{noun} ", culprit, " is out of range for size ", size)
    check((least >= low) & (most <= high), BoundsError, *message)


def checked(indices: Tensor, size: Dim) -> Tensor:
    """`indices` into an axis of `size`, as int64 counted from the front."""
    wide = as_int64(indices, "indices")
    check_range(wide, -size, size - 1, "index", size)
    return select(wide < 0, wide + size, wide) if indices.dtype in SIGNED else wide


def _rows(x: Tensor, coordinates: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """`x` with the leading axes that `coordinates` index merged, and the indices into that."""
    count, index = len(coordinates), coordinates[0]
    for size, coordinate in zip(x.shape[1:], coordinates[1:], strict=False):
        index = index * size + coordinate
    return x.reshape((dims.product(x.shape[:count]), *x.shape[count:])), index


def pick(x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
    """`x[coordinates]`, for int64 coordinates of one shape that are known to be in range."""
    return emit(indexing.take, *_rows(x, coordinates), axis=0)


def place(
    x: Tensor, coordinates: Sequence[Tensor], updates: Tensor, reduction: Reduction = "update"
) -> Tensor:
    """`x` with `updates` combined into what `pick` would read."""
    rows, index = _rows(x, coordinates)
    index, updates = index.reshape((index.size,)), updates.reshape((index.size, *rows.shape[1:]))

    def combined(old: Tensor, new: Tensor, combine: str = "add") -> Tensor:
        return emit(indexing.scatter, old, index, new, combine=combine)

    if reduction != "mean":
        return combined(rows, updates, _COMBINES[reduction]).reshape(x.shape)
    one = constant(1, "int64")
    counts = combined(one.stretch(rows.shape), one.stretch(updates.shape))
    return average(combined, counts, rows, updates).reshape(x.shape)


def along_axis(indices: Tensor, axis: int) -> list[Tensor]:
    """Coordinates that are `indices` on `axis`, and each element's own position on the others."""
    return [indices if k == axis else positions(indices.shape, k) for k in range(indices.rank)]


@operator("take")
def take(
    x: Tensor,
    indices: Tensor,
    *,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: Literal["clip", "wrap", "fast"] = "clip",
) -> Tensor:
    """The slices along `axis` that `indices` picks. With no axis, `x` is flattened first.

    "clip" clamps indices, so that -1 means 0; "wrap" takes them modulo the size; "fast" checks
    them like the other operators here. The first `batch_dims` axes of `x` and `indices` pair up.
    """
    x, axis = along(x, axis)
    require_dtype(indices, INTEGER, "indices")
    batch = batch_dims + indices.rank * (batch_dims < 0)
    if not 0 <= batch <= min(axis, indices.rank):
        refuse(f"cannot pair up {batch_dims} batch axes before axis {axis}")
    indices = conformed(indices, (*x.shape[:batch], *indices.shape[batch:]), "`indices`")
    size = x.shape[axis]
    if mode == "fast":
        indices = checked(indices, size)
    else:
        require([dims.maximum(1 - size, 0), indices.size], "cannot take from an empty axis")
        indices = _wrapped(indices, size) if mode == "wrap" else _clipped(indices, size)
    if not batch:
        return emit(indexing.take, x, indices, axis=axis)
    shape = (*x.shape[:axis], *indices.shape[batch:])
    spread = indices.remap(shape, lambda *position: (*position[:batch], *position[axis:]))
    return pick(x, [*(positions(shape, k) for k in range(axis)), spread])


def _clipped(indices: Tensor, size: Dim) -> Tensor:
    return minimum(maximum(as_int64(indices, "indices"), 0), size - 1)


def _wrapped(indices: Tensor, size: Dim) -> Tensor:
    if indices.dtype not in SIGNED:
        return (indices.cast("uint64") % size).cast("int64")
    rest = indices.cast("int64") % size
    return select(rest < 0, rest + size, rest)


def _require_within(x: Tensor, indices: Tensor, axis: int) -> None:
    require_rank(indices, x.rank, "`indices`")
    for own, size in zip(replaced(indices.shape, axis), replaced(x.shape, axis), strict=True):
        require_at_most(own, size, "needs indices no larger than the data, except along `axis`")


@operator("gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """For each index, the element of `x` at the same position but for that index along `axis`."""
    axis = normal_axis(axis, x.rank)
    _require_within(x, indices, axis)
    return pick(x, along_axis(checked(indices, x.shape[axis]), axis))


def _coordinate_count(indices: Tensor, available: int, stated: int | None = None) -> int:
    count = stated if stated is not None else indices.shape[0] if indices.rank else None
    if not isinstance(count, int) or not 1 <= count <= available:
        refuse(
            f"needs a static number of coordinates, 1 to {available}, on its indices' first axis"
        )
    return count


def _coordinates(indices: Tensor, sizes: Shape) -> list[Tensor]:
    return [checked(row(indices, k), size) for k, size in enumerate(sizes)]


@operator("gather_nd")
def gather_nd(
    x: Tensor, indices: Tensor, *, batch_dims: int = 0, index_rank: int | None = None
) -> Tensor:
    """`x[indices[0], indices[1], ...]`: coordinates lie along the first axis of `indices`.

    The `batch_dims` axes of `indices` after that pair up with the first of `x`. `index_rank` gives
    the number of coordinates where it is not static.
    """
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        refuse(f"needs data and indices of a rank above `batch_dims`, which is {batch_dims}")
    count = _coordinate_count(indices, x.rank - batch_dims, index_rank)
    shape = (*x.shape[:batch_dims], *indices.shape[batch_dims + 1 :])
    indices = conformed(indices, (count, *shape), "`indices`")
    batch = [positions(shape, k) for k in range(batch_dims)]
    return pick(x, batch + _coordinates(indices, x.shape[batch_dims : batch_dims + count]))


@operator("adv_index")
def adv_index(operands: tuple[Tensor, ...]) -> Tensor:
    """`x[i, j, ...]` as in NumPy, given `(x, i, j, ...)`. The indices broadcast together."""
    x, *indices = operands
    if not 1 <= len(indices) <= x.rank:
        refuse(f"cannot index a tensor of rank {x.rank} on {len(indices)} axes")
    shape = broadcast_shape(*(each.shape for each in indices))
    spread = [each.stretch(shape) for each in indices]
    return pick(x, list(map(checked, spread, x.shape)))


def _updates(x: Tensor, updates: Tensor, shape: Shape, reduction: Reduction) -> Tensor:
    same_dtype(x, updates)
    if x.dtype == "bool" and reduction in ("add", "mul", "mean"):
        refuse(f'cannot "{reduction}" bool values', 'use "max" for or, and "min" for and')
    return conformed(updates, shape, "`updates`")


@operator("scatter_elements", widens=True)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "update"
) -> Tensor:
    """`x` with `updates` written to, or combined into, what `gather` would read.

    "mean" averages an element's old value and all its updates.
    """
    axis = normal_axis(axis, x.rank)
    _require_within(x, indices, axis)
    updates = _updates(x, updates, indices.shape, reduction)
    return place(x, along_axis(checked(indices, x.shape[axis]), axis), updates, reduction)


@operator("scatter_nd", widens=True)
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, mode: Reduction = "update"
) -> Tensor:
    """`x` with `updates` written to, or combined into, what `gather_nd` would read."""
    count = _coordinate_count(indices, x.rank)
    updates = _updates(x, updates, (*indices.shape[1:], *x.shape[count:]), mode)
    return place(x, _coordinates(indices, x.shape[:count]), updates, mode)


@operator("sparse_to_dense", INTEGER)
def sparse_to_dense(
    indices: Tensor, values: Tensor, default_value: Tensor, *, output_shape: tuple[Dim, ...]
) -> Tensor:
    """`values` at the coordinates in the rows of `indices`, and `default_value` elsewhere.

    For a vector, `indices` may be a vector or a scalar.
    """
    if indices.rank > 2 or not output_shape:
        refuse("needs indices of rank 0 to 2, and a result of rank 1 or more")
    same_dtype(values, default_value)
    require_sizes(output_shape)
    table = indices if indices.rank == 2 else indices.reshape((indices.size, 1))
    table = conformed(table, (table.shape[0], len(output_shape)), "`indices`")
    values = stretched(values, table.shape[:1])
    dense = scalar(default_value, "`default_value`").stretch(output_shape)
    return place(dense, _coordinates(table.transpose((1, 0)), output_shape), values)


@operator("reverse_sequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, seq_axis: int = 1, batch_axis: int = 0
) -> Tensor:
    """Reverse the first `lengths[b]` steps of each sequence `b`, and leave the rest as they are.

    A length below 0, or above the size of `seq_axis`, is a `BoundsError`.
    """
    time, batch = normal_axis(seq_axis, x.rank), normal_axis(batch_axis, x.rank)
    if time == batch:
        refuse("needs `seq_axis` and `batch_axis` to differ")
    lengths = as_int64(conformed(lengths, [x.shape[batch]], "`lengths`"), "`lengths`")
    check_range(lengths, 0, x.shape[time], "length", x.shape[time])
    shape = x.shape[: max(time, batch) + 1]
    step, length = positions(shape, time), lengths.remap(shape, lambda *i: [i[batch]])
    return pick(x, along_axis(select(step < length, length - 1 - step, step), time))


def unraveled(flat: Tensor, sizes: Sequence[Dim]) -> list[Tensor]:
    """The coordinates, in a shape of `sizes`, of in-range row-major indices."""
    coordinates = []
    for size in reversed(sizes[1:]):
        coordinates.append(flat % size)
        flat = flat / size
    return [flat, *reversed(coordinates)]


@operator("unravel_index", INTEGER)
def unravel_index(indices: Tensor, shape: Tensor) -> Tensor:
    """The coordinates in `shape` of row-major `indices`, along a new first axis."""
    sizes = measured_sizes(shape, "`shape`")
    if not sizes:
        refuse("needs a shape of rank 1 or more")
    require_sizes(sizes)
    flat = checked(indices, dims.product(sizes))
    coordinates = stack(tuple(unraveled(flat, sizes)))
    if indices.dtype in SIGNED and indices.dtype != "int64":  # -1 may stand for a large index.
        most = fold_over(coordinates, range(coordinates.rank), "maximum")
        message = ("gives ", most, f", which {indices.dtype} cannot hold")
        check(most <= highest(indices.dtype), BoundsError, *message)
    return coordinates.cast(indices.dtype)
