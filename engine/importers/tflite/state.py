"""Rewrites a model so that no operator has an effect: each write makes a new tensor.

A file keeps state in two kinds of cell. A variable tensor is updated by the recurrent operator
that reads it. A resource variable is reached through a handle, which we follow at import.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import attrs

from twinvm.base.errors import LoadError
from twinvm.importers.tflite.model import DAMAGE, Graph, Operator, Tensor
from twinvm.ir.builder.location import here

Resource: TypeAlias = tuple[bytes, bytes]
"""A container's name, and a variable's."""
Cell: TypeAlias = Tensor | Resource

RESOLVED = ("CALL_ONCE", "VAR_HANDLE")
"""The operators that leave nothing to convert."""

_UPDATED_INPUTS = {
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "SVDF"), (4,)),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), (18, 19)),
    "BIDIRECTIONAL_SEQUENCE_RNN": (4, 8),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
}
"""Their new values become further outputs of the operator, in this order."""

_SUBGRAPH_ROLES = {"IF": ("then", "else"), "WHILE": ("cond", "body")}
_MOST_NESTED = 16


class Budget:
    """Subgraphs are inlined, and a loop's again when its shapes change. This bounds that work."""

    _USES_PER_OPERATOR = 128

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self._left = self._USES_PER_OPERATOR * sum(len(each.operators) for each in graphs)

    def spend(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise LoadError("the subgraphs are used too many times over to be inlined", here())


@attrs.frozen
class PureModel:
    main: Graph
    changes: Mapping[Tensor, Tensor]
    """From each changing cell as a call finds it to the cell as the call leaves it."""

    def kept_state(self) -> dict[Tensor, Tensor]:
        """Those of `changes` that can reach an output, in this call or in a later one."""
        kept: dict[Tensor, Tensor] = {}
        while True:
            graph = self.main.computing([*self.main.outputs, *kept.values()])
            used = {*graph.outputs, *(x for each in graph.operators for x in each.inputs)}
            reached = {old: new for old, new in self.changes.items() if old in used}
            if len(reached) == len(kept):
                return kept
            kept = reached


def without_effects(graphs: Sequence[Graph], budget: Budget) -> PureModel:
    walk = _Walk(graphs, budget, depth=0)
    try:
        walk.run(graphs[0])
    except DAMAGE as error:
        message = f"the model's subgraphs or variables do not fit together: {error}"
        raise LoadError(message, here()) from None
    outputs = tuple(map(walk.value_of, graphs[0].outputs))
    changes = {old: walk.last[cell] for cell, old in walk.first.items() if cell in walk.written}
    return PureModel(Graph(graphs[0].inputs, outputs, tuple(walk.operators)), changes)


@attrs.define
class _Walk:
    """One use of one graph."""

    graphs: Sequence[Graph]
    budget: Budget
    depth: int
    handles: dict[Tensor | None, Resource] = attrs.Factory(dict)
    operators: list[Operator] = attrs.Factory(list)
    first: dict[Cell, Tensor] = attrs.Factory(dict)
    """The cells that the graph takes over. One that nothing supplies is zero."""
    last: dict[Cell, Tensor] = attrs.Factory(dict)
    written: set[Cell] = attrs.Factory(set)

    def run(self, graph: Graph) -> None:
        self.last.update({each: each for each in graph.inputs if each.is_state})
        for operator in graph.operators:
            self.budget.spend()
            if operator.name == "VAR_HANDLE":
                container, name = (operator.options[k] or b"" for k in ("container", "shared_name"))
                self.handles[operator.outputs[0]] = (container, name)
            elif operator.name == "CALL_ONCE":
                self._initialize(operator.options["init_subgraph_index"])
            elif operator.name in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
                self._access(operator)
            elif operator.name in _SUBGRAPH_ROLES:
                self._call(operator)
            else:
                self._compute(operator)

    def value_of(self, tensor: Tensor) -> Tensor:
        return self._read(tensor, tensor) if tensor.is_state else tensor

    def _read(self, cell: Cell, like: Tensor) -> Tensor:
        if cell not in self.last:
            self.first[cell] = self.last[cell] = attrs.evolve(like, data=None, is_state=True)
        return self.last[cell]

    def _write(self, cell: Cell, like: Tensor) -> Tensor:
        self._read(cell, like)
        self.written.add(cell)
        self.last[cell] = attrs.evolve(like, data=None, is_state=False)
        return self.last[cell]

    def _emit(
        self, operator: Operator, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]
    ) -> None:
        self.operators.append(attrs.evolve(operator, inputs=tuple(inputs), outputs=tuple(outputs)))

    def _target(self, tensor: Tensor) -> Tensor:
        return self._write(tensor, tensor) if tensor.is_state else tensor

    def _compute(self, operator: Operator) -> None:
        inputs = [each and self.value_of(each) for each in operator.inputs]
        positions = _UPDATED_INPUTS.get(operator.name, ())
        updated = [each for k, each in enumerate(operator.inputs) if each and k in positions]
        outputs = [*map(self._target, operator.outputs), *(self._write(x, x) for x in updated)]
        self._emit(operator, inputs, outputs)

    def _access(self, operator: Operator) -> None:
        """Both operators become copies."""
        handle, *assigned = operator.inputs
        if handle not in self.handles:
            raise LoadError(f"{operator.name} needs a handle that comes from VAR_HANDLE", here())
        cell = self.handles[handle]
        if value := next(iter(assigned), None):
            self._emit(operator, [self.value_of(value)], [self._write(cell, value)])
            return
        if not self.depth and cell not in self.last:
            name = cell[1].decode(errors="replace")
            raise LoadError(f"the variable {name!r} is read before it is assigned", here())
        [output] = operator.outputs
        self._emit(operator, [self._read(cell, output)], [self._target(output)])

    def _initialize(self, index: int) -> None:
        """What the subgraph assigns is what the first call finds."""
        walk = self._entered(self.graphs[index], [])
        if self.depth or any(cell in self.last for cell in walk.last):
            raise LoadError("CALL_ONCE must come before any use of its variables", here())
        self.operators += walk.operators
        self.first |= walk.last
        self.last |= walk.last

    def _entered(self, graph: Graph, args: Sequence[Tensor | None]) -> "_Walk":
        if self.depth >= _MOST_NESTED:
            raise LoadError(f"subgraphs are nested more than {_MOST_NESTED} deep", here())
        pairs = zip(graph.inputs, args, strict=True)
        walk = _Walk(self.graphs, self.budget, self.depth + 1)
        walk.handles.update({own: self.handles[arg] for own, arg in pairs if arg in self.handles})
        walk.run(graph)
        return walk

    def _call(self, operator: Operator) -> None:
        """Cells go through IF and WHILE as further operands, and handles no longer do."""
        is_loop = operator.name == "WHILE"
        args = operator.inputs if is_loop else operator.inputs[1:]
        roles = _SUBGRAPH_ROLES[operator.name]
        graphs = [self.graphs[operator.options[f"{role}_subgraph_index"]] for role in roles]
        walks = [self._entered(each, args) for each in graphs]
        if is_loop and walks[0].written:
            raise LoadError("WHILE is not supported with a condition that changes state", here())
        one, other = (
            list(map(w.handles.get, g.outputs)) for w, g in zip(walks, graphs, strict=True)
        )
        if other != (list(map(self.handles.get, args)) if is_loop else one) and any(one + other):
            raise LoadError(f"{operator.name} cannot choose between variables", here())
        self.handles |= {x: cell for x, cell in zip(operator.outputs, other, strict=True) if cell}

        cells = walks[0].first | walks[1].first
        subgraphs = [
            walk._taking(graph, cells, returns_them=role != "cond")
            for walk, graph, role in zip(walks, graphs, roles, strict=True)
        ]
        inputs = [x and self.value_of(x) for x in operator.inputs if x not in self.handles]
        outputs = [self._target(x) for x in operator.outputs if x not in self.handles]
        for cell, like in cells.items():
            # LiteRT clears a subgraph's variable tensors whenever the operator starts.
            is_shared = not isinstance(cell, Tensor)
            is_written = is_shared and any(cell in each.written for each in walks)
            inputs.append(self._read(cell, like) if is_shared else attrs.evolve(like))
            outputs.append(self._write(cell, like) if is_written else attrs.evolve(like))
        self._emit(attrs.evolve(operator, subgraphs=tuple(subgraphs)), inputs, outputs)

    def _taking(self, graph: Graph, cells: Mapping[Cell, Tensor], returns_them: bool) -> Graph:
        after = [self._read(cell, like) for cell, like in cells.items()]
        inputs = [each for each in graph.inputs if each not in self.handles]
        outputs = [self.value_of(each) for each in graph.outputs if each not in self.handles]
        return Graph(
            (*inputs, *(self.first[cell] for cell in cells)),
            (*outputs, *after) if returns_them else tuple(outputs),
            tuple(self.operators),
        )
