"""The numbers that PyTorch and Relax compute beside their tensors, most of which are sizes."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from twinvm.importers.bindings import Bindings, tensor_of
from twinvm.importers.formulas import cast
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.dtypes import FLOAT, DType

Scalar: TypeAlias = Dim | float | Expr
"""It stays a dimension for as long as it can, and is otherwise a tensor of rank 0."""

_ON_SIZES: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "floor_mod": operator.mod,
    "negative": operator.neg,
    "maximum": dims.maximum,
    "minimum": dims.minimum,
}


def is_size(value: object) -> bool:
    return isinstance(value, DimExpr) or type(value) is int


def as_tensor(value: Scalar, dtype: DType | None = None) -> Expr:
    """Cast to `dtype`. A number is otherwise a bool, an int64 or a float64."""
    if isinstance(value, DimExpr):
        value = tensor_of(value)
    tensor = value if isinstance(value, Expr) else const(np.array(value))
    return cast(tensor, dtype or tensor.dtype)


def computed(name: str, *args: Scalar) -> Scalar:
    """The operator `name` on numbers, of which a float makes the others floats."""
    if name in _ON_SIZES and all(map(is_size, args)):
        size = _ON_SIZES[name](*args)
        if isinstance(size, int) or dims.is_writable(size):  # Each step may square its length.
            return size
    found = {as_tensor(each).dtype for each in args}
    dtype = "bool" if found == {"bool"} else "float64" if found.intersection(FLOAT) else "int64"
    return op[name](*(as_tensor(each, dtype) for each in args))


def progression(bindings: Bindings, start: Any, end: Any, step: Any) -> Expr:
    """`start`, `start + step` and so on, up to but without `end`: int64, or else float64."""
    if is_size(start) and is_size(end) and type(step) is int:
        count = dims.maximum(-((start - end) // step), 0)
    else:
        steps = as_tensor(computed("subtract", end, start), "float64") / as_tensor(step, "float64")
        count = as_size(bindings, op.maximum(op.ceil(steps), 0))
    is_real = any(as_tensor(each).dtype in FLOAT for each in (start, end, step))
    dtype = "float64" if is_real else "int64"
    return as_tensor(start, dtype) + op.iota([count], 0, dtype) * as_tensor(step, dtype)


def as_size(bindings: Bindings, value: Any) -> Dim:
    """An integer as a dimension. One that only a run can tell is measured, so it needs no sign."""
    if not isinstance(value, Expr):
        return value if isinstance(value, DimExpr) else operator.index(value)
    (size,) = bindings.sizes(value)
    return size
