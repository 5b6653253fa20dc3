"""Searches any graph, without recursion."""

from collections.abc import Callable, Hashable, Iterable, Sequence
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
