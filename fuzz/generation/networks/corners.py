"""Models that try the values at which an elementwise instruction could go wrong."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from twinvm.fuzz.generation.networks.network import Model, Network, Tensor
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.rounding import converted


def narrow_values(net: Network) -> Tensor:
    """Every value of a narrow float, widened; and the ties between them, and their neighbours."""
    narrow = net.dtype(*(each for each in dtypes.FLOAT if dtypes.bits(each) <= 16))
    wide, bits = net.dtype("float32", "float64"), dtypes.bits(narrow)
    values = np.arange(1 << bits).astype(f"uint{bits}").view(narrow)
    finite = np.unique(values[np.isfinite(values)].astype(wide))
    net.output(net.cast(net.input(finite.astype(narrow) if net.palette.finite else values), wide))
    ties = finite[:-1] + np.diff(finite) / 2
    near = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    integer = net.dtype("int32", "int64", "int64", "uint64")
    whole = ties[(ties == np.floor(ties)) & (ties > 0) & (ties < dtypes.highest(integer))]
    whole = whole.astype(integer)
    beside = np.stack([whole - 1, whole, whole + 1])
    net.output(net.cast(net.input(np.concatenate([beside, -beside])), narrow))
    return net.cast(net.input(near), narrow)


def clamps(net: Network) -> Tensor:
    """Bounds that are known at compile time, against zeros of both signs and NaN."""
    dtype = net.dtype("float32", *dtypes.FLOAT)
    array = net.random([net.size(20, 40)], dtype)
    x = net.input(net.planted(array, 0.0, -0.0, math.nan, math.inf, -math.inf))
    results, bounds = [], (0.0, -0.0, 1.0, *[math.nan] * (not net.palette.finite))
    for name, bound in itertools.product(("maximum", "minimum"), bounds):
        results.append(net.call(name, *net.plan.sample([x, net.constant(bound, dtype)], 2)))
    return net.call("concatenate", results)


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


def edge_values(net: Network, among: Sequence[DType]) -> Tensor:
    """Casts and arithmetic of one dtype, on every pair of the values where it could go wrong."""
    dtype = net.dtype(*among)
    edges = _edges(dtype)
    edges = edges[np.isfinite(edges)] if net.palette.finite else edges
    down, across = net.input(edges[:, None].copy()), net.input(edges)
    for target in _some(net, net.palette.among(dtypes.ALL), 5):
        net.output(net.cast(across, target))
    net.output(net.cast(net.call("less", down, across), dtype))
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
    unary = ("abs", "negative", *("floor", "ceil", "trunc", "round") * (dtype in dtypes.FLOAT))
    return net.call("concatenate", [net.call(name, across) for name in unary])


def _some(net: Network, options: Sequence[DType], count: int) -> list[DType]:
    return net.plan.sample(options, min(count, len(options)))


CORNERS: dict[str, Model] = {"narrow values": narrow_values, "clamps": clamps}
