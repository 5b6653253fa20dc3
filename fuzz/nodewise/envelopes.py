"""How far a whole model's tensors may drift, by Monte Carlo arithmetic.

Bounds grow too fast through a deep model, as they assume the worst of every rounding at once. So
the model is evaluated exactly, and again with each node's result moved at random within its bound.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Known, bounded, distance, in_pieces
from twinvm.fuzz.nodewise.graph import Given, Graph, Walk
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array

_MARGIN = 2


class Spread:
    """One tensor in the exact evaluation, with its own node's bound, and in each sample."""

    def __init__(self, exact: Known, samples: list[Known]) -> None:
        self.exact, self._samples = exact, samples

    def envelope(self) -> Known:
        """A few samples say little of one element, so it also gets the spread of its neighbours."""
        exact = self.exact
        alike = [x for x in self._samples if isinstance(x, Bounded) and isinstance(exact, Bounded)]
        if not isinstance(exact, Bounded) or [x.shape for x in alike] != [exact.shape] * len(
            self._samples
        ):
            return None
        if not exact.value.size:
            return exact
        spread = np.max([distance(each.wide, exact.wide) + each.radii for each in alike], axis=0)
        finite = np.where(np.isfinite(spread), spread, 0)
        for axis in range(finite.ndim):
            spread = np.maximum(spread, _root_mean_square(finite, axis))
        spread = np.maximum(spread, _root_mean_square(finite, None))
        return bounded(exact.value, exact.type_name, _MARGIN * spread + exact.radii)


def _root_mean_square(x: Array, axis: int | None) -> Array:
    return np.asarray(np.sqrt(np.mean(x * x, axis, keepdims=True)))


def spreads(graph: Graph, inputs: Given, count: int) -> Iterator[tuple[str, Spread]]:
    rng = np.random.default_rng(0)
    exact, *sampled = (Walk(graph, graph.nodes, inputs) for _ in range(1 + count))
    for node in graph.nodes:
        results = [walk.compute(node) for walk in sampled]
        for name, value in exact.compute(node).items():
            exact.keep(name, _settled(value, None))
            samples = [_settled(each[name], rng) for each in results]
            for walk, sample in zip(sampled, samples, strict=True):
                walk.keep(name, sample)
            yield name, Spread(value, samples)


def _settled(x: Known, rng: np.random.Generator | None) -> Known:
    """A point within the bounds: the centre, or one at random. What is open stays so."""
    if not isinstance(x, Bounded) or x.radius is None:
        return x
    value = in_pieces(partial(_moved, rng), [x]).value if rng else x.value
    return bounded(value, x.type_name, None).opened(np.isinf(x.radius))


def _moved(rng: np.random.Generator, x: Bounded) -> Bounded:
    radius = np.where(np.isinf(x.radii), 0, x.radii)
    moved = x.value + rng.uniform(-1, 1, x.shape) * radius
    if x.is_float:  # Masks hold the lowest float, which must not overflow.
        limit = np.maximum(abs(x.wide), dtypes.FLOAT_FORMATS[x.type_name].largest)
        return bounded(moved.clip(-limit, limit), x.type_name, None)
    whole = np.rint(moved).clip(dtypes.lowest(x.type_name), dtypes.highest(x.type_name))
    return bounded(np.where(radius > 0, whole.astype(x.dtype), x.value), x.type_name, None)
