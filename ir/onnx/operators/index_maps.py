"""The primitives that place elements by position, and the arithmetic on sizes behind them."""

from collections.abc import Sequence
from functools import reduce
from typing import cast

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Extremum, Factor, Quotient, Shape, Symbol
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import are_static, filled, fit, literal, node, pointwise, taken_as
from twinvm.ir.onnx.writer import SMALL, no_form, tensor, writer
from twinvm.ir.ops.shapes import flat_index, replaced, vector
from twinvm.ir.ops.tensor import Tensor, as_tensor, constant, maximum, minimum, select
from twinvm.ir.primitives import movement
from twinvm.ir.symbol_names import position_name, shown

FAR = 2**63 - 1
"""A bound of `Slice` that goes all the way."""


@exports(movement.iota)
def iota(*, shape: Shape, value: Dim) -> Tensor:
    return expanded(_evaluated(value, shape), shape)


def _evaluated(dim: Dim, shape: Shape) -> Tensor:
    """An index map at every position in `shape`, in a shape that broadcasts to that."""
    terms = []
    for monomial, coefficient in dims.terms(dim):
        factors = [_factor(each, shape) for each in monomial]
        if coefficient != 1 or not factors:
            factors.append(constant(coefficient, "int64"))
        terms.append(_combined("Mul", factors))
    return _combined("Add", terms)


def _combined(op_type: str, operands: Sequence[Tensor]) -> Tensor:
    return reduce(lambda a, b: pointwise(op_type, a, b), operands)


def _factor(factor: Factor, shape: Shape) -> Tensor:
    match factor:
        case Symbol(name):
            axis = next((k for k in range(len(shape)) if position_name(k) == name), None)
            if axis is None:
                return _size(name)
            bounds = (as_tensor(each, "int64") for each in (0, shape[axis], 1))
            steps = node("Range", *bounds, shape=[shape[axis]])
            return steps.reshape((shape[axis], *[1] * (len(shape) - axis - 1)))
        case Quotient(numerator, denominator):
            top, bottom = _evaluated(numerator, shape), _evaluated(denominator, shape)
            if dims.bounds(denominator)[0] < 1:
                bottom = maximum(bottom, 1)
            if dims.bounds(numerator)[0] < 0:  # `Div` truncates.
                top = pointwise("Sub", top, pointwise("Mod", top, bottom))
            return pointwise("Div", top, bottom)
        case Extremum(kind, operands):
            values = [_evaluated(each, shape) for each in operands]
            if kind != "broadcast":
                return _combined(kind.title(), values)
            return _combined("Max", values) * minimum(_combined("Min", values), 1)


def _size(symbol: str) -> Tensor:
    if symbol not in writer().sizes:
        what = f"reading `{shown(symbol)}`, which is the size of no input tensor,"
        raise no_form(what, writer().span)
    x, axis = writer().sizes[symbol]
    if axis is None:
        return x
    sizes = node("Shape", x, shape=[x.rank], dtype="int64")
    return node("Gather", sizes, constant(axis, "int64"), shape=())


def expanded(x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    if (known := literal(x)) is not None and known.size == 1:
        value = known.reshape(1).astype(taken_as("ConstantOfShape", x.dtype))
        return node("ConstantOfShape", vector(shape), shape=shape, dtype=x.dtype, value=value)
    return node("Expand", x, vector(shape), shape=shape)


@exports(movement.reshape)
def reshape(x: Tensor, *, shape: Shape) -> Tensor:
    if (known := literal(x)) is not None and known.size <= SMALL and are_static(*shape):
        return constant(known.reshape(cast(tuple[int, ...], shape)), x.dtype)
    for op_type, axes in ("Unsqueeze", _ones(shape, x.shape)), ("Squeeze", _ones(x.shape, shape)):
        if axes:
            return node(op_type, x, vector(axes), shape=shape)
    may_be_zero = any(dims.bounds(size)[0] < 1 for size in shape)
    return node("Reshape", x, vector(shape), shape=shape, allowzero=may_be_zero or None)


def _ones(longer: Shape, shorter: Shape) -> list[int]:
    """The axes of size 1 that `longer` has more than `shorter`, if that is all the difference."""
    extra: list[int] = []
    for axis, size in enumerate(longer):
        if shorter[axis - len(extra) :][:1] != (size,):
            extra.append(axis)
    is_all = len(longer) - len(extra) == len(shorter) and all(longer[k] == 1 for k in extra)
    return extra if is_all else []


@exports(movement.concat)
def concat(*parts: Tensor, axis: int) -> Tensor:
    shape = replaced(parts[0].shape, axis, dims.total(part.shape[axis] for part in parts))
    return node("Concat", *parts, shape=shape, axis=axis)


@exports(movement.remap)
def remap(x: Tensor, fill: Tensor | None = None, *, shape: Shape, index: Shape) -> Tensor:
    """Each axis of `x` is sliced or gathered by itself. Then come a transpose and a broadcast."""
    if not x.rank:
        return expanded(x, shape)
    if 0 in shape:
        return filled(0, x.dtype, shape)
    feeds = [_axes_read(each, len(shape)) for each in index]
    fed = [axis for axes in feeds for axis in axes]
    if len(set(fed)) < len(fed):
        return _gathered_flat(x, fill, shape, index)
    spare, rank = [axis for axis in range(len(shape)) if axis not in fed], x.rank
    for axis in reversed(range(rank)):
        # An axis of size 1 stays if the result has a place for it, best the one it broadcasts to.
        aligned = axis + len(shape) - rank
        places = [aligned] if aligned in spare else [k for k in spare if shape[k] == 1][-1:]
        if (x.shape[axis], index[axis]) == (1, 0) and places:
            feeds[axis] = places
            spare.remove(places[0])
        else:
            x = _along(x, axis, index[axis], feeds[axis], shape, fill)
    order = [axis for axes in feeds for axis in axes]
    x = _transposed(x, sorted(range(len(order)), key=order.__getitem__))
    sizes = dict(zip(sorted(order), x.shape, strict=True))
    first = min(order, default=len(shape))
    x = x.reshape([sizes.get(axis, 1) for axis in range(first, len(shape))])
    return x.reshape(shape) if _ones(shape, x.shape) else expanded(x, shape)


def _axes_read(index: Dim, rank: int) -> list[int]:
    return [axis for axis in range(rank) if position_name(axis) in dims.symbols_of(index)]


def _along(
    x: Tensor, axis: int, index: Dim, feeds: list[int], shape: Shape, fill: Tensor | None
) -> Tensor:
    """`x` with `axis` replaced by the axes of `shape` that `index` reads."""
    size, sizes = x.shape[axis], tuple(shape[k] for k in feeds)
    result = replaced(x.shape, axis, *sizes)
    index = dims.substitute(
        index, {position_name(old): dims.axis_index(new) for new, old in enumerate(feeds)}
    )
    i = dims.axis_index(0)
    if index == (i if feeds else 0) and dims.same_size(size, dims.product(sizes)):
        return writer().respelt(x, result) if feeds else x.reshape(result)
    if fill is not None:
        x = padded(x, [(0, int(k == axis)) for k in range(x.rank)], fill)
        at = iota(shape=sizes, value=index)
        return node("Gather", x, select((at >= 0) & (at < size), at, size), shape=result, axis=axis)
    if index == i * dims.minimum(size - 1, 1) != i:
        return x  # The broadcast at the end does this.
    if len(sizes) == 1 and (bounds := _slice_bounds(index, sizes[0], size)):
        start, stop, step = bounds
        return node("Slice", x, *(vector([k]) for k in (start, stop, axis, step)), shape=result)
    return node("Gather", x, iota(shape=sizes, value=index), shape=result, axis=axis)


def _slice_bounds(index: Dim, length: Dim, size: Dim) -> tuple[Dim, Dim, int] | None:
    start = dims.substitute(index, {position_name(0): 0})
    step = dims.substitute(index, {position_name(0): 1}) - start
    if not isinstance(step, int) or not step or index != start + dims.axis_index(0) * step:
        return None
    stop = start + length * step
    if step > 0:
        return start, stop, step
    if isinstance(start, int) and isinstance(stop, int):
        return start, (stop if stop >= 0 else -FAR), step
    return (-1, -FAR, -1) if (start, length, step) == (size - 1, size, -1) else None


def _gathered_flat(x: Tensor, fill: Tensor | None, shape: Shape, index: Shape) -> Tensor:
    at, flat = iota(shape=shape, value=flat_index(index, x.shape)), x.reshape((x.size,))
    if fill is not None:
        flat = padded(flat, [(0, 1)], fill)
        for each, size in zip(index, x.shape, strict=True):
            along = _evaluated(each, shape)
            at = select((along >= 0) & (along < size), at, x.size)
    return node("Gather", flat, at, shape=shape)


def _transposed(x: Tensor, order: list[int]) -> Tensor:
    """Transposes in a row become one, so that a change of layout meets its inverse."""
    shape = [x.shape[axis] for axis in order]
    maker = writer().maker(x)
    if maker and maker.op_type == "Transpose" and maker.inputs[0] and order != sorted(order):
        x, order = tensor(maker.inputs[0]), [maker.attributes["perm"][axis] for axis in order]
    if order == sorted(order):
        return writer().respelt(x, shape)
    return node("Transpose", x, shape=shape, perm=order)


def padded(
    x: Tensor, widths: Sequence[Sequence[Dim]], fill: Tensor | None, mode: str = "constant"
) -> Tensor:
    shape = [size + before + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    pads = vector([pair[side] for side in (0, 1) for pair in widths])
    value = None if fill is None else fit("Pad", fill)
    return node("Pad", fit("Pad", x), pads, value, shape=shape, mode=mode).cast(x.dtype)
