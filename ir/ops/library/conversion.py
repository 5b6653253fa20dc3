"""Changing a tensor's dtype."""

from twinvm.ir import dtypes
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dtypes import FLOAT, NUMERIC
from twinvm.ir.ops.checks import refuse
from twinvm.ir.ops.library.comparison import isnan
from twinvm.ir.ops.library.floats import bits_of
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.tensor import Tensor, select


@operator("cast")
def cast(x: Tensor, *, dtype: DTypeName) -> Tensor:
    """Convert to `dtype`, rounding once.

    Float to integer truncates and saturates, and NaN gives 0. Narrowing an integer wraps. To bool
    is `x != 0`.
    """
    return x.cast(dtype)


@operator("cast_like")
def cast_like(x: Tensor, like: Tensor) -> Tensor:
    """`cast` to the dtype of `like`."""
    return x.cast(like.dtype)


@operator("reinterpret", NUMERIC)
def reinterpret(x: Tensor, *, dtype: DTypeName) -> Tensor:
    """The same bits read as `dtype`, of the same width. Every NaN is the positive quiet NaN."""
    if dtype == "bool" or dtypes.bits(dtype) != dtypes.bits(x.dtype):
        refuse(f"needs a numeric dtype of {dtypes.bits(x.dtype)} bits, found {dtype}")
    if x.dtype in FLOAT:
        comparable = x.cast(dtypes.computed_in(x.dtype))
        x = select(isnan(comparable), dtypes.FLOAT_FORMATS[x.dtype].quiet_nan_bits, bits_of(x))
    return x.bitcast(dtype)


@operator("copy")
def copy(x: Tensor, *, differentiable: bool = True) -> Tensor:
    """`x` itself: tensors never change, so nothing is copied.

    Unless it is `differentiable`, a derivative through it is an error. Importers so mark what a
    model is about to quantise.
    """
    return x
