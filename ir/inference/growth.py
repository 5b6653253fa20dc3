"""Refuses recursion at an ever-growing type, which no finite set of instances could run.

Type parameters form a graph, with an edge from each one to every parameter whose argument mentions
it. The instances are finite unless a cycle has an edge that wraps the parameter in a larger type.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

from twinvm.base.errors import TypeCheckError
from twinvm.base.search import circles
from twinvm.base.source import Span
from twinvm.ir.inference.sites import quote
from twinvm.ir.nodes import Var
from twinvm.ir.types import Type, TypeParam, leaves

_Parameter: TypeAlias = tuple[str | Var, str]
"""A global's name or a closure's variable, and the name of one of its type parameters."""
_Graph: TypeAlias = defaultdict[_Parameter, list[_Parameter]]


class Instantiations:
    def __init__(self) -> None:
        self._owners: dict[str, str | Var] = {}
        self._forward: _Graph = defaultdict(list)
        self._growing: list[tuple[_Parameter, _Parameter, Type, Span]] = []

    @contextmanager
    def inside(self, owner: str | Var, type_params: tuple[str, ...]) -> Iterator[None]:
        outer = self._owners
        self._owners = outer | dict.fromkeys(type_params, owner)
        yield
        self._owners = outer

    def add(self, callee: str | Var, type_args: Mapping[str, Type], span: Span) -> None:
        for name, arg in type_args.items() if self._owners else ():
            for used in dict.fromkeys(leaves(arg)):
                if isinstance(used, TypeParam):
                    source, target = (self._owners[used.name], used.name), (callee, name)
                    self._forward[source].append(target)
                    if arg != used:
                        self._growing.append((source, target, arg, span))

    def require_bounded(self) -> None:
        found = circles(self._forward) if self._growing else []
        component = {node: number for number, circle in enumerate(found) for node in circle}
        for source, target, arg, span in self._growing:
            if component[source] == component[target]:
                raise TypeCheckError(
                    f"this recursion is at an ever-growing type: `{source[1]}` comes back "
                    f"inside {quote(arg)}",
                    span,
                    "a function may call itself at its own type parameters, or at types "
                    "that do not mention them",
                )
