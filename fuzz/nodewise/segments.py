"""Judges the tensors that an engine has shown, each on the last ones that it showed before."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Known, Rounding, bounded
from twinvm.fuzz.bounds.judgement import Judgement, judge
from twinvm.fuzz.nodewise.graph import Given, Graph, Node, Walk, known
from twinvm.ir import dtypes

_LONGEST_FUSION = 8


@attrs.frozen
class Judged:
    node: Node
    tensor: str
    judgement: Judgement


def judge_shown(nodes: Sequence[Node], walk: Walk, shown: Given) -> Iterator[Judged]:
    for node in nodes:
        for name, expected in walk.compute(node).items():
            if name in shown:
                yield Judged(node, name, judgement := judge(expected, shown[name], name))
                if not judgement.fault or judgement.fault.kind == "value":
                    expected = _as_read(shown[name])
            walk.keep(name, expected)


def judge_fusions(graph: Graph, inputs: Given, shown: Given) -> Iterator[Judged]:
    """Leaves out each node that has all around it shown, since nothing can be fused with it."""
    unseen = graph.makers.keys() - shown.keys()
    nodes = [each for each in graph.nodes if unseen.intersection((*each.inputs, *each.outputs))]
    return _judge_part(graph, inputs, nodes if shown else [], shown)


def judge_node(graph: Graph, inputs: Given, node: Node, shown: Given) -> Judgement:
    """One node's results, on the nearest tensors before it that are shown."""
    judged = _judge_part(graph, inputs, graph.computing(node.outputs, shown), shown)
    return sum((each.judgement for each in judged if each.node is node), Judgement())


def _judge_part(
    graph: Graph, inputs: Given, nodes: Sequence[Node], shown: Given
) -> Iterator[Judged]:
    walk = Walk(graph, nodes, inputs)
    made = {name for each in nodes for name in each.outputs}
    for name in {name for each in nodes for name in each.inputs} & shown.keys() - made:
        walk.keep(name, _as_read(shown[name]))
    return judge_shown(nodes, walk, shown)


def judge_from_afar(graph: Graph, inputs: Given, node: Node, shown: Given) -> Judgement | None:
    """If it explains them, the node's results as those of a fusion with the nodes before it.

    An engine may compute a tensor only to show it, and again inside a fusion.
    """
    left, last = dict(shown), [node]
    for _ in range(_LONGEST_FUSION):
        names = [name for each in last if each.role != "product" for name in each.inputs]
        last = [
            graph.makers[n] for n in names if n in graph.makers and left.pop(n, None) is not None
        ]
        if last and not (judgement := judge_node(graph, inputs, node, left)).fault:
            return judgement
    return None


def _as_read(found: object) -> Known:
    """A narrow float may be rounded only to be shown, and go on with more precision."""
    shown = known(found)
    if not isinstance(shown, Bounded) or shown.type_name not in dtypes.NARROW:
        return shown
    rounding = Rounding(shown.type_name, dtypes.FLOAT_FORMATS[shown.type_name])
    result = rounding.result(shown.wide, None, abs(shown.wide))
    return bounded(shown.value, shown.type_name, result.radius).opened(np.isinf(shown.value))


def bounds_of_outputs(graph: Graph, inputs: Given) -> list[Known]:
    """What the outputs may be, if every rounding is at its worst. In a deep model that is much."""
    walk = Walk(graph, graph.nodes, inputs)
    outputs = {name: known(inputs.get(name, graph.stored.get(name))) for name in graph.outputs}
    for node in graph.nodes:
        for name, value in walk.compute(node).items():
            walk.keep(name, value)
            if name in outputs:
                outputs[name] = value
    return [outputs[name] for name in graph.outputs]
