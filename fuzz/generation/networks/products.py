"""Models whose work is in matrix products and convolutions."""

import math
from typing import Any

import attrs
import numpy as np

from twinvm.fuzz.generation.networks.layers import (
    QUANTISED,
    Contraction,
    activation,
    dense,
    layer,
    mirrored,
    normalisation,
    per_channel,
    viewed,
)
from twinvm.fuzz.generation.networks.network import DYNAMIC, Model, Network, Span, Tensor
from twinvm.fuzz.generation.networks.weights import narrow_weights, packed_weights
from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType

_FLOATS: tuple[DType, ...] = (*["float32"] * 16, "float64", *dtypes.FLOAT)
_ANY = (*_FLOATS, *_FLOATS, *QUANTISED, "int32", "int64")
_BYTES: tuple[DType, ...] = ("int8", "uint8")
# The interpreter multiplies integers ten times as fast as float32, and that as float64.
_QUICK: tuple[DType, ...] = ("float32", "float32", "int32")


def _around(
    net: Network, shape: list[int], dtype: DType, contraction: Contraction, is_sparse: bool
) -> Tensor:
    """One layer, often between others that leave it buffers to reuse."""
    array = net.random(shape, dtype)
    # Only a run of the largest values overflows a narrow sum.
    if net.flag() and dtype in QUANTISED:
        array.flat[: array.size // 2] = dtypes.highest(dtype)
    if is_sparse and net.flag(0.3):
        x = viewed(net, array, lambda stored: net.call("nn.relu", net.input(stored)))
    else:
        x = viewed(net, array, net.input)
        x = net.call("nn.relu", x) if is_sparse else x
    is_inside = net.flag(0.3) and not is_sparse
    y = layer(net, net.call("negative", x) if is_inside else x, contraction)
    if net.flag(0.15):
        y = per_channel(net, net.call("reshape", y, newshape=[-3, -2]), -1)
    return mirrored(net, y) if is_inside else y


@attrs.frozen
class Product:
    """A dense layer whose sizes lie in these spans."""

    rows: Span
    depth: Span
    columns: Span
    dtypes: tuple[DType, ...] = _ANY
    constant: float = 0.6
    batched: float = 0.0
    across: float = 0.5
    dynamic: float = DYNAMIC
    unit: int = 1
    """The columns are counted in these."""
    narrow: float = 0.15
    small: float = 0.2
    links: int = 1
    """The depth is counted in these."""
    is_sparse: bool = False

    def __call__(self, net: Network) -> Tensor:
        net.be_dynamic(self.dynamic)
        open_weights = 0.5 * (1 - self.constant)
        rows = net.length(*self.rows)
        depth = net.length(*self.depth, chance=open_weights) * self.links
        columns = net.length(*self.columns, chance=open_weights) * self.unit
        batch = [net.size(1, 3) for _ in range(net.choice(1, 1, 2) * net.flag(self.batched))]
        product = dense(net, depth, columns, batch[net.choice(0, 0, 1, 2) :], self.across)
        product = attrs.evolve(
            product,
            constant=self.constant,
            narrow=self.narrow,
            small=self.small,
            spoiled=0.25 if self.is_sparse else 0.1,
        )
        return _around(net, [*batch, rows, depth], net.dtype(*self.dtypes), product, self.is_sparse)


@attrs.frozen
class Convolution:
    """A convolution whose sizes lie in these spans. Channels are counted in one group."""

    pixels: Span
    inputs: Span
    outputs: Span
    groups: Span = (1, 1)
    taps: tuple[int, ...] = (1, 2, 3, 3, 3, 3)
    dtypes: tuple[DType, ...] = _ANY
    constant: float = 0.7
    strides: tuple[int, ...] = (1, 1, 1, 2, 3)
    growth: int = 1
    """How many times larger the image is made by padding, beyond what keeps its size."""
    is_transposed: bool = False
    narrow: float = 0.15
    links: int = 1
    """The inputs are counted in these."""
    is_sparse: bool = False

    def __call__(self, net: Network) -> Tensor:
        rank, is_channels_last = net.choice(1, 1, *[2] * 9, 3), net.flag(0.6)
        shortest, longest = (max(round(count ** (1 / rank)), 1) for count in self.pixels)
        space = [net.length(shortest, longest, chance=0.6) for _ in range(rank)]
        groups, inputs = net.size(*self.groups), net.size(*self.inputs) * self.links
        outputs = net.size(*self.outputs)
        taps = [min(net.choice(*self.taps), 3 if rank == 3 else 9) for _ in space]
        dilation = [net.choice(1, 1, 1, 2) for _ in space]
        reaches = [(n - 1) * gap for n, gap in zip(taps, dilation, strict=True)]
        strides = [net.choice(*self.strides) for _ in space]
        attributes: dict[str, object] = {"strides": strides, "dilation": dilation, "groups": groups}
        if self.is_transposed:
            name, weights = f"nn.conv{rank}d_transpose", (groups * inputs, outputs, *taps)
            attributes["padding"] = [net.size(0, reach // 2) for reach in reaches * 2]
            attributes["output_padding"] = [net.size(0, stride - 1) for stride in strides]
        else:
            name, weights = f"nn.conv{rank}d", (groups * outputs, inputs, *taps)
            is_padded = net.flag(0.85) or max(reaches) >= shortest
            befores = [net.choice(reach // 2, reach // 2, 0, reach) for reach in reaches]
            afters = [reach - before for reach, before in zip(reaches, befores, strict=True)]
            margin = math.ceil(longest * (self.growth ** (1 / rank) - 1) / 2)
            attributes["padding"] = [
                (each + margin + net.flag(0.2)) * is_padded for each in (*befores, *afters)
            ]
        shape = [net.length(1, 2, chance=0.5), groups * inputs, *space]
        if is_channels_last:
            shape.append(shape.pop(1))
            attributes["data_layout"] = f"N{'DHW'[-rank:]}C"
        chain, axis = inputs * math.prod(taps), -1 if is_channels_last else 1
        contraction = Contraction(
            name,
            weights,
            chain,
            axis,
            attributes,
            self.constant,
            self.narrow,
            spoiled=0.25,
        )
        return _around(net, shape, net.dtype(*self.dtypes), contraction, self.is_sparse)


def perceptron(net: Network) -> Tensor:
    """Residual layers of one width, each of which could overwrite what it has yet to read."""
    width = net.size(17, 100)
    x = activation(net, net.data((net.length(1, 30), width), net.dtype(*_ANY)))
    product, are_alike, plan = dense(net, width, width), net.flag(), net.plan.getstate()
    for _ in range(2):
        if are_alike:  # They may share a kernel, though not their weights.
            net.plan.setstate(plan)
        x = layer(net, x, product, is_last=False)
    return mirrored(net, x)


def branches(net: Network) -> Tensor:
    """A product that may overwrite the other branch, if it reads that where it then writes."""
    rows, depth, dtype = net.length(7, 70), net.size(3, 40), net.dtype(*_FLOATS, "int32")
    columns = rows if net.flag(0.3) else net.size(17, 70)
    other = net.call("cumsum", net.data((rows, columns), dtype), axis=0)
    y = net.call("matmul", net.data((rows, depth), dtype), net.parameter((depth, columns), dtype))
    if net.flag(0.4):
        other = net.choice(mirrored(net, other), net.call("reverse", other, axis=0))
    return mirrored(net, net.call("add", y, other))


def residual_block(net: Network) -> Tensor:
    """Channels first, as exporters write it, so that transposes must sink and cancel."""
    channels, dtype = net.size(3, 40), net.dtype(*_FLOATS, "int8", "uint8")
    x = net.data((net.length(1, 2), channels, net.length(4, 9), net.length(4, 9)), dtype)

    def convolution(x: Tensor) -> Tensor:
        taps, groups = net.choice((1, 1), (3, 1), (3, 1), (3, channels))
        weights = (channels, channels // groups, taps, taps)
        attributes = {"padding": [taps // 2] * 2, "groups": groups}
        contraction = Contraction("nn.conv2d", weights, math.prod(weights[1:]), 1, attributes, 0.9)
        return layer(net, x, contraction, is_last=False)

    skip = convolution(x) if net.flag() else activation(net, x)
    y = convolution(skip)
    if net.flag() and dtype in dtypes.FLOAT:
        gamma, beta, mean = (net.parameter([channels], dtype) for _ in range(3))
        variance = net.constant(abs(net.random([channels], dtype)) + 0.5, dtype)
        y = net.call("nn.batch_norm", y, gamma, beta, mean, variance)
    match net.choice("join", "pool", "excite", "enlarge"):
        case "join":
            return net.call("concatenate", [y, skip], axis=net.choice(1, 1, 2))
        case "pool":
            pool = net.operator(dtype, "nn.max_pool2d", "nn.avg_pool2d")
            return net.call(pool, y, pool_size=[3, 2], strides=[2, 1], padding=[1, 1])
        case "excite":
            return net.call("subtract", y, net.call("nn.global_avg_pool2d", y))
    return net.call("nn.upsampling", y, scale_h=2.0, scale_w=2.0)


def attention(net: Network) -> Tensor:
    heads, width, dtype = net.size(1, 4), net.size(2, 40), net.dtype(*_FLOATS)
    queries, keys = net.length(*net.choice((1, 1), (2, 40))), net.length(2, 70)

    def by_head(length: int, order: list[int]) -> Tensor:
        x = net.input(net.random((length, heads * width), dtype, width**-0.25))
        return net.call("transpose", net.call("reshape", x, newshape=[0, heads, width]), axes=order)

    scores = net.call("matmul", by_head(queries, [1, 0, 2]), by_head(keys, [1, 2, 0]))
    if net.flag():
        mask = net.input(net.random((queries, keys), "int8") > -90)
        scores = net.call("where", mask, scores, net.constant(-1e4, dtype))
    mixed = net.call("matmul", net.call("nn.softmax", scores), by_head(keys, [1, 0, 2]))
    y = net.call("reshape", net.call("transpose", mixed, axes=[1, 0, 2]), newshape=[0, -1])
    return normalisation(net, y) if net.flag(0.3) else y


def grouped_attention(net: Network) -> Tensor:
    """Several heads of queries share each head of a cache, to which the step first adds."""
    heads, group, width = net.choice(1, 2, 2, 3), net.size(2, 3), net.size(20, 70)
    batch, dtype = net.length(1, 2, chance=0.5), net.dtype(*_FLOATS)
    length, past = net.length(*net.choice((1, 1), (1, 9))), net.length(2, 600)

    def data(count: int, rows: int) -> Tensor:
        return net.input(net.random((batch, count, rows, width), dtype, width**-0.25))

    def cached() -> Tensor:
        cache = data(heads, past)
        for _ in range(net.choice(0, 1, 2)):
            cache = net.output(net.call("concatenate", [cache, data(heads, length)], axis=2))
        name = net.operator(dtype, "repeat", "repeat", "tile")
        counts = {"repeats": group, "axis": 1} if name == "repeat" else {"reps": [1, group, 1, 1]}
        return net.call(name, cache, **counts)

    plan = net.plan.getstate()
    keys = net.call("transpose", cached(), axes=[0, 1, 3, 2])
    net.plan.setstate(plan)
    values = cached()
    if net.flag():
        keys = net.call("multiply", keys, net.constant(0.7, dtype))
    scores = net.call("matmul", data(heads * group, length), keys)
    return net.call("matmul", net.call("nn.softmax", scores), values)


def recurrence(net: Network) -> Tensor:
    """A cell whose state is both its product's operand and its epilogue's."""
    width = net.size(9, 70)
    state = net.data((net.length(*net.choice((1, 1), (2, 14))), width), net.dtype(*_ANY))
    return net.loop(state, lambda x, _: layer(net, x, dense(net, width, width), is_last=False))


def underflow(net: Network) -> Tensor:
    """Sums that round to subnormals and to zeros of either sign, with nothing added to hide it."""
    dtype = net.dtype("float32", "float32", "float64")
    format_, depth = dtypes.FLOAT_FORMATS[dtype], net.size(2, 12)
    scale = math.sqrt(format_.smallest_normal) * math.sqrt(format_.epsilon)
    x = net.input(net.random((1, depth, net.length(3, 9)), dtype, scale))
    groups = net.choice(1, depth)
    weights = net.constant(net.random((2 * depth, depth // groups, 3), dtype, scale))
    return net.call("nn.conv1d", x, weights, padding=[1], groups=groups)


def folded(net: Network) -> Tensor:
    """Weights that are themselves computed, or chosen, from constants."""
    dtype, depth, columns = net.dtype("float32", "int32"), net.size(2, 9), net.size(2, 20)
    base = net.constant(net.random((depth, columns), dtype))
    weights = net.call("matmul", net.constant(net.random((depth, depth), dtype)), base)
    parts = [weights, net.constant(np.zeros((depth, 0)), dtype), base][: net.choice(2, 3)]
    weights = net.call("concatenate", parts, axis=1)
    if net.flag(0.3):
        weights = net.call(
            "broadcast_to", net.constant(net.random([columns], dtype)), shape=[depth, columns]
        )
    y = net.call("matmul", net.data((net.length(1, 9), depth), dtype), weights)
    choices = net.plan.sample([y, net.constant(3, dtype)], 2)
    net.output(net.call("where", net.constant(net.flag()), *choices))
    return net.call("concatenate", [y, net.call("strided_slice", y, begin=[0], end=[0])])


def narrow_table(net: Network) -> Tensor:
    """Narrow weights that are widened once in the text, and read in a loop and by gathers."""
    width, store = net.size(33, 70), net.constant if net.flag(0.8) else net.input
    shape = (*[2] * net.flag(0.7), width, width)
    table = net.cast(narrow_weights(net, shape, width**-0.5, store), net.dtype("float32"))
    if table.rank > 2:  # As a recurrent layer has one for each direction.
        table = net.call("take", table, net.constant(net.choice(0, 1), "int32"), axis=0)
    ids = net.input(net.random([net.length(1, 9)], "uint8") % width)
    rows = net.call("take", table, ids, axis=net.choice(0, 0, 1))
    state = rows if rows.shape[-1] == width else net.call("transpose", rows)
    return net.loop(state, lambda x, _: net.call("nn.dense", x, table))


def packed_layer(net: Network) -> Tensor:
    """As a language model of 4 bits has them, with nothing added to hide a sum that underflows."""
    shape = (net.size(30, 80), net.size(64, 200))
    weights = packed_weights(net, shape, shape[1] ** -0.5, net.constant, is_usual=True)
    x = net.data((net.length(1, net.choice(2, 12)), shape[1]), net.dtype("float32"))
    return net.call("nn.dense", x, net.cast(weights, x.dtype))


_NARROW = Product((1, 30), (30, 200), (30, 100), ("float32",), 0.9, batched=0.15, narrow=1)
_BY_VECTOR = Product((1, 1), (1, 30), (9, 60), (*_QUICK, "float64", "int8"), constant=0)
_AHEAD = Product((257, 300), (850, 1250), (17, 36), _QUICK, constant=0, across=1, dynamic=0)
_ONE_TILE = Product((1, 6), (2, 90), (1, 2), _FLOATS, constant=0, across=1, dynamic=0, unit=192)
SPARSE: dict[str, Any] = {"dtypes": ("float32",), "constant": 1, "links": 8, "is_sparse": True}

PRODUCTS: dict[str, Model] = {
    "small product": Product((1, 20), (1, 40), (1, 70), batched=0.6),
    "quantised product": Product((2, 30), (1, 70), (1, 70), QUANTISED, 1, batched=0.4),
    "quantised token": Product((1, 3), (20, 300), (20, 200), QUANTISED, 1),
    "small bytes": Product((1, 30), (1, 300), (1, 90), _BYTES, 1, batched=0.3, small=1),
    "long chains of small bytes": Product((1, 9), (20_500, 23_000), (9, 30), _BYTES, 1, small=1),
    "token": Product((1, 1), (10, 1500), (40, 300), _QUICK, 1),
    "few tokens": Product((1, 3), (10, 200), (40, 700), (*_QUICK, "int8"), 1, dynamic=1),
    "matrix by vector": Product(
        (1, 1), (9, 600), (9, 300), (*_FLOATS, "int32"), 0, batched=0.3, across=0
    ),
    "vector by matrix": attrs.evolve(_BY_VECTOR, columns=(100, 6200), batched=0.2, across=1),
    "crowded matrix by vector": attrs.evolve(_BY_VECTOR, depth=(511, 512), dynamic=1, across=0),
    "single column": Product((9, 400), (9, 600), (1, 1), constant=0.2, batched=0.3),
    "single tile": _ONE_TILE,
    "skimmed tile": attrs.evolve(_ONE_TILE, depth=(230, 400), columns=(2, 3), dtypes=_QUICK),
    "skimmed weights": Product((2, 20), (230, 400), (360, 600), _QUICK, 0, across=1, dynamic=0),
    "long chains": Product((5, 14), (3400, 6500), (9, 40), _QUICK),
    "long tokens": Product((1, 2), (5200, 5600), (17, 40), _QUICK, constant=1, dynamic=1),
    "long quantised chains": Product((1, 14), (10_300, 12_000), (9, 40), QUANTISED, 1),
    "many long chains": Product((100, 260), (3400, 5600), (17, 80), ("int32",)),
    "many rows": Product((300, 2600), (2, 40), (3, 40), (*_QUICK, "int8")),
    "many columns": Product((1, 20), (2, 60), (520, 1300), (*_QUICK, "uint8")),
    "many tasks": Product((60, 200), (30, 120), (40, 150), (*_QUICK, "int8"), batched=0.2),
    "packed ahead": _AHEAD,
    "transposed ahead": attrs.evolve(_AHEAD, across=0),
    "wide and packed ahead": attrs.evolve(
        _AHEAD, columns=(33, 100), dtypes=("int32",), batched=0.3, across=0.5
    ),
    "narrow weights": _NARROW,
    "narrow tokens": attrs.evolve(_NARROW, rows=(1, 3), dynamic=0.7),
    "long narrow chains": attrs.evolve(_NARROW, rows=(1, 8), depth=(3400, 5600), columns=(9, 70)),
    "narrow filters": Convolution(
        (9, 40), (20, 70), (9, 40), (1, 2), dtypes=("float32",), constant=0.9, narrow=1
    ),
    "narrow table": narrow_table,
    "narrow blocks": packed_layer,
    "sparse rows": Product((1, 90), (4, 26), (64, 210), batched=0.2, **SPARSE),
    "sparse pixels": Convolution((4, 50), (4, 11), (64, 110), (1, 2), (1, 2, 3), **SPARSE),
    "sparse and transposed": Convolution(
        (4, 12), (4, 9), (64, 80), taps=(2, 3), is_transposed=True, **SPARSE
    ),
    "no terms": Product((1, 9), (0, 0), (1, 40), batched=0.4),
    "stem": Convolution((25, 200), (1, 4), (4, 40), taps=(3, 3, 5, 7)),
    "large image": Convolution((1100, 2500), (1, 6), (3, 24), dtypes=(*_QUICK, "uint8")),
    "deep convolution": Convolution((9, 50), (40, 90), (17, 50), dtypes=_QUICK, constant=1),
    "deep and wide": Convolution((150, 500), (90, 140), (40, 90), dtypes=("int32",)),
    "quantised convolution": Convolution((9, 60), (3, 130), (9, 50), (1, 2), dtypes=QUANTISED),
    "very deep convolution": Convolution((4, 20), (500, 700), (9, 20), taps=(3,), dtypes=_QUICK),
    "run-time filters": Convolution(
        (290, 340), (100, 120), (9, 20), (1, 2), (3,), ("int32",), 0, (1,)
    ),
    "deep quantised convolution": Convolution(
        (9, 30), (120, 300), (30, 60), dtypes=QUANTISED, constant=1
    ),
    "grouped convolution": Convolution((9, 60), (2, 40), (1, 20), (2, 4)),
    "large grouped filters": Convolution(
        (1, 4), (130, 150), (130, 200), (2, 3), (2, 3), ("int32", "int8"), constant=1
    ),
    "depthwise": Convolution((16, 300), (1, 1), (1, 1), (3, 70), (2, 3, 3, 5, 7), constant=0.9),
    "wide depthwise windows": Convolution((30, 200), (1, 1), (1, 1), (3, 40), (5, 6, 7), _FLOATS),
    "channel multiplier": Convolution((16, 100), (1, 1), (1, 3), (2, 30), (3, 3, 5, 6)),
    "transposed convolution": Convolution(
        (4, 80), (1, 24), (1, 30), (1, 2), (1, 2, 3, 4), is_transposed=True
    ),
    "transposed depthwise": Convolution(
        (4, 80), (1, 1), (1, 2), (2, 40), (2, 3, 6, 6, 7, 7), is_transposed=True
    ),
    "mostly padding": Convolution(
        (3, 6), (1, 5), (2, 20), (1, 3), dtypes=_FLOATS, constant=0, growth=40
    ),
    "grouped padding": Convolution(
        (4, 9), (2, 5), (1, 9), (2, 4), dtypes=_FLOATS, constant=0, growth=40
    ),
    "no channels": Convolution((4, 9), (0, 0), (1, 9), is_transposed=True),
    "perceptron": perceptron,
    "branches": branches,
    "residual block": residual_block,
    "attention": attention,
    "grouped attention": grouped_attention,
    "recurrence": recurrence,
    "underflow": underflow,
    "folded": folded,
}
