"""What the host must know of a program to call it. This is plain data, the same for both tiers."""

from collections.abc import Mapping
from functools import cached_property

import attrs

from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import DataType
from twinvm.ir.ops.custom_calls import External
from twinvm.ir.types import AdtType, Type, display_name
from twinvm.vm.bytecode.instructions import MakeClosure
from twinvm.vm.bytecode.program import Bytecode
from twinvm.vm.bytecode.records import Record, Records
from twinvm.vm.runtime.layout import HOST_CLOSURE


@attrs.frozen
class Entry:
    """A kind of closure. Its words are the captured values as a `Record`, then the symbols.

    The host calls a function by making a closure that captures nothing.
    """

    function: str
    captures: tuple[Type, ...]
    symbols: tuple[str, ...]

    @cached_property
    def record(self) -> Record:
        return Record.of(self.captures)


@attrs.frozen(eq=False, repr=False)
class Interface:
    entries: Mapping[int, Entry]
    """By the closure's tag."""
    types: Mapping[str, DataType]
    constants: tuple[Array, ...]
    externals: tuple[External, ...]

    def tag(self, function: str, captures: int = 0) -> int:
        return self._tags[function, captures]

    def has_entry(self, function: str, captures: int) -> bool:
        return (function, captures) in self._tags

    def constructor_tag(self, type_: AdtType, name: str) -> int:
        """By the name that Python knows it by: another module's numbering means nothing here."""
        return self._constructor_tags[type_.name, name]

    @cached_property
    def records(self) -> Records:
        return Records(self.types)

    @cached_property
    def _constructor_tags(self) -> dict[tuple[str, str], int]:
        constructors = (each for type_ in self.types.values() for each in type_.constructors)
        return {(each.adt, display_name(each.name)): each.tag for each in constructors}

    @cached_property
    def _tags(self) -> dict[tuple[str, int], int]:
        return {(entry.function, len(entry.captures)): tag for tag, entry in self.entries.items()}


def interface_of(program: Bytecode) -> Interface:
    kinds = dict.fromkeys((name, 0) for name in program.entries)
    for function in program.functions.values():
        for instruction in function.code:
            if isinstance(instruction, MakeClosure):
                kinds[instruction.function, len(instruction.captures)] = None
    entries = {}
    for tag, (name, count) in enumerate(kinds, HOST_CLOSURE + 1):
        function = program.functions[name]
        captures = tuple(param.type for param in function.params[:count])
        entries[tag] = Entry(name, captures, function.dim_params)
    return Interface(entries, program.types, program.constants, program.externals)
