"""What an expression in a kernel stands for while the kernel is being translated.

Besides these classes, it may be a plain Python value, a tuple, or a `DimExpr`: an integer that is
a formula over sizes and loop counters, about which things can be proved.
"""

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import NamedTuple

import attrs
import numpy as np

from twinvm.base.errors import TypeCheckError
from twinvm.ir import dtypes
from twinvm.ir.dims import Dim, DimExpr, Shape
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.nodes import Buffer, Operand


class Refusal(TypeCheckError):
    """A mistake in a kernel. The statement or expression being translated gives it a span."""


class Kind(NamedTuple):
    """A scalar's dtype. As in NumPy 2, a Python number is `weak`, and yields to any other."""

    dtype: DType
    weak: bool = False


BOOL = Kind("bool")
INT = Kind("int64", True)
FLOAT = Kind("float64", True)


@attrs.frozen(eq=False)
class Scalar:
    """A number that is computed when the kernel runs."""

    operand: Operand
    weak: bool = False


@attrs.frozen
class View:
    """The part of a tensor at the leading indices `prefix`, which are known to be in bounds."""

    buffer: Buffer
    prefix: tuple[Dim, ...] = ()
    writable: bool = False
    weak: bool = False

    @property
    def shape(self) -> Shape:
        return self.buffer.type.shape[len(self.prefix) :]


@attrs.frozen(eq=False)
class Trips:
    """Something to loop over. `item` takes the number of the trip, from 0."""

    count: object
    item: Callable[[Dim], object]
    marker: object = None
    """`parallel`, `vectorize` or `unroll`."""


def kind_of(value: object) -> Kind:
    match value:
        case Scalar(operand, weak):
            return Kind(operand.dtype, weak and operand.dtype != "bool")
        case View(buffer) if not value.shape:
            return Kind(buffer.type.dtype, value.weak and buffer.type.dtype != "bool")
        case bool():
            return BOOL
        case int() | DimExpr():
            return INT
        case float():
            return FLOAT
    advice = "take one element, as in `x[i, j]`" if isinstance(value, View) else None
    raise Refusal(f"expected a number, found {describe(value)}", help=advice)


def is_number(value: object) -> bool:
    return isinstance(value, Scalar | int | float | DimExpr) or (
        isinstance(value, View) and not value.shape
    )


def promoted(kinds: Iterable[Kind]) -> Kind:
    """The kind that arithmetic on these is done in."""
    distinct = set(kinds) - {BOOL}
    typed = {kind.dtype for kind in distinct if not kind.weak}
    if not typed:
        return FLOAT if FLOAT in distinct else INT if distinct else BOOL
    if added := typed.intersection(dtypes.ADDED_TO_NUMPY):
        # How these mix with other dtypes differs from one release of ml_dtypes to the next.
        others = typed - added - {"bool", "int8", "uint8"}
        typed = added if len(added) == 1 and not others else {"float32", *others}
    dtype = np.result_type(*typed).name
    return Kind("float64" if FLOAT in distinct and dtype not in dtypes.FLOAT else dtype)


def describe(value: object) -> str:
    match value:
        case View() if value.shape:
            return f"a tensor of rank {len(value.shape)}"
        case tuple():
            return f"a tuple of {len(value)}"
        case Trips():
            return "a range"
        case ModuleType():
            return f"`{value.__name__}`"
    return f"a scalar of {kind_of(value).dtype}" if is_number(value) else repr(value)
