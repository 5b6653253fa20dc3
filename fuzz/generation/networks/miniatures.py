"""Models so small that many can be tried. Each draws on a wide range of cases, not on a likely one.

Much of the compiler treats a size or a count of 1 apart, so 1 and 2 are the commonest here.
"""

import math
from functools import partial

import attrs

from twinvm.fuzz.generation.networks.corners import edge_values, narrow_values
from twinvm.fuzz.generation.networks.layers import QUANTISED, Contraction, layer, viewed
from twinvm.fuzz.generation.networks.movement import (
    MOVEMENT,
    growing_cache,
    quantised_activations,
    shape_arithmetic,
)
from twinvm.fuzz.generation.networks.network import (
    DYNAMIC,
    SMALL,
    TINY,
    Model,
    Network,
    Span,
    Tensor,
)
from twinvm.fuzz.generation.networks.products import (
    PRODUCTS,
    SPARSE,
    Convolution,
    Product,
    folded,
    narrow_table,
)
from twinvm.fuzz.generation.networks.ranges import decoded
from twinvm.fuzz.generation.networks.rearranging import (
    buffers,
    framed,
    index_maps,
    permuted,
    planes,
    rows,
    short_maps,
    updates,
)
from twinvm.fuzz.generation.networks.reductions import Normalisation, Statistics, dot_products
from twinvm.fuzz.generation.networks.weights import coded_weights, narrow_weights
from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType

_ONE_OR_TWO_BLOCKS: tuple[Span, ...] = ((30, 70), (250, 530), (1000, 2100), (2040, 4200))
_BYTES: tuple[DType, ...] = ("int8", "uint8", "int8", "uint8", "int16")
_DTYPES: tuple[DType, ...] = (*["float32", "float32", "int32", "int8"] * 4, *dtypes.NUMERIC)


@attrs.frozen
class Several:
    """A program of a few unrelated results costs less than a program for each."""

    model: Model
    count: int
    views: float = 0.7
    dynamic: float = DYNAMIC

    def __call__(self, net: Network) -> Tensor:
        net.views = self.views
        net.be_dynamic(self.dynamic)
        for _ in range(self.count - 1):
            net.output(self.model(net))
        return self.model(net)


def product(net: Network) -> Tensor:
    rows, depth, columns = (net.choice(*SMALL, *SMALL[-2:]) for _ in range(3))
    constant, dynamic = net.choice(0, 1), float(net.is_dynamic)
    return Product(rows, depth, columns, _DTYPES, constant, batched=0.4, dynamic=dynamic)(net)


def narrow_product(net: Network) -> Tensor:
    """Just large enough for its weights to stay narrow."""
    rows, depth = net.choice((1, 1), (1, 3), (2, 30)), net.choice((20, 40), (30, 140))
    return Product(rows, depth, (40, 70), ("float32",), 0.9, batched=0.4, narrow=1)(net)


def narrow_filters(net: Network) -> Tensor:
    """A transposed convolution takes a pass for each tap, which may start inside a word."""
    spans = (2, 12), (9, 24), (24, 40), (1, 2)
    filters = Convolution(*spans, (2, 3), ("float32",), constant=1, narrow=1)
    return attrs.evolve(filters, is_transposed=net.flag(0.3))(net)


def packed_product(net: Network) -> Tensor:
    """Weights in blocks along their chains, as language models are published."""
    bits, is_signed, block_size = net.choice(4, 4, 2), net.flag(), net.choice(16, 32)
    blocks, columns = net.size(1, 4), net.size(65, 90)
    codes = net.constant(net.random((columns, blocks * block_size * bits // 8), "uint8"))
    dtype, size = net.dtype(*["float32"] * 4, "float16"), net.choice(0.1, 0.1, 2.0**-120)
    scales = net.constant(net.random((columns, blocks), dtype, size if dtype == "float32" else 0.1))
    middle = net.constant(0 if is_signed or net.flag(0.3) else 1 << (bits - 1), "int32")
    layout = {"bits": bits, "signed": is_signed, "block_size": block_size}
    weights = net.call("qnn.dequantize_packed", codes, scales, middle, **layout)
    x = net.data((net.length(*net.choice((1, 2), (1, 12))), weights.shape[-1]), "float32")
    return net.call("nn.dense", x, net.cast(weights, x.dtype))


def coded_product(net: Network) -> Tensor:
    """Weights of a few bits each, whose range the compiler must work out."""
    depth, columns = net.size(33, 50), net.size(33, 50)
    if net.flag(0.7):
        weights = coded_weights(net, (depth, columns), 1, net.constant)
    else:  # Integers, two to a byte.
        codes = net.constant(net.random((depth, columns), "uint8"))
        weights = decoded(net, net.call("repeat", codes, repeats=2, axis=net.choice(0, 1)))
    depth = weights.shape[0]
    return net.call("matmul", net.data((net.length(1, 8), depth), weights.dtype), weights)


def sliced_weights(net: Network) -> Tensor:
    """One matrix of several narrow ones, which may lie along any axis."""
    axis, count = net.choice(0, 0, 1, 2), net.choice(2, 3)
    shape = [net.size(24, 40), net.size(24, 40)]
    shape.insert(axis, count)
    table = net.cast(narrow_weights(net, tuple(shape), 0.2, net.constant), net.dtype("float32"))
    index = net.constant(net.choice(0, 1, count - 1, -1), net.dtype("int32", "int64"))
    weights = net.call("take", table, index, axis=axis)
    return net.call("matmul", net.data((net.length(1, 3), weights.shape[0]), "float32"), weights)


def scalar_results(net: Network) -> Tensor:
    """A product or a reduction that gives one number, which then meets a larger tensor."""
    dtype, depth = net.dtype("float32", "int32"), net.length(2, 20)
    row, column = net.data((1, depth), dtype), net.data((depth, 1), dtype)
    one = net.call("matmul", row, column) if net.flag(0.7) else net.call("sum", row)
    one = net.call("reshape", one, newshape=net.choice([], [], [1], [1, 1]))
    one = net.call("negative", one) if net.flag() else one
    x = net.data((net.length(1, 5), net.size(2, 20)), dtype)
    if net.flag():
        x = net.call("matmul", x, net.parameter((x.shape[1], 3), dtype))
    return net.call(net.operator(dtype, "multiply", "subtract"), x, one)


def two_products(net: Network) -> Tensor:
    """Their difference can be the epilogue of only one."""
    dtype, rows, columns = net.dtype("float32", "int32"), net.length(1, 4), net.size(1, 9)

    def product(depth: int) -> Tensor:
        weights = net.parameter((depth, columns), dtype)
        return net.call("matmul", net.data((rows, depth), dtype), weights)

    return net.call("subtract", product(net.size(2, 3)), product(net.size(2, 3)))


def shared_batches(net: Network) -> Tensor:
    """A few rows, by a batch of matrices of which some may be the same one."""
    batch = [net.choice(1, 2, 2, 3) for _ in range(net.choice(1, 2))]
    depth, columns = net.length(64, 90, chance=0.6), net.length(*net.choice((3, 20), (64, 80)))
    dtype, rows = net.dtype("float32", "int32", "int32"), net.length(*net.choice(*TINY), 0.5)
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


def convolution(net: Network, is_quantised: bool = False) -> Tensor:
    """No attribute depends on a size, so even the filter's sizes may be symbols."""
    rank, constant, is_transposed = net.choice(1, 1, 2, 2, 2), net.choice(0, 1), net.flag(0.25)
    constant = max(constant, is_quantised)
    is_open = 0.5 * (1 - constant)
    groups = net.choice(1, 1, 1, 2, 2, 3, 9)
    inputs, outputs = (
        net.length(
            *net.choice(*spans, *[(1, 1)] * 4 * (groups > 1)), chance=is_open * (groups == 1)
        )
        for spans in (SMALL[:-1], SMALL)
    )
    taps = [net.length(1, 3, chance=is_open) for _ in range(rank)]
    gaps, strides = ([net.choice(1, 1, 2, 3) for _ in taps] for _ in range(2))
    padding = [net.choice(0, 0, 1, 1, 2, 3) * (not is_transposed or net.flag()) for _ in taps * 2]
    space, most_spare = [], net.choice(0, 6, 6)
    for count, gap, *ends in zip(taps, gaps, padding[:rank], padding[rank:], strict=True):
        least = 1 + sum(ends) if is_transposed else max((count - 1) * gap + 1 - sum(ends), 1)
        space.append(least + net.length(0, most_spare, chance=0.6))
    attributes = {"strides": strides, "dilation": gaps, "padding": padding, "groups": groups}
    name, weights = f"nn.conv{rank}d", (groups * outputs, inputs, *taps)
    if is_transposed:
        name, weights = f"{name}_transpose", (groups * inputs, outputs, *taps)
    shape, axis = [net.length(1, 2, chance=0.3), groups * inputs, *space], 1
    if net.flag(0.7):
        shape, axis = [shape[0], *space, shape[1]], -1
        attributes["data_layout"] = f"N{'HW'[-rank:]}C"
    dtype = net.dtype(*(_BYTES if is_quantised else (*_DTYPES, *QUANTISED * constant)))
    x = viewed(net, net.random(shape, dtype), net.input)
    chain = inputs * math.prod(taps)
    return layer(net, x, Contraction(name, weights, chain, axis, attributes, constant, spoiled=0.3))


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
    contraction = Contraction(
        "nn.conv2d", weights, math.prod(taps), -1, attributes, 0.9, narrow=0, spoiled=0.3
    )
    return layer(net, net.data(shape, net.dtype("float32", "int32")), contraction)


def one_pixel(net: Network) -> Tensor:
    """The window covers the image, so a batch of one makes a single row."""
    taps, channels = [net.choice(1, 2, 3), net.choice(2, 3)], net.size(8, 40)
    borders = [net.choice(0, 0, size - 1) for size in taps]
    space = [size - border for size, border in zip(taps, borders, strict=True)]
    attributes = {"padding": [*borders, 0, 0], "data_layout": "NHWC"}
    weights, chain = (net.size(20, 70), channels, *taps), channels * math.prod(taps)
    x = net.data([net.length(1, 3), *space, channels], net.dtype("float32", "float32", "int8"))
    return layer(net, x, Contraction("nn.conv2d", weights, chain, -1, attributes, 1, narrow=0.5))


def far_apart(net: Network) -> Tensor:
    """Its few windows lie in more padding than memory could hold."""
    rank, gap = net.choice(2, 2, 3), net.size(20_000, 60_000)
    x = net.data([1, net.size(1, 4), *[net.size(2, 3)] * rank], net.dtype("float32", "int32"))
    groups = net.choice(1, 1, x.shape[1])
    weights = net.parameter([2 * groups, x.shape[1] // groups, *[2] * rank], x.dtype)
    return net.call(f"nn.conv{rank}d", x, weights, strides=gap, padding=gap, groups=groups)


def in_order(net: Network, operators: tuple[str, ...]) -> Tensor:
    shape = (net.choice(*TINY), (2, 9), net.choice(*SMALL))
    return Statistics(shape, (net.choice(0, 1, 2, 2),), operators)(net)


def whole_blocks(net: Network) -> Tensor:
    """Rows that end with a block or with a thread's share, or just after."""
    length = net.choice(1024, 2048, 3072, 5 * 16384) + net.choice(0, 0, 0, 1)
    return Statistics(((1, 3), (length, length)), (1,), ("sum", "sum", "max"))(net)


def reduction(net: Network) -> Tensor:
    shape = [net.choice(*SMALL[:-1]) for _ in range(net.choice(0, 1, 1, 2))]
    shape.insert(net.choice(*range(len(shape) + 1)), net.choice(*SMALL, *_ONE_OR_TWO_BLOCKS))
    axes = net.plan.sample(range(len(shape)), net.choice(1, *range(1, len(shape) + 1)))
    operators = ("sum", "sum", "sum", "max", "min", "prod", "argmax", "cumsum", "argsort")
    return Statistics(tuple(shape), tuple(sorted(axes)), operators)(net)


_BY_VECTOR = Product((1, 1), (3, 40), (3, 40), ("float32", "int32"), 0, batched=0.5, across=0.4)
_BY_WIDE_MATRIX = attrs.evolve(_BY_VECTOR, depth=(1, 14), columns=(100, 1100), across=1)
_ONE_COLUMN = Product((2, 40), (2, 40), (1, 1), _DTYPES, constant=0.3, batched=0.5)
_ONE_TILE = Product((2, 6), (2, 20), (1, 3), _DTYPES, 0, batched=0.5, across=1, dynamic=0, unit=32)
_TURNED_AHEAD = Product((257, 260), (1700, 1800), (9, 20), ("int32",), 0, across=0, dynamic=0)
_TOKEN = Product((1, 3), (5, 70), (5, 70), _BYTES, constant=1)
_SMALL_BYTES = Product((1, 14), (9, 90), (5, 70), ("int8", "uint8"), 1, batched=0.4, small=1)
_SOFTMAX = Normalisation((1, 5), (2, 40), kinds=("nn.softmax", "nn.layer_norm", "mean", "mean"))
_FEW_QUERIES = Product((1, 3), (64, 90), (64, 80), ("int32",), constant=0, batched=1, dynamic=1)
_SPARSE_ROWS = Product((1, 9), (4, 18), (64, 100), batched=0.2, narrow=0.05, **SPARSE)
_SPARSE_PIXELS = Convolution((2, 9), (4, 10), (64, 72), (1, 2), (1, 2, 2), narrow=0.05, **SPARSE)
_LONG_WINDOWS = Convolution((9, 40), (1, 1), (1, 2), (2, 12), (6, 7), _DTYPES)
_ALL_PADDING = Convolution(
    (2, 4), (1, 3), (1, 5), (1, 3), (1, 2, 3), ("float32", "float64"), 0, growth=40
)
_REAL_EDGES = partial(edge_values, among=("float32", "float32", *dtypes.FLOAT, "float64"))

_TURNS: dict[Model, int] = {
    # Products
    Several(product, 2): 3,
    Several(shared_batches, 2, views=0.2): 2,
    Several(_BY_VECTOR, 2, views=0.1): 2,
    Several(_BY_WIDE_MATRIX, 2, views=0.1): 2,
    Several(_FEW_QUERIES, 2, views=0.1): 1,
    Several(_ONE_COLUMN, 2, views=0.2): 1,
    _ONE_TILE: 1,
    Several(_TURNED_AHEAD, 1, views=0): 1,
    PRODUCTS["skimmed tile"]: 1,
    Several(folded, 2): 1,
    Several(scalar_results, 2): 1,
    two_products: 1,
    # Narrow weights
    Several(narrow_product, 2, views=0.2): 4,
    Several(narrow_filters, 2, views=0.2): 2,
    Several(coded_product, 2): 4,
    Several(packed_product, 2): 3,
    Several(sliced_weights, 2): 1,
    narrow_table: 1,
    Several(Product((1, 3), (3400, 4200), (9, 33), ("float32",), 1, narrow=1), 1, views=0.1): 1,
    # Convolutions
    Several(convolution, 2): 4,
    Several(depthwise, 2, views=0.1): 1,
    Several(one_pixel, 2, views=0.1, dynamic=1): 1,
    Several(far_apart, 2, dynamic=0): 1,
    Several(_LONG_WINDOWS, 2, views=0.3): 1,
    attrs.evolve(_LONG_WINDOWS, pixels=(2, 9), is_transposed=True): 1,
    Several(_ALL_PADDING, 1, views=0.3, dynamic=0): 2,
    # Reductions
    Several(reduction, 2): 2,
    Several(Statistics(((1, 5), (1000, 3100)), (1,), ("sum",)), 1, views=0.2): 2,
    Several(whole_blocks, 1, views=0.1, dynamic=0.2): 1,
    Several(Statistics(((33, 300), (33, 80)), (0,)), 1, views=0.2): 1,
    Several(rows, 2, dynamic=0.7): 3,
    Several(planes, 2): 2,
    Several(_SOFTMAX, 1, views=0.2, dynamic=1): 2,
    Several(dot_products, 2, views=0.2): 3,
    partial(in_order, operators=("argsort",)): 2,
    partial(in_order, operators=("cumsum", "cumprod")): 1,
    # Movement and memory
    Several(index_maps, 5): 4,
    Several(short_maps, 7): 3,
    Several(permuted, 2, dynamic=0.7): 2,
    Several(framed, 1, dynamic=1): 1,
    MOVEMENT["shuffles"]: 1,
    MOVEMENT["turned work"]: 1,
    Several(MOVEMENT["phases"], 2): 2,
    MOVEMENT["masked halves"]: 1,
    MOVEMENT["many parts"]: 1,
    buffers: 2,
    updates: 2,
    growing_cache: 3,
    # Arithmetic
    Several(narrow_values, 2): 2,
    _REAL_EDGES: 1,
    partial(edge_values, among=dtypes.INTEGER): 1,
    Several(quantised_activations, 1, views=0.2): 1,
    shape_arithmetic: 1,
}
"""A model has more turns if it is cheap, and if little else reaches the code that it does."""

MINIATURES = tuple(
    model for lap in range(max(_TURNS.values())) for model, turns in _TURNS.items() if turns > lap
)
QUANTISED_MINIATURES: tuple[Model, ...] = (
    Several(_TOKEN, 2, views=0.1),
    Several(partial(convolution, is_quantised=True), 3, views=0.1),
    Several(attrs.evolve(_TOKEN, rows=(2, 20), batched=0.3, small=0.5), 2, views=0.2),
)
"""They run on CPUs with dot products more often than the others."""
AVX2_MINIATURES: tuple[Model, ...] = (
    Several(_SMALL_BYTES, 2, views=0.1),
    Several(_SPARSE_ROWS, 2, views=0.3),
    Several(_SPARSE_PIXELS, 1, views=0.15),
    Several(attrs.evolve(_SMALL_BYTES, depth=(60, 300), columns=(20, 130)), 1, views=0.1),
    Several(attrs.evolve(_SPARSE_ROWS, depth=(8, 30), links=4), 2, views=0.2),
    Several(attrs.evolve(_SPARSE_PIXELS, pixels=(4, 16), taps=(2, 3)), 1, views=0.3),
    Several(attrs.evolve(_SMALL_BYTES, rows=(1, 5), depth=(20_500, 23_000), columns=(9, 40)), 1, 0),
    Several(attrs.evolve(_SPARSE_ROWS, rows=(65, 140), depth=(4, 10)), 1, views=0.1),
    Several(attrs.evolve(_BY_VECTOR, across=0, columns=(8, 40)), 2, views=0.1),
)
"""Only a CPU with AVX2, and nothing wider, takes the paths that they aim at."""
EXPORTED_MINIATURES: tuple[Model, ...] = (
    *(convolution, product, reduction, buffers, updates, rows, _SOFTMAX, _REAL_EDGES),
)
"""With scratch memory, checks and rounding, which an export provides in ways of its own."""
