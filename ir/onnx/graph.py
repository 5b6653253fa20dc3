"""An ONNX graph as plain data. Its values are the IR's variables and constants."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs

from twinvm.base.source import Span
from twinvm.ir.nodes import Constant, Var

Edge: TypeAlias = Var | Constant

REFUSED = ""
"""The `op_type` of what has no ONNX form. That is an error only if a result depends on it."""


@attrs.frozen(eq=False)
class Node:
    op_type: str
    inputs: tuple[Edge | None, ...]
    outputs: tuple[Var, ...]
    attributes: Mapping[str, Any]
    origin: str
    """The operator, or the piece of syntax, that it is part of."""
    span: Span
    is_exact: bool
    """Whether the importer's reading of it has every bit of what it stands for."""

    @property
    def subgraphs(self) -> list[Graph]:
        return [each for each in self.attributes.values() if isinstance(each, Graph)]

    def reads(self) -> set[Edge | None]:
        """Its inputs, and all that its subgraphs read."""
        return set(self.inputs).union(*(graph.reads() for graph in self.subgraphs))


@attrs.define(eq=False)
class Graph:
    parent: Graph | None = None
    inputs: list[Var] = attrs.field(factory=list)
    nodes: list[Node] = attrs.field(factory=list)
    outputs: list[Edge] = attrs.field(factory=list)
    shared: dict[Hashable, Node] = attrs.field(factory=dict)
    """Its arithmetic on sizes, which is done once however many operators ask for it."""

    def scopes(self) -> Iterator[Graph]:
        """This graph, and those that enclose it."""
        graph: Graph | None = self
        while graph:
            yield graph
            graph = graph.parent

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for inner in node.subgraphs:
                yield from inner.all_nodes()

    def reads(self) -> set[Edge | None]:
        return set(self.outputs).union(*(node.reads() for node in self.nodes))

    def prune(self) -> None:
        """Drop the nodes that no output depends on."""
        read: set[Edge | None] = set(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if not read.isdisjoint(node.outputs):
                kept.append(node)
                for graph in node.subgraphs:
                    graph.prune()
                read |= node.reads()
        self.nodes = kept[::-1]

    def inexact_values(self) -> set[Edge | None]:
        """The values of this graph that depend on a node that is not exact."""
        found: set[Edge | None] = set()
        for node in self.nodes:
            inside = (each for graph in node.subgraphs for each in graph.all_nodes())
            is_exact = node.is_exact and all(each.is_exact for each in inside)
            if not is_exact or not found.isdisjoint(node.reads()):
                found.update(node.outputs)
        return found
