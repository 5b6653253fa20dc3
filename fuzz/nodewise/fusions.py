"""Finds the fusion to blame for a tensor that is wrong only while others are hidden."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

import attrs

from twinvm.fuzz.bounds.bounded import Known
from twinvm.fuzz.bounds.judgement import Fault, Judgement, judge
from twinvm.fuzz.nodewise.asking import Asker
from twinvm.fuzz.nodewise.graph import Given, Node, Walk
from twinvm.fuzz.nodewise.report import Culprit
from twinvm.fuzz.nodewise.segments import judge_shown

_MOST_FUSED = 12

Test: TypeAlias = Callable[[Node, Given], Fault | None]
"""What is wrong with a node's results, among the tensors that a run has shown."""


@attrs.frozen
class Sighting:
    node: Node
    fault: Fault
    shown: Given


@attrs.frozen
class Search:
    asker: Asker
    always_shown: Sequence[str]
    test: Test
    inexact: Collection[Node]
    """The nodes that round. That a shape is right says nothing of the tensor that has it."""

    def first(self, wrong: Sighting) -> Sighting:
        """Bisects the nodes that lead to a wrong one, for one whose own inputs are right.

        A node that is right, such as a mean, only suggests that those before it are.
        """
        graph = self.asker.graph
        right: set[Node] = set()
        presumed: set[Node] = set()
        while True:
            before = graph.computing(wrong.node.outputs, self.always_shown)[:-1]
            before = [x for x in before if x not in right and graph.visible([x])]
            suspects = [x for x in before if x not in presumed and x in self.inexact]
            suspects = suspects or [x for x in before if {*x.outputs} & {*wrong.node.inputs}]
            if not suspects:
                return wrong
            middle = suspects[len(suspects) // 2]
            if found := self._probe(middle):
                wrong, presumed = found, set() if middle in presumed else presumed
            else:
                right.add(middle)
                presumed.update(graph.computing(middle.outputs, self.always_shown))

    def culprit(self, wrong: Sighting) -> Culprit:
        """A node is in the fusion if showing its result puts the fault right."""
        graph, node = self.asker.graph, wrong.node
        fusion, tried = [node], {*self.always_shown, *graph.hidden}
        for member in fusion:
            for name in member.inputs:
                if name in graph.makers and name not in tried and len(fusion) <= _MOST_FUSED:
                    tried.add(name)
                    if not self._probe(node, name):
                        fusion.append(graph.makers[name])
        others = tuple(each.name for each in graph.nodes if each in fusion[1:])
        return Culprit(node.name, node.operator, wrong.fault.kind, wrong.fault.text, True, others)

    def _probe(self, node: Node, *more: str) -> Sighting | None:
        shown = self.asker.shown([*self.always_shown, *self.asker.graph.visible([node]), *more])
        fault = self.test(node, shown) if shown else None
        return Sighting(node, fault, shown) if fault else None


def outside_envelope(envelopes: Mapping[str, Known], node: Node, shown: Given) -> Fault | None:
    faults = (judge(envelopes[n], shown[n], n).fault for n in node.outputs if n in shown)
    return next(filter(None, faults), None)


def is_near_tie(asker: Asker, envelopes: Mapping[str, Known], wrong: Sighting) -> bool:
    """Whether the node may jump to its results from inputs within their envelopes."""
    node = wrong.node
    walk = Walk(asker.graph, [node], asker.inputs)
    for name in envelopes.keys() & set(node.inputs):
        walk.keep(name, envelopes[name])
    judged = sum((each.judgement for each in judge_shown([node], walk, wrong.shown)), Judgement())
    # The bound of a sum is far wider than its envelope, and would acquit it of much.
    may_jump = node.role is None or (node.role != "product" and judged.open > 0)
    return may_jump and not judged.fault
