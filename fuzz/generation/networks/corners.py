"""Models that try the values at which an elementwise instruction could go wrong."""

import itertools
import math

import numpy as np

from twinvm.fuzz.generation.networks.network import Model, Network, Tensor
from twinvm.ir import dtypes


def narrow_values(net: Network) -> Tensor:
    """Every value of a narrow float, widened; and the ties between them, and their neighbours."""
    narrow = net.dtype(*(each for each in dtypes.FLOAT if dtypes.bits(each) <= 16))
    wide, bits = net.dtype("float32", "float64"), dtypes.bits(narrow)
    values = np.arange(1 << bits).astype(f"uint{bits}").view(narrow)
    finite = np.unique(values[np.isfinite(values)].astype(wide))
    net.output(net.cast(net.input(finite.astype(narrow) if net.palette.finite else values), wide))
    ties = finite[:-1] + np.diff(finite) / 2
    near = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    return net.cast(net.input(near), narrow)


def clamps(net: Network) -> Tensor:
    """Bounds that are known at compile time, against zeros of both signs and NaN."""
    dtype = net.dtype("float32", *dtypes.FLOAT)
    array = net.random([net.size(20, 40)], dtype)
    x = net.input(net.planted(array, 0.0, -0.0, math.nan, math.inf, -math.inf))
    results = []
    for name, bound in itertools.product(("maximum", "minimum"), (0.0, -0.0, 1.0)):
        results.append(net.call(name, *net.plan.sample([x, net.constant(bound, dtype)], 2)))
    return net.call("concatenate", results)


CORNERS: dict[str, Model] = {"narrow values": narrow_values, "clamps": clamps}
