"""When a value of one type may stand where another is expected."""

from collections.abc import Iterator, Mapping
from enum import IntEnum

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import DataType
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    components,
    leaves,
)


class Fit(IntEnum):
    """From best to worst."""

    ALWAYS = 0
    IF_CHECKED = 1
    NEVER = 2


def same_form(a: Type, b: Type) -> bool:
    """Whether two types differ only in their sizes and components."""
    match a, b:
        case TensorType(), TensorType():
            return a.dtype == b.dtype and len(a.shape) == len(b.shape)
        case AdtType(), AdtType():
            return a.name == b.name
        case (TupleType(), TupleType()) | (FunctionType(), FunctionType()):
            return len(components(a)) == len(components(b))
    return a == b


def _size_fit(found: Dim, expected: Dim) -> Fit:
    if expected in (found, dims.ANY):
        return Fit.ALWAYS
    low, high = dims.bounds(found - expected)
    return Fit.IF_CHECKED if low <= 0 <= high else Fit.NEVER


class Subtyping:
    """The relation, over one module's data types."""

    def __init__(self, data_types: Mapping[str, DataType]) -> None:
        self.data_types = data_types
        self._consumes: dict[str, bool] = {}

    def fit(self, found: Type, expected: Type) -> Fit:
        if found is expected or found == expected:
            return Fit.ALWAYS
        if not same_form(found, expected):
            return Fit.NEVER
        if isinstance(found, TensorType) and isinstance(expected, TensorType):
            return max(map(_size_fit, found.shape, expected.shape))
        return max([self.fit(*pair) for pair in self.inner_flows(found, expected)])

    def inner_flows(self, source: Type, target: Type) -> Iterator[tuple[Type, Type]]:
        """The flows between components that a flow between two types of one form implies."""
        if isinstance(source, FunctionType) and isinstance(target, FunctionType):
            yield from zip(target.params, source.params, strict=True)
            yield source.result, target.result
            return
        yield from zip(components(source), components(target), strict=True)
        if isinstance(source, AdtType) and self._may_consume_arguments(source.name):
            yield from zip(components(target), components(source), strict=True)

    def _may_consume_arguments(self, name: str) -> bool:
        """Whether a field may be a function that takes the type's parameter, which cannot widen."""
        if name not in self._consumes:
            self._consumes[name] = any(
                isinstance(leaf, TypeParam)
                for part in self._reachable_parts(name)
                if isinstance(part, FunctionType)
                for leaf in leaves(TupleType(part.params))
            )
        return self._consumes[name]

    def _reachable_parts(self, name: str) -> Iterator[Type]:
        seen = set()
        pending: list[Type] = [AdtType(name)]
        while pending:
            yield (part := pending.pop())
            pending.extend(components(part))
            is_generic = isinstance(part, AdtType) and self.data_types[part.name].type_params
            if isinstance(part, AdtType) and is_generic and part.name not in seen:
                seen.add(part.name)
                for constructor in self.data_types[part.name].constructors:
                    pending.extend(constructor.fields)
