"""Searches any graph, without recursion."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(roots: Iterable[Node], successors: Callable[[Node], Sequence[Node]]) -> list[Node]:
    """`roots` and all that they lead to, each once, depth first."""
    seen: dict[Node, None] = {}
    pending = list(roots)[::-1]
    while pending:
        if (node := pending.pop()) not in seen:
            seen[node] = None
            pending.extend(reversed(successors(node)))
    return list(seen)


def circles(graph: Mapping[Node, Sequence[Node]]) -> list[list[Node]]:
    """The strongly connected components, each after those it leads to, by Kosaraju's method."""
    backward: dict[Node, list[Node]] = {}
    for node, successors in graph.items():
        for successor in successors:
            backward.setdefault(successor, []).append(node)
    seen: set[Node] = set()
    order = [node for root in graph for node in postorder(root, _among(graph), seen)]
    seen.clear()
    found = [list(postorder(root, _among(backward), seen)) for root in reversed(order)]
    return [circle for circle in reversed(found) if circle]


def _among(graph: Mapping[Node, Sequence[Node]]) -> Callable[[Node], Sequence[Node]]:
    return lambda node: graph.get(node, ())


def postorder(
    root: Node, successors: Callable[[Node], Sequence[Node]], seen: set[Node] | None = None
) -> Iterator[Node]:
    """The nodes that `root` reaches and that are not yet `seen`, each after those it leads to."""
    seen = set() if seen is None else seen
    pending = [(root, False)]
    while pending:
        node, is_done = pending.pop()
        if is_done:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending.extend((successor, False) for successor in successors(node))
