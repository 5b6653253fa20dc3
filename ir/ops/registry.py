"""Where operators are declared, and where users register their own."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import TypeVar

from twinvm.base.errors import ArgumentError
from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.operator import Operator
from twinvm.ir.ops.alternatives import Alternative
from twinvm.ir.ops.contracts import Implementation
from twinvm.ir.ops.expansion import Traced
from twinvm.ir.ops.stand_ins import replaceable
from twinvm.ir.ops.tensor import Tensor

Definition = TypeVar("Definition", bound=Callable[..., Traced])
Key = TypeVar("Key", bound=Hashable)
Entry = TypeVar("Entry")

DECLARED: dict[str, Operator] = {}
"""The built-in operators, once `catalogue` has imported the library."""


def operator(
    name: str,
    accepts: tuple[DType, ...] = dtypes.ALL,
    *,
    widens: bool = False,
    reads_literals: bool = False,
    advice: str | None = None,
) -> Callable[[Definition], Definition]:
    """Declare a built-in operator. Other definitions can still call the function."""

    def declare(definition: Definition) -> Definition:
        assert name not in DECLARED, name
        definition = replaceable(definition)
        DECLARED[name] = Operator(name, definition, accepts, widens, reads_literals, advice=advice)
        return definition

    return declare


def definition_of(name: str) -> Callable[..., Tensor]:
    """For a definition that builds on an operator of a family, which has no name in Python."""
    return DECLARED[name].definition


class Registry:
    """A scope for registrations. Inside `with registry:` they go to it, and it is searched first.

    It may be entered again later, and holds only for the thread or task that has entered it.
    """

    def __init__(self) -> None:
        self._operators: dict[str, Operator] = {}
        self._functions: dict[str, Implementation] = {}
        self._alternatives: dict[tuple[Operator, str, str], Alternative] = {}
        self._gradients: dict[tuple[str, Hashable], Operator] = {}

    def __enter__(self) -> "Registry":
        _active.set((self, *_active.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        _active.set(_active.get()[1:])


_active: ContextVar[tuple[Registry, ...]] = ContextVar("registries", default=(Registry(),))
"""Innermost first. The last is that of the whole process."""


def add_operator(new: Operator, replace: bool = False) -> None:
    _enter(_active.get()[0]._operators, new.name, new, f"`{new.name}`", replace)


def add_function(name: str, function: Implementation, replace: bool) -> None:
    _enter(_active.get()[0]._functions, name, function, f"'{name}'", replace)


def add_alternative(new: Alternative, replace: bool) -> None:
    what = f"an implementation '{new.name}' of `{new.operator.name}` for {new.target}"
    _enter(_active.get()[0]._alternatives, (new.operator, new.target, new.name), new, what, replace)


def add_gradient(of: Operator, gradient: Operator, replace: bool) -> None:
    what = f"a gradient of `{of.name}`"
    _enter(_active.get()[0]._gradients, (of.name, of.definition), gradient, what, replace)
    add_operator(gradient, replace=True)


def _enter(table: dict[Key, Entry], key: Key, entry: Entry, what: str, replace: bool) -> None:
    if key in table and not replace:
        advice = "pass `replace=True`, or keep registrations apart in a `with tw.Registry():`"
        raise ArgumentError(f"{what} is already registered", help=advice)
    table[key] = entry


def registered_operators() -> dict[str, Operator]:
    return {name: op for scope in _active.get()[::-1] for name, op in scope._operators.items()}


def registered_functions() -> dict[str, Implementation]:
    return {name: f for scope in _active.get()[::-1] for name, f in scope._functions.items()}


def registered_alternatives() -> list[Alternative]:
    """Those of inner scopes come first, and then the more recent."""
    return [each for scope in _active.get() for each in reversed(scope._alternatives.values())]


def registered_gradient(of: Operator) -> Operator | None:
    """A kernel that is called directly has that of the one operator made of it that has any."""
    known = {key: each for scope in _active.get()[::-1] for key, each in scope._gradients.items()}
    if (own := known.get((of.name, of.definition))) or registered_operators().get(of.name) is of:
        return own
    shared = [each for (_, definition), each in known.items() if definition is of.definition]
    return shared[0] if len(shared) == 1 else None


def has_registrations() -> bool:
    return bool(registered_operators() or registered_alternatives())
