"""The functions and types of a session, and what becomes of the rest when one is defined again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import attrs

from twinvm.base.errors import ParseError, TypeCheckError
from twinvm.base.search import reachable
from twinvm.ir import walk
from twinvm.ir.gradients import differentiated
from twinvm.ir.inference import infer
from twinvm.ir.module import Module, with_prelude
from twinvm.ir.nodes import DataType, Function
from twinvm.ir.text.entries import parse_entry
from twinvm.ir.text.namespace import Alias
from twinvm.ir.text.printer import print_module
from twinvm.ir.types import PRELUDE, AdtType, Type, components
from twinvm.ir.walk import globals_mentioned


@attrs.frozen
class Definitions:
    """A change gives new definitions, so one that fails or is interrupted loses nothing."""

    module: Module = attrs.field(factory=lambda: with_prelude(Module({})))
    _written: Mapping[str, Function] = attrs.field(factory=dict)
    """The user's functions as they were before inference, to check them again from."""
    _mentions: Mapping[str, frozenset[str]] = attrs.field(factory=dict)
    aliases: Mapping[str, Alias] = attrs.field(factory=dict)

    def extended(
        self, functions: Mapping[str, Function], types: Mapping[str, DataType]
    ) -> Definitions:
        """With these added. Whatever uses an old definition is checked again, and uses the new."""
        functions = {name: each for name, each in functions.items() if not name.startswith(PRELUDE)}
        stale_types = self._types_using(types.keys() & self.module.types.keys())
        seeds = {*functions, *self._functions_using(stale_types)}
        stale = [name for name in self._callers_of(seeds) if name not in functions]
        again = Module(
            {name: self._written[name] for name in stale},
            {name: self.module.types[name] for name in stale_types if name not in types},
        )
        try:
            if stale_types:
                again = self._read_again(again, Module(functions, types))
            return self._with({**again.functions, **functions}, {**again.types, **types})
        except (ParseError, TypeCheckError) as error:
            given: list[Function | DataType] = [*functions.values(), *types.values()]
            users = [*(f"@{name}" for name in stale), *again.types]
            if not users or any(error.span.source == each.span.source for each in given):
                raise
            advice = f"nothing was changed: define {', '.join(users)} again in the same entry"
            message = f"an earlier definition would no longer fit: {error.message}"
            raise type(error)(message, error.span, advice) from None

    @cached_property
    def runnable(self) -> Module:
        """`module`, with its derivatives taken."""
        return differentiated(self.module)

    @property
    def to_save(self) -> Module:
        """Checked calls name instances, and would not follow a generic function's redefinition."""
        return Module(self._written, self.module.types) if self.module.generics else self.module

    def program(self, name: str, function: Function) -> Module:
        """A checked module of `function`, under `name`, and of what it needs."""
        whole = self._checked({name: function}, {})
        needed = reachable([name], lambda each: list(globals_mentioned(whole.functions[each])))
        functions = {each: whole.functions[each] for each in needed}
        return differentiated(Module(functions, whole.types), name)

    def agree_on(self, function: Function, other: Definitions) -> bool:
        """Whether all that `function` uses is defined here as it is in `other`."""
        used = reachable(
            globals_mentioned(function), lambda name: list(other._mentions.get(name, ()))
        )
        return all(self._written.get(name) is other._written.get(name) for name in used)

    def _with(
        self, functions: Mapping[str, Function], types: Mapping[str, DataType]
    ) -> Definitions:
        mentions = {name: frozenset(globals_mentioned(each)) for name, each in functions.items()}
        module = self._checked(functions, types)
        written = {**self._written, **functions}
        return Definitions(module, written, {**self._mentions, **mentions}, self.aliases)

    def _checked(self, functions: Mapping[str, Function], types: Mapping[str, DataType]) -> Module:
        known = self.module.functions
        needed = with_prelude(Module(functions)).functions
        new = {
            name: each for name, each in needed.items() if name in functions or name not in known
        }
        return infer(Module(new, types), self.module)

    def _read_again(self, stale: Module, new: Module) -> Module:
        """Nodes hold their constructors, so only reading the text again gives them the new ones."""
        old = self.module
        text = print_module(stale)
        kept = {name: each for name, each in old.types.items() if name not in stale.types}
        known = Module({**old.definitions, **new.functions}, {**kept, **new.types})
        entry = parse_entry(text, "<earlier definitions>", known, {})
        return Module(entry.functions, entry.types)

    def _callers_of(self, names: set[str]) -> list[str]:
        """The functions among `names`, and those that mention them however indirectly."""
        found = {name for name in names if name in self._written}
        callers: dict[str, list[str]] = {}
        for caller, mentions in self._mentions.items() if found else ():
            for name in mentions:
                callers.setdefault(name, []).append(caller)
        found = set(reachable(found, lambda name: callers.get(name, ())))
        return [name for name in self._written if name in found]

    def _types_using(self, names: Iterable[str]) -> set[str]:
        """`names`, and the data types that hold values of them."""
        found = {name for name in names if not name.startswith(PRELUDE)}
        while new := found and {
            name
            for name, data_type in self.module.types.items()
            if name not in found
            and any(mentions_type(t, found) for c in data_type.constructors for t in c.fields)
        }:
            found |= new
        return found

    def _functions_using(self, types: set[str]) -> Iterator[str]:
        for name in self._written if types else ():
            if not (function := self.module.functions.get(name)):
                yield name  # It is generic, so only its uses could tell.
                continue
            used = [function.type, *(each.var.type for each in walk.all_bindings(function.body))]
            if any(mentions_type(each, types) for each in used):
                yield name


def mentions_type(type_: Type, names: set[str]) -> bool:
    if isinstance(type_, AdtType) and type_.name in names:
        return True
    return any(mentions_type(part, names) for part in components(type_))
