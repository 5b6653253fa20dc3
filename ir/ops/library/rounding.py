"""Rounding to whole numbers. The dtype and the sign of zero are kept, and integers pass through."""

from twinvm.ir.dtypes import FLOAT, FLOAT_FORMATS, NUMERIC
from twinvm.ir.ops.library.floats import times_sign
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.tensor import Tensor, apply
from twinvm.ir.primitives import elementwise
from twinvm.ir.primitives.primitive import Primitive


@operator("floor", NUMERIC, widens=True)
def floor(x: Tensor) -> Tensor:
    """Round down."""
    return _rounded(elementwise.floor, x)


@operator("ceil", NUMERIC, widens=True)
def ceil(x: Tensor) -> Tensor:
    """Round up."""
    return _rounded(elementwise.ceil, x)


@operator("trunc", NUMERIC, widens=True)
def trunc(x: Tensor) -> Tensor:
    """Round toward zero."""
    return _rounded(elementwise.trunc, x)


@operator("rint", NUMERIC, widens=True)
def rint(x: Tensor) -> Tensor:
    """Round to the nearest whole number, ties to even, as NumPy's `round` does."""
    return _rounded(elementwise.rint, x)


@operator("round", NUMERIC, widens=True)
def round_half_away(x: Tensor) -> Tensor:
    """Round to the nearest whole number, ties away from zero."""
    if x.dtype not in FLOAT:
        return x
    # Adding 0.5 itself would carry the number just below 0.5 up to 1.
    just_under_half = 0.5 - FLOAT_FORMATS[x.dtype].epsilon / 4
    return trunc(x + times_sign(just_under_half, x))


def _rounded(direction: Primitive, x: Tensor) -> Tensor:
    return apply(direction, x) if x.dtype in FLOAT else x
