"""Arithmetic on index maps that uses what is known of each position's range."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Factor, Quotient, Shape, Symbol, Term
from twinvm.ir.symbol_names import PositionName, position_name

Index: TypeAlias = tuple[Dim, ...]
Extents: TypeAlias = Mapping[str, Dim]
"""For some symbols, the size that each stays below."""


def axis_name(axis: int) -> str:
    return position_name(axis)


def varies(position: Dim) -> bool:
    """Whether it may differ from one element to the next."""
    return any(isinstance(name, PositionName) for name in dims.symbols_of(position))


def by_axis(values: Sequence[Dim]) -> dict[str, Dim]:
    """An index as a substitution, or a shape as extents."""
    return {axis_name(axis): value for axis, value in enumerate(values)}


def axes_in(position: Dim, rank: int) -> list[int]:
    names = dims.symbols_of(position)
    return [axis for axis in range(rank) if axis_name(axis) in names]


def stride(position: Dim, axis: int) -> Dim | None:
    """How far `position` moves with each step along `axis`, if that is always the same."""
    name = axis_name(axis)
    step = dims.substitute(position, {name: dims.symbol(name) + 1}) - position
    return None if varies(step) else step


def linearise(index: Sequence[Dim], shape: Shape) -> Dim:
    offset: Dim = 0
    for position, size in zip(index, shape, strict=True):
        offset = offset * size + position
    return offset


def delinearise(offset: Dim, shape: Shape, extents: Extents | None = None) -> Index:
    """The index at `offset`, in a form whose terms cancel when it is linearised again."""
    index: list[Dim] = []
    above: Dim = 0
    for axis, size in enumerate(shape):
        below = dims.product(shape[axis + 1 :])
        whole = above if size == 1 else simplify(dims.floor_divide(offset, below), extents or {})
        index.append(whole - above * size)
        above = whole
    return tuple(index)


def reshape_index(index: Index, shape: Shape, onto: Shape, extents: Extents) -> Index:
    """Where an element of `shape` lies in a reshape of it. Unaffected axes keep their positions."""
    result: list[Dim] = []
    start = 0
    for stop in range(1, len(shape) + 1):
        size, rest = dims.product(shape[start:stop]), onto[len(result) :]
        matching = [n for n in range(len(rest) + 1) if dims.product(rest[:n]) == size]
        if matching or stop == len(shape):
            part = rest if stop == len(shape) else rest[: matching[0]]
            result += delinearise(linearise(index[start:stop], shape[start:stop]), part, extents)
            start = stop
    return (*result, *[0] * (len(onto) - len(result)))


def is_at_least_zero(position: Dim, extents: Extents) -> bool:
    return _is_at_most(-position, 0, extents)


def is_below(position: Dim, limit: Dim, extents: Extents) -> bool:
    return _is_at_most(position, limit - 1, extents)


def _is_at_most(position: Dim, limit: Dim, extents: Extents) -> bool:
    greatest = _greatest(position, extents)
    return greatest is not None and dims.provably_at_most(greatest, limit)


def _greatest(position: Dim, extents: Extents) -> Dim | None:
    """An upper bound that is free of the symbols in `extents`, if one is easily found."""
    summands = []
    for monomial, coefficient in dims.terms(position):
        term: Dim = coefficient
        moves = not extents.keys().isdisjoint(dims.symbols_of(_alone(*monomial)))
        for factor in monomial:
            alone = _alone(factor)
            if moves and not dims.provably_at_most(0, alone):
                return None
            if extents.keys().isdisjoint(alone.symbols):
                term *= alone
            elif coefficient < 0:
                term = 0
            elif (greatest := _greatest_factor(factor, extents)) is None:
                return None
            else:
                term *= greatest
        summands.append(term)
    return dims.total(summands)


def _greatest_factor(factor: Factor, extents: Extents) -> Dim | None:
    if isinstance(factor, Symbol):
        return extents[factor.name] - 1
    if isinstance(factor, Quotient) and isinstance(factor.denominator, int):
        numerator = _greatest(factor.numerator, extents)
        return None if numerator is None else numerator // factor.denominator
    return None


def _alone(*factors: Factor) -> dims.DimExpr:
    return dims.DimExpr(((factors, 1),))


def simplify(position: Dim, extents: Extents) -> Dim:
    """Drop from each quotient the terms that are too small to change it."""
    if not extents or not any(isinstance(f, Quotient) for f in dims.factors(position)):
        return position

    def simplified(factor: Factor) -> Dim:
        if not isinstance(factor, Quotient) or not varies(factor.numerator):
            return _alone(factor)
        return _quotient(simplify(factor.numerator, extents), factor.denominator, extents)

    return dims.total(
        coefficient * dims.product(map(simplified, monomial))
        for monomial, coefficient in dims.terms(position)
    )


def _quotient(numerator: Dim, denominator: Dim, extents: Extents) -> Dim:
    """`(a * unit + small) / (b * unit)` is `a / b`, where `0 <= small < unit`."""
    for unit in dict.fromkeys((denominator, *_common_units(numerator, denominator))):
        small = dims.from_terms(term for term in dims.terms(numerator) if not _divides(unit, term))
        if small != 0 and is_at_least_zero(small, extents) and is_below(small, unit, extents):
            top, bottom = (dims.floor_divide(d, unit) for d in (numerator - small, denominator))
            return _quotient(top, bottom, extents)
    return dims.floor_divide(numerator, denominator)


def _common_units(numerator: Dim, denominator: Dim) -> list[Dim]:
    """What each term of `numerator` has in common with a `denominator` of one term."""
    (shared, scale), *others = dims.terms(denominator)
    units = (
        math.gcd(scale, coefficient) * dims.product(_alone(f) for f in shared if f in monomial)
        for monomial, coefficient in dims.terms(numerator)
    )
    fitting = (unit for unit in units if unit != 1 and _divides(unit, (shared, scale)))
    return [] if others else list(fitting)


def _divides(unit: Dim, term: Term) -> bool:
    (factors, scale), *others = dims.terms(unit)
    monomial, coefficient = term
    holds_them = all(factors.count(factor) <= monomial.count(factor) for factor in factors)
    return not others and scale != 0 and coefficient % scale == 0 and holds_them
