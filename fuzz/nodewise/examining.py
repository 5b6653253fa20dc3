"""Runs an engine on a model several times, showing more or fewer tensors, and finds what to blame.

Showing every tensor lets each node be judged on the engine's own inputs to it, but switches
fusions off. So the model also runs with a few tensors shown, and as it is.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.bounds.bounded import Bounded, Known, distance
from twinvm.fuzz.bounds.judgement import Fault, Judgement, judge
from twinvm.fuzz.compare.bits import first_difference
from twinvm.fuzz.nodewise.cuts import cuts
from twinvm.fuzz.nodewise.envelopes import spreads
from twinvm.fuzz.nodewise.graph import Given, Graph, Node, Walk, known
from twinvm.fuzz.nodewise.report import Culprit, EngineReport, Layer
from twinvm.fuzz.nodewise.segments import (
    Judged,
    judge_from_afar,
    judge_fusions,
    judge_node,
    judge_shown,
)
from twinvm.fuzz.others.engines import EngineFailure, OnnxEngine

Probe: TypeAlias = Callable[[Node, Sequence[str]], Fault | None]
"""What is wrong with a node's results, when some further tensors are shown too."""

_LEAST_SHARE = 0.5
_FAR_APART = 1e-3
_LEAST_DRIFT = 1e-7
_MOST_FUSED = 12
_SAMPLES = 3


@room_to_nest()
@ieee_environment()
def examine(graph: Graph, inputs: Given, engine: OnnxEngine) -> EngineReport:
    """`engine` must be isolated, so that whatever goes wrong in it is an `EngineFailure`."""
    examination = _Examination(graph, inputs, engine)
    try:
        outputs = engine.run(graph.content, inputs)
    except NotImplementedError as reason:
        return EngineReport(engine.name, doubt=f"{engine.name} does not support it: {reason}")
    except EngineFailure as failure:
        return examination.failed(failure)
    if len(outputs) != len(graph.outputs):
        count = f"it gives {len(outputs)} outputs instead of {len(graph.outputs)}"
        return EngineReport(engine.name, failure=count)
    return examination.report(dict(zip(graph.outputs, outputs, strict=True)))


@attrs.define
class _Examination:
    graph: Graph
    inputs: Given
    engine: OnnxEngine
    total: Judgement = attrs.field(factory=Judgement)
    notes: dict[str, None] = attrs.field(factory=dict)
    inexact: set[Node] = attrs.field(factory=set)
    right_when_fed: set[Node] = attrs.field(factory=set)

    def report(self, as_it_is: Given) -> EngineReport:
        graph = self.graph
        every = self._shown(graph.visible(graph.nodes)) or as_it_is
        walk = Walk(graph, graph.nodes, self.inputs)
        judged = self._counted(self._retried([*judge_shown(graph.nodes, walk, every)], every))
        drifts, envelopes = self._drifts(every)
        self.inexact = {graph.makers[name] for name, drift in drifts.items() if drift}
        whole = {name: judge(envelopes[name], found, name) for name, found in as_it_is.items()}
        difference = self._variation(as_it_is)
        culprit = (self._varying(every) if difference else None) or self._own_fault(judged)
        del every
        culprit = culprit or self._fault_in_a_fusion() or self._fault_in_the_whole(as_it_is, whole)
        layers = _layers(judged, drifts)
        of_outputs = sum(whole.values(), Judgement())
        report = EngineReport(
            self.engine.name,
            self.total + of_outputs,
            of_outputs,
            culprit,
            list(layers.values()),
            failure=None if culprit else difference or str(of_outputs.fault or "") or None,
            doubt=_doubt(walk, self.total + of_outputs),
            notes=list(self.notes),
        )
        if report.ok and any(_drift(envelopes[n], as_it_is[n]) > _FAR_APART for n in as_it_is):
            return attrs.evolve(report, amplifier=_amplifier(layers))
        return report

    def failed(self, failure: EngineFailure) -> EngineReport:
        walk = Walk(self.graph, self.graph.nodes, self.inputs)
        self._counted(judge_shown(self.graph.nodes, walk, {}))
        if walk.failures:  # Nobody need give a result where we have none.
            return EngineReport(self.engine.name, doubt=_doubt(walk, self.total))
        return EngineReport(self.engine.name, failure=f"{failure.kind}: {failure.reason}")

    def _shown(self, names: Iterable[str], engine: OnnxEngine | None = None) -> Given:
        names = list(dict.fromkeys(names))
        return self._ask(self.graph.returning(names), {}, names, engine) if names else {}

    def _ask(
        self, model: bytes, feeds: Given, names: Sequence[str], engine: OnnxEngine | None = None
    ) -> Given:
        """The outputs of a changed model by their `names`, or none if the engine fails on it."""
        engine = engine or self.engine
        try:
            found = engine.run(model, {**self.inputs, **feeds})
            if len(found) == len(names):
                return dict(zip(names, found, strict=True))
            reason = f"it gives {len(found)} outputs instead of {len(names)}"
        except (NotImplementedError, EngineFailure) as error:
            reason = str(error).partition("\n")[0]
        self.notes[f"{engine.name} fails when it is asked for other tensors: {reason}"] = None
        return {}

    def _counted(self, judged: Iterable[Judged]) -> list[Judged]:
        judged = list(judged)
        self.total = sum((each.judgement for each in judged), self.total)
        return judged

    def _drifts(self, every: Given) -> tuple[dict[str, float], dict[str, Known]]:
        """How far each tensor is from exact, and the envelope of each output."""
        given = {**self.graph.stored, **self.inputs}
        drifts, envelopes = {}, {name: known(given.get(name)) for name in self.graph.outputs}
        for name, spread in spreads(self.graph, self.inputs, 1):
            drifts[name] = _drift(spread.exact, every.get(name))
            if name in envelopes:
                envelopes[name] = spread.envelope()
        return drifts, envelopes

    def _variation(self, first: Given) -> str | None:
        try:
            again = self.engine.run(self.graph.content, self.inputs)
        except (NotImplementedError, EngineFailure) as error:
            return f"on a second run, {error}"
        pairs = zip(self.graph.outputs, again, strict=False)
        differences = (first_difference(first[name], found, name=name) for name, found in pairs)
        return next((f"on a second run, {each}" for each in differences if each), None)

    def _varying(self, every: Given) -> Culprit | None:
        for name, found in self._shown(every).items():
            node = self.graph.makers.get(name)
            if node and (difference := first_difference(every[name], found, name=name)):
                return Culprit(node.name, node.operator, "varies", f"on a second run, {difference}")
        return None

    def _fault_at(self, node: Node, shown: Given) -> Fault | None:
        return judge_node(self.graph, self.inputs, node, shown).fault

    def _retried(self, judged: Sequence[Judged], every: Given) -> Iterator[Judged]:
        """Acquits a node that is right when it is fed its inputs, and right as a fusion."""
        graph = self.graph
        wrong = (x for x in judged if x.judgement.fault and x.judgement.fault.kind == "value")
        suspects = list(dict.fromkeys(each.node for each in wrong))
        operands = {name: every[name] for name in graph.varying(self.inputs) & every.keys()}
        fed: Given = {}
        if suspects and graph.feeding:
            results = [name for node in suspects for name in node.outputs]
            fed = self._ask(*graph.feeding(suspects, operands), results)
        for each in judged:
            node, acquittal = each.node, None
            if each.judgement.fault and each.tensor in fed:
                alone = {**every, **{name: fed[name] for name in node.outputs}}
                if not self._fault_at(node, alone):
                    self.right_when_fed.add(node)
                    acquittal = judge_from_afar(graph, self.inputs, node, every)
            yield attrs.evolve(each, judgement=acquittal or each.judgement)

    def _own_fault(self, judged: Sequence[Judged]) -> Culprit | None:
        for each in judged:
            if fault := each.judgement.fault:
                node, only_optimized = each.node, self._needs_optimizing(each.node)
                return Culprit(node.name, node.operator, fault.kind, fault.text, only_optimized)
        return None

    def _needs_optimizing(self, node: Node) -> bool | None:
        if not self.engine.unoptimized:
            return True if node in self.right_when_fed else None
        around = [name for name in (*node.inputs, *node.outputs) if name in self.graph.makers]
        around = [name for name in around if name not in self.graph.hidden]
        shown = self._shown(around, self.engine.unoptimized)
        return not self._fault_at(node, shown) if shown else None

    def _fault_in_a_fusion(self) -> Culprit | None:
        graph = self.graph
        for cut in cuts(graph, self.inputs):
            names = [*graph.outputs, *cut]
            for each in self._counted(judge_fusions(graph, self.inputs, self._shown(names))):
                if fault := each.judgement.fault:

                    def probe(node: Node, more: Sequence[str], names: list[str] = names) -> Any:
                        return self._fault_at(node, self._shown([*names, *node.outputs, *more]))

                    return self._fused(*self._first(each.node, fault, names, probe), names, probe)
        return None

    def _fault_in_the_whole(self, as_it_is: Given, whole: dict[str, Judgement]) -> Culprit | None:
        """Corrects `whole` for each output that is not wrong on a closer look."""
        graph = self.graph
        wrong = [name for name, each in whole.items() if each.fault and name in graph.makers]
        if not wrong:
            return None
        # The first envelopes were from one sample, which may have strayed little by chance.
        envelopes = {name: each.envelope() for name, each in spreads(graph, self.inputs, _SAMPLES)}
        whole |= {name: judge(envelopes[name], as_it_is[name], name) for name in wrong}

        def probe(node: Node, more: Sequence[str]) -> Fault | None:
            shown = self._shown([*graph.visible([node]), *more])
            own = (judge(envelopes[n], shown[n], n).fault for n in node.outputs if n in shown)
            return next(filter(None, own), None)

        for name in wrong:
            if not (fault := whole[name].fault):
                continue
            node, fault = self._first(graph.makers[name], fault, (), probe)
            if not self._is_near_tie(node, envelopes):
                return self._fused(node, fault, (), probe)
            self.notes[f"a near tie at node {node.name!r} decides {name!r}"] = None
            whole[name] = Judgement(open=whole[name].elements)
        return None

    def _is_near_tie(self, node: Node, envelopes: dict[str, Known]) -> bool:
        """Whether the node may jump to its results from inputs within their envelopes."""
        walk = Walk(self.graph, [node], self.inputs)
        for name in envelopes.keys() & set(node.inputs):
            walk.keep(name, envelopes[name])
        judged = judge_shown([node], walk, self._shown(self.graph.visible([node])))
        judgement = sum((each.judgement for each in judged), Judgement())
        # The bound of a sum is far wider than its envelope, and would acquit it of much.
        return not judgement.fault and (
            not node.role or (node.role != "product" and judgement.open > 0)
        )

    def _first(
        self, node: Node, fault: Fault, shown: Sequence[str], probe: Probe
    ) -> tuple[Node, Fault]:
        """Bisects the nodes that lead to a wrong one, for one whose own inputs are right.

        A node that is right, such as a shape or a mean, does not prove those before it right.
        """
        right: set[Node] = set()
        presumed: set[Node] = set()
        while True:
            before = self.graph.computing(node.outputs, shown)[:-1]
            before = [x for x in before if x not in right and self.graph.visible([x])]
            suspects = [x for x in before if x not in presumed and x in self.inexact]
            suspects = suspects or [x for x in before if {*x.outputs} & {*node.inputs}]
            if not suspects:
                return node, fault
            middle = suspects[len(suspects) // 2]
            if found := probe(middle, ()):
                node, fault, presumed = middle, found, set() if middle in presumed else presumed
            else:
                right.add(middle)
                presumed.update(self.graph.computing(middle.outputs, shown))

    def _fused(self, node: Node, fault: Fault, shown: Sequence[str], probe: Probe) -> Culprit:
        fusion, tried = [node], {*shown}
        for member in fusion:
            for name in member.inputs:
                maker = self.graph.makers.get(name)
                if maker and name not in tried and len(fusion) <= _MOST_FUSED:
                    tried.add(name)
                    if name not in self.graph.hidden and not probe(node, [name]):
                        fusion.append(maker)
        others = tuple(each.name for each in self.graph.nodes if each in fusion[1:])
        return Culprit(node.name, node.operator, fault.kind, fault.text, True, others)


def _drift(exact: Known, found: object) -> float:
    """The greatest error of the elements that have bounds, relative to the greatest size."""
    if not isinstance(exact, Bounded) or not isinstance(found, np.ndarray):
        return 0.0
    if found.shape != exact.shape or found.dtype != exact.dtype:
        return 0.0
    counts = np.isfinite(exact.wide) & (np.isfinite(exact.radii) | (not exact.is_float))
    gap = distance(exact.wide, found).max(initial=0, where=counts)
    return float(gap / (abs(exact.wide).max(initial=0, where=counts) or 1))


def _layers(judged: Sequence[Judged], drifts: dict[str, float]) -> dict[Node, Layer]:
    layers: dict[Node, Layer] = {}
    for each in judged:
        node = each.node
        before = layers[node].judgement if node in layers else Judgement()
        drift = max(drifts[name] for name in node.outputs)
        layers[node] = Layer(node.name, node.operator, before + each.judgement, drift)
    return layers


def _amplifier(layers: dict[Node, Layer]) -> Layer | None:
    """The node whose drift is the greatest multiple of its own error and any drift before it."""
    so_far: dict[str, float] = {}
    gains = {}
    for node, layer in layers.items():
        inherited = max([_LEAST_DRIFT, *(so_far.get(name, 0) for name in node.inputs)])
        so_far |= dict.fromkeys(node.outputs, max(inherited, layer.drift))
        gains[node] = layer.drift / (inherited + layer.judgement.error)
    return layers[max(gains, key=gains.__getitem__)] if layers else None


def _doubt(walk: Walk, total: Judgement) -> str | None:
    for node, error in walk.failures.items():
        return f"node {node.name!r} ({node.operator}) has no result to compare: {error.message}"
    if total.share < _LEAST_SHARE:
        return f"only {total.explained:,} of {total.elements:,} elements could be judged"
    return None
