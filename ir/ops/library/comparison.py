"""Comparisons and tests, which give bool tensors, and choosing by them."""

import math

from twinvm.base.errors import ShapeError
from twinvm.ir.dtypes import FLOAT, NUMERIC
from twinvm.ir.ops.checks import check
from twinvm.ir.ops.library.floats import bits_of
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import scalar
from twinvm.ir.ops.tensor import Tensor, select


@operator("equal", widens=True)
def equal(x: Tensor, y: Tensor) -> Tensor:
    """`x == y`. NaN equals nothing, and -0 equals +0."""
    return x.equal(y)


@operator("not_equal", widens=True)
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x != y`, which holds for NaN."""
    return x.not_equal(y)


@operator("less", widens=True)
def less(x: Tensor, y: Tensor) -> Tensor:
    """`x < y`."""
    return x < y


@operator("less_equal", widens=True)
def less_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x <= y`."""
    return x <= y


@operator("greater", widens=True)
def greater(x: Tensor, y: Tensor) -> Tensor:
    """`x > y`."""
    return x > y


@operator("greater_equal", widens=True)
def greater_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x >= y`."""
    return x >= y


@operator("isnan", FLOAT, widens=True)
def isnan(x: Tensor) -> Tensor:
    """Whether `x` is NaN."""
    return x.not_equal(x)


@operator("isinf", FLOAT, widens=True)
def isinf(x: Tensor) -> Tensor:
    """Whether `x` is an infinity."""
    return abs(x).equal(math.inf)


@operator("isfinite", FLOAT, widens=True)
def isfinite(x: Tensor) -> Tensor:
    """Whether `x` is neither NaN nor an infinity."""
    return abs(x) < math.inf


@operator("signbit", NUMERIC, widens=True)
def signbit(x: Tensor) -> Tensor:
    """Whether `x` is below 0 or is -0. NaN counts as positive."""
    return (bits_of(x) < 0) & x.equal(x) if x.dtype in FLOAT else x < 0


@operator("where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` is true or not 0, and `y` elsewhere. All three broadcast."""
    return select(condition.cast("bool"), x, y)


@operator("require", ("bool",))
def require(condition: Tensor, *, message: str = "was given False") -> Tensor:
    """The scalar `condition`, which must be true. If not, a `ShapeError` gives `message`."""
    condition = scalar(condition, "`condition`")
    check(condition, ShapeError, message)
    return condition
