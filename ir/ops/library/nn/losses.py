"""Losses of a classifier. Classes lie along axis 1, or axis 0 of a vector."""

from typing import Literal

from twinvm.ir.dtypes import FLOAT
from twinvm.ir.ops.checks import normal_axis, require_rank
from twinvm.ir.ops.library.elementary.logarithm import log
from twinvm.ir.ops.library.indexing import along_axis, check_range, pick
from twinvm.ir.ops.library.nn.layouts import channel_vector
from twinvm.ir.ops.library.reductions import sum_over
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import as_int64, conformed, replaced
from twinvm.ir.ops.tensor import Tensor, constant, select


@operator("nn.cross_entropy_with_logits", FLOAT, widens=True)
def cross_entropy_with_logits(logits: Tensor, targets: Tensor) -> Tensor:
    """`-sum(logits * targets) / rows`, of two matrices. The logits are log-probabilities."""
    require_rank(logits, 2, "predictions")
    products = logits * conformed(targets, logits.shape, "`targets`")
    return -sum_over(products, [0, 1]) / logits.shape[0]


@operator("nn.cross_entropy", FLOAT, widens=True)
def cross_entropy(probabilities: Tensor, targets: Tensor) -> Tensor:
    """`-sum(log(probabilities) * targets) / rows`, of two matrices."""
    return cross_entropy_with_logits(log(probabilities), targets)


@operator("nn.nll_loss", FLOAT, widens=True)
def nll_loss(
    logits: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """Minus the log-probability of each target class, times that class's weight.

    A target of `ignore_index` counts for nothing, and any other that is no class is a
    `BoundsError`. "mean" divides the sum by that of the weights used.
    """
    axis = normal_axis(int(logits.rank > 1), logits.rank)
    classes = logits.shape[axis]
    targets = as_int64(conformed(targets, replaced(logits.shape, axis), "`targets`"), "`targets`")
    counts = targets.not_equal(ignore_index)
    targets = select(counts, targets, 0)
    weight = constant(1, logits.dtype)
    if weights is not None:
        weights = channel_vector(weights, logits, axis, "weights")
    check_range(targets, 0, classes - 1, "class", classes)
    if weights is not None:
        weight = pick(weights, [targets])
    places = along_axis(targets.reshape(replaced(logits.shape, axis, 1)), axis)
    losses = select(counts, -pick(logits, places).reshape(targets.shape) * weight, 0)
    if reduction == "none":
        return losses
    total = sum_over(losses, range(losses.rank))
    if reduction == "sum":
        return total
    return total / sum_over(select(counts, weight, 0), range(losses.rank))
