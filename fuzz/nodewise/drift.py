"""How far an engine's tensors are from exact, with all the error that they inherit."""

from collections.abc import Sequence

import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Known, bounded, distance, parts
from twinvm.fuzz.bounds.judgement import Judgement
from twinvm.fuzz.nodewise.graph import Node
from twinvm.fuzz.nodewise.report import Layer
from twinvm.fuzz.nodewise.segments import Judged

_LEAST_DRIFT = 1e-7


def drift_of(exact: Known, found: object) -> float:
    """The greatest error of the elements that have bounds, relative to the greatest size."""
    if not isinstance(exact, Bounded) or not isinstance(found, np.ndarray):
        return 0.0
    if found.shape != exact.shape or found.dtype != exact.dtype:
        return 0.0
    gap = size = 0.0
    for part in parts(found.shape):
        x = exact.piece(part)
        counts = np.isfinite(x.wide) & (np.isfinite(x.radii) | (not x.is_float))
        gap = max(gap, distance(x.wide, found[part]).max(initial=0, where=counts))
        size = max(size, abs(x.wide).max(initial=0, where=counts))
    return float(gap / (size or 1))


def drifting(exact: Known, drift: float) -> Known:
    """`exact`, with room for its elements to be off by that share of the greatest."""
    if not isinstance(exact, Bounded):
        return exact
    size = abs(exact.wide).max(initial=0, where=np.isfinite(exact.wide))
    return bounded(exact.value, exact.type_name, exact.radii + drift * size)


def layers_of(judged: Sequence[Judged], drifts: dict[str, float]) -> dict[Node, Layer]:
    layers: dict[Node, Layer] = {}
    for each in judged:
        node = each.node
        before = layers[node].judgement if node in layers else Judgement()
        drift = max(drifts[name] for name in node.outputs)
        layers[node] = Layer(node.name, node.operator, before + each.judgement, drift)
    return layers


def amplifier_of(layers: dict[Node, Layer]) -> Layer | None:
    """The node whose drift is the greatest multiple of its own error and any drift before it."""
    so_far: dict[str, float] = {}
    gains = {}
    for node, layer in layers.items():
        inherited = max([_LEAST_DRIFT, *(so_far.get(name, 0) for name in node.inputs)])
        so_far |= dict.fromkeys(node.outputs, max(inherited, layer.drift))
        gains[node] = layer.drift / (inherited + layer.judgement.error)
    return layers[max(gains, key=gains.__getitem__)] if layers else None
