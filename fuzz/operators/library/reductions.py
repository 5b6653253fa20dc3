"""Recipes and formulas for reductions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from twinvm.fuzz.operators.accuracy import total
from twinvm.fuzz.operators.cases import Case, Draw, Operand
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, dtype_of, highest, is_float, lowest


def _reduced(rank: int, axis: Any, exclude: bool, **_: Any) -> list[int]:
    if axis is None or not np.size(axis):
        return list(range(rank))
    named = {int(k) % rank for k in np.ravel(axis)}
    return sorted(set(range(rank)) - named if exclude else named)


def _draw_attributes(draw: Draw, x: Operand) -> dict[str, Any]:
    axis = draw.choice(None, draw.axes(x.rank), *([[draw.axis(x.rank)], -1] if x.rank else []))
    return {"axis": axis, "keepdims": draw.flag(), "exclude": draw.flag(0.2)}


def _by_rows(reduce: Callable[..., Any]) -> Callable[..., Array]:
    """The reduction that applies `reduce` to a matrix with one row for each result."""

    def compute(x: Array, *, axis: Any, keepdims: bool, exclude: bool, **rest: Any) -> Array:
        axes = _reduced(x.ndim, axis, exclude)
        kept = [k for k in range(x.ndim) if k not in axes]
        counts = [math.prod(x.shape[k] for k in group) for group in (kept, axes)]
        result: Array = np.asanyarray(reduce(x.transpose(kept + axes).reshape(counts), **rest))
        shape = [1 if k in axes else size for k, size in enumerate(x.shape)]
        return result.reshape(shape if keepdims else [x.shape[k] for k in kept])

    return compute


@recipe("sum", "max", "min", "all", "any", "mean")
def _reduction(draw: Draw) -> Case:
    x = draw.data()
    return draw.call(x, **_draw_attributes(draw, x))


@recipe("prod")
def _product(draw: Draw) -> Case:
    x = draw.data(usual=(0.5, 1.6) if draw.dtype in dtypes.FLOAT else (-3, 3))
    return draw.call(x, **_draw_attributes(draw, x))


def _prod(rows: Array) -> Array:
    if not is_float(rows):
        return np.asarray(rows.prod(axis=1, dtype=rows.dtype))
    # A long product gathers error, and one that strays far may leave float32's range on the way.
    running = np.abs(np.cumprod(rows, axis=1))
    strays = ((running > 1e30) & np.isfinite(running)) | ((running < 1e-30) & (running != 0))
    return np.ma.array(rows.prod(axis=1), mask=strays.any(axis=1) | (rows.shape[1] > 1000))


def _mean(rows: Array) -> Array:
    count = rows.shape[1]
    if is_float(rows):
        return np.asarray(total(rows, 1) / count)
    totals = [sum(row) for row in rows.tolist()]
    return np.array([abs(t) // max(count, 1) * (-1 if t < 0 else 1) for t in totals], rows.dtype)


def _extreme(function: np.ufunc, start: Callable[[str], float]) -> Callable[[Array], Array]:
    def reduce(rows: Array) -> Array:
        best: Array = function.reduce(rows, axis=1, initial=start(dtype_of(rows)))
        if not is_float(rows):
            return best
        # NumPy does not say which zero wins.
        signs = function.reduce(np.copysign(1, rows), axis=1, initial=start("float64"))
        return np.where(best == 0, np.copysign(0, signs), best)

    return reduce


_sum = _by_rows(lambda rows: total(rows, 1))
_sum_of_sizes = _by_rows(lambda rows: np.abs(rows).sum(axis=1))
_mean_size = _by_rows(lambda rows: np.abs(rows).sum(axis=1) / rows.shape[1])

formula("sum", ulps=8, scale=_sum_of_sizes, edges=Edges.NONFINITE)(_sum)
formula("mean", ulps=8, scale=_mean_size, edges=Edges.NONFINITE)(_by_rows(_mean))
formula("prod", ulps=32, edges=Edges.NONFINITE)(_by_rows(_prod))
formula("max")(_by_rows(_extreme(np.maximum, lowest)))
formula("min")(_by_rows(_extreme(np.minimum, highest)))
formula("all")(_by_rows(lambda rows: rows.all(axis=1)))
formula("any")(_by_rows(lambda rows: rows.any(axis=1)))


@recipe("variance")
def _variance_call(draw: Draw) -> Case:
    x = draw.data()
    attributes = _draw_attributes(draw, x)
    axes = _reduced(x.rank, **attributes)
    mean = draw.tensor([1 if k in axes else size for k, size in enumerate(x.shape)])
    return draw.call(x, mean, **attributes, unbiased=draw.flag())


@formula("variance", ulps=10, edges=Edges.NONFINITE)
def _variance(x: Array, mean: Array, *, unbiased: bool, **attributes: Any) -> Array:
    divide = _by_rows(lambda rows: total(rows, 1) / max(rows.shape[1] - unbiased, 0))
    return divide(np.asarray((x - mean) ** 2), **attributes)


@recipe("argmax", "argmin")
def _locate_call(draw: Draw) -> Case:
    x = draw.data()
    attributes = _draw_attributes(draw, x)
    draw.assume(all(x.shape[k] for k in _reduced(x.rank, **attributes)))
    dtype = draw.choice("int32", "int64")
    return draw.call(x, **attributes, select_last_index=draw.flag(), dtype=dtype)


def _locate(function: Callable[..., Any]) -> Callable[..., Array]:
    def reduce(rows: Array, select_last_index: bool, dtype: str) -> Any:
        if select_last_index:
            return (rows.shape[1] - 1 - function(rows[:, ::-1], axis=1)).astype(dtype)
        return function(rows, axis=1).astype(dtype)

    return _by_rows(reduce)


formula("argmax")(_locate(np.argmax))
formula("argmin")(_locate(np.argmin))


@recipe("collapse_sum_to", "collapse_sum_like")
def _collapse_call(draw: Draw) -> Case:
    x = draw.data()
    shape = draw.broadcastable(x.shape)
    if draw.operator.name == "collapse_sum_to":
        return draw.call(x, shape=shape)
    return draw.call(x, draw.tensor(shape))


def _collapse(x: Array, like: Array | None = None, *, shape: tuple[int, ...] = ()) -> Array:
    shape = shape if like is None else like.shape
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(k for k, size in enumerate(padded) if size == 1)
    return np.reshape(total(x, axes), shape)


formula(
    "collapse_sum_to",
    "collapse_sum_like",
    ulps=8,
    scale=lambda x, *like, **shape: _collapse(np.abs(x), *like, **shape),
    edges=Edges.NONFINITE,
)(_collapse)
