"""Rewrites a model so that no operator has an effect: each write makes a new tensor.

A file keeps state in two kinds of cell. A variable tensor is updated by the recurrent operator
that reads it. A resource variable is reached through a handle, which we follow at import.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import attrs

from twinvm.base.errors import LoadError
from twinvm.importers.tflite.model import DAMAGE, Graph, Operator, Tensor
from twinvm.ir.builder.location import here

Resource: TypeAlias = tuple[bytes, bytes]
"""A container's name, and a variable's."""
Cell: TypeAlias = Tensor | Resource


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
    """One call of a graph."""

    main: Graph
    first: Mapping[Cell, Tensor]
    """Each cell that it uses, as it finds it."""
    last: Mapping[Cell, Tensor]
    """Each cell that it changes, as it leaves it."""
    unassigned: Sequence[Resource]
    """The variables that it reads before it gives them a value."""

    def computing(self, kept: Collection[Cell]) -> Graph:
        """The part that the results, and the next values of these cells, depend on."""
        changed = (self.last[cell] for cell in kept if cell in self.last)
        return self.main.computing([*self.main.outputs, *changed])

    def carrying(self, kept: Mapping[Cell, Tensor]) -> Graph:
        """With the cells as further inputs and outputs, even those that it has no use for."""
        before = {cell: self.first.get(cell) or attrs.evolve(x) for cell, x in kept.items()}
        after = (self.last.get(cell, each) for cell, each in before.items())
        return self.main.computing([*self.main.outputs, *after], given=list(before.values()))

    def require_assigned(self, elsewhere: Collection[Cell] = ()) -> None:
        for cell in self.unassigned:
            if cell not in elsewhere:
                name = cell[1].decode(errors="replace")
                raise LoadError(f"the variable {name!r} is read before it is assigned", here())


def kept_state(models: Sequence[PureModel]) -> dict[Cell, Tensor]:
    """The cells that change and can reach an output, now or in a later call, as they start."""
    starts = {cell: x for model in models for cell, x in model.first.items()}
    starts |= {cell: x for model in models for cell, x in model.first.items() if not x.is_state}
    changing = {cell for model in models for cell in model.last}
    kept: dict[Cell, Tensor] = {}
    while True:
        read = set()
        for model in models:
            graph = model.computing(kept)
            used = {*graph.outputs, *(x for each in graph.operators for x in each.inputs)}
            read |= {cell for cell, old in model.first.items() if old in used}
        reached = {cell: x for cell, x in starts.items() if cell in read & changing}
        if len(reached) == len(kept):
            return kept
        kept = reached


def initial_state(models: Sequence[PureModel], kept: Mapping[Cell, Tensor]) -> Graph:
    operators = tuple(each for model in models for each in model.main.operators)
    return Graph((), (), operators).computing(list(kept.values()))


def without_effects(entry: Graph, graphs: Sequence[Graph], budget: Budget) -> PureModel:
    walk = _Walk(graphs, budget, depth=0)
    try:
        walk.run(entry)
    except DAMAGE as error:
        message = f"the model's subgraphs or variables do not fit together: {error}"
        raise LoadError(message, here()) from None
    main = Graph(entry.inputs, tuple(map(walk.value_of, entry.outputs)), tuple(walk.operators))
    last = {cell: walk.last[cell] for cell in walk.first if cell in walk.written}
    return PureModel(main, walk.first, last, walk.unassigned)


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
    unassigned: list[Resource] = attrs.Factory(list)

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
        if cell not in self.last:
            self.unassigned.append(cell)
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
