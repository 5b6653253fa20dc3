"""Types and dimensions as users write them in Python."""

import numbers
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from twinvm.base.errors import ArgumentError, suggest
from twinvm.ir import dims, dtypes
from twinvm.ir.builder.location import here
from twinvm.ir.dims import Dim, DimExpr, Shape
from twinvm.ir.dtypes import DType
from twinvm.ir.symbol_names import is_spellable
from twinvm.ir.types import AdtType, FunctionType, Hole, TensorType, TupleType, Type, TypeParam

DimLike: TypeAlias = Dim | str | None
TypeLike: TypeAlias = Type | str | tuple["TypeLike", ...] | None
"""A type, a dtype for a scalar, a tuple of these, or `None` for a type left to inference."""


def dim(name: str) -> DimExpr:
    """The symbolic dimension `name`, to compute with: `tw.dim("n") * 2 + 1`."""
    if not isinstance(name, str) or not is_spellable(name):
        message = f"a dimension's name cannot be empty or start with `?` or `#`, found {name!r}"
        raise ArgumentError(message, here())
    return dims.symbol(name)


def as_dim(size: DimLike) -> Dim:
    if isinstance(size, DimExpr):
        return size
    if size is None or isinstance(size, str):
        return dims.ANY if size in (None, "?") else dim(size or "")
    if isinstance(size, numbers.Integral) and 0 <= int(size) <= dtypes.highest("int64"):
        return int(size)
    advice = 'write None or "?" for a size that is not known, or a name such as "batch"'
    raise ArgumentError(f"a size is a whole number from 0, found {size!r}", here(), advice)


def as_shape(shape: Sequence[DimLike]) -> Shape:
    if not isinstance(shape, tuple | list):
        raise ArgumentError(f"a shape is a tuple of sizes, found {shape!r}", here())
    return tuple(map(as_dim, shape))


def as_dtype(dtype: npt.DTypeLike) -> DType:
    name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else str(dtype)
    if name not in dtypes.ALL:
        raise ArgumentError(f"there is no dtype named `{name}`", here(), suggest(name, dtypes.ALL))
    return name


def as_type(written: TypeLike) -> Type:
    match written:
        case None:
            return Hole()
        case str():
            return TensorType((), as_dtype(written))
        case TensorType(shape, dtype):
            return TensorType(as_shape(shape), as_dtype(dtype))
        case TupleType(fields) | (tuple() as fields):
            return TupleType(tuple(map(as_type, fields)))
        case FunctionType(params, result):
            return FunctionType(tuple(map(as_type, params)), as_type(result))
        case AdtType(name, args):
            return AdtType(name, tuple(map(as_type, args)))
        case TypeParam() | Hole():
            return written
    advice = 'write `tw.TensorType(shape, dtype)`, a dtype such as "int32", or a tuple of types'
    raise ArgumentError(f"expected a type, found {written!r}", here(), advice)


def type_param_names(type_params: Sequence[TypeParam]) -> tuple[str, ...]:
    if not all(isinstance(each, TypeParam) for each in type_params):
        message = f"type parameters are made with `tw.TypeParam`, found {type_params!r}"
        raise ArgumentError(message, here())
    return tuple(each.name for each in type_params)
