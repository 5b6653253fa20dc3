"""Models so small that many can be tried. Each draws on a wide range of cases, not on a likely one.

Much of the compiler treats a size or a count of 1 apart, so 1 and 2 are the commonest here.
"""

import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from twinvm.fuzz.generation.networks.corners import narrow_values
from twinvm.fuzz.generation.networks.layers import QUANTISED, Contraction, layer, mirrored, viewed
from twinvm.fuzz.generation.networks.movement import (
    MOVEMENT,
    growing_cache,
    shape_arithmetic,
    updated_table,
)
from twinvm.fuzz.generation.networks.network import Model, Network, Span, Tensor
from twinvm.fuzz.generation.networks.products import Convolution, Product
from twinvm.fuzz.generation.networks.reductions import Statistics
from twinvm.fuzz.operators.values import random_integers
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.rounding import converted

_TINY: tuple[Span, ...] = ((1, 1), (2, 2), (2, 2), (1, 3), (3, 9))
_SMALL = (*_TINY, (7, 20), (15, 70))
_ONE_OR_TWO_BLOCKS: tuple[Span, ...] = ((30, 70), (250, 530), (1000, 2100), (2040, 4200))
_DTYPES: tuple[DType, ...] = (*["float32", "float32", "int32", "int8"] * 4, *dtypes.NUMERIC)
_MOST_ELEMENTS = 1500


@attrs.frozen
class Several:
    """A program of a few unrelated results costs less than a program for each."""

    model: Model
    count: int
    views: float = 0.7

    def __call__(self, net: Network) -> Tensor:
        net.views = self.views
        for _ in range(self.count - 1):
            net.output(self.model(net))
        return self.model(net)


def _axis(net: Network, x: Tensor) -> int:
    return net.plan.randrange(x.rank)


def _indices(net: Network, count: int, size: int) -> Tensor:
    return net.input(random_integers(net.values, [count], 0, size - 1))


def _regrouped(net: Network, x: Tensor) -> Tensor:
    """The axes from one on, as any others with the same product."""
    kept = net.choice(0, *range(x.rank))
    rest, shape = math.prod(x.shape[kept:]), []
    for _ in range(net.choice(0, 1, 1, 2)):
        shape.append(net.choice(*(n for n in (1, 2, 2, 3, 3, 4, 6, 8) if rest % n == 0)))
        rest //= shape[-1]
    shape.insert(net.choice(0, len(shape)), -1)
    return net.call("reshape", x, newshape=[0] * kept + shape) if kept < 4 else x


def _cut(net: Network, x: Tensor) -> Tensor:
    axis, step = _axis(net, x), net.choice(1, 1, 1, 2, 3, -1, -2)
    first, last = net.choice(0, 0, 1, 2), net.choice(0, 0, 1)
    if x.shape[axis] <= first + last:
        return x
    begin, end = (first, -last or None) if step > 0 else (-1 - first, 0 if last else None)
    return net.call("strided_slice", x, begin=[begin], end=[end], strides=[step], axes=[axis])


def _bordered(net: Network, x: Tensor) -> Tensor:
    axis, mode = _axis(net, x), net.choice(*["constant"] * 4, "edge", "symmetric", "wrap")
    ends = [min(net.choice(0, 1, 1, 2), x.shape[axis]) for _ in range(2)]
    widths = [ends if each == axis else [0, 0] for each in range(x.rank)]
    return net.call("nn.pad", x, net.constant(7, x.dtype), pad_width=widths, pad_mode=mode)


def _turned(net: Network, x: Tensor) -> Tensor:
    return net.call("transpose", x, axes=net.plan.sample(range(x.rank), x.rank))


def _repeated(net: Network, x: Tensor) -> Tensor:
    axis, times = _axis(net, x), net.choice(2, 2, 3)
    if net.flag():
        return net.call("repeat", x, repeats=times, axis=axis)
    return net.call("tile", x, reps=[times if each == axis else 1 for each in range(x.rank)])


def _picked(net: Network, x: Tensor) -> Tensor:
    axis = _axis(net, x)
    return net.call("take", x, _indices(net, x.shape[axis], x.shape[axis]), axis=axis)


_Step = Callable[[Network, Tensor], Tensor]
_MAPS: tuple[_Step, ...] = (
    *[_regrouped, _turned, _cut] * 3,
    *(_regrouped, _bordered, _bordered, _repeated, _picked),
)


def index_maps(net: Network) -> Tensor:
    """Views of views, whose positions are quotients that may or may not cancel."""
    shape = [net.choice(1, 2, 2, 3, 4, 4, 6, 8) for _ in range(net.choice(1, 2, 2))]
    shape.insert(0, net.length(1, 6))
    x = net.data(shape, net.dtype("int32", "float32"))
    for _ in range(net.choice(3, 4, 5, 6)):
        x = net.choice(*_MAPS)(net, x) if math.prod(x.shape) < _MOST_ELEMENTS else x
    match net.choice("reduced", "joined", "added", *["plain"] * 3):
        case "reduced":
            return net.call(net.operator(x.dtype, "sum", "max"), x, axis=[_axis(net, x)])
        case "joined":
            return net.call("concatenate", [x, net.data(x.shape, x.dtype)], axis=_axis(net, x))
        case "added":
            return net.call("add", x, viewed(net, net.random(x.shape, x.dtype), net.input))
    return x


def product(net: Network) -> Tensor:
    rows, depth, columns = (net.choice(*_SMALL, *_SMALL[-2:]) for _ in range(3))
    constant, dynamic = net.choice(0, 1), float(net.is_dynamic)
    return Product(rows, depth, columns, _DTYPES, constant, batched=0.4, dynamic=dynamic)(net)


def narrow_product(net: Network) -> Tensor:
    """Just large enough for its weights to stay narrow."""
    if net.flag(0.25):
        spans = (2, 12), (5, 24), (24, 40), (1, 2)
        return Convolution(*spans, (2, 3), ("float32",), constant=1, narrow=1)(net)
    rows, depth = net.choice((1, 1), (1, 3), (2, 30)), net.choice((20, 40), (30, 140))
    return Product(rows, depth, (40, 70), ("float32",), 0.9, batched=0.25, narrow=1)(net)


def packed_product(net: Network) -> Tensor:
    """Weights in blocks along their chains, as language models are published."""
    bits, is_signed, block_size = net.choice(4, 4, 2), net.flag(), net.choice(16, 32)
    blocks, columns = net.size(1, 4), net.size(65, 90)
    codes = net.constant(net.random((columns, blocks * block_size * bits // 8), "uint8"))
    scales = net.constant(net.random((columns, blocks), net.dtype("float32"), 0.1))
    middle = net.constant(0 if is_signed else 1 << (bits - 1), "int32")
    layout = {"bits": bits, "signed": is_signed, "block_size": block_size}
    weights = net.call("qnn.dequantize_packed", codes, scales, middle, **layout)
    x = net.data((net.length(*net.choice((1, 2), (1, 12))), weights.shape[-1]), weights.dtype)
    return net.call("nn.dense", x, weights)


def shared_batches(net: Network) -> Tensor:
    """A few rows, by a batch of matrices of which some may be the same one."""
    batch = [net.choice(1, 2, 2, 3) for _ in range(net.choice(1, 2))]
    depth, columns = net.length(64, 90, chance=0.6), net.length(*net.choice((3, 20), (64, 80)))
    dtype, rows = net.dtype("float32", "int32", "int32"), net.length(*net.choice(*_TINY), 0.5)
    right = viewed(net, net.random((*batch, depth, columns), dtype), net.input)
    if net.flag():
        turned = net.data((*batch, columns, depth), dtype)
        right = net.call("transpose", turned, axes=[*range(len(batch)), -1, -2])
    for _ in range(net.choice(0, 1, 1, 2)):
        axis = net.choice(*range(len(batch)))
        right = net.call("repeat", right, repeats=net.choice(2, 3), axis=axis)
        if net.flag(0.3):
            cut = net.choice(([1], [None]), ([0], [-1]))
            right = net.call("strided_slice", right, begin=cut[0], end=cut[1], axes=[axis])
    if net.flag(0.35):
        right = net.call("multiply", right, net.constant(3, dtype))
    left_batch = [net.choice(2, 3) if size == 1 else size for size in right.shape[:-2]]
    y = net.call("matmul", net.data((*left_batch, rows, depth), dtype), right)
    return net.call("add", y, net.data(y.shape, dtype)) if net.flag() else y


def convolution(net: Network) -> Tensor:
    """No attribute depends on a size, so even the filter's sizes may be symbols."""
    rank, constant, is_transposed = net.choice(1, 1, 2, 2, 2), net.choice(0, 1), net.flag(0.25)
    is_open = 0.5 * (1 - constant)
    groups = net.choice(1, 1, 1, 2, 2, 3, 9)
    inputs, outputs = (
        net.length(
            *net.choice(*spans, *[(1, 1)] * 4 * (groups > 1)), chance=is_open * (groups == 1)
        )
        for spans in (_SMALL[:-1], _SMALL)
    )
    taps = [net.length(1, 3, chance=is_open) for _ in range(rank)]
    gaps, strides = ([net.choice(1, 1, 2, 3) for _ in taps] for _ in range(2))
    padding = [net.choice(0, 0, 1, 1, 2, 3) * (not is_transposed or net.flag()) for _ in taps * 2]
    space = []
    for count, gap, *ends in zip(taps, gaps, padding[:rank], padding[rank:], strict=True):
        least = 1 + sum(ends) if is_transposed else max((count - 1) * gap + 1 - sum(ends), 1)
        space.append(least + net.length(0, 6, chance=0.6))
    attributes = {"strides": strides, "dilation": gaps, "padding": padding, "groups": groups}
    name, weights = f"nn.conv{rank}d", (groups * outputs, inputs, *taps)
    if is_transposed:
        name, weights = f"{name}_transpose", (groups * inputs, outputs, *taps)
    shape, axis = [net.length(1, 2, chance=0.3), groups * inputs, *space], 1
    if net.flag(0.7):
        shape, axis = [shape[0], *space, shape[1]], -1
        attributes["data_layout"] = f"N{'HW'[-rank:]}C"
    x = viewed(net, net.random(shape, net.dtype(*_DTYPES, *QUANTISED * constant)), net.input)
    chain = inputs * math.prod(taps)
    return layer(net, x, Contraction(name, weights, chain, axis, attributes, constant))


def depthwise(net: Network) -> Tensor:
    """Channels last and weights known, which is when its padding is skipped."""
    shape = [net.length(1, 2, chance=0.3), net.length(3, 7), net.length(3, 7), net.size(2, 20)]
    taps, gaps = [net.choice(1, 2, 3, 3) for _ in range(2)], [net.choice(1, 1, 2), 1]
    attributes = {
        "strides": [net.choice(1, 1, 2) for _ in taps],
        "dilation": gaps,
        "padding": [net.choice(1, 1, 2), net.choice(0, 1, 2), 1, net.choice(0, 1)],
        "groups": shape[-1],
        "data_layout": "NHWC",
    }
    weights = (shape[-1] * net.choice(1, 1, 1, 2), 1, *taps)
    contraction = Contraction("nn.conv2d", weights, math.prod(taps), -1, attributes, 0.9, narrow=0)
    return layer(net, net.data(shape, net.dtype("float32", "int32")), contraction)


def in_order(net: Network) -> Tensor:
    shape = (net.choice(*_TINY), (2, 9), net.choice(*_SMALL))
    return Statistics(shape, (net.choice(0, 1, 2, 2),), ("argsort", "cumsum", "cumprod"))(net)


def reduction(net: Network) -> Tensor:
    shape = [net.choice(*_SMALL[:-1]) for _ in range(net.choice(0, 1, 1, 2))]
    shape.insert(net.choice(*range(len(shape) + 1)), net.choice(*_SMALL, *_ONE_OR_TWO_BLOCKS))
    axes = net.plan.sample(range(len(shape)), net.choice(1, *range(1, len(shape) + 1)))
    operators = ("sum", "sum", "sum", "max", "min", "prod", "argmax", "cumsum", "argsort")
    return Statistics(tuple(shape), tuple(sorted(axes)), operators)(net)


def rows(net: Network) -> Tensor:
    """Statistics of rows, and stages after them that may or may not keep to their own row."""
    shape = [net.length(*net.choice(*spans), chance=0.6) for spans in (_TINY, _SMALL[1:])]
    shape[:0] = [2] * net.flag(0.25)
    made = [net.data(shape, net.dtype("float32", "float32", "int32"))]
    for _ in range(net.choice(2, 2, 3)):
        name = net.operator(made[0].dtype, "sum", "max")
        statistic = net.call(name, net.choice(made[-1], *made), axis=[-1], keepdims=True)
        x = net.call("multiply", made[-1], _moved(net, statistic) if net.flag(0.2) else statistic)
        if net.flag(0.7):
            x = net.call("subtract", x, _moved(net, net.choice(x, x, statistic, *made)))
        made.append(x)
        if net.flag(0.2):
            net.output(net.choice(statistic, x))
    return made[-1]


def _moved(net: Network, x: Tensor) -> Tensor:
    """The same shape, from other places."""
    axis = _axis(net, x)
    match net.choice("reversed", "reversed", "shifted", "picked", "shuffled"):
        case "reversed":
            return net.call("reverse", x, axis=axis)
        case "shifted":
            widths = [[int(each == axis), 0] for each in range(x.rank)]
            padded = net.call("nn.pad", x, net.constant(3, x.dtype), pad_width=widths)
            return net.call("strided_slice", padded, begin=[0], end=[-1], axes=[axis])
        case "picked":
            return _picked(net, x)
    return net.call("reshape_like", _turned(net, x), x)


def buffers(net: Network) -> Tensor:
    """Stored steps of a few sizes, which read each other in any order and so compete for memory."""
    shape = [net.length(2, 5, chance=0.5), net.choice(2, 5, 17, 33)]
    made = [net.call("cumsum", net.data(shape, net.dtype("int32", "float32", "float32")), axis=0)]
    for _ in range(net.choice(4, 5, 6)):
        x = net.choice(made[-1], *made)
        other = net.choice(*(each for each in made if each.shape == x.shape))
        match net.choice("mirrored", "joined", "updated", "updated", "summed"):
            case "mirrored":
                x = net.call("cumsum", mirrored(net, x), axis=0)
            case "joined":
                x = net.call("concatenate", [x, other], axis=net.choice(0, 1))
            case "updated":
                places = net.call("expand_dims", _indices(net, x.shape[0], x.shape[0]), axis=0)
                x = net.call("scatter_nd", x, places, other, mode=net.choice("update", "add"))
            case "summed":
                x = net.call(
                    "cumsum",
                    net.call("subtract", x, other if other is not x else _moved(net, x)),
                    axis=1,
                )
        made.append(x)
    last = net.cast(made[-1], net.dtype(x.dtype, *dtypes.NARROW))
    net.output(made[-2])
    return last


def _edges(dtype: DType) -> Array:
    """The ends of its range, and what lies at and beside the ends of every other."""
    powers = [0, 1, 3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64]
    near = {sign * 2**n + step for n in powers for sign in (1, -1) for step in (-1, 0, 1)}
    if dtype not in dtypes.FLOAT:
        return np.array(
            sorted(n for n in near if dtypes.lowest(dtype) <= n <= dtypes.highest(dtype)), dtype
        )
    format_, whole = dtypes.FLOAT_FORMATS[dtype], np.array(sorted(near), "float64")
    rounding = [whole * (1 + side * format_.epsilon) for side in (-1, 1)]
    special = [0.5, -0.5, 2.5, -0.0, format_.smallest_normal / 2, math.inf, -math.inf, math.nan]
    return converted(np.concatenate([whole, *rounding, special]), dtype)


def edge_values(net: Network) -> Tensor:
    """Casts and arithmetic of one dtype, on every pair of the values where it could go wrong."""
    dtype = net.dtype(*dtypes.NUMERIC, "float32", "float64")
    edges = _edges(dtype)
    edges = edges[np.isfinite(edges)] if net.palette.finite else edges
    down, across = net.input(edges[:, None].copy()), net.input(edges)
    for target in _some(net, net.palette.among(dtypes.ALL), 5):
        net.output(net.cast(across, target))
    names = (
        "divide",
        "mod",
        "left_shift",
        "right_shift",
        "maximum",
        "minimum",
        "less",
        "less_equal",
    )
    for _ in range(3):
        net.output(net.call(net.operator(dtype, *names), down, across))
    return net.call(net.operator(dtype, "abs", "negative"), across)


def _some(net: Network, options: Sequence[DType], count: int) -> list[DType]:
    return net.plan.sample(options, min(count, len(options)))


_BY_VECTOR = Product((1, 1), (3, 40), (3, 40), ("float32", "int32"), 0, batched=0.3, across=0)
_QUANTISED_TOKEN = Product((1, 3), (5, 70), (5, 70), ("int8", "uint8"), constant=1)

MINIATURES: tuple[Model, ...] = (
    *[Several(product, 2), Several(convolution, 2), Several(index_maps, 5)] * 3,
    *[Several(narrow_product, 2, views=0.2), Several(shared_batches, 2, views=0.2)] * 2,
    *(Several(each, 2, views=0.1) for each in (depthwise, _BY_VECTOR, _QUANTISED_TOKEN)),
    *(Several(each, 2) for each in (packed_product, reduction, rows, narrow_values)),
    *(MOVEMENT["shuffles"], buffers, in_order, edge_values),
    *(shape_arithmetic, growing_cache, updated_table),
)
