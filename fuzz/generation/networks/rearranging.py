"""Miniatures that read a tensor from other places: through views, along rows, and in place."""

import math
from collections.abc import Callable

from twinvm.fuzz.generation.networks.layers import mirrored, viewed
from twinvm.fuzz.generation.networks.network import SMALL, TINY, Network, Tensor
from twinvm.fuzz.operators.values import random_integers
from twinvm.ir import dtypes

_MOST_ELEMENTS = 1500


def any_axis(net: Network, x: Tensor) -> int:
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
    axis, step = any_axis(net, x), net.choice(1, 1, 1, 2, 3, -1, -2)
    first, last = net.choice(0, 0, 1, 2), net.choice(0, 0, 1)
    if x.shape[axis] <= first + last:
        return x
    begin, end = (first, -last or None) if step > 0 else (-1 - first, 0 if last else None)
    return net.call("strided_slice", x, begin=[begin], end=[end], strides=[step], axes=[axis])


def _bordered(net: Network, x: Tensor) -> Tensor:
    axis, mode = any_axis(net, x), net.choice(*["constant"] * 4, "edge", "symmetric", "wrap")
    ends = [min(net.choice(0, 1, 1, 2), x.shape[axis]) for _ in range(2)]
    widths = [ends if each == axis else [0, 0] for each in range(x.rank)]
    return net.call("nn.pad", x, net.constant(7, x.dtype), pad_width=widths, pad_mode=mode)


def transposed(net: Network, x: Tensor) -> Tensor:
    return net.call("transpose", x, axes=net.plan.sample(range(x.rank), x.rank))


def shuffled(net: Network, x: Tensor) -> Tensor:
    """The same shape again, with the elements in the order of a transpose."""
    return net.call("reshape_like", transposed(net, x), x)


def _repeated(net: Network, x: Tensor) -> Tensor:
    axis, times = any_axis(net, x), net.choice(2, 2, 3)
    if net.flag():
        return net.call("repeat", x, repeats=times, axis=axis)
    return net.call("tile", x, reps=[times if each == axis else 1 for each in range(x.rank)])


def picked(net: Network, x: Tensor) -> Tensor:
    """Constant indices need no check, which would part the kernels on each side of it."""
    axis, store = any_axis(net, x), net.input if net.flag() else net.constant
    indices = random_integers(net.values, [x.shape[axis]], 0, x.shape[axis] - 1)
    return net.call("take", x, store(indices), axis=axis)


_Step = Callable[[Network, Tensor], Tensor]
_MAPS: tuple[_Step, ...] = (
    *[_regrouped, transposed, _cut] * 3,
    *(_regrouped, _bordered, _bordered, _repeated, picked),
)


def index_maps(net: Network) -> Tensor:
    """Views of views, whose positions are quotients that may or may not cancel."""
    shape = [net.choice(1, 2, 2, 3, 4, 4, 6, 8) for _ in range(net.choice(1, 2, 2))]
    shape.insert(0, net.length(1, 6))
    if net.flag(0.25):  # Where sizes coincide, a test of the wrong one may pass.
        shape = [net.choice(3, 4)] * 3
    x = net.data(shape, net.dtype("int32", "float32"))
    for _ in range(net.choice(2, 3, 4, 5, 6)):
        x = net.choice(*_MAPS)(net, x) if math.prod(x.shape) < _MOST_ELEMENTS else x
    match net.choice("reduced", "reduced", "joined", "added", "plain", "plain"):
        case "reduced":
            axes = sorted({any_axis(net, x) for _ in range(net.choice(1, 3, 5))})
            return net.call(net.operator(x.dtype, "sum", "max"), _cut(net, x), axis=axes)
        case "joined":
            return net.call("concatenate", [x, net.data(x.shape, x.dtype)], axis=any_axis(net, x))
        case "added":
            return net.call("add", x, viewed(net, net.random(x.shape, x.dtype), net.input))
    return x


def short_maps(net: Network) -> Tensor:
    """With so few axes, each step acts on what the last one did."""
    shape = [*[net.choice(1, 2, 3)] * net.flag(0.4), net.length(3, 9, chance=0.6)]
    x = net.data(shape, net.dtype("int32"))
    for _ in range(net.choice(2, 3, 3)):
        x = net.choice(_cut, _cut, _bordered, _bordered, _repeated, _regrouped, transposed)(net, x)
    return x


def permuted(net: Network) -> Tensor:
    """Any order of several axes, of which most are long enough to be turned over in squares."""
    spans = [net.choice((8, 10), (8, 18), (8, 10), (1, 3)) for _ in range(3)]
    shape = [2] * net.flag(0.3) + [net.length(*span, chance=0.4) for span in spans]
    x = transposed(net, net.data(shape, net.dtype("float32", "int8", "uint8", "int16", "float64")))
    return net.call("concatenate", [net.data(x.shape, x.dtype), x]) if net.flag(0.3) else x


def framed(net: Network) -> Tensor:
    """Each of its sizes is a sum, so that its strides have many terms."""
    shape = [net.length(1, 3, chance=0.9) for _ in range(4)] + [2] * net.flag()
    widths = [[net.choice(1, 1, 2), 0] for _ in range(4)] + [[0, 0]] * (len(shape) - 4)
    x = net.call("nn.pad", net.data(shape, net.dtype("int32")), pad_width=widths)
    return net.choice(mirrored, transposed, _cut)(net, net.call("cumsum", x, axis=any_axis(net, x)))


def planes(net: Network) -> Tensor:
    """Statistics of whole planes, which are turned over or enlarged between one and the next."""
    side = net.size(8, 12)
    x = net.data((net.length(2, 4), side, side), net.dtype("float32", "int32"))
    for is_last in (False, True):
        statistic = net.call(net.operator(x.dtype, "sum", "max"), x, axis=[1, 2], keepdims=True)
        if not is_last and net.flag():
            x = net.call("subtract", x, net.call("transpose", x, axes=[0, 2, 1]))
        elif not is_last:
            x = net.call("repeat", x, repeats=net.choice(2, 3), axis=2)
        x = net.call("multiply", x, statistic)
    return x


def rows(net: Network) -> Tensor:
    """Statistics of rows, and stages after them that may or may not keep to their own row."""
    shape = [net.length(*net.choice(*spans), chance=0.6) for spans in (TINY, SMALL[1:])]
    shape[:0] = [2] * net.flag(0.25)
    made = [net.data(shape, net.dtype("float32", "float32", "int32"))]
    for _ in range(net.choice(2, 2, 3)):
        name = net.operator(made[0].dtype, "sum", "max")
        statistic = net.call(name, net.choice(made[-1], *made), axis=[-1], keepdims=True)
        x = _moved(net, made[-1]) if net.flag(0.3) else made[-1]
        x = net.call("multiply", x, _moved(net, statistic) if net.flag(0.2) else statistic)
        if net.flag(0.5):
            x = net.call("subtract", x, _moved(net, net.choice(x, x, statistic, *made)))
        made.append(x)
        if net.flag(0.2):
            net.output(net.choice(statistic, x))
    return made[-1]


def _moved(net: Network, x: Tensor) -> Tensor:
    """The same shape, from other places."""
    axis = net.choice(any_axis(net, x), x.rank - 1)
    match net.choice("reversed", "reversed", "shifted", "picked", "shuffled"):
        case "reversed":
            return net.call("reverse", x, axis=axis)
        case "shifted":
            widths = [[int(each == axis), 0] for each in range(x.rank)]
            padded = net.call("nn.pad", x, net.constant(3, x.dtype), pad_width=widths)
            return net.call("strided_slice", padded, begin=[0], end=[-1], axes=[axis])
        case "picked":
            return picked(net, x)
    return shuffled(net, x)


def chosen(net: Network, x: Tensor, other: Tensor | None = None) -> Tensor:
    """A branch between two tensors. An arm may go by way of a buffer that only kernels see."""

    def arm(y: Tensor) -> Tensor:
        if net.flag(0.2):
            return y
        return mirrored(net, net.call("cumsum", y, axis=any_axis(net, y)) if net.flag(0.8) else y)

    return net.branch(lambda: arm(x), lambda: arm(other or x))


def buffers(net: Network) -> Tensor:
    """Stored steps of a few sizes, which read each other in any order and so compete for memory."""
    shape = [net.length(2, 5, chance=0.5), net.choice(2, 5, 17, 33)]
    made = [net.call("cumsum", net.data(shape, net.dtype("int32", "float32", "float32")), axis=0)]
    for _ in range(net.choice(4, 5, 6)):
        x = net.choice(made[-1], *made)
        other = net.choice(*(each for each in made if each.shape == x.shape))
        match net.choice("mirrored", "joined", "updated", "shuffled", "summed", "chosen"):
            case "chosen":
                x = chosen(net, x, other)
            case "mirrored":
                x = net.call("cumsum", mirrored(net, x), axis=0)
            case "joined":
                x = net.call("concatenate", [x, other], axis=net.choice(0, 1))
            case "updated":
                places = net.call("expand_dims", _indices(net, x.shape[0], x.shape[0]), axis=0)
                x = net.call("scatter_nd", x, places, other, mode=net.choice("update", "add"))
            case "shuffled":  # It is given one buffer under two shapes, if `other` is `x`.
                places = net.input(random_integers(net.values, x.shape, 0, x.shape[0] - 1))
                x = net.call("scatter_elements", x, places, net.choice(x, other))
            case "summed":
                x = net.call(
                    "cumsum",
                    net.call("subtract", x, other if other is not x else _moved(net, x)),
                    axis=1,
                )
        made.append(x)
    last = net.cast(made[-1], net.dtype(x.dtype, *dtypes.NARROW))
    if net.flag():  # An update that is rounded at once, though its table was never narrow.
        places = net.input(random_integers(net.values, x.shape, 0, x.shape[0] - 1))
        net.output(net.cast(net.call("scatter_elements", x, places, x), net.dtype(*dtypes.NARROW)))
    net.output(made[-2])
    return last


def updates(net: Network) -> Tensor:
    """Rows are written into a small table, from any of its earlier states. Places often repeat."""
    dtype = net.dtype("int32", "float32", *dtypes.NARROW)
    made = [net.call("negative", net.data((net.length(2, 4), net.choice(1, 3, 9)), dtype))]
    for _ in range(net.choice(2, 3, 3)):
        table, count = made[-1], net.choice(1, 1, 2, 2, 3)
        places, read = (_indices(net, count, 2) for _ in range(2))
        rows = net.call("take", net.choice(made[0], *made), read, axis=0)
        if dtype in dtypes.NARROW and net.flag(0.4):  # The program widens it, and not the operator.
            wide = net.dtype("float32", "float64")
            table, rows = net.cast(table, wide), net.data(rows.shape, wide)
        indices, mode = net.call("expand_dims", places, axis=0), net.choice("update", "add")
        made.append(net.cast(net.call("scatter_nd", table, indices, rows, mode=mode), dtype))
    net.output(net.call("sum", net.choice(*made[:-1]), axis=[0]))
    return made[-1]
