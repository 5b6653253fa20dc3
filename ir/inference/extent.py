"""The limits on a type's size and depth.

`(%x, %x)` doubles a type, so a short program could otherwise make one too large to print.
"""

from typing import NamedTuple

from twinvm.base.errors import TypeCheckError
from twinvm.base.nesting import MAX_NESTING
from twinvm.base.source import Span
from twinvm.ir.inference.open_dtypes import OpenDType
from twinvm.ir.types import MAX_TYPE_SIZE, Hole, TensorType, Type, components


class Extent(NamedTuple):
    size: int
    depth: int
    has_holes: bool
    is_settled: bool
    """Whether it has neither holes nor open dtypes."""


_LEAF = Extent(1, 0, has_holes=False, is_settled=True)
_OPEN_LEAF = Extent(1, 0, has_holes=False, is_settled=False)


def too_large(span: Span) -> TypeCheckError:
    return TypeCheckError(
        f"this type would have more than {MAX_TYPE_SIZE:,} parts or {MAX_NESTING} levels",
        span,
        "a type cannot contain itself; for data that grows, use a `List` or another data type",
    )


class Extents:
    """Measures types, each part once however often it is shared."""

    def __init__(self) -> None:
        # Holding on to the type keeps its id from being reused.
        self._known: dict[int, tuple[Type, Extent]] = {}

    def of(self, type_: Type) -> Extent:
        if isinstance(type_, TensorType):
            return _OPEN_LEAF if type(type_.dtype) is OpenDType else _LEAF
        if id(type_) not in self._known:
            size, depth, has_holes, is_open = 1, 0, isinstance(type_, Hole), isinstance(type_, Hole)
            for part in map(self.of, components(type_)):
                size, depth = size + part.size, max(depth, part.depth + 1)
                has_holes, is_open = has_holes or part.has_holes, is_open or not part.is_settled
            self._known[id(type_)] = type_, Extent(size, depth, has_holes, not is_open)
        return self._known[id(type_)][1]

    def limit(self, type_: Type, span: Span) -> Type:
        size, depth, _, _ = self.of(type_)
        if size > MAX_TYPE_SIZE or depth > MAX_NESTING:
            raise too_large(span)
        return type_
