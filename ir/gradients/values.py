"""What specialising knows of a value: the closures in it, and the atoms that hold the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import attrs

from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Atom, Constant, Function, Var
from twinvm.ir.types import Type, instantiate, map_dims, type_symbols


@attrs.frozen
class Slot:
    """Where a template differs from one call to the next. Any `atom` that fits may fill it."""

    type: Type
    atom: Atom = attrs.field(eq=False)


@attrs.frozen
class Closure:
    """A function, with what its free variables, symbols and type parameters stand for."""

    function: Function
    name: str | Var
    """A global's name, or the variable that a local function calls itself by."""
    captured: tuple[Value, ...] = ()
    sizes: tuple[tuple[str, Dim], ...] = ()
    types: tuple[tuple[str, Type], ...] = ()
    blame: Span | None = None
    """The mention of a prelude function that can fail."""


Value: TypeAlias = "Atom | Slot | Closure | tuple[Value, ...]"


@attrs.frozen
class Frame:
    """What the names of the code being read stand for in the code being written."""

    values: dict[Var, Value] = attrs.field(factory=dict)
    sizes: dict[str, Dim] = attrs.field(factory=dict)
    types: Mapping[str, Type] = attrs.field(factory=dict)
    blame: Span | None = None

    def nested(self) -> Frame:
        return attrs.evolve(self, sizes=dict(self.sizes))

    def type(self, declared: Type) -> Type:
        def stated(size: Dim) -> Dim:
            size = dims.substitute(size, self.sizes)
            is_dead = (
                dims.bounds(size)[1] < 0
            )  # As `n - 2` is in a branch that `n = 1` never takes.
            return dims.ANY if is_dead or not dims.is_writable(size) else size

        sized = map_dims(declared, stated) if type_symbols(declared) else declared
        return instantiate(sized, self.types) if self.types else sized


def parts(value: Value) -> Iterator[Value]:
    """`value`, and then the values inside it."""
    yield value
    inside = value.captured if isinstance(value, Closure) else value
    for part in inside if isinstance(inside, tuple) else ():
        yield from parts(part)


def slots(template: Value) -> list[Slot]:
    return [part for part in parts(template) if isinstance(part, Slot)]


def symbols(template: Value) -> list[str]:
    found: list[str] = []
    for part in parts(template):
        if isinstance(part, Slot):
            found += type_symbols(part.type)
        elif isinstance(part, Closure):
            found += dims.symbols_of(*(size for _, size in part.sizes))
            found += [name for _, type_ in part.types for name in type_symbols(type_)]
    return [name for name in dict.fromkeys(found) if dims.symbol(name) != dims.ANY]


def outline(value: Value) -> object:
    """Which closures `value` holds, and where."""
    if isinstance(value, Closure):
        return value.function, outline(value.captured)
    return tuple(map(outline, value)) if isinstance(value, tuple) else None


def as_template(value: Value) -> Value:
    """Constants stay, so that the VM still finds its weights to be constant."""
    if isinstance(value, Closure):
        return attrs.evolve(value, captured=tuple(map(as_template, value.captured)))
    if isinstance(value, tuple):
        return tuple(map(as_template, value))
    return value if isinstance(value, Slot | Constant) else Slot(value.type, value)


def restated(template: Value, sizes: Mapping[str, Dim], fill: Callable[[Slot], Value]) -> Value:
    """`template` over other symbols, with what `fill` gives for each of its slots in turn."""

    def retyped(type_: Type) -> Type:
        return map_dims(type_, lambda size: dims.substitute(size, sizes))

    if isinstance(template, Slot):
        return fill(Slot(retyped(template.type), template.atom))
    if isinstance(template, tuple):
        return tuple([restated(part, sizes, fill) for part in template])
    if not isinstance(template, Closure):
        return template
    return attrs.evolve(
        template,
        captured=tuple([restated(part, sizes, fill) for part in template.captured]),
        sizes=tuple((name, dims.substitute(size, sizes)) for name, size in template.sizes),
        types=tuple((name, retyped(type_)) for name, type_ in template.types),
    )


def canonical(template: Value) -> tuple[Value, dict[str, str]]:
    """`template` with its symbols numbered, and the one that each new symbol replaces."""
    names = {f"n{k}": name for k, name in enumerate(symbols(template))}
    renaming = {old: dims.symbol(new) for new, old in names.items()}
    return restated(template, renaming, lambda slot: slot), names
