"""A model of any format, as nodes that can be evaluated one at a time."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from twinvm.base.errors import Error, InternalError
from twinvm.base.search import reachable
from twinvm.fuzz.bounds.bounded import Bounded, Known, Undecided
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array

Given: TypeAlias = Mapping[str, Array | list[Array]]
"""Tensors and sequences by name, as a user or an engine gave them."""
Role: TypeAlias = Literal["product", "reduction", "dequantize", "quantized", "random"]
"""What matters of a node in choosing the tensors that an engine is to show."""
Compute: TypeAlias = Callable[[Sequence[Known]], Sequence[Known]]


@attrs.frozen(eq=False)
class Node:
    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    compute: Compute
    role: Role | None = None


def role_of(operator: str, patterns: Mapping[Role, str]) -> Role | None:
    return next((role for role, pattern in patterns.items() if re.search(pattern, operator)), None)


@attrs.frozen(eq=False, slots=False)
class Graph:
    nodes: Sequence[Node]
    """Each comes after those that it reads."""
    outputs: Sequence[str]
    stored: Mapping[str, Array]
    content: bytes
    """The user's file."""
    returning: Callable[[Sequence[str]], bytes]
    """The file, with these tensors for its outputs."""
    hidden: Collection[str] = ()
    """The tensors that cannot be asked for."""
    feeding: Callable[[Sequence[Node], Given], tuple[bytes, Given]] | None = None
    """The file, with some nodes' results for its outputs, and those of their operands that are
    given for further inputs, under new names; and these inputs."""
    reading: Callable[[str, Any], Any] = lambda name, found: found
    """What an engine gives under a name, in the form that twinvm gives it."""
    seed: str | None = None
    """The input that twinvm adds for random nodes. No other engine takes it."""

    def results(self, names: Sequence[str], found: Sequence[Any]) -> Given:
        return {name: self.reading(name, each) for name, each in zip(names, found, strict=False)}

    @cached_property
    def random(self) -> set[str]:
        """The tensors that depend on random numbers, which each engine draws in its own way."""
        return self.varying(n for node in self.nodes if node.role == "random" for n in node.outputs)

    @cached_property
    def makers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    def varying(self, inputs: Iterable[str]) -> set[str]:
        """The tensors that depend on `inputs`."""
        names = set(inputs)
        for node in self.nodes:
            if names.intersection(node.inputs):
                names.update(node.outputs)
        return names

    def computing(self, names: Iterable[str], given: Collection[str] = ()) -> list[Node]:
        """The nodes that make `names`, from the inputs and the tensors `given`."""

        def sources(node: Node) -> list[Node]:
            return [self.makers[n] for n in node.inputs if n in self.makers and n not in given]

        needed = set(reachable([self.makers[n] for n in names if n in self.makers], sources))
        return [node for node in self.nodes if node in needed]

    def visible(self, nodes: Iterable[Node]) -> list[str]:
        return [name for node in nodes for name in node.outputs if name not in self.hidden]


def known(value: object) -> Known:
    if isinstance(value, list):
        items = [item for each in value if isinstance(item := known(each), Bounded)]
        return items if len(items) == len(value) else None
    is_tensor = isinstance(value, np.ndarray | np.generic) and value.dtype.name in dtypes.ALL
    return Bounded.of(np.asarray(value)) if is_tensor else None


class Walk:
    """One evaluation of some nodes. It holds only the tensors that are still to be read."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], given: Given) -> None:
        self._given = {**graph.stored, **given}
        self._readers = Counter(name for node in nodes for name in node.inputs)
        self._values: dict[str, Known] = {}
        self.failures: dict[Node, Error] = {}
        """Of the nodes that have no result on their inputs, or that cannot be imported."""

    def compute(self, node: Node) -> dict[str, Known]:
        """The node's results. Later nodes read what is then passed to `keep`."""
        args = list(map(self._read, node.inputs))
        if all(each is not None for each in args):
            try:
                return dict(zip(node.outputs, node.compute(args), strict=True))
            except Undecided:
                pass
            except InternalError:
                raise
            except Error as error:
                self.failures[node] = error.with_traceback(None)
        return dict.fromkeys(node.outputs)

    def keep(self, name: str, value: Known) -> None:
        if self._readers[name]:
            self._values[name] = value

    def _read(self, name: str) -> Known:
        value = self._values[name] if name in self._values else known(self._given.get(name))
        self._readers[name] -= 1
        if not self._readers[name]:
            self._values.pop(name, None)
        return value
