"""Dimensions: integers, or normalised integer expressions over symbols.

An expression is a polynomial whose factors are symbols, floor quotients and extrema. Arithmetic
keeps it in normal form and gives a plain `int` when no symbol is left, so `a == b` means "provably
equal". Symbols stand for sizes and indices, and are never negative.

A formula may double with each operator that it passes through. So one that `is_large` is not built
upon: whoever meets it puts `?` or a new symbol in its place.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Literal, NamedTuple, TypeAlias

import attrs

from twinvm.ir.symbol_names import ANY_NAME, PositionName, position_name, shown

MOST_WRITTEN_PARTS = 500
_MOST_PARTS = 32
_LARGEST_CONSTANT = 2**31
"""The product of two still fits in 64 bits."""
_remembered = lru_cache(maxsize=4096, typed=True)
"""The layers of a model ask the same questions over and over."""


@attrs.frozen(cache_hash=True)
class Symbol:
    name: str

    @property
    def text(self) -> str:
        return self.name


@attrs.frozen(cache_hash=True)
class Quotient:
    """Floor division. A denominator that is a number is positive."""

    numerator: Dim
    denominator: Dim

    @cached_property
    def text(self) -> str:
        return f"({_operand_text(self.numerator)} / {_operand_text(self.denominator)})"


@attrs.frozen(cache_hash=True)
class Extremum:
    """The least or greatest operand. `broadcast` is the greatest, or 0 if any operand is 0."""

    kind: Literal["min", "max", "broadcast"]
    operands: tuple[Dim, ...]

    @cached_property
    def text(self) -> str:
        return f"{self.kind}({', '.join(map(_text, self.operands))})"


Factor: TypeAlias = Symbol | Quotient | Extremum
Monomial: TypeAlias = tuple[Factor, ...]
Term: TypeAlias = tuple[Monomial, int]
_TEXT = attrgetter("text")  # What puts factors, and so terms, in their one order.


@attrs.frozen(cache_hash=True, repr=False)
class DimExpr:
    """A sum of terms, each a product of factors with a coefficient. Build one from `symbol`."""

    terms: tuple[Term, ...]

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, DimExpr):
            return from_terms(self.terms + other.terms)
        if not isinstance(other, int):
            return NotImplemented
        rest, constant = split_constant(self)
        return DimExpr((*terms(rest), ((), constant + other))) if constant + other else rest

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            return DimExpr(tuple([(monomial, c * other) for monomial, c in self.terms]))
        if not isinstance(other, DimExpr):
            return NotImplemented
        return from_terms(
            (tuple(sorted(left + right, key=_TEXT)), a * b)
            for left, a in self.terms
            for right, b in other.terms
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other) if isinstance(other, int | DimExpr) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        if not isinstance(other, int | DimExpr):
            return NotImplemented
        return self - other * floor_divide(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * floor_divide(other, self)

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return symbols_of(*(part for factor in factors(self) for part in _parts(factor)))

    @cached_property
    def measures(self) -> Measures:
        inner = [measures(part) for factor in factors(self) for part in operands_of(factor)]
        return Measures(
            sum(len(monomial) or 1 for monomial, _ in self.terms) + sum(m.parts for m in inner),
            sum(isinstance(f, Quotient) for f in factors(self)) + sum(m.quotients for m in inner),
            max([abs(c) for _, c in self.terms] + [m.largest_constant for m in inner]),
        )

    def __repr__(self) -> str:
        written = {name: symbol(shown(name)) for name in self.symbols if shown(name) != name}
        return _text(substitute(self, written))

    @cached_property
    def text(self) -> str:
        # Positive terms go first, so that `4 - n` does not read `-n + 4`.
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            scale = [abs(coefficient)] if abs(coefficient) != 1 or not monomial else []
            text += " - " if coefficient < 0 else " + "
            text += " * ".join(map(str, [*scale, *map(_TEXT, monomial)]))
        return text[3:] if text.startswith(" + ") else "-" + text[3:]


Dim: TypeAlias = int | DimExpr
Shape: TypeAlias = tuple[Dim, ...]
Interval: TypeAlias = tuple[float, float]


class Measures(NamedTuple):
    """How large a formula is, written out. What its symbols are called plays no part."""

    parts: int
    """Its factors and constant terms, at any depth."""
    quotients: int
    largest_constant: int


def measures(dim: Dim) -> Measures:
    return Measures(1, 0, abs(dim)) if isinstance(dim, int) else dim.measures


def is_large(dim: Dim) -> bool:
    if isinstance(dim, int):
        return False
    return dim.measures.parts > _MOST_PARTS or dim.measures.largest_constant > _LARGEST_CONSTANT


def is_writable(dim: Dim) -> bool:
    """Whether program text may state it."""
    parts, _, largest_constant = measures(dim)
    return parts <= MOST_WRITTEN_PARTS and largest_constant < 2**63


@_remembered
def symbol(name: str) -> DimExpr:
    return _lone(Symbol(name))


def axis_index(axis: int) -> DimExpr:
    """In an index map, the position along `axis` of the element being computed."""
    return symbol(position_name(axis))


def position_in(shape: Sequence[Dim]) -> tuple[Dim, ...]:
    """The general position in a tensor: one symbol for each axis that is longer than 1."""
    return tuple(0 if size == 1 else axis_index(axis) for axis, size in enumerate(shape))


def symbol_name(dim: Dim) -> str | None:
    """The name of `dim`, if it is a bare symbol."""
    factor = _as_factor(dim)
    return factor.name if isinstance(factor, Symbol) else None


def symbols_of(*dims: Dim | str) -> tuple[str, ...]:
    """The symbols in `dims`, each once, in order of appearance."""
    names: dict[str, None] = {}
    for dim in dims:
        if not isinstance(dim, int):
            names.update(dict.fromkeys((dim,) if isinstance(dim, str) else dim.symbols))
    return tuple(names)


def terms(dim: Dim) -> tuple[Term, ...]:
    return dim.terms if isinstance(dim, DimExpr) else (((), dim),)


def split_constant(dim: Dim) -> tuple[Dim, int]:
    """Its terms that have symbols, and the one that has none, which comes last."""
    if isinstance(dim, int):
        return 0, dim
    monomial, constant = dim.terms[-1]
    return (dim, 0) if monomial else (DimExpr(dim.terms[:-1]), constant)


def factors(dim: Dim) -> Iterator[Factor]:
    return (factor for monomial, _ in terms(dim) for factor in monomial)


def operands_of(factor: Factor) -> tuple[Dim, ...]:
    if isinstance(factor, Quotient):
        return factor.numerator, factor.denominator
    return factor.operands if isinstance(factor, Extremum) else ()


def from_terms(summands: Iterable[Term]) -> Dim:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in summands:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    constant = totals.pop((), 0)
    kept = [term for term in totals.items() if term[1]]
    if not kept:
        return constant
    if len(kept) > 1:
        kept.sort(key=lambda term: [factor.text for factor in term[0]])
    return DimExpr((*kept, ((), constant)) if constant else tuple(kept))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def total(dims: Iterable[Dim]) -> Dim:
    return from_terms(term for dim in dims for term in terms(dim))


def floor_divide(numerator: Dim, denominator: Dim) -> Dim:
    """Division by zero gives 0. But factors cancel first, so `n * m / m` is `n` for any `m`."""
    if numerator == 0 or denominator == 0:
        return 0
    if isinstance(denominator, int):
        if isinstance(numerator, int):
            return numerator // denominator
        if denominator < 0:
            return _divide_by_constant(-numerator, -denominator)
        return _divide_by_constant(numerator, denominator)
    whole, rest = _long_division(numerator, denominator)
    if whole == 0:
        return _lone(Quotient(rest, denominator))
    return whole + floor_divide(rest, denominator)  # Its text would be divided again, when read.


def _divide_exactly(numerator: Dim, denominator: Dim) -> Dim:
    """As `floor_divide`, but 0 wherever `denominator` is, and the same whatever the names."""
    if isinstance(denominator, int):
        return floor_divide(numerator, denominator)
    whole, rest = _long_division(numerator, denominator)
    if rest != 0 and len(denominator.terms) > 1:
        # Which part of it cancels would depend on the order of the names.
        whole, rest = 0, numerator
    whole *= minimum(maximum(denominator, -denominator), 1)
    return whole if rest == 0 else whole + _lone(Quotient(rest, denominator))


def ceil_divide(numerator: Dim, denominator: Dim) -> Dim:
    return floor_divide(numerator + denominator - 1, denominator)


@_remembered
def _divide_by_constant(numerator: Dim, divisor: int) -> Dim:
    whole, rest = _long_division(numerator, divisor)
    if isinstance(rest, int):
        return whole + rest // divisor
    carried, constant = divmod(split_constant(rest)[1], divisor)
    variable = [term for term in rest.terms if term[0]]
    common = math.gcd(divisor, *(coefficient for _, coefficient in variable))
    reduced = from_terms((monomial, c // common) for monomial, c in variable)
    constant, divisor = constant // common, divisor // common
    match _as_factor(reduced):
        case Quotient(inner, int(first)) if first * divisor <= _LARGEST_CONSTANT:
            return whole + carried + floor_divide(inner + constant * first, first * divisor)
        case Extremum("min" | "max" as kind, (int(), _) | (_, int()) as operands):
            # Dividing keeps order, and inside it may meet the quotient of an earlier stride.
            divided = (floor_divide(each + constant, divisor) for each in operands)
            return whole + carried + EXTREMA[kind](*divided)
    return whole + carried + _lone(Quotient(reduced + constant, divisor))


def _long_division(numerator: Dim, denominator: Dim) -> tuple[Dim, Dim]:
    """`whole` and `rest` such that `numerator == whole * denominator + rest`."""
    degree = max(len(monomial) for monomial, _ in terms(denominator))
    ways: list[tuple[Dim, Dim]] = [(0, numerator)]
    for leading, scale in terms(denominator):
        if len(leading) == degree:
            whole = from_terms(
                (cofactor, coefficient // scale)
                for monomial, coefficient in terms(numerator)
                if coefficient % scale == 0 and (cofactor := _cancel(monomial, leading)) is not None
            )
            ways.append((whole, numerator - whole * denominator))
    return min(ways, key=lambda way: 0 if way[1] == 0 else len(terms(way[1])))


def _cancel(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in divisor:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


@_remembered
def maximum(*dims: Dim) -> Dim:
    return _extremum("max", dims, lambda a, b: provably_at_most(b, a))


@_remembered
def minimum(*dims: Dim) -> Dim:
    return _extremum("min", dims, provably_at_most)


@_remembered
def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, given that they do."""
    static = [dim for dim in dims if isinstance(dim, int) and dim != 1]
    if static:
        return max(static) if min(static) else 0
    simplest_first = tuple(sorted(dims, key=measures))
    return _extremum(
        "broadcast", simplest_first, lambda a, b: b == 1 or same_size(a, b) or _is_capped(b, a)
    )


def same_size(a: Dim, b: Dim) -> bool:
    """Whether two sizes are provably equal, given that tensors have them: neither is negative."""
    return a == b or maximum(a, 0) == maximum(b, 0)


def _is_capped(dim: Dim, whole: Dim) -> bool:
    """Whether `dim` is `min(whole, k)` for a positive k, as a slice of a table of k rows is."""
    cap = bounds(dim)[1]
    return isinstance(cap, int) and cap >= 1 and dim == minimum(whole, cap)


def _extremum(
    kind: Literal["min", "max", "broadcast"], dims: Shape, absorbs: Callable[[Dim, Dim], bool]
) -> Dim:
    kept: list[Dim] = []
    for dim in dims:
        for operand in _spread(kind, dim):
            if not any(absorbs(other, operand) for other in kept):
                kept = [other for other in kept if not absorbs(operand, other)] + [operand]
    return kept[0] if len(kept) == 1 else _lone(Extremum(kind, tuple(sorted(kept, key=_text))))


def _spread(kind: str, dim: Dim) -> Sequence[Dim]:
    """The operands of `dim` as an extremum of `kind`: `max(a, b) + 1` has `a + 1` and `b + 1`."""
    match terms(dim):
        case (((Extremum() as inner,), 1),) if inner.kind == kind:
            return inner.operands
        case (((Extremum() as inner,), 1), ((), offset)) if inner.kind == kind != "broadcast":
            return [operand + offset for operand in inner.operands]
    return (dim,)


EXTREMA: Mapping[str, Callable[..., Dim]] = {"min": minimum, "max": maximum, "broadcast": broadcast}


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace the symbols that `values` names. With all of them known, the result is an `int`.

    The value stays: with `n` for `m`, `n / m` is still 0 where `n` is.
    """
    if isinstance(dim, int) or values.keys().isdisjoint(dim.symbols):
        return dim
    return _substituted(dim, *(values.get(name) for name in dim.symbols))


@_remembered
def _substituted(dim: DimExpr, *given: Dim | None) -> Dim:
    values = {k: v for k, v in zip(dim.symbols, given, strict=True) if v is not None}
    # Where there is an element to have a position, no size of its tensor is 0.
    is_at_element = any(isinstance(name, PositionName) for name in values)
    divide = floor_divide if is_at_element else _divide_exactly

    def replaced(factor: Factor) -> Dim:
        match factor:
            case Symbol(name):
                return values[name] if name in values else symbol(name)
            case _ if all(map(values.keys().isdisjoint, map(symbols_of, _parts(factor)))):
                return _lone(factor)
            case Quotient(numerator, denominator):
                return divide(substitute(numerator, values), substitute(denominator, values))
            case Extremum(kind, operands):
                return EXTREMA[kind](*(substitute(operand, values) for operand in operands))

    return total(c * product(map(replaced, monomial)) for monomial, c in dim.terms)


def bounds(dim: Dim, ranges: Mapping[str, Interval] | None = None) -> Interval:
    """An inclusive interval that holds `dim`, given such intervals for some of its symbols."""
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms(dim):
        term: Interval = (coefficient, coefficient)
        for factor in monomial:
            interval = _factor_bounds(factor, ranges or {})
            corners = [a * b if a and b else 0 for a in term for b in interval]
            term = (min(corners), max(corners))
        low, high = low + term[0], high + term[1]
    return low, high


def _factor_bounds(factor: Factor, ranges: Mapping[str, Interval]) -> Interval:
    match factor:
        case Symbol(name):
            return ranges.get(name, (0, math.inf))
        case Quotient(numerator, denominator):
            low, high = bounds(numerator, ranges)
            if not isinstance(denominator, int):
                if bounds(denominator, ranges)[0] < 0:
                    return min(low, -high), max(high, -low)
                return min(low, 0), max(high, 0)
            return (
                low if math.isinf(low) else low // denominator,
                high if math.isinf(high) else high // denominator,
            )
        case Extremum(kind, operands):
            lows, highs = zip(*(bounds(operand, ranges) for operand in operands), strict=True)
            return (max if kind == "max" else min)(lows), (min if kind == "min" else max)(highs)


def provably_at_most(a: Dim, b: Dim) -> bool:
    difference = b - a
    return (difference if isinstance(difference, int) else bounds(difference)[0]) >= 0


def _lone(factor: Factor) -> DimExpr:
    return DimExpr((((factor,), 1),))


def _as_factor(dim: Dim) -> Factor | None:
    match terms(dim):
        case (((factor,), 1),):
            return factor
    return None


def _parts(factor: Factor) -> tuple[Dim | str, ...]:
    return (factor.name,) if isinstance(factor, Symbol) else operands_of(factor)


def _text(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) else dim.text


def _operand_text(dim: Dim) -> str:
    return _text(dim) if isinstance(dim, int) or _as_factor(dim) else f"({_text(dim)})"


ANY = symbol(ANY_NAME)
"""The size written `?`. Two of them need not be equal, so it appears in types but never in sums."""
