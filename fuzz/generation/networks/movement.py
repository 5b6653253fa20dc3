"""Models whose work is in moving elements, reusing buffers and computing shapes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import attrs
import numpy as np

from twinvm.fuzz.generation.networks.layers import (
    activation,
    mirrored,
    per_channel,
    unchanged,
    viewed,
)
from twinvm.fuzz.generation.networks.network import Model, Network, Span, Tensor
from twinvm.fuzz.generation.networks.rearranging import (
    any_axis,
    chosen,
    picked,
    shuffled,
    transposed,
)
from twinvm.fuzz.operators.cases import Unfit
from twinvm.fuzz.operators.values import random_integers
from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType

_DTYPES: tuple[DType, ...] = ("float32",) * 12 + ("int32",) * 6 + tuple(dtypes.NUMERIC)
_MOST_GROWTH = 3


def _merged(net: Network, x: Tensor) -> Tensor:
    """Two axes as one, beside a new axis of size 1."""
    axis = net.choice(*range(x.rank - 1))
    merged = net.call("reshape", x, newshape=[*[0] * axis, -3, -2])
    return net.call("expand_dims", merged, axis=any_axis(net, x))


def _sliced(net: Network, x: Tensor) -> Tensor:
    axis = any_axis(net, x)
    begin, end, step = net.choice((1, 1 << 30, 1), (0, -1, 1), (1, 1 << 30, 2), (-1, 0, -1))
    ends = {"begin": [begin], "end": [end], "strides": [step], "axes": [axis]}
    return net.call("strided_slice", x, **ends) if x.shape[axis] > 2 else x


def _padded(net: Network, x: Tensor) -> Tensor:
    mode = net.choice("constant", "constant", "constant", "edge", "symmetric", "wrap")
    widths = [[net.choice(0, 0, 1), net.choice(0, 0, 1)] for _ in x.shape]
    fill = net.constant(net.size(0, 9), x.dtype)
    return net.call("nn.pad", x, fill, pad_width=widths, pad_mode=mode)


def _another(net: Network, x: Tensor) -> Tensor:
    return net.data(x.shape, x.dtype)


def _joined(net: Network, x: Tensor) -> Tensor:
    parts = [
        x,
        net.choice(activation, shuffled, _another)(net, x),
    ]
    return net.call("concatenate", net.plan.sample(parts, 2), axis=any_axis(net, x))


def _centred(net: Network, x: Tensor) -> Tensor:
    axes = net.plan.sample(range(x.rank), net.choice(1, 1, 2))
    statistic = net.call(net.operator(x.dtype, "mean", "max"), x, axis=axes, keepdims=True)
    return net.call("add", x, statistic)


def _scaled(net: Network, x: Tensor) -> Tensor:
    return per_channel(net, x, any_axis(net, x))


def _accumulated(net: Network, x: Tensor) -> Tensor:
    return net.call("cumsum", x, axis=any_axis(net, x))


_Step = Callable[[Network, Tensor], Tensor]
_VIEWS: tuple[_Step, ...] = (transposed, transposed, shuffled, _merged, _sliced, _padded)
_WORK: tuple[_Step, ...] = (_scaled, _scaled, mirrored, _joined, _centred, picked, chosen)
_KEEPING_SHAPE: tuple[_Step, ...] = (mirrored, _scaled, _centred, _accumulated, shuffled, chosen)


@attrs.frozen
class Chain:
    """Steps one after another, with skip connections that keep earlier buffers alive."""

    shape: tuple[Span, ...]
    steps: tuple[_Step, ...]
    length: int

    def __call__(self, net: Network) -> Tensor:
        shape = [net.length(*span, chance=0.5) for span in self.shape]
        chain = [viewed(net, net.random(shape, net.dtype(*_DTYPES)), net.input)]
        for _ in range(self.length):
            x = net.choice(*self.steps)(net, chain[-1])
            if net.flag(0.3):
                skipped = net.choice(*(each for each in [*chain, x] if each.shape == x.shape))
                x = net.call("add", x, net.call("multiply", skipped, net.constant(2, x.dtype)))
            chain.append(x)
            if math.prod(x.shape) > _MOST_GROWTH * math.prod(shape):
                break
        if net.flag(0.3):
            net.output(net.choice(*chain))
        return chain[-1]


def transposition(net: Network) -> Tensor:
    """Of several tiles each way, alone or as a part of something larger."""
    shape = [net.size(1, 3), net.length(8, 200), net.length(8, 200)]
    x = net.call("transpose", net.data(shape, net.dtype(*_DTYPES)), axes=[0, 2, 1])
    return net.choice(_scaled, _joined, _sliced, unchanged)(net, x)


def turned_work(net: Network) -> Tensor:
    """Each is done in the order of the memory behind a transpose."""
    shape = [net.length(*span, chance=0.5) for span in _SMALL[net.choice(0, 1) :]]
    x = transposed(net, net.data(shape, net.dtype(*_DTYPES)))
    net.output(_centred(net, x))
    return _joined(net, net.choice(_padded, unchanged, unchanged)(net, x))


def phases(net: Network) -> Tensor:
    """Planes are interleaved, as by a pixel shuffle, and then moved along."""
    shape = [net.length(1, 3), net.choice(1, 1, 2, 2, 3, 4), net.length(4, 70)]
    x = net.call("transpose", net.data(shape, net.dtype(*_DTYPES)), axes=[0, 2, 1])
    x = net.call("reshape", x, newshape=[0, -1])
    if net.flag() or shape[1] == 1:  # With a row of zeros after each.
        x = net.call(
            "nn.pad", net.call("expand_dims", x, axis=1), pad_width=[[0, 0], [0, 1], [0, 0]]
        )
        x = net.call("reshape", x, newshape=[-3, 0])
    widths = [[net.choice(0, 1, 1), 0], [net.choice(0, 0, 1, -1), net.choice(0, 0, 1, -1)]]
    return activation(net, net.call("nn.pad", x, net.constant(1, x.dtype), pad_width=widths))


def stencil(net: Network) -> Tensor:
    """Long rows, shifted both ways by less than a vector and by more."""
    x = net.data([net.length(1, 3), net.length(60, 300)], net.dtype(*_DTYPES))
    total = x
    for _ in range(net.choice(1, 2, 3)):
        shift = net.choice(1, 1, 2, 15, 16, 17, 33) * net.choice(1, -1)
        widths = [net.choice([0, 0], [0, 0], [1, -1]), [shift, -shift]]
        source = net.choice(unchanged, unchanged, mirrored)(net, x)
        moved = net.call("nn.pad", source, net.constant(net.size(0, 9), x.dtype), pad_width=widths)
        total = net.call(
            "add", total, net.call("reverse", moved, axis=1) if net.flag(0.2) else moved
        )
    return total


def masked_halves(net: Network) -> Tensor:
    """A choice between broadcasts, of which one kernel reads two parts."""
    shape, dtype = [net.length(2, 9), net.length(2, 40)], net.dtype(*_DTYPES)
    down, across = (
        net.input(random_integers(net.values, n, 0, 2)) for n in ([shape[0], 1], shape[1:])
    )
    is_chosen = net.call("equal", down, across)
    x = net.call("where", is_chosen, net.data(shape[1:], dtype), net.constant(0, dtype))
    parts = (net.call("strided_slice", x, begin=[a], end=[b]) for a, b in ((0, -1), (1, 1 << 30)))
    return net.call("add", *parts)


def many_parts(net: Network) -> Tensor:
    """The outputs of an unrolled loop, joined."""
    width, dtype = net.size(1, 9), net.dtype(*_DTYPES)
    parts = [net.data((net.size(1, 2), width), dtype) for _ in range(4)]
    joined = net.sizes.choices(parts, k=net.size(33, 40))
    joined.insert(net.size(0, len(joined)), net.data((net.size(0, 1), width), dtype))
    return net.call("concatenate", joined)


def updated_table(net: Network, wanted: Sequence[DType] = _DTYPES, most_rows: int = 6) -> Tensor:
    """Rows are written into a table that is dead, or that they are read from, or that lives on."""
    rows, dtype = net.length(4, 40), net.dtype(*wanted)
    first = net.data((rows, net.length(1, 70, chance=0.3)), dtype)
    places = net.input(random_integers(net.values, (1, net.size(1, most_rows)), 0, rows - 4))

    def step(table: Tensor, turn: Tensor) -> Tensor:
        indices = net.call("add", places, net.cast(turn, "int64"))
        source = net.choice(table, table, first)
        updates = net.call("take", source, net.call("reshape", places, newshape=[-1]), axis=0)
        mode = net.choice("update", "add", "add", "max")
        updated = net.call("scatter_nd", table, indices, activation(net, updates), mode=mode)
        if net.flag(0.3):
            old = net.call("take", table, net.call("reshape", indices, newshape=[-1]), axis=0)
            updated = net.call("scatter_nd", updated, places, old)
        return net.call("subtract", updated, table) if net.flag(0.3) else updated

    start = activation(net, first)
    if net.flag(0.3):
        net.output(start)
    if net.flag(0.7):
        return net.loop(start, step)
    return mirrored(net, step(_accumulated(net, start), net.constant(1, "int64")))


def growing_cache(net: Network) -> Tensor:
    """Loops add to a tensor, and then it is read, reshaped, updated or added to once more."""
    if net.palette.static_shapes:
        raise Unfit
    span = net.choice((1, 9), (1, 2), (2, 2))
    shape = [net.length(*span, chance=0.5) for _ in range(net.choice(2, 3, 3, 4))]
    cache = net.data(shape, net.dtype(*_DTYPES))
    for _ in range(net.choice(1, 1, 2)):
        axis = max(any_axis(net, cache), net.flag())  # The outermost leaves no gaps.
        cache = net.loop(cache, partial(_extended, net, axis))
        if net.flag(0.3):
            net.output(cache)
    for _ in range(net.choice(0, 1, 2)):
        axis = any_axis(net, cache)
        net.output(_extended(net, axis, cache, net.constant(net.size(1, 9), "int32")))
    if net.flag(0.8):
        swapped = [cache.shape[1], cache.shape[0], *cache.shape[2:]]
        shape = net.choice([-1], swapped, swapped, list(cache.shape))
        net.output(net.call("reshape", cache, newshape=shape))
    else:
        first = net.constant([0], "int64")
        row = activation(net, net.call("take", cache, first, axis=0))
        net.output(net.call("scatter_nd", cache, net.constant([[0]], "int64"), row))
    return net.choice(*_VIEWS, *_WORK, unchanged)(net, cache)


def _extended(net: Network, axis: int, x: Tensor, turn: Tensor) -> Tensor:
    """`x` with one or two more slices along `axis`, which are made from those it has."""
    parts = [x]
    for _ in range(net.choice(1, 1, 2)):
        if net.flag():
            made = net.call("max", x, axis=[axis], keepdims=True)
        else:
            made = net.call("take", x, net.constant([1], "int64"), axis=axis)
        part = net.call("add", made, net.cast(turn, x.dtype))
        parts.insert(0 if net.flag(0.2) else len(parts), part)
    return net.call("concatenate", parts, axis=axis)


def iteration(net: Network) -> Tensor:
    """A loop whose state may be overwritten on some turns, and in some steps."""
    side = net.length(2, 40)
    shape = (side, side if net.flag() else net.length(2, 70))
    start = net.data(shape, net.dtype(*_DTYPES))
    if net.flag():
        start = net.output(activation(net, start))

    def step(x: Tensor, _: Tensor) -> Tensor:
        for _turn in range(net.choice(1, 2, 3)):
            x = net.choice(*_KEEPING_SHAPE)(net, x)
        return net.call("add", x, start) if net.flag() else x

    return net.loop(start, step)


def shape_arithmetic(net: Network) -> Tensor:
    """What exporters write to compute a shape, with each step as a result."""
    net.be_dynamic(1)
    x = net.data([net.length(1, 7, chance=0.8) for _ in range(3)], net.dtype("float32", "int32"))
    shape = net.call("shape_of", x, dtype="int64")
    sizes = [net.call("take", shape, net.constant(axis, "int64"), axis=0) for axis in range(3)]
    sizes.append(net.call("prod", shape))

    def size() -> Tensor:
        return net.choice(*sizes, *sizes, net.constant(net.size(0, 4) - 1, "int64"))

    def comparison() -> Tensor:
        left = net.choice(*sizes)
        near = net.call("add", left, net.constant(net.choice(-1, 0, 1), "int64"))
        name = net.operator("int64", "equal", "not_equal", "less", "less_equal", "greater")
        return net.call(name, left, net.choice(near, size()))

    for _ in range(10):
        if net.flag(0.4):
            test = comparison()
            if net.flag():
                test = net.call(
                    net.operator("bool", "logical_and", "logical_or"), test, comparison()
                )
            test = net.call("logical_not", test) if net.flag(0.3) else test
            sizes.append(
                net.call("where", test, size(), size()) if net.flag() else net.cast(test, "int64")
            )
        else:
            names = ("add", "subtract", "multiply", "divide", "mod", "maximum", "minimum")
            sizes.append(net.call(net.operator("int64", *names), net.choice(*sizes), size()))
    net.output(net.call("stack", sizes))
    rows = net.call("multiply", sizes[0], sizes[1])
    wanted = net.call("reverse", net.call("stack", [sizes[2], rows]))
    net.output(net.call("dyn.reshape", x, wanted))
    return net.call("dyn.full", net.constant(np.ones((), x.dtype)), wanted)


def quantised_activations(net: Network) -> Tensor:
    """As a QDQ model has them: each result is quantised, and at once made real again."""
    dtype, zero = net.dtype("int8", "uint8"), net.size(100, 150)
    point = net.constant(zero + int(dtypes.lowest(dtype)), "int32")

    def rounded(x: Tensor) -> Tensor:
        scale = net.constant(net.choice(0.03, 0.03, 0.0625), "float32")
        steps = net.call("qnn.quantize", x, scale, point, out_dtype=dtype)
        return net.call("qnn.dequantize", steps, scale, point)

    shape = (net.length(1, 3), net.length(2, 40), net.length(2, 70))
    x = rounded(viewed(net, net.random(shape, net.dtype("float32")), net.input))
    for _ in range(net.choice(1, 2, 3)):
        x = rounded(net.choice(*[_gated] * 4, transposed, _scaled, activation)(net, x))
    return net.cast(x, net.dtype("float32", "float32", "float16", "float64"))


def _gated(net: Network, x: Tensor) -> Tensor:
    return net.call("multiply", x, net.call(net.operator(x.dtype, "sigmoid", "tanh"), x))


_SMALL = ((1, 5), (1, 7), (2, 9), (1, 20))

MOVEMENT: dict[str, Model] = {
    "views": Chain(_SMALL, _VIEWS, 6),
    "shuffles": Chain(((2, 5), (2, 7), (2, 9)), (shuffled, shuffled, shuffled, _padded), 7),
    "views and work": Chain(_SMALL, _VIEWS + _WORK, 5),
    "layouts": Chain(_SMALL, (transposed, transposed, _padded, _scaled, _joined, _centred), 5),
    "large views": Chain(((1, 4), (20, 90), (60, 400)), _VIEWS + _WORK, 3),
    "long vectors": Chain(((1, 3), (20_000, 60_000)), (_scaled, mirrored, _joined, _sliced), 2),
    "many buffers": Chain(((2, 12), (2, 40)), (*_KEEPING_SHAPE, mirrored, _joined, _sliced), 7),
    "transposition": transposition,
    "turned work": turned_work,
    "phases": phases,
    "stencil": stencil,
    "masked halves": masked_halves,
    "quantised activations": quantised_activations,
    "many parts": many_parts,
    "updated table": updated_table,
    "growing cache": growing_cache,
    "updated narrow table": partial(updated_table, wanted=dtypes.NARROW, most_rows=1),
    "iteration": iteration,
    "shape arithmetic": shape_arithmetic,
}
