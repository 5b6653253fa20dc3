"""Asks an engine for other tensors than a model's outputs."""

from collections.abc import Iterable, Sequence

import attrs

from twinvm.fuzz.bounds.judgement import Fault
from twinvm.fuzz.nodewise.graph import Given, Graph, Node
from twinvm.fuzz.nodewise.segments import judge_node
from twinvm.fuzz.others.engines import EngineFailure, OnnxEngine


@attrs.define
class Asker:
    graph: Graph
    inputs: Given
    engine: OnnxEngine
    notes: dict[str, None] = attrs.field(factory=dict)
    """For the report, each once."""

    def shown(self, names: Iterable[str], engine: OnnxEngine | None = None) -> Given:
        names = list(dict.fromkeys(names))
        return self.ask(self.graph.returning(names), {}, names, engine) if names else {}

    def ask(
        self, model: bytes, feeds: Given, names: Sequence[str], engine: OnnxEngine | None = None
    ) -> Given:
        """The outputs of a changed model by their `names`, or none if the engine fails on it."""
        engine = engine or self.engine
        try:
            found = engine.run(model, {**self.inputs, **feeds})
            if len(found) == len(names):
                return self.graph.results(names, found)
            reason = f"it gives {len(found)} outputs instead of {len(names)}"
        except (NotImplementedError, EngineFailure) as error:
            reason = str(error).partition("\n")[0]
        self.notes[f"{engine.name} fails when it is asked for other tensors: {reason}"] = None
        return {}

    def fault_at(self, node: Node, shown: Given) -> Fault | None:
        return judge_node(self.graph, self.inputs, node, shown).fault
