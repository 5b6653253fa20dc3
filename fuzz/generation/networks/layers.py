"""The layers that models are made of. Each keeps its result's deviation near its operand's, so
that nothing saturates or dies away.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from twinvm.fuzz.generation.networks.network import Network, Tensor
from twinvm.fuzz.generation.networks.ranges import at_an_edge, off_centre
from twinvm.fuzz.generation.networks.weights import narrow_weights
from twinvm.fuzz.operators.cases import Sizes
from twinvm.fuzz.operators.values import random_integers
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType

QUANTISED: tuple[DType, ...] = (*["int8", "uint8"] * 3, "int16", "int16", "uint16")
NORMALISATIONS = (
    "nn.layer_norm",
    "nn.layer_norm",
    "nn.rms_norm",
    "nn.softmax",
    "nn.log_softmax",
    "mean",
)
_VIEWS = (
    *["transposed"] * 2,
    "sliced",
    "strided",
    "reversed",
    "padded",
    "broadcast",
    "shuffled",
    "repeated",
    "picked",
)
_NESTED = 0.25
"""How much rarer a view of a view is than a view."""
_CHEAP_ACTIVATIONS = ("nn.relu", "nn.relu", "nn.leaky_relu", "negative", "nn.hard_swish")
_COSTLY_ACTIVATIONS = ("tanh", "sigmoid", "nn.silu", "nn.gelu")
# Weights that just fit in 8 or 16 bits, or just do not.
_WEIGHT_RANGES = [
    (-limit - below, limit - 1 + above)
    for limit in (1 << 7, 1 << 15)
    for below, above in ((0, 0), (1, 0), (0, 1))
]


def unchanged(net: Network, x: Tensor) -> Tensor:
    return x


def activation(net: Network, x: Tensor) -> Tensor:
    costly = _COSTLY_ACTIVATIONS if net.flag(0.15) else ()
    return net.call(net.operator(x.dtype, *_CHEAP_ACTIVATIONS, *costly), x)


def per_channel(net: Network, x: Tensor, axis: int) -> Tensor:
    """A bias or a scale."""
    shape = (x.shape[axis], *[1] * (x.rank - 1 - axis % x.rank))
    operator = net.operator(x.dtype, "add", "add", "subtract", "multiply")
    return net.call(operator, x, net.parameter(shape, x.dtype))


def mirrored(net: Network, x: Tensor) -> Tensor:
    """Reads `x` in two places at once, so that it must be stored, and not be overwritten."""
    axis = net.choice(*range(x.rank))
    if x.rank > 1 and x.shape[-1] == x.shape[-2] and net.flag():
        moved = net.call("transpose", x, axes=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    else:
        moved = net.call("reverse", x, axis=axis)
    return net.call("add", x, net.call("multiply", moved, net.constant(2, x.dtype)))


def viewed(net: Network, array: Array, store: Callable[[Array], Tensor]) -> Tensor:
    """A tensor like `array` that is often a transpose, slice or some other view of another."""
    axis = net.choice(*range(array.ndim))
    view = net.choice(*_VIEWS)
    if net.flag(_NESTED * net.views):
        store = partial(viewed, net, store=store)
    match view if net.flag(net.views) else None:
        case "transposed":
            order = net.plan.sample(range(array.ndim), array.ndim)
            return net.call(
                "transpose", store(array.transpose(np.argsort(order)).copy()), axes=order
            )
        case "sliced" | "strided" as kind if array.size:
            step, size = 1 + (kind == "strided"), array.shape[axis]
            whole = np.take(array, np.arange(-1, size * step + 1) // step, axis, mode="wrap")
            whole = np.where(net.random(whole.shape, "int8") < 0, whole, np.flip(whole))
            ends = {"begin": [1], "end": [-1], "strides": [step], "axes": [axis]}
            return net.call("strided_slice", store(whole), **ends)
        case "reversed":
            return net.call("reverse", store(array), axis=axis)
        case "broadcast":
            one = store(np.take(array, [0], axis)) if array.size else store(array)
            return net.call("broadcast_to_like", one, store(array))
        case "shuffled" if array.ndim > 1:
            turned = net.call(
                "transpose", store(array), axes=np.roll(range(array.ndim), 1).tolist()
            )
            return net.call("reshape_like", turned, store(array))
        case "repeated" if array.size:
            half = store(np.take(array, range(0, array.shape[axis], 2), axis))
            return net.call(
                "slice_like", net.call("repeat", half, repeats=2, axis=axis), store(array)
            )
        case "picked" if array.size:
            places = random_integers(net.values, [array.shape[axis]], 0, array.shape[axis] - 1)
            return net.call("take", store(array), net.input(places), axis=axis)
        case "padded" if array.shape[axis] > 2:
            inner = store(np.delete(array, [0, -1], axis))
            widths = [[1, 1] if each == axis else [0, 0] for each in range(array.ndim)]
            fill, mode = net.constant(3, inner.dtype), net.choice("constant", "constant", "edge")
            return net.call("nn.pad", inner, fill, pad_width=widths, pad_mode=mode)
    return store(array)


@attrs.frozen
class Contraction:
    """A call of a product or a convolution, but for its operands."""

    operator: str
    weights: Sizes
    chain: int
    """The terms in each sum."""
    channel_axis: int = -1
    attributes: dict[str, Any] = attrs.field(factory=dict)
    constant: float = 0.6
    """The chance that the weights are known at compile time."""
    narrow: float = 0.15
    """The chance that float weights are stored in fewer bits."""
    small: float = 0.2
    """The chance that quantised weights are mostly small."""
    spoiled: float = 0.1
    """The chance that one of the weights is not finite."""


def layer(net: Network, x: Tensor, contraction: Contraction, is_last: bool = True) -> Tensor:
    """A contraction and its epilogue, which ends in the dtype of `x` unless it `is_last`."""
    if x.dtype in QUANTISED and net.flag(0.85):  # The others wrap in their own dtype.
        y, deviation = _quantised(net, x, contraction)
    else:
        weights = _weights(net, x.dtype, contraction, is_last)
        y = net.call(contraction.operator, x, weights, **contraction.attributes)
    if net.flag(0.6):
        y = per_channel(net, y, contraction.channel_axis) if y.dtype == x.dtype else _biased(net, y)
    if y.dtype != x.dtype and not (is_last and net.flag(0.6)):
        y = _requantised(net, y, deviation, x.dtype, contraction.channel_axis)
    if y.shape == x.shape and net.flag(0.8):
        y = net.call("add", y, net.cast(x, y.dtype))
    elif net.flag(0.2):
        y = net.call("subtract", y, viewed(net, net.random(y.shape, y.dtype), net.input))
    return activation(net, y) if net.flag(0.35) else y


def _weights(net: Network, dtype: DType, contraction: Contraction, is_last: bool) -> Tensor:
    shape, deviation = contraction.weights, 1 / math.sqrt(max(contraction.chain, 1))
    may_spoil = is_last and math.prod(shape) > 4 * contraction.chain
    spoils = net.flag(contraction.spoiled) and may_spoil
    keep = net.constant if net.flag(contraction.constant) else net.input

    def store(array: Array) -> Tensor:
        if spoils and dtypes.is_float(array):
            # It spoils a channel, where padding must not be skipped. Another layer would spread it.
            net.planted(array, net.choice(math.inf, -math.inf, math.nan))
        return viewed(net, array, keep)

    def widened(like: Array) -> Tensor:
        return net.cast(narrow_weights(net, like.shape, deviation, store), dtype)

    if net.flag(contraction.narrow) and dtype in dtypes.FLOAT:
        # A view of constants is folded, but one of their widened values is left to the kernel.
        return viewed(net, np.zeros(shape, "int8"), widened)
    return store(net.random(shape, dtype, deviation))


def _quantised(net: Network, x: Tensor, contraction: Contraction) -> tuple[Tensor, float]:
    """Sums in int32 of narrow operands, and roughly their deviation."""
    stored = net.dtype("int8", "int8", "int8", "uint8", "int16", "int32", "int32")
    low, high = int(dtypes.lowest(stored)), int(dtypes.highest(stored))
    if stored == "int32":
        low, high = net.choice(*_WEIGHT_RANGES)
    array = random_integers(net.values, contraction.weights, low, high).astype(stored)
    is_small = net.flag(contraction.small)
    odd = 0.1 if is_small else 0.3  # The chance of each step that may rule out the narrowest sums.
    if is_small:  # As under one scale for a whole tensor: a few are large.
        array, low, high = net.random(contraction.weights, net.dtype("int8")), -128, 127
        is_large = random_integers(net.values, array.shape, 0, 400) == 0
        array = np.where(is_large, array, array // net.choice(2, 4, 6, 12, 12))
    store = net.constant if net.flag(math.sqrt(contraction.constant)) else net.input
    weights = viewed(net, net.planted(array, low, high), store)
    if net.flag():
        left = _less_zero_point(net, x, is_known=net.flag(0.4))
    else:
        left = off_centre(net, x) if net.flag(odd) else x
    left = _delayed(net, left) if net.flag(odd) else left
    right = _less_zero_point(net, weights) if net.flag(odd / 2) or not low else weights
    sums = net.call(contraction.operator, left, right, **contraction.attributes, out_dtype="int32")
    terms = 2 ** dtypes.bits(x.dtype) * (high - low) / 12
    return sums, min(terms * math.sqrt(max(contraction.chain, 1)), 2**30)


def _zero_point(net: Network, dtype: DType) -> Tensor:
    middle = int(dtypes.lowest(dtype) + dtypes.highest(dtype) + 1) // 2 if dtype != "int32" else 0
    return net.constant(middle + net.choice(0, 1, -1, net.size(2, 30), -net.size(2, 30)), "int32")


def _less_zero_point(net: Network, x: Tensor, is_known: bool = True) -> Tensor:
    if is_known:
        point = _zero_point(net, x.dtype)
    else:  # Only one that is alike everywhere can be taken out of the sums.
        point = net.cast(net.data(net.choice((), (), (), x.shape[-1:]), x.dtype), "int32")
    return net.call("subtract", net.cast(x, "int32"), point)


def _delayed(net: Network, x: Tensor) -> Tensor:
    """Moved one place along an axis, behind a value that may not fit where the others do."""
    axis, far = net.choice(*range(x.rank)), at_an_edge(net, net.choice(8, 16, 17))
    fill = net.constant(far if x.dtype == "int32" else 7, x.dtype)
    widths = [[int(each == axis), 0] for each in range(x.rank)]
    padded = net.call("nn.pad", x, fill, pad_width=widths)
    return net.call("strided_slice", padded, begin=[0], end=[-1], axes=[axis])


def _biased(net: Network, sums: Tensor) -> Tensor:
    bias = random_integers(net.values, sums.shape[-1:], -999, 999)
    return net.call("add", sums, net.constant(bias, "int32"))


def _requantised(net: Network, sums: Tensor, deviation: float, dtype: DType, axis: int) -> Tensor:
    """At a scale that leaves few results saturated."""
    ratio = 2 ** dtypes.bits(dtype) / 10 / deviation
    shape = (sums.shape[axis],) if net.flag() else ()
    scale = net.constant(ratio * (1 + net.random(shape, "float32", 0.2)), "float32")
    zero, one, point = net.constant(0, "int32"), net.constant(1, "float32"), _zero_point(net, dtype)
    if net.flag():
        return net.call("qnn.requantize", sums, scale, zero, one, point, axis=axis, out_dtype=dtype)
    real = net.call("qnn.dequantize", sums, scale, zero, axis=axis)
    return net.call("qnn.quantize", real, one, point, out_dtype=dtype)


def dense(
    net: Network, depth: int, columns: int, batch: Sequence[int] = (), across: float = 0.5
) -> Contraction:
    """With weights that lie along their chains or, with that chance, `across` them."""
    if net.flag(across):
        return Contraction("matmul", (*batch, depth, columns), depth)
    if batch:
        return Contraction("nn.matmul", (*batch, columns, depth), depth, -1, {"transpose_b": True})
    return Contraction("nn.dense", (columns, depth), depth)


def normalisation(
    net: Network, x: Tensor, axis: int = -1, kinds: Sequence[str] = NORMALISATIONS
) -> Tensor:
    """The kind "mean" is written out as reductions and arithmetic."""
    name = net.operator(x.dtype, *kinds)
    if name == "mean":
        return _written_out_normalisation(net, x, axis)
    vectors = {"nn.layer_norm": 2, "nn.rms_norm": 1}.get(name, 0)
    factors = [net.parameter([x.shape[axis]], x.dtype) for _ in range(vectors)]
    return net.call(name, x, *factors, axis=axis)


def _written_out_normalisation(net: Network, x: Tensor, axis: int) -> Tensor:
    """Rounds of a statistic and its use. Some are results too, or reach outside their own row."""
    for _ in range(net.choice(1, 2, 2, 3)):
        terms = net.call("multiply", x, x) if net.flag(0.3) else x
        operator = net.operator(x.dtype, "mean", "mean", "max", "min")
        statistic = net.call(operator, terms, axis=[axis], keepdims=True)
        if net.flag(0.2):
            statistic = net.call("reverse", statistic, axis=0)
        x = net.call("subtract", x, statistic)
        if net.flag(0.2):
            net.output(net.choice(x, statistic))
        x = net.choice(activation, activation, mirrored, mirrored, unchanged)(net, x)
    return x
