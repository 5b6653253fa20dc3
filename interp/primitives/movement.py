"""References for the primitives that place elements by position alone."""

import functools
from collections.abc import Mapping

import numpy as np

from twinvm.base.errors import InternalError
from twinvm.ir import dims
from twinvm.ir.dims import Dim, Extremum, Factor, Quotient, Symbol
from twinvm.ir.dtypes import Array


def iota(*, shape: tuple[int, ...], value: Dim) -> Array:
    if 0 in shape:
        return np.zeros(shape, np.int64)
    return np.broadcast_to(_evaluate(value, _positions(shape)), shape)


def remap(
    x: Array, fill: Array | None = None, *, shape: tuple[int, ...], index: tuple[Dim, ...]
) -> Array:
    if 0 in shape:
        return np.zeros(shape, x.dtype)
    positions = _positions(shape)
    sources = [_evaluate(dim, positions) for dim in index]
    strays = [(at < 0) | (at >= size) for at, size in zip(sources, x.shape, strict=True)]
    if not any(stray.any() for stray in strays):
        order = _axis_order(shape, index) if x.size == dims.product(shape) else None
        if order is not None:  # NumPy transposes six times as fast as it gathers.
            return x.squeeze().transpose(order).reshape(shape)
        return np.broadcast_to(x[tuple(sources)], shape)
    if fill is None:
        raise InternalError(f"`remap` reads outside shape {x.shape} at {index} for shape {shape}")
    if not x.size:
        return np.broadcast_to(fill, shape)
    clamped = tuple(np.where(stray, 0, at) for stray, at in zip(strays, sources, strict=True))
    outside = functools.reduce(np.logical_or, strays)
    return np.broadcast_to(np.where(outside, fill, x[clamped]), shape)


def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    if dims.product(shape) != x.size:
        raise InternalError(f"`reshape` cannot turn shape {x.shape} into {shape}")
    return x.reshape(shape)


def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def _axis_order(shape: tuple[int, ...], index: tuple[Dim, ...]) -> list[int] | None:
    """If `index` only reorders the axes longer than 1, where each of them comes from."""
    given, wanted = ([at for at in each if at != 0] for each in (index, dims.position_in(shape)))
    is_reordering = len(given) == len(wanted) and set(given) == set(wanted)
    return [given.index(at) for at in wanted] if is_reordering else None


def _positions(shape: tuple[int, ...]) -> Mapping[str, Array]:
    """Each axis index as an array that broadcasts against the others."""
    grids = np.indices(shape, np.int64, sparse=True)
    return {str(dims.axis_index(axis)): grid for axis, grid in enumerate(grids)}


def _evaluate(dim: Dim, positions: Mapping[str, Array]) -> Array:
    total = np.zeros((), np.int64)
    for monomial, coefficient in dims.terms(dim):
        term = np.array(coefficient % 2**64, np.uint64).view(np.int64)
        for factor in monomial:
            term = term * _evaluate_factor(factor, positions)
        total = total + term
    return total


def _evaluate_factor(factor: Factor, positions: Mapping[str, Array]) -> Array:
    match factor:
        case Symbol(name):
            return positions[name]
        case Quotient(numerator, denominator):
            return _evaluate(numerator, positions) // _evaluate(denominator, positions)
        case Extremum(kind, operands):
            values = [_evaluate(operand, positions) for operand in operands]
            least, most = (functools.reduce(pick, values) for pick in (np.minimum, np.maximum))
            if kind == "broadcast":
                return np.where(least == 0, 0, most)
            return least if kind == "min" else most
