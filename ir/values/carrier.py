"""What a stream asks of an engine: to keep values in its own form, and to run a step on them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import attrs

from twinvm.ir import dims
from twinvm.ir.nodes import field_types
from twinvm.ir.types import AdtType, TensorType, TupleType, Type, components, leaves
from twinvm.ir.values.conversion import Measured, Path, path_text
from twinvm.ir.values.data import Value
from twinvm.ir.values.routes import Route

Handle: TypeAlias = Any
"""A value in an engine's own form."""


@attrs.define(eq=False, repr=False)
class State:
    """A value for each carried parameter, between two steps."""

    handles: Sequence[Handle]
    types: Sequence[Type]
    """What is known of them. A symbol has one size throughout, but not the next call's."""
    memory: object = None
    """Keeps the values alive."""
    is_spent: bool = False
    """Whether a step has taken the values, to change or to free."""


class Carrier(ABC):
    def __init__(self, route: Route) -> None:
        self.route = route

    @abstractmethod
    def hold(self, values: Sequence[Value], types: Sequence[Type]) -> State:
        """Copy converted values in."""

    @abstractmethod
    def read(self, state: State) -> list[Value]:
        """Copy them out."""

    @abstractmethod
    def step(
        self, state: State, inputs: Sequence[Value], symbols: Mapping[str, int]
    ) -> tuple[list[Value], State]:
        """The outputs, and the next state. This one is either marked as spent, or left whole."""

    @abstractmethod
    def _shape(self, tensor: Handle, rank: int) -> tuple[int, ...]: ...

    @abstractmethod
    def _opened(self, value: Handle, type_: Type) -> tuple[int, int, Sequence[Handle]]:
        """The identity, tag and fields of a tuple or of a constructor's value."""

    def quick_step(self, state: State, args: Sequence[object]) -> tuple[list[Value], State] | None:
        """`step`, if the engine can take the arguments as they are and do all the checks itself."""
        return None

    def copy(self, state: State) -> State:
        return self.hold(self.read(state), state.types)

    def measure(self, state: State) -> Iterator[Measured]:
        """Enough of its tensors to bind the symbols, and to refuse it, just as a plain call would.

        Types do most of that: if they say that a list's tensors are alike, one stands for all.
        """
        parameters = self.route.state
        pending: deque[tuple[Handle, Type, Type, Path]] = deque(
            zip(state.handles, parameters.values(), state.types, parameters, strict=True)
        )
        settled: set[tuple[Type, Type]] = set()
        seen: set[tuple[int, Type, Type]] = set()
        while pending:
            value, wanted, known, path = pending.popleft()
            if _unproven(wanted, known) <= settled:
                continue
            if isinstance(wanted, TensorType):
                yield self._shape(value, wanted.rank), wanted, path
                if _are_alike(wanted, known):
                    settled.add((wanted, known))
                continue
            identity, tag, fields = self._opened(value, wanted)
            if (identity, wanted, known) not in seen:
                seen.add((identity, wanted, known))
                paths = [_inside(path, wanted, index) for index in range(len(fields))]
                types = self._field_types(wanted, tag), self._field_types(known, tag)
                pending.extend(zip(fields, *types, paths, strict=True))

    def _field_types(self, type_: Type, tag: int) -> tuple[Type, ...]:
        if isinstance(type_, TupleType):
            return type_.fields
        assert isinstance(type_, AdtType)
        types = self.route.function.module.types
        return field_types(types, types[type_.name].constructors[tag], type_)


def needs_no_search(wanted: Type, known: Type) -> bool:
    """Whether types alone settle the sizes inside data types, so that `measure` opens none."""
    if isinstance(wanted, TupleType):
        return all(map(needs_no_search, wanted.fields, components(known)))
    return isinstance(wanted, TensorType) or not _unproven(wanted, known)


def _inside(path: Path, type_: Type, index: int) -> Path:
    """An error does not say where in a data type it is."""
    if isinstance(type_, TupleType):
        return path, index
    return path_text(path).partition("[...]")[0] + "[...]"


@lru_cache(4096)
def _unproven(wanted: Type, known: Type) -> frozenset[tuple[Type, Type]]:
    """The pairs of tensor types at which the one has a symbol, or a size that the other lacks."""
    pairs = zip(leaves(wanted), leaves(known), strict=True)
    return frozenset(
        pair
        for pair in pairs
        if not all(isinstance(size, int) and size == found for size, found in _asked(*pair))
    )


@lru_cache(4096)
def _are_alike(wanted: Type, known: Type) -> bool:
    return all(found != dims.ANY for _, found in _asked(wanted, known))


def _asked(wanted: Type, known: Type) -> list[tuple[dims.Dim, dims.Dim]]:
    assert isinstance(wanted, TensorType) and isinstance(known, TensorType)
    return [pair for pair in zip(wanted.shape, known.shape, strict=True) if pair[0] != dims.ANY]
