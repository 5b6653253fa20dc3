"""Recipes and formulas for sorting and searching."""

from typing import Any

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw, Operand
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.ir.dtypes import Array, is_float


def _sortable(x: Array) -> Array:
    """Some releases of ml_dtypes put NaN anywhere."""
    return x.astype("float64") if is_float(x) else x


def _order(x: Array, axis: int, is_ascend: bool) -> Array:
    x = _sortable(x)
    if not is_ascend:
        x = -x if is_float(x) else ~x
    return np.argsort(x, axis, kind="stable")


def _index_dtype(draw: Draw) -> str:
    return draw.choice("int32", "int32", "int64", "float32")


@recipe("sort", "argsort")
def _sort_call(draw: Draw) -> Case:
    x = draw.data(1)
    dtype = {"dtype": _index_dtype(draw)} if draw.operator.name == "argsort" else {}
    return draw.call(x, axis=draw.axis(x.rank), is_ascend=draw.flag(), **dtype)


@formula("sort", widens=False)
def _sort(x: Array, *, axis: int, is_ascend: bool) -> Array:
    return np.take_along_axis(x, _order(x, axis, is_ascend), axis)


@formula("argsort", widens=False)
def _argsort(x: Array, *, axis: int, is_ascend: bool, dtype: str) -> Array:
    return _order(x, axis, is_ascend).astype(dtype)


def topk_attributes(draw: Draw, x: Operand) -> dict[str, Any]:
    axis = draw.axis(x.rank)
    return {
        "k": draw.integer(-1, x.shape[axis]),
        "axis": axis,
        "ret_type": draw.choice("both", "values", "indices"),
        "is_ascend": draw.flag(),
        "dtype": _index_dtype(draw),
    }


@recipe("topk")
def _topk_call(draw: Draw) -> Case:
    x = draw.data(1)
    return draw.call(x, **topk_attributes(draw, x))


@formula("topk", widens=False)
def topk(x: Array, *, k: int, axis: int, ret_type: str, is_ascend: bool, dtype: str) -> Any:
    order = np.take(_order(x, axis, is_ascend), np.arange(k if k > 0 else x.shape[axis]), axis)
    values, indices = np.take_along_axis(x, order, axis), order.astype(dtype)
    return {"both": (values, indices), "values": values, "indices": indices}[ret_type]


@recipe("searchsorted")
def _searchsorted_call(draw: Draw) -> Case:
    sequence = draw.data(1, 3)
    shape = [*sequence.shape[:-1], *(draw.extent() for _ in range(1 + (sequence.rank == 1)))]
    return draw.call(sequence, draw.tensor(shape), right=draw.flag(), dtype=_index_dtype(draw))


@formula("searchsorted", widens=False)
def _searchsorted(sequence: Array, values: Array, *, right: bool, dtype: str) -> Array:
    found, sequence, values = np.zeros(values.shape, dtype), _sortable(sequence), _sortable(values)
    for row in np.ndindex(sequence.shape[:-1]):
        found[row] = np.sort(sequence[row]).searchsorted(values[row], "right" if right else "left")
    return found


recipe("argwhere")(
    lambda draw: draw.call(draw.data(usual=(-1, 1)), dtype=draw.choice("int32", "int64"))
)
formula("argwhere")(lambda x, dtype: np.argwhere(x).astype(dtype))


@recipe("unique")
def _unique_call(draw: Draw) -> Case:
    x, dtype = draw.data(0, 2), draw.choice("int32", "int64")
    return draw.call(x, sorted=draw.flag(), return_counts=draw.flag(), dtype=dtype)


@formula("unique")
def _unique(x: Array, *, sorted: bool, return_counts: bool, dtype: str) -> tuple[Array, ...]:
    x = x.ravel()
    _, firsts, inverse, counts = np.unique(x, True, True, True)
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    integers = [firsts, inverse, [len(firsts)], *[counts] * return_counts]
    return (x[firsts], *(np.array(each, dtype) for each in integers))
