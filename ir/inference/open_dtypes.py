"""The dtypes of literals, and of what is computed from literals alone, until a use decides them."""

from __future__ import annotations

from collections.abc import Callable

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.types import TensorType, Type, leaves, map_leaves

_DEFAULTS = ("int32", "int64", "float32")
"""Where two open dtypes meet, the later default wins."""


class OpenDType(str):
    """Reads as the dtype that it has by default, but equals only itself."""

    def __init__(self, default: DType) -> None:
        self.default = default
        self.became: DType | None = None
        self.readers: set[int] = set()
        """The solver's tasks that have gone by the default."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    __hash__ = object.__hash__

    def may_become(self, other: DType) -> bool:
        if isinstance(other, OpenDType):
            return _DEFAULTS.index(self.default) <= _DEFAULTS.index(other.default)
        return other in (dtypes.FLOAT if self.default in dtypes.FLOAT else dtypes.NUMERIC)


SOME = {default: OpenDType(default) for default in _DEFAULTS}
"""In a parameter's written type, each mention of one stands for a new open dtype."""


def current(dtype: DType) -> DType:
    """What `dtype` has become so far."""
    passed = []
    while isinstance(dtype, OpenDType) and dtype.became:
        passed.append(dtype)
        dtype = dtype.became
    for each in passed:
        each.became = dtype
    return dtype


def default_of(dtype: DType) -> DType:
    dtype = current(dtype)
    return dtype.default if isinstance(dtype, OpenDType) else dtype


def dtypes_in(type_: Type) -> list[DType]:
    return [current(leaf.dtype) for leaf in leaves(type_) if isinstance(leaf, TensorType)]


def open_dtypes_in(type_: Type) -> list[OpenDType]:
    return [dtype for dtype in dtypes_in(type_) if isinstance(dtype, OpenDType)]


def map_dtypes(type_: Type, change: Callable[[DType], DType]) -> Type:
    def changed(leaf: Type) -> Type:
        return TensorType(leaf.shape, change(leaf.dtype)) if isinstance(leaf, TensorType) else leaf

    return map_leaves(type_, changed)


def with_defaults(type_: Type) -> Type:
    """`type_` as it will be if no use decides otherwise."""
    return map_dtypes(type_, default_of)
