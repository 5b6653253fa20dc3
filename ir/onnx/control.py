"""Writes `If` and `Loop` nodes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import attrs

from twinvm.base.errors import CompileError, Error
from twinvm.ir.onnx.graph import Graph
from twinvm.ir.onnx.values import Value, edges, filled_in, generalised, slots
from twinvm.ir.onnx.writer import writer
from twinvm.ir.ops.tensor import Tensor, constant
from twinvm.ir.types import TensorType

MOST_NESTED_GRAPHS = 30
"""Each takes three levels of the 100 that readers of Protocol Buffers allow."""


class DeadEnd(Exception):
    """No run gets past this point with a result, so the model need not say what happens here."""

    def __init__(self, cause: Error) -> None:
        self.cause = cause


@attrs.frozen
class Again:
    """The outcome of a loop's body on a path that calls the loop again, where `goes_on` holds."""

    loop: object
    goes_on: Value
    args: Value
    unchanged: Value
    """The arguments that this turn began with."""

    def ended(self) -> Again:
        return attrs.evolve(self, goes_on=constant(False, "bool"), args=self.unchanged)


Outcome: TypeAlias = "Value | Again"


def _subgraph() -> Graph:
    graph = writer().graph
    if sum(1 for _ in graph.scopes()) > MOST_NESTED_GRAPHS:
        raise too_deep()
    return Graph(graph)


def too_deep() -> CompileError:
    message = "recursion outside tail position, or nesting this deep, has no ONNX form"
    return CompileError(message, writer().span, "a call in tail position becomes a `Loop`")


def branch(condition: Tensor, *sides: Callable[[], Outcome]) -> Outcome:
    """The outcome of the first side if `condition` holds, and else of the second."""
    out, span = writer(), writer().span
    live: list[tuple[Graph, Outcome]] = []
    for side in sides:
        try:
            with out.inside(graph := _subgraph()):
                live.append((graph, side()))
        except DeadEnd:
            if side is sides[-1] and not live:
                raise
    graphs, outcomes = zip(*live, strict=True)
    if len(live) == 1:
        out.graph.nodes += graphs[0].nodes
        return live[0][1]
    out.origin, out.span = "if", span
    again = next((each for each in outcomes if isinstance(each, Again)), None)
    values = list(outcomes)
    if again:
        turns = (each if isinstance(each, Again) else again.ended() for each in outcomes)
        values = [(turn.goes_on, turn.args) for turn in turns]
    template = generalised(*values)
    for graph, value in zip(graphs, values, strict=True):
        with out.inside(graph):
            graph.outputs += edges(template, value)
    types = [slot.type for slot in slots(template)]
    outputs = out.add("If", [condition.atom], types, then_branch=graphs[0], else_branch=graphs[1])
    result = filled_in(template, iter(outputs))
    if not again:
        return result
    assert isinstance(result, tuple)
    return attrs.evolve(again, goes_on=result[0], args=result[1])


def loop(first: Value, turn: Callable[[Value], Outcome]) -> Value:
    """The arguments of the first `turn` that does not go on, starting from `first`.

    The loop carries only what a turn changes, and forgets only the sizes that a turn changes.
    """
    out, span, template = writer(), writer().span, first
    while True:
        body = _subgraph()
        carried = [out.new_value(slot.type) for slot in slots(template)]
        with out.inside(body):
            args = filled_in(template, iter(carried))
            outcome = turn(args)
        out.origin, out.span = "loop", span
        if not isinstance(outcome, Again):
            return first
        if (wider := generalised(template, outcome.args)) == template:
            break
        template = wider
    assert isinstance(outcome.goes_on, Tensor)
    body.inputs += [*(out.new_value(TensorType((), each)) for each in ("int64", "bool")), *carried]
    with out.inside(body):
        body.outputs += [out.original(outcome.goes_on.atom), *edges(template, outcome.args)]
    inputs = [None, constant(True, "bool").atom, *edges(template, first)]
    types = [slot.type for slot in slots(template)]
    return filled_in(template, iter(out.add("Loop", inputs, types, body=body)))
