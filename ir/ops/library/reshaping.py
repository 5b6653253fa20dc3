"""Operators that change a tensor's shape and keep its elements, and those that read shapes.

A size in an attribute may be a symbolic dimension, such as `batch * 2`.
"""

from collections.abc import Iterator, Sequence

from twinvm.ir import dims
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.ops.checks import (
    normal_axes,
    normal_axis,
    refuse,
    require,
    require_at_most,
    require_equal,
)
from twinvm.ir.ops.narrowing import as_sizes
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import inserted, replaced, require_sizes, stretched, vector
from twinvm.ir.ops.tensor import Tensor, iota
from twinvm.ir.types import MAX_RANK

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


@operator("reshape")
def reshape(x: Tensor, *, newshape: tuple[Dim, ...], allowzero: bool = False) -> Tensor:
    """The same elements, in row-major order, in a new shape.

    Each entry of `newshape` uses up the next dimension of `x`. An entry of 0 copies that dimension
    (unless `allowzero`) and -1 is inferred; -2 copies all the rest, -3 multiplies the next two, and
    -4 splits the next into the two entries that follow. A symbolic entry is always a size.
    """
    shape: list[Dim] = []
    unused = list(range(x.rank))
    stated: list[Dim] = []
    inferred_at = None
    codes, cursor = iter(newshape), 0

    def used(count: int) -> Shape:
        if cursor + count > x.rank:
            refuse(f"runs out of dimensions for newshape={list(newshape)}")
        for axis in range(cursor, cursor + count):
            unused.remove(axis)
        return x.shape[cursor : cursor + count]

    for code in codes:
        count = max(x.rank - cursor, 0) if code == _COPY_REST else 2 if code == _MERGE else 1
        if code == _COPY_REST or (code == _COPY and not allowzero):
            shape += used(count) if count else ()
        elif code == _MERGE:
            shape.append(dims.product(used(2)))
        elif code == _SPLIT:
            shape += _split(used(1)[0], codes)
        elif code == _INFER:
            if inferred_at is not None:
                refuse(f"can infer only one size in newshape={list(newshape)}")
            inferred_at = len(shape)
            shape.append(1)
        else:
            stated.append(_as_size(code))
            shape.append(stated[-1])
        cursor += count
    if stated:
        require_sizes(shape)
    if inferred_at is not None:
        # Copied sizes are left out of the division, so that an empty batch keeps its other sizes.
        rest = dims.product(x.shape[axis] for axis in unused)
        shape[inferred_at] = _quotient(rest, dims.product(stated))
    return reshaped(x, shape)


def _split(size: Dim, codes: Iterator[Dim]) -> Shape:
    parts = [code for _, code in zip(range(2), codes, strict=False)]
    given = [_as_size(part) for part in parts if part != _INFER]
    if len(parts) < 2 or not given:
        refuse("needs two sizes after -4 in `newshape`, of which one may be -1")
    require_sizes(given)
    shape = tuple(_quotient(size, given[0]) if x == _INFER else _as_size(x) for x in parts)
    require([dims.product(shape) - size], "cannot split size ", size, f" into {parts}")
    return shape


def _as_size(entry: Dim) -> Dim:
    """A formula whose value became known is kept as one, if it would read as a code."""
    return dims.total([entry])


def _quotient(whole: Dim, part: Dim) -> Dim:
    require_at_most(1, part, "cannot infer a size beside a size of 0")
    return whole // part


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` in a `shape` that needs to hold as many elements."""
    sizes = [piece for size in shape for piece in (", ", size)][1:]
    require([dims.product(shape) - x.size], "cannot fit ", x.size, " elements to (", *sizes, ")")
    return x.reshape(shape)


@operator("reshape_like")
def reshape_like(
    x: Tensor,
    like: Tensor,
    *,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Tensor:
    """Reshape the axes `lhs_begin:lhs_end` of `x` to the axes `rhs_begin:rhs_end` of `like`."""
    old, new = _span(lhs_begin, lhs_end, x.rank), _span(rhs_begin, rhs_end, like.rank)
    require_equal(dims.product(x.shape[old]), dims.product(like.shape[new]), "numbers of elements")
    return x.reshape((*x.shape[: old.start], *like.shape[new], *x.shape[old.stop :]))


def _span(begin: int, end: int | None, rank: int) -> slice:
    start, stop = (rank if k is None else k + rank * (k < 0) for k in (begin, end))
    if not 0 <= start <= stop <= rank:
        refuse(f"has no axes {begin}:{end} in a tensor of rank {rank}")
    return slice(start, stop)


@operator("nn.batch_flatten")
def batch_flatten(x: Tensor) -> Tensor:
    """Merge every axis after the first."""
    normal_axis(0, x.rank)
    return x.reshape((x.shape[0], dims.product(x.shape[1:])))


@operator("squeeze")
def squeeze(x: Tensor, *, axis: tuple[int, ...] | int | None = None) -> Tensor:
    """Drop the axes named, which must have size 1; by default, all such of a static shape."""
    if axis is None:
        if not all(isinstance(size, int) for size in x.shape):
            refuse("cannot tell which symbolic dimensions are 1", "name them with `axis`")
        axis = tuple(k for k, size in enumerate(x.shape) if size == 1)
    axes = normal_axes((axis,) if isinstance(axis, int) else axis, x.rank)
    for k in axes:
        require([x.shape[k] - 1], f"needs size 1 on axis {k}, found ", x.shape[k])
    return x.reshape([size for k, size in enumerate(x.shape) if k not in axes])


@operator("expand_dims")
def expand_dims(x: Tensor, *, axis: int, num_newaxis: int = 1) -> Tensor:
    """Insert `num_newaxis` axes of size 1 before `axis`; -1 puts them last."""
    if not 0 <= num_newaxis <= MAX_RANK:
        refuse(f"needs `num_newaxis` from 0 to {MAX_RANK}, found {num_newaxis}")
    return x.reshape(inserted(x.shape, normal_axis(axis, x.rank + 1), *[1] * num_newaxis))


@operator("transpose")
def transpose(x: Tensor, *, axes: tuple[int, ...] | None = None) -> Tensor:
    """Axis `k` of the result is axis `axes[k]` of `x`. None, or an empty list, reverses them."""
    order = normal_axes(axes or range(x.rank)[::-1], x.rank)
    if len(order) != x.rank:
        refuse(f"needs all {x.rank} axes in `axes`, found {len(order)}")
    return x.transpose(order)


@operator("broadcast_to")
def broadcast_to(x: Tensor, *, shape: tuple[Dim, ...], dtype: DTypeName | None = None) -> Tensor:
    """Repeat `x` along its missing axes and those of size 1. `dtype` is ignored, as in Relay."""
    require_sizes(shape)
    return stretched(x, shape)


@operator("broadcast_to_like")
def broadcast_to_like(x: Tensor, like: Tensor) -> Tensor:
    """`broadcast_to` the shape of `like`."""
    return stretched(x, like.shape)


@operator("tile")
def tile(x: Tensor, *, reps: tuple[Dim, ...]) -> Tensor:
    """`reps[k]` copies of `x` along each axis. The shorter of shape and `reps` gets leading 1s."""
    require_sizes((*x.shape, *reps))
    x = x.reshape((1,) * (len(reps) - x.rank) + x.shape)
    for axis, count in enumerate(reps, x.rank - len(reps)):
        x = _copies(x, axis, count, whole=True)
    return x


@operator("repeat")
def repeat(x: Tensor, *, repeats: Dim, axis: int | None = None) -> Tensor:
    """Each slice along `axis`, `repeats` times in a row. With no axis, `x` is flattened first."""
    require_sizes((*x.shape, repeats))
    x, axis = along(x, axis)
    return _copies(x, axis, repeats, whole=False)


def along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """`x` and `axis` counted from the front, or with no axis, `x` flattened and 0."""
    return (x.reshape((x.size,)), 0) if axis is None else (x, normal_axis(axis, x.rank))


def _copies(x: Tensor, axis: int, count: Dim, whole: bool) -> Tensor:
    if count == 1:
        return x
    new = axis if whole else axis + 1
    spread = x.remap(inserted(x.shape, new, count), lambda *position: replaced(position, new))
    return spread.reshape(replaced(x.shape, axis, x.shape[axis] * count))


@operator("shape_of")
def shape_of(x: Tensor, *, dtype: DTypeName = "int32") -> Tensor:
    """The dimensions of `x`, as a vector."""
    return as_sizes(vector(x.shape), dtype, x.shape)


@operator("ndarray_size")
def ndarray_size(x: Tensor, *, dtype: DTypeName = "int32") -> Tensor:
    """The number of elements in `x`."""
    return as_sizes(iota((), lambda: x.size), dtype, [x.size])
