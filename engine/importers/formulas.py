"""Small formulas over expressions, for which several formats have operators and we have none."""

from collections.abc import Mapping, Sequence
from typing import Any

from twinvm.ir import dims
from twinvm.ir.builder.derivatives import stop_gradient
from twinvm.ir.builder.expressions import Expr, ascribe
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import computed_in
from twinvm.ir.types import TensorType


def cast(x: Expr, dtype: str) -> Expr:
    return x if x.dtype == dtype else x.astype(dtype)


def widened(x: Expr) -> Expr:
    """For a formula of several steps, which in a narrow float would round after each."""
    return cast(x, computed_in(x.dtype))


def to_be_quantised(x: Expr) -> Expr:
    """`x`, with no derivative: rounding would give one of 0, which misleads."""
    return op.copy(x, differentiable=False)


def constant_where(condition: Expr, x: Expr) -> Expr:
    """`x`, to which no gradient passes where `condition` holds, not even a NaN."""
    return op.where(condition, stop_gradient(x), x)


def root_of_squares(total: Expr) -> Expr:
    """A norm, whose gradient at 0 is 0 as in PyTorch, where that of `sqrt` would give NaN."""
    return op.sqrt(constant_where(op.equal(total, 0), total))


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def reshaped(x: Expr, shape: Sequence[Dim]) -> Expr:
    """`x` in `shape`, in which 0 is a size like any other."""
    return x if tuple(shape) == x.shape else op.reshape(x, shape, allowzero=0 in shape)


def merged_from(x: Expr, axis: int) -> Expr:
    """`x` with the axes from `axis` on as one."""
    return reshaped(x, [*x.shape[:axis], dims.product(x.shape[axis:])])


def with_sizes(x: Expr, sizes: Sequence[Dim]) -> Expr:
    """`x`, checked at run time where its type does not show that it has these sizes."""
    return ascribe(x, TensorType(tuple(sizes), x.dtype))


def moved(x: Expr, source: int, target: int) -> Expr:
    """`x` with one axis moved."""
    axes = list(range(len(x.shape)))
    axes.insert(normal_axis(target, len(axes)), axes.pop(normal_axis(source, len(axes))))
    return x if axes == sorted(axes) else op.transpose(x, axes)


def along(vector: Expr, axis: int, rank: int) -> Expr:
    """A vector in the shape that broadcasts along `axis` of a tensor of `rank`."""
    return reshaped(
        vector, [dims.product(vector.shape), *[1] * (rank - 1 - normal_axis(axis, rank))]
    )


def on_axis(x: Expr, axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis of `x`."""
    return (*[slice(None)] * normal_axis(axis, len(x.shape)), index)


def moments(x: Expr, axes: Sequence[int]) -> tuple[Expr, Expr]:
    """The mean and the variance over `axes`, which stay, with size 1."""
    mean = op.mean(x, axes, keepdims=True)
    return mean, op.variance(x, mean, axes, keepdims=True)


def pooled(kind: str, x: Expr, layout: str, window: Mapping[str, Any]) -> Expr:
    """A pool in which, even with `ceil_mode`, no window starts in the padding at the end."""
    space = [letter for letter in "DHW" if letter in layout]
    result = op[f"nn.{kind}_pool{len(space)}d"](x, layout=layout, **window)
    for letter, before, stride in zip(space, window["padding"], window["strides"], strict=False):
        if window["ceil_mode"]:
            axis = layout.index(letter)
            result = result[
                on_axis(x, axis, slice(dims.ceil_divide(x.shape[axis] + before, stride)))
            ]
    return result


def causal(scores: Expr, lead: Dim = 0) -> Expr:
    """Attention's `scores`, with each query cut off from the keys more than `lead` after it."""
    query, key = (op.iota(scores.shape[-2:], axis, "int64") for axis in range(2))
    return op.where(key - query <= lead, scores, float("-inf"))
