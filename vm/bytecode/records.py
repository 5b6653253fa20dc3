"""Where the fields of tuples, constructor values and closures lie among an object's words."""

from collections.abc import Mapping, Sequence

import attrs

from twinvm.ir.nodes import DataType, field_types
from twinvm.ir.types import AdtType, TupleType, Type
from twinvm.vm.bytecode.operands import is_counted


@attrs.frozen
class Record:
    """Counted fields go first, so that freeing an object needs no types."""

    fields: tuple[Type, ...]
    order: tuple[int, ...]
    """The field in each word."""
    positions: tuple[int, ...]
    """The word of each field."""
    children: int

    @classmethod
    def of(cls, fields: Sequence[Type]) -> "Record":
        indices = range(len(fields))
        order = sorted(indices, key=lambda index: not is_counted(fields[index]))
        positions = sorted(indices, key=order.__getitem__)
        return cls(tuple(fields), tuple(order), tuple(positions), sum(map(is_counted, fields)))


@attrs.frozen
class Records:
    """The records of one program's types."""

    types: Mapping[str, DataType]
    _known: dict[tuple[Type, int], Record] = attrs.field(init=False, factory=dict)

    def of(self, type_: Type, tag: int = 0) -> Record:
        record = self._known.get((type_, tag))
        if record is None:
            record = self._known[type_, tag] = Record.of(self._fields(type_, tag))
        return record

    def _fields(self, type_: Type, tag: int) -> tuple[Type, ...]:
        if isinstance(type_, TupleType):
            return type_.fields
        assert isinstance(type_, AdtType), type_
        return field_types(self.types, self.types[type_.name].constructors[tag], type_)
