"""Recipes and formulas for losses."""

from typing import Any

import numpy as np

from twinvm.base.errors import BoundsError
from twinvm.fuzz.operators.accuracy import total
from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import Array


@recipe("nn.cross_entropy", "nn.cross_entropy_with_logits")
def _cross_entropy_call(draw: Draw) -> Case:
    x = draw.data(2, 2, usual=(0.05, 1) if draw.operator.name == "nn.cross_entropy" else None)
    return draw.call(x, draw.tensor(x.shape, usual=(0, 1)))


def _mean_product(a: Array, b: Array) -> Any:
    return total(a * b, None) / np.float64(len(a))


formula(
    "nn.cross_entropy_with_logits",
    ulps=16,
    scale=lambda x, y: _mean_product(abs(x), abs(y)),
    edges=Edges.MILD,
)(lambda x, y: -_mean_product(x, y))
formula(
    "nn.cross_entropy",
    ulps=16,
    scale=lambda x, y: _mean_product(abs(np.log(x)), abs(y)),
    edges=Edges.MILD,
)(lambda x, y: -_mean_product(np.log(x), y))


@recipe("nn.nll_loss")
def _nll_loss_call(draw: Draw) -> Case:
    x = draw.data(1)
    axis = int(x.rank > 1)
    classes, ignored = x.shape[axis], draw.choice(-100, 0, 1)
    draw.assume(classes > 0)
    targets = draw.integers(x.shape[:axis] + x.shape[axis + 1 :], 0, classes - 1)
    if targets.size and draw.should_fail(BoundsError):
        targets = np.full_like(targets, draw.choice(-1, classes + 1))
    weights = [draw.fixed(draw.reals([classes], 0.5, 2), draw.dtype)] if draw.flag(0.7) else []
    return draw.call(
        x,
        draw.fixed(targets, draw.choice("int32", "int64")),
        *weights,
        reduction=draw.choice("mean", "sum", "none"),
        ignore_index=ignored,
    )


def _nll_loss(
    logits: Array, targets: Array, weights: Any = None, *, reduction: str, ignore_index: int
) -> Any:
    logits = np.moveaxis(logits, int(logits.ndim > 1), -1)
    weights = np.ones(logits.shape[-1]) if weights is None else weights
    is_target = (targets[..., None] == np.arange(len(weights))) & (targets != ignore_index)[
        ..., None
    ]
    losses = np.where(is_target, -logits * weights, 0).sum(-1)
    if reduction == "none":
        return losses
    return total(losses, None) / (total(is_target * weights, None) if reduction == "mean" else 1)


def _nll_size(logits: Array, *others: Array, **attributes: Any) -> Any:
    return _nll_loss(abs(logits), *others, **attributes)


formula("nn.nll_loss", ulps=16, scale=_nll_size, edges=Edges.MILD)(_nll_loss)
