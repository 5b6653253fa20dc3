"""How an operator says what it needs. A message continues the operator's name: "`take` needs ...".

Failures come in the order in which a definition states them, whether a size is known early or late.
"""

from collections.abc import Sequence
from typing import NoReturn

from twinvm.base.errors import RunError, ShapeError
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType
from twinvm.ir.nodes import Measure, Message
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.ops.trace import current_trace
from twinvm.ir.types import UNIT


def refuse(message: str, advice: str | None = None) -> NoReturn:
    """Reject a call for its ranks, dtypes or attributes."""
    current_trace().refuse((message,), advice)


def require(any_zero: Sequence[Dim], *message: str | Dim) -> None:
    """Need one of `any_zero` to be 0: a type error if none can be, else checked at run time."""
    current_trace().require(tuple(any_zero), message)


def require_equal(a: Dim, b: Dim, what: str) -> None:
    require([a - b], f"needs equal {what}, found ", a, " and ", b)


def require_at_most(a: Dim, b: Dim, *message: str | Dim) -> None:
    require([dims.maximum(a - b, 0)], *message)


def require_rank(x: Tensor, rank: int, what: str) -> None:
    if x.rank != rank:
        refuse(f"needs {what} of rank {rank}, found rank {x.rank}")


def require_dtype(x: Tensor, allowed: Sequence[DType], what: str) -> None:
    if x.dtype not in allowed:
        advice = f"`cast` it to one that it takes: {', '.join(allowed)}"
        if x.dtype == "bool" and {"int32", "float32"} <= set(allowed):
            # From the list, int8 would overflow a count, and any integer would make a mean 0.
            advice = 'to count, `cast(..., "int32")`; for a fraction, `cast(..., "float32")`'
        refuse(f"does not take {what} of dtype {x.dtype}", advice)


def normal_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        refuse(f"has no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def normal_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    normal = tuple(normal_axis(axis, rank) for axis in axes)
    if len(set(normal)) != len(normal):
        refuse(f"is given an axis twice in {list(axes)}")
    return normal


def check(condition: Tensor, error: type[RunError], *message: str | Dim | Tensor) -> None:
    """Fail at run time unless a bool scalar holds. The message may quote integer scalars."""
    pieces: Message = tuple(each.atom if isinstance(each, Tensor) else each for each in message)
    current_trace().check(condition.atom, error, pieces)


def measure(size: Tensor) -> Dim:
    """An integer scalar as a dimension, which is how a shape comes to depend on data."""
    size = size.cast("int64")
    check(size >= 0, ShapeError, "needs a size of at least 0, found ", size)
    trace = current_trace()
    name = trace.symbols.fresh()
    trace.bind(Measure(size.atom, name, span=trace.span), UNIT)
    return dims.symbol(name)
