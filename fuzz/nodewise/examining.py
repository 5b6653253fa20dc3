"""Runs an engine on a model several times, showing more or fewer tensors, and finds what to blame.

Showing every tensor lets each node be judged on the engine's own inputs to it, but switches
fusions off. So the model also runs with a few tensors shown, and as it is.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import attrs

from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.bounds.bounded import Known
from twinvm.fuzz.bounds.judgement import Judgement, judge
from twinvm.fuzz.compare.bits import first_difference
from twinvm.fuzz.nodewise.asking import Asker
from twinvm.fuzz.nodewise.cuts import cuts
from twinvm.fuzz.nodewise.drift import amplifier_of, drift_of, drifting, layers_of
from twinvm.fuzz.nodewise.envelopes import spreads
from twinvm.fuzz.nodewise.fusions import Search, Sighting, is_near_tie, outside_envelope
from twinvm.fuzz.nodewise.graph import Given, Graph, Node, Walk, known
from twinvm.fuzz.nodewise.report import Culprit, EngineReport
from twinvm.fuzz.nodewise.segments import (
    Judged,
    judge_from_afar,
    judge_fusions,
    judge_shown,
)
from twinvm.fuzz.others.engines import EngineFailure, OnnxEngine

_LEAST_SHARE = 0.5
_FAR_APART = 1e-3
_SAMPLES = 3
_AS_FAR = 8
"""Outputs need no closer look within this many times the drift of a run that is explained."""


@room_to_nest()
@ieee_environment()
def examine(graph: Graph, inputs: Given, engine: OnnxEngine) -> EngineReport:
    """`engine` must be isolated, so that whatever goes wrong in it is an `EngineFailure`."""
    inputs = {name: value for name, value in inputs.items() if name != graph.seed}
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
    return examination.report(graph.results(graph.outputs, outputs))


@attrs.define
class _Examination(Asker):
    total: Judgement = attrs.field(factory=Judgement)
    inexact: set[Node] = attrs.field(factory=set)
    right_when_fed: set[Node] = attrs.field(factory=set)

    def report(self, as_it_is: Given) -> EngineReport:
        graph = self.graph
        every = self.shown(graph.visible(graph.nodes)) or as_it_is
        walk = Walk(graph, graph.nodes, self.inputs)
        judged = self._counted(self._retried([*judge_shown(graph.nodes, walk, every)], every))
        # A run cannot vouch for itself.
        drifts, alike = self._drifts({} if every is as_it_is else every)
        self.inexact = {graph.makers[name] for name, drift in drifts.items() if drift}
        whole = {name: judge(alike[name], found, name) for name, found in as_it_is.items()}
        difference = self._variation(as_it_is)
        culprit = (self._varying(every) if difference else None) or self._own_fault(judged)
        del every
        if culprit:  # A run that is wrong vouches for nothing.
            whole.clear()
        culprit = culprit or self._fault_in_a_fusion() or self._fault_in_the_whole(as_it_is, whole)
        layers = layers_of(judged, drifts)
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
        if report.ok and any(drift_of(alike[n], as_it_is[n]) > _FAR_APART for n in as_it_is):
            return attrs.evolve(report, amplifier=amplifier_of(layers))
        return report

    def failed(self, failure: EngineFailure) -> EngineReport:
        walk = Walk(self.graph, self.graph.nodes, self.inputs)
        self._counted(judge_shown(self.graph.nodes, walk, {}))
        if walk.failures:  # Nobody need give a result where we have none.
            return EngineReport(self.engine.name, doubt=_doubt(walk, self.total))
        return EngineReport(self.engine.name, failure=f"{failure.kind}: {failure.reason}")

    def _counted(self, judged: Iterable[Judged]) -> list[Judged]:
        judged = list(judged)
        self.total = sum((each.judgement for each in judged), self.total)
        return judged

    def _drifts(self, every: Given) -> tuple[dict[str, float], dict[str, Known]]:
        """How far each tensor is from exact, and how far each output may be if it is like that."""
        given = {**self.graph.stored, **self.inputs}
        drifts, alike = {}, {name: known(given.get(name)) for name in self.graph.outputs}
        for name, spread in spreads(self.graph, self.inputs, 0):
            drifts[name] = drift_of(spread.exact, every.get(name))
            if name in alike:
                alike[name] = drifting(spread.exact, _AS_FAR * drifts[name])
        return drifts, alike

    def _variation(self, first: Given) -> str | None:
        try:
            again = self.engine.run(self.graph.content, self.inputs)
        except (NotImplementedError, EngineFailure) as error:
            return f"on a second run, {error}"
        pairs = self._repeatable(self.graph.results(self.graph.outputs, again))
        differences = (first_difference(first[name], found, name=name) for name, found in pairs)
        return next((f"on a second run, {each}" for each in differences if each), None)

    def _repeatable(self, shown: Given) -> list[tuple[str, object]]:
        return [(name, found) for name, found in shown.items() if name not in self.graph.random]

    def _varying(self, every: Given) -> Culprit | None:
        for name, found in self._repeatable(self.shown(every)):
            node = self.graph.makers.get(name)
            if node and (difference := first_difference(every[name], found, name=name)):
                return Culprit(node.name, node.operator, "varies", f"on a second run, {difference}")
        return None

    def _retried(self, judged: Sequence[Judged], every: Given) -> Iterator[Judged]:
        """Acquits a node that is right when it is fed its inputs, and right as a fusion."""
        graph = self.graph
        wrong = (x for x in judged if x.judgement.fault and x.judgement.fault.kind == "value")
        suspects = list(dict.fromkeys(each.node for each in wrong))
        operands = {name: every[name] for name in graph.varying(self.inputs) & every.keys()}
        fed: Given = {}
        if suspects and graph.feeding:
            results = [name for node in suspects for name in node.outputs]
            fed = self.ask(*graph.feeding(suspects, operands), results)
        for each in judged:
            node, acquittal = each.node, None
            if each.judgement.fault and each.tensor in fed:
                alone = {**every, **{name: fed[name] for name in node.outputs}}
                if not self.fault_at(node, alone):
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
        shown = self.shown(around, self.engine.unoptimized)
        return not self.fault_at(node, shown) if shown else None

    def _fault_in_a_fusion(self) -> Culprit | None:
        for cut in cuts(self.graph, self.inputs):
            shown = self.shown(names := [*self.graph.outputs, *cut])
            for each in self._counted(judge_fusions(self.graph, self.inputs, shown)):
                if fault := each.judgement.fault:
                    search = Search(self, names, self.fault_at, self.inexact)
                    return search.culprit(search.first(Sighting(each.node, fault, shown)))
            del shown
        return None

    def _fault_in_the_whole(self, as_it_is: Given, whole: dict[str, Judgement]) -> Culprit | None:
        """Corrects `whole` for each output that is not wrong on a closer look."""
        graph = self.graph
        for name in [name for name, each in whole.items() if each.fault and name in graph.random]:
            self.notes[f"random numbers decide {name!r}"] = None
            whole[name] = Judgement(open=whole[name].elements)
        suspects = [name for name, each in whole.items() if each.fault and name in graph.makers]
        if not suspects:
            return None
        envelopes = {name: each.envelope() for name, each in spreads(graph, self.inputs, _SAMPLES)}
        search = Search(self, (), partial(outside_envelope, envelopes), self.inexact)
        for name in suspects:
            whole[name] = judge(envelopes[name], as_it_is[name], name)
            if fault := whole[name].fault:
                first = search.first(Sighting(graph.makers[name], fault, as_it_is))
                if not is_near_tie(self, envelopes, first):
                    return search.culprit(first)
                self.notes[f"a near tie at node {first.node.name!r} decides {name!r}"] = None
                whole[name] = Judgement(open=whole[name].elements)
        return None


def _doubt(walk: Walk, total: Judgement) -> str | None:
    for node, error in walk.failures.items():
        return f"node {node.name!r} ({node.operator}) has no result to compare: {error.message}"
    if total.share < _LEAST_SHARE:
        return f"only {total.explained:,} of {total.elements:,} elements could be judged"
    return None
