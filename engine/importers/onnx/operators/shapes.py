"""Operators that make tensors, read shapes, or move elements by position."""

from collections.abc import Sequence
from itertools import accumulate, compress
from typing import Any

import numpy as np

from twinvm.importers.bindings import tensor_of
from twinvm.importers.formulas import cast, normal_axis, reshaped, widened, with_sizes
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.protos import Unsupported, dtype_for
from twinvm.ir import dims
from twinvm.ir.builder.control import If
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import SIGNED
from twinvm.ir.ops.shapes import replaced


def slice_at(x: Expr, index: Expr, axis: int = 0) -> Expr:
    """What one turn of a loop reads. Along an empty axis there is no turn, but it needs a type."""
    if x.shape[axis] == 0:
        return op.zeros([*x.shape[:axis], *x.shape[axis + 1 :]], x.dtype)
    return op.take(x, index, axis=axis)


@converts("Constant")
def _constant(node: Node) -> Expr:
    if len(node.attributes) != 1:
        found = " and ".join(f"`{name}`" for name in node.attributes) or "none"
        raise ValueError(f"it needs one attribute, found {found}")
    ((name, value),) = node.attributes.items()
    if name.startswith("value_string"):
        raise Unsupported("has the unsupported element type STRING")
    return const(value, {"value_int": "int64", "value_flo": "float32"}.get(name[:9]))


@converts("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Expr) -> Expr:
    value = np.float32(0) if node["value"] is None else node["value"].reshape(())
    return op.full(const(value), shape=node.sizes(shape))


@converts("EyeLike")
def _eye_like(node: Node, x: Expr) -> Expr:
    rows, columns = (op.iota(x.shape, axis, "int64") for axis in (0, 1))
    dtype = dtype_for(node["dtype"]) if node["dtype"] else x.dtype
    return cast(op.equal(columns - rows, node["k"]), dtype)


@converts("Range")
def _range(node: Node, start: Expr, limit: Expr, delta: Expr) -> Expr:
    match [node.known(each) if start.dtype in SIGNED else None for each in (start, limit, delta)]:
        case [[first], [last], [int(step)]] if step and not dims.is_large(last - first):
            distance = last - first if step > 0 else first - last
            length = dims.maximum(dims.ceil_divide(distance, abs(step)), 0)
            counted = op.iota([length], dtype=start.dtype)
            counted = counted if step == 1 else counted * step
            return counted if first == 0 else counted + tensor_of(first, start.dtype)
    return cast(op.arange(*map(widened, (start, limit, delta))), start.dtype)


@converts("Shape")
def _shape(node: Node, x: Expr) -> Expr:
    return tensor_of(x.shape[node["start"] : node["end"]])


@converts("Size")
def _size(node: Node, x: Expr) -> Expr:
    return tensor_of(dims.product(x.shape))


@converts("Reshape")
def _reshape(node: Node, x: Expr, shape: Expr) -> Expr:
    if dims.symbols_of(*shape.shape):
        shape = node.vector(shape)
    known, allowzero = node.bindings.partly_known(shape), bool(node["allowzero"])
    if known is None:
        return op.dyn.reshape(x, shape, allowzero=allowzero)
    sizes = list(known.flat)
    if any(isinstance(size, int) and size < -1 for size in sizes):
        raise ValueError(f"{sizes} is not a shape")
    copies = {} if allowzero else dict(enumerate(x.shape))
    stated = [copies.get(k, 0) if size == 0 else size for k, size in enumerate(sizes)]
    is_sure = [_is_no_code(size, copies.get(k)) for k, size in enumerate(stated)]
    if not all(is_sure) and not _regroups(stated, x):
        sure = [
            size if ok and size != -1 else dims.ANY
            for size, ok in zip(stated, is_sure, strict=True)
        ]
        return with_sizes(op.dyn.reshape(x, shape, allowzero=allowzero), sure)
    if -1 in sizes:  # A size that is copied plays no part in inferring another, so it may be 0.
        sizes = [0 if size == copies.get(k) else size for k, size in enumerate(sizes)]
    return op.reshape(x, sizes, allowzero=allowzero)


def _is_no_code(size: Dim | None, copy: Dim | None) -> bool:
    """Whether a computed size is sure to be neither -1 nor a 0 that stands for another, `copy`."""
    if size is None or isinstance(size, int):
        return size is not None
    return size == copy or dims.provably_at_most(0 if copy is None else 1, size)


def _regroups(sizes: Sequence[Any], x: Expr) -> bool:
    """Whether `sizes` are factors of the size of `x`, so that none is a code unless it is empty."""
    if None in sizes:
        return False
    part, whole = dims.product(size for size in sizes if size != -1), dims.product(x.shape)
    return whole % part == 0 if -1 in sizes else whole == part


def _of_length(vector: Expr, length: Dim) -> Expr:
    """A vector that was cut out of another has a length that only a run can check."""
    if vector.shape != (length,) and not dims.symbols_of(*vector.shape, length):
        raise ValueError(f"it needs a vector of {length}, and is given the shape {vector.shape}")
    return vector if vector.shape == (length,) else with_sizes(vector, [length])


@converts("Flatten")
def _flatten(node: Node, x: Expr) -> Expr:
    axis = node["axis"] if node["axis"] == len(x.shape) else normal_axis(node["axis"], len(x.shape))
    return reshaped(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@converts("Squeeze")
def _squeeze(node: Node, x: Expr, axes: Expr | None = None) -> Expr:
    named = None if node["axes"] == [] else node.axes(axes, "axes", len(x.shape))
    if named is None:
        named = [k for k, n in enumerate(x.shape) if node.is_size(n, 1, f"the size `{n}`")]
    return op.squeeze(x, named)


@converts("Unsqueeze")
def _unsqueeze(node: Node, x: Expr, axes: Expr | None = None) -> Expr:
    listed = node.either(axes, "axes")
    assert listed is not None
    rank = len(x.shape) + node.length(listed)
    named = node.axes(listed, "axes", rank) or []
    for axis in sorted(normal_axis(axis, rank) for axis in named):
        x = op.expand_dims(x, axis)
    return x


@converts("Transpose")
def _transpose(node: Node, x: Expr) -> Expr:
    return op.transpose(x, node["perm"])


@converts("Expand")
def _expand(node: Node, x: Expr, shape: Expr) -> Expr:
    sizes = node.sizes(shape)
    rank = max(len(sizes), len(x.shape))
    own, wanted = ([*[1] * (rank - len(each)), *each] for each in (x.shape, sizes))
    # Where `x` has a fixed size above 1, a size that does not fit it must still be refused.
    whole = [
        b if isinstance(a, int) and isinstance(b, int) and b != 1 else dims.broadcast(a, b)
        for a, b in zip(own, wanted, strict=True)
    ]
    return x if tuple(whole) == x.shape else op.broadcast_to(x, whole)


@converts("Tile")
def _tile(node: Node, x: Expr, repeats: Expr) -> Expr:
    return op.tile(x, node.sizes(_of_length(repeats, len(x.shape))))


@converts("Concat")
def _concat(node: Node, *parts: Expr) -> Expr:
    if len(parts) == 1:
        return parts[0]
    is_firm = [node.bindings.baseless.isdisjoint(dims.symbols_of(*each.shape)) for each in parts]
    if all(is_firm):
        return op.concatenate(parts, node["axis"])
    # What a loop of no turns has stacked fits anything, as on ONNX Runtime.
    axis = normal_axis(node["axis"], len(parts[0].shape))
    shapes = [each.shape for each in compress(parts, is_firm)][:1] or [x.shape for x in parts]
    shape = [dims.maximum(*sizes) for sizes in zip(*shapes, strict=True)]

    def fitted(part: Expr) -> Expr:
        sizes, nothing = replaced(shape, axis, part.shape[axis]), replaced(shape, axis, 0)
        either = If(tensor_of(part.shape[axis]) > 0, part, op.zeros(nothing, part.dtype))
        return with_sizes(either, sizes)

    pairs = zip(parts, is_firm, strict=True)
    return op.concatenate([part if firm else fitted(part) for part, firm in pairs], axis)


def split_into(x: Expr, sizes: Sequence[Dim], axis: int) -> list[Expr]:
    *cuts, total = accumulate(sizes, lambda a, b: a + b)
    if total != x.shape[axis]:
        x = with_sizes(x, replaced(x.shape, axis, total))
    return list(op.split(x, cuts, axis))


@converts("Split")
def _split(node: Node, x: Expr, split: Expr | None = None) -> list[Expr]:
    axis, count = normal_axis(node["axis"], len(x.shape)), len(node.outputs)
    if (sizes := node.either(split, "split")) is not None and sizes.shape != (0,):
        return split_into(x, node.sizes(sizes), axis)
    if node["num_outputs"] is None:
        return list(op.split(x, count, axis))
    each = dims.ceil_divide(x.shape[axis], count)
    return list(op.split(x, [dims.minimum(k * each, x.shape[axis]) for k in range(1, count)], axis))


def _by_axis(values: Expr, axes: Expr, rank: int, other: int) -> Expr:
    """One value for each axis of a tensor, given those for `axes`."""
    others = const(np.full(rank, other, "int64"))
    return op.scatter_elements(others, axes, _of_length(cast(values, "int64"), axes.shape[0]))


@converts("Slice")
def _slice(
    node: Node,
    x: Expr,
    starts: Expr | None = None,
    ends: Expr | None = None,
    axes: Expr | None = None,
    steps: Expr | None = None,
) -> Expr:
    starts, ends = node.either(starts, "starts"), node.either(ends, "ends")
    assert starts is not None and ends is not None
    rank, axes = len(x.shape), node.either(axes, "axes")
    steps = op.ones(starts.shape, "int64") if steps is None else steps
    if axes is not None and node.is_open(axes):
        starts, steps = _by_axis(starts, axes, rank, 0), _by_axis(steps, axes, rank, 1)
        ends, axes = _by_axis(ends, axes, rank, np.iinfo("int64").max), None
    if not (chosen := node.integers(axes, "axes")):
        firm = next((x for x in (ends, steps) if not dims.symbols_of(*x.shape)), starts)
        chosen = list(range(node.length(firm, rank)))
    starts, ends, steps = (_of_length(each, len(chosen)) for each in (starts, ends, steps))
    begin, end, strides = map(node.known, (starts, ends, steps))
    if begin is None or end is None or strides is None or dims.symbols_of(*strides):
        # Going backwards, ONNX clamps a start before the front to the first element.
        sizes = tensor_of([x.shape[axis] for axis in chosen])
        starts = op.maximum(cast(starts, "int64"), -sizes)
        return op.dyn.strided_slice(x, starts, ends, steps, axes=chosen)
    for k, axis in enumerate(chosen):
        if strides[k] < 0 and not dims.provably_at_most(-1, begin[k]):
            begin[k] = dims.maximum(begin[k], -x.shape[axis])
    return op.strided_slice(x, begin, end, strides, chosen)


@converts("Pad")
def _pad(
    node: Node,
    x: Expr,
    pads: Expr | None = None,
    value: Expr | None = None,
    axes: Expr | None = None,
) -> Expr:
    rank, pads, value = (
        len(x.shape),
        node.either(pads, "pads"),
        node.either(value, "value", x.dtype),
    )
    assert pads is not None
    if axes is not None and node.is_open(axes):
        pads = op.concatenate([_by_axis(each, axes, rank, 0) for each in op.split(pads, 2)])
        axes = None
    chosen = [normal_axis(axis, rank) for axis in node.integers(axes, "axes") or range(rank)]
    count = len(chosen)
    pads = _of_length(pads, 2 * count)
    # The widths before, the widths after, and then a zero for every axis that is not chosen.
    table = op.concatenate([cast(pads, "int64"), const([0], "int64")])
    places = [
        [chosen.index(k), count + chosen.index(k)] if k in chosen else [-1, -1] for k in range(rank)
    ]
    widths = op.take(table, const(np.reshape(places, (rank, 2)), "int64"), mode="fast")
    value = None if value is None or 0 in value.shape else value
    if (known := node.bindings.known(widths)) is None:
        padded = op.dyn.nn.pad(x, widths, value, pad_mode=node["mode"])
        if (some := node.bindings.partly_known(widths)) is None:
            return padded
        pairs = zip(x.shape, some.tolist(), strict=True)
        return with_sizes(padded, [size if pair == [0, 0] else dims.ANY for size, pair in pairs])
    return op.nn.pad(x, value, pad_width=known.tolist(), pad_mode=node["mode"])


@converts("DepthToSpace", "SpaceToDepth")
def _blocks(node: Node, x: Expr) -> Expr:
    rearrange = op.nn.depth_to_space if node.op_type == "DepthToSpace" else op.nn.space_to_depth
    return rearrange(x, block_size=node["blocksize"], mode=node["mode"] or "DCR")


@converts("Trilu")
def _trilu(node: Node, x: Expr, k: Expr | None = None) -> Expr:
    return op.trilu(x, k, upper=bool(node["upper"]))


@converts("OneHot")
def _one_hot(node: Node, indices: Expr, depth: Expr, values: Expr) -> Expr:
    (size,), indices = node.sizes(depth), cast(indices, "int64")
    if node.version >= 11:
        indices = op.where(indices < 0, indices + tensor_of(size), indices)
    off, on = op.split(values, 2)
    return op.one_hot(indices, on, off, depth=size, axis=node["axis"])
