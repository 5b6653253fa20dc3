"""Models whose work is in reductions, scans and sorting."""

import math

import attrs

from twinvm.fuzz.generation.networks.layers import (
    NORMALISATIONS,
    activation,
    mirrored,
    normalisation,
    viewed,
)
from twinvm.fuzz.generation.networks.network import Model, Network, Span, Tensor
from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType

_FLOATS: tuple[DType, ...] = ("float32", "float32", "float32", *dtypes.FLOAT)
_STATISTICS = ("sum", "sum", "sum", "mean", "max", "min", "prod", "argmax")


@attrs.frozen
class Normalisation:
    rows: Span
    columns: Span
    axis: int = -1
    kinds: tuple[str, ...] = NORMALISATIONS

    def __call__(self, net: Network) -> Tensor:
        shape = [net.size(2, 3)] * net.flag(0.3)
        shape += [net.length(*self.rows), net.length(*self.columns, chance=0.7)]
        x = viewed(net, net.random(shape, net.dtype(*_FLOATS)), net.input)
        if net.flag():
            x = net.call("add", x, net.data(shape, x.dtype))
        return normalisation(net, x, self.axis, self.kinds)


@attrs.frozen
class Statistics:
    """A few reductions of one tensor, over the same axes."""

    shape: tuple[Span, ...]
    axes: tuple[int, ...]
    operators: tuple[str, ...] = _STATISTICS

    def __call__(self, net: Network) -> Tensor:
        shape = [net.length(*span, chance=0.6) for span in self.shape]
        dtype = net.dtype(*_FLOATS, *_FLOATS, "int8", "uint16", "int32", "int64")
        array = net.random(shape, dtype)
        results = math.prod(n for axis, n in enumerate(shape) if axis not in self.axes)
        if net.flag(0.3) and dtype in dtypes.FLOAT and results > 8:
            net.planted(array, math.nan, math.inf, -math.inf)
        x = viewed(net, array, net.input)
        net.output(self._reduced(net, x))
        return self._reduced(net, x)

    def _reduced(self, net: Network, x: Tensor) -> Tensor:
        name = net.operator(x.dtype, *self.operators)
        if name in ("prod", "cumprod"):
            x = _as_factors(net, x)
        elif name in ("max", "min") and net.flag() and x.dtype in dtypes.SIGNED + dtypes.FLOAT:
            # All on the far side of zero, so that a lane which holds a stray zero would win.
            x = net.call("add", net.call("abs", x), net.constant(1, x.dtype))
            x = net.call("negative", x) if name == "max" else x
        elif net.flag(0.3):
            x = net.call("multiply", activation(net, x), x)
        return net.call(name, x, axis=list(self.axes) if name in _STATISTICS else self.axes[0])


def _as_factors(net: Network, x: Tensor) -> Tensor:
    """Values whose long products neither overflow nor reach zero."""
    if x.dtype in dtypes.FLOAT:
        x = net.call("multiply", x, net.constant(0.01, x.dtype))
        return net.call("add", x, net.constant(1, x.dtype))
    return net.call("bitwise_or", x, net.constant(1, x.dtype))


def dot_products(net: Network) -> Tensor:
    shape = [net.size(2, 3)] * net.flag(0.3) + [net.length(14, 200), net.length(2, 1300, 0.5)]
    axes = net.choice([-1], [-1], [-2, -1])
    if len(axes) > 1:  # The vector serves each of several runs.
        shape[-1:] = [net.size(2, 3), net.size(9, 100)]
    rows = viewed(net, net.random(shape, net.dtype("float32", "float64")), net.input)
    return net.call("sum", net.call("multiply", rows, net.data(shape[-1:], rows.dtype)), axis=axes)


def grouped_normalisation(net: Network) -> Tensor:
    groups, dtype = net.size(1, 4), net.dtype(*_FLOATS)
    channels = groups * net.size(1, 6)
    shape = (net.length(1, 3), channels, net.length(2, 20), net.length(2, 20))
    array = net.random(shape, dtype)
    if net.flag():  # As a convolution leaves it.
        x = net.call("transpose", net.input(array.transpose(0, 2, 3, 1).copy()), axes=[0, 3, 1, 2])
    else:
        x = viewed(net, array, net.input)
    gamma, beta = (net.parameter([channels], dtype) for _ in range(2))
    y = net.call("nn.group_norm", x, gamma, beta, num_groups=groups)
    return net.choice(activation, mirrored)(net, y)


_IN_ORDER = ("cumsum", "cumsum", "cumprod", "argsort")

REDUCTIONS: dict[str, Model] = {
    "short rows": Normalisation((1, 12), (2, 300)),
    "many short rows": Normalisation((150, 400), (20, 130)),
    "long rows": Normalisation((4, 9), (4100, 6200)),
    "long softmax": Normalisation((4, 9), (4100, 6200), kinds=("nn.softmax",)),
    "rounds of long rows": Normalisation((4, 30), (4100, 5000), kinds=("mean",)),
    "normalised columns": Normalisation((20, 300), (9, 100), axis=-2),
    "rows of several blocks": Statistics(((4, 40), (250, 4200)), (1,)),
    "few long rows": Statistics(((1, 3), (45_000, 100_000)), (1,)),
    "tall columns": Statistics(((1, 2), (250, 1400), (20, 90)), (1,)),
    "wide columns": Statistics(((33, 70), (1030, 2600)), (0,)),
    "few rows": Statistics(((2, 32), (2000, 6000)), (0,)),
    "axes apart": Statistics(((2, 20), (3, 40), (2, 30), (1, 12)), (0, 2)),
    "rows in order": Statistics(((30, 200), (5, 300)), (1,), _IN_ORDER),
    "columns in order": Statistics(((1, 3), (5, 100), (30, 400)), (1,), _IN_ORDER),
    "grouped normalisation": grouped_normalisation,
    "dot products": dot_products,
}
