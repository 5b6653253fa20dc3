"""The values of dimensions at run time."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from twinvm.base.errors import ShapeError
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Ascribe
from twinvm.ir.types import TensorType, TupleType, Type

Symbols: TypeAlias = Mapping[str, int]


def size_of(dim: Dim, symbols: Symbols) -> int:
    size = dims.substitute(dim, symbols)
    assert isinstance(size, int), f"{size} has no value"
    return size


def ascribe(value: Any, ascription: Ascribe, symbols: Symbols) -> Symbols:
    """Check the shapes in `value`, and give the symbols in scope afterwards."""
    shapes = list(_shapes(value, ascription.type))
    bound: dict[str, int] = {}
    for type_, shape in shapes:
        for dim, size in zip(type_.shape, shape, strict=True):
            if (name := dims.symbol_name(dim)) in ascription.binds:
                bound.setdefault(name, size)
    symbols = {**symbols, **bound} if bound else symbols
    for type_, shape in shapes:
        expected = tuple(dims.substitute(dim, symbols) for dim in type_.shape)
        if any(dim not in (size, dims.ANY) for dim, size in zip(expected, shape, strict=True)):
            wanted, found = (TensorType(each, type_.dtype) for each in (expected, shape))
            raise ShapeError(f"expected {wanted}, found {found}", ascription.span)
    return symbols


def _shapes(value: Any, type_: Type) -> Iterator[tuple[TensorType, tuple[int, ...]]]:
    if isinstance(type_, TensorType):
        yield type_, value.shape
    elif isinstance(type_, TupleType):
        for field, field_type in zip(value, type_.fields, strict=True):
            yield from _shapes(field, field_type)
