"""How a value looks to C: a row of tensors, and of pointers to values of data types.

Tuples are spread out into that row, and so are records that hold nothing but tensors, which keeps
them off the heap.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, TypeAlias

import attrs

from twinvm.base.errors import CompileError
from twinvm.base.nesting import MAX_NESTING
from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.nodes import Constructor, DataType, field_types, holds_function, types_inside
from twinvm.ir.types import (
    MAX_TYPE_SIZE,
    AdtType,
    TensorType,
    TupleType,
    Type,
    forget_symbols,
    map_dims,
)

_MOST_DATA_TYPES = 256
"""A type may mention ever larger instances of itself."""


@attrs.frozen
class TensorPort:
    """A tensor among the arguments, results or fields, and the way to it, such as `state.0`."""

    path: str
    type: TensorType

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.type.shape)

    def fixed(self, sizes: Mapping[str, int]) -> TensorPort:
        return TensorPort(self.path, self.type.with_sizes(sizes))


@attrs.frozen
class DataPort:
    """A list, or a value of another data type."""

    path: str
    type: AdtType

    is_static: ClassVar[bool] = False

    def fixed(self, sizes: Mapping[str, int]) -> DataPort:
        args = (map_dims(each, lambda dim: dims.substitute(dim, sizes)) for each in self.type.args)
        return DataPort(self.path, AdtType(self.type.name, tuple(args)))

    @property
    def c_type(self) -> AdtType:
        """C does not tell symbols apart, so a result can be given back as an argument."""
        return AdtType(self.type.name, tuple(map(without_symbols, self.type.args)))


Port: TypeAlias = TensorPort | DataPort
Fields: TypeAlias = list[tuple[str, Type]]


@attrs.frozen
class Spreader:
    """Finds the ports of one function's types."""

    types: Mapping[str, DataType]
    span: Span

    def ports(self, path: str, type_: Type, owner: str) -> list[Port]:
        if holds_function(self.types, type_):
            raise CompileError(
                f"cannot export {owner}: it holds a callback, {type_}",
                self.span,
                "no function passes to or from C; export a function that wraps this one",
            )
        return self._listed([(path, type_)])

    def constructor_ports(self, type_: AdtType, constructor: Constructor) -> list[Port]:
        return self._listed(self.fields(type_, constructor))

    def spread(self, type_: Type) -> Fields | None:
        """The fields of a tuple, or of a record that is spread out."""
        if isinstance(type_, TupleType):
            return [(str(index), field) for index, field in enumerate(type_.fields)]
        if not isinstance(type_, AdtType):
            return None
        names = {each.name for each in types_inside(self.types, type_) if isinstance(each, AdtType)}
        if any(len(self.types[name].constructors) != 1 for name in names):
            return None
        return self.fields(type_, self.types[type_.name].constructors[0])

    def fields(self, type_: AdtType, constructor: Constructor) -> Fields:
        names = constructor.field_names or map(str, range(len(constructor.fields)))
        return list(zip(names, field_types(self.types, constructor, type_), strict=True))

    def data_types(self, ports: Sequence[Port]) -> list[AdtType]:
        """The types of the `DataPort`s among `ports`, and in turn of those among their fields."""
        found = list(dict.fromkeys(port.c_type for port in ports if isinstance(port, DataPort)))
        for type_ in found:
            for constructor in self.types[type_.name].constructors:
                for port in self.constructor_ports(type_, constructor):
                    if isinstance(port, DataPort) and port.type not in found:
                        found.append(port.type)
            if len(found) > _MOST_DATA_TYPES:
                raise self._too_large(f"more than {_MOST_DATA_TYPES} data types")
        return found

    def _listed(self, fields: Fields) -> list[Port]:
        every = (port for path, type_ in fields for port in self._ports(path, type_, 0))
        ports = list(itertools.islice(every, MAX_TYPE_SIZE + 1))
        if len(ports) > MAX_TYPE_SIZE:
            raise self._too_large(f"more than {MAX_TYPE_SIZE:,} parts")
        return ports

    def _ports(self, path: str, type_: Type, depth: int) -> Iterator[Port]:
        if depth > MAX_NESTING:
            raise self._too_large(f"records that nest more than {MAX_NESTING} deep")
        if isinstance(type_, TensorType):
            yield TensorPort(path, type_)
        elif (fields := self.spread(type_)) is not None:
            for name, field in fields:
                yield from self._ports(f"{path}.{name}", field, depth + 1)
        else:
            assert isinstance(type_, AdtType)
            yield DataPort(path, type_)

    def _too_large(self, what: str) -> CompileError:
        return CompileError(f"cannot export a function whose types have {what}", self.span)


def without_symbols(type_: Type) -> Type:
    return forget_symbols(type_, lambda name: True)
