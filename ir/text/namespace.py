"""What the names of functions, types and constructors mean in a piece of text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import attrs

from twinvm.ir.nodes import Constructor, DataType, Function
from twinvm.ir.types import PRELUDE, Type, display_name

QUALIFIER = "prelude."
"""Reaches a name of the prelude even where the program has its own, as in `@prelude.length`."""


class Definitions(Protocol):
    """What text needs of a module. A module prints itself, so its class lies above this package."""

    @property
    def functions(self) -> Mapping[str, Function]: ...

    @property
    def generics(self) -> Mapping[str, Function]: ...

    @property
    def types(self) -> Mapping[str, DataType]: ...


class Alias(NamedTuple):
    """Another name for a type. Only text has them: a module holds what they stand for."""

    type_params: tuple[str, ...]
    type: Type


class Export(NamedTuple):
    """What a name means in the texts that import `file`. A string is a function's name."""

    meaning: str | DataType | Alias | Constructor
    file: str


Exports: TypeAlias = dict[tuple[str, str], Export]
"""By "function", "type" or "constructor", and by the name as text spells it."""


@attrs.define
class Namespace:
    """Each table is keyed by the name as text spells it. A later entry hides an earlier one."""

    functions: dict[str, str] = attrs.field(factory=dict)
    types: dict[str, DataType] = attrs.field(factory=dict)
    constructors: dict[str, Constructor] = attrs.field(factory=dict)
    aliases: dict[str, Alias] = attrs.field(factory=dict)
    """They hide `types`."""

    def add(self, name: str, meaning: str | DataType | Alias | Constructor) -> None:
        if isinstance(meaning, str):
            self.functions[name] = meaning
        elif isinstance(meaning, Constructor):
            self.constructors[name] = meaning
        elif isinstance(meaning, Alias):
            self.aliases[name] = meaning
        else:
            self.types[name] = meaning
            self.aliases.pop(name, None)

    def add_functions(self, names: Iterable[str]) -> None:
        for name in names:
            self.functions.update(dict.fromkeys(_spellings(name, name), name))

    def add_types(self, types: Mapping[str, DataType]) -> None:
        for name, data_type in types.items():
            self.types.update(dict.fromkeys(_spellings(name, name), data_type))
            for each in data_type.constructors:
                self.constructors.update(dict.fromkeys(_spellings(each.name, name), each))

    def has_field(self, name: str) -> bool:
        return any(name in each.field_names for each in self.constructors.values())

    def has_others(self, constructor: Constructor) -> bool:
        """Whether its type has more constructors."""
        owners = (each for each in self.types.values() if each.name == constructor.adt)
        return any(len(each.constructors) > 1 for each in owners)


def _spellings(name: str, owner: str) -> tuple[str, ...]:
    shown = display_name(name)
    return (shown, QUALIFIER + shown) if owner.startswith(PRELUDE) else (shown,)
