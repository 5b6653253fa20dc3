"""Recipes and formulas for NumPy's indexing. The formulas hand the subscripts to NumPy itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw, Operand, Sizes
from twinvm.fuzz.operators.library.indexing import index_operand, scatter_scale, scattered
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import Array

_KINDS = ("slice", "slice", "whole", "integer", "scalar", "array", "array", "mask")


def _draw_subscripts(draw: Draw, shape: Sizes) -> tuple[list[Any], list[Operand]]:
    """The attribute `at`, and the tensors for its blanks."""
    at: list[Any] = []
    indices: list[Operand] = []
    # The arrays must broadcast together, and a mask counts as a vector of its true positions.
    gathered = tuple(draw.integer(0, 3) for _ in range(draw.integer(1, 2)))
    has_arrays = False

    def blank(operand: Operand) -> str:
        indices.append(operand)
        return "_"

    def bound(*options: int | None) -> int | str | None:
        value = draw.choice(*options)
        return value if value is None or draw.flag(0.8) else blank(draw.fixed(value, "int64"))

    axis, end = 0, draw.choice(len(shape), draw.integer(0, len(shape)))
    while axis < end:
        size, kind, taken = shape[axis], draw.choice(*_KINDS), 1
        if draw.flag(0.1):
            at.append(None)
        if "..." not in at and draw.flag(0.15):
            at.append("...")
            taken, end = draw.integer(0, len(shape) - axis), len(shape)
        elif kind == "mask" and not has_arrays:
            taken = draw.integer(0, min(2, end - axis))
            mask = draw.integers(shape[axis : axis + taken], 0, 1)
            at.append(blank(draw.fixed(mask, "bool")))
            gathered, has_arrays = (int(mask.sum()),), True
        elif kind == "array" and size:
            at.append(blank(index_operand(draw, draw.broadcastable(gathered), size)))
            has_arrays = True
        elif kind == "scalar" and size:
            at.append(blank(index_operand(draw, (), size)))
        elif kind == "integer" and size:
            at.append(draw.integer(-size, size - 1))
        elif kind == "slice":
            ends = [bound(None, draw.integer(-size - 2, size + 2)) for _ in range(2)]
            at.append([*ends, bound(None, None, 1, 2, 3, -1, -2)])
        else:
            at.append([None, None, None])
        axis += taken
    return at + [None] * draw.flag(0.1), indices


def _key(at: Sequence[Any], indices: Sequence[Array]) -> tuple[Any, ...]:
    """What NumPy would find between the brackets."""
    rest = (each if each.dtype == "bool" else each.astype("int64") for each in indices)

    def filled(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return slice(*map(filled, item))
        return next(rest) if item == "_" else ... if item == "..." else item

    return tuple(map(filled, at))


@recipe("subscript")
def _subscript_call(draw: Draw) -> Case:
    x = draw.data()
    at, indices = _draw_subscripts(draw, x.shape)
    return draw.call(x, *([indices] if indices else []), at=at)


@formula("subscript", widens=False)
def _subscript(x: Array, indices: Sequence[Array] = (), *, at: Sequence[Any]) -> Array:
    return np.asarray(x[_key(at, indices)])


@recipe("subscript_set", "subscript_add")
def _update_call(draw: Draw) -> Case:
    x = draw.data()
    at, indices = _draw_subscripts(draw, x.shape)
    values = [each.values(draw.rng) for each in indices]
    try:
        selected = np.shape(np.broadcast_to(0, x.shape)[_key(at, values)])
    except IndexError:  # One was planted.
        selected = ()
    value = draw.tensor(draw.broadcastable(selected))
    return draw.call(x, value, *([indices] if indices else []), at=at)


def _writes(
    x: Array, value: Array, indices: Sequence[Array] = (), *, at: Sequence[Any]
) -> tuple[Array, tuple[Any, ...], Array]:
    key = _key(at, indices)
    return x, key, np.broadcast_to(value, np.shape(x[key]))


@formula("subscript_set", widens=False)
def _set(*args: Any, at: Sequence[Any]) -> Array:
    x, key, value = _writes(*args, at=at)
    result = x.copy()
    result[key] = value
    return result


formula(
    "subscript_add",
    ulps=8,
    scale=lambda *args, at: scatter_scale(*_writes(*args, at=at), "add"),
    edges=Edges.NONFINITE,
)(lambda *args, at: scattered(*_writes(*args, at=at), "add"))
