"""Bounds for the primitives that move elements or combine many, in whatever order."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Rounding, bounded, distance, in_pieces, total
from twinvm.fuzz.bounds.elementwise import within_range
from twinvm.interp.primitives import reference
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array
from twinvm.ir.primitives import contraction, indexing, reduction
from twinvm.ir.primitives.primitive import Primitive

Combine: TypeAlias = Callable[..., Array]
"""A primitive with its attributes and indices filled in, which takes its data in any dtype."""

_WHOLE_IN_FLOAT64 = 2.0**53


def bound_combination(
    primitive: Primitive, args: Sequence[Bounded], rounding: Rounding, **attributes: Any
) -> Bounded:
    function = functools.partial(reference(primitive), **attributes)
    match primitive:
        case contraction.matmul:
            return _contracted(np.matmul, args, args[0].shape[-1], rounding)
        case contraction.conv | contraction.conv_transpose:
            function = functools.partial(function, accumulate=_add_product)
            return _contracted(function, args, math.prod(args[1].shape[:-1]), rounding)
        case reduction.blocked_sum | reduction.fold:
            how, axes = attributes.get("combine", "add"), attributes["axes"]
            count = math.prod(args[0].shape[axis] for axis in axes)
            if args[0].is_float:
                function = functools.partial(_reduced, getattr(np, how), axes, how)
            return _combined(function, args, how, count, rounding)
        case reduction.scan:
            count = args[0].shape[attributes["axis"]]
            return _combined(function, args, attributes["combine"], count, rounding)
        case indexing.take:
            x, at = args
            taken = _moved(lambda data: function(data, at.value), [x], rounding)
            after = (1,) * (len(x.shape) - attributes["axis"] - 1)
            return taken.opened((at.radii > 0).reshape(at.shape + after))
        case indexing.scatter:
            return _scattered(function, args, attributes["combine"], rounding)
        case indexing.argsort:
            return _sorted(*args)
    return _moved(function, args, rounding)


def _add_product(sums: Array, a: Array, b: Array) -> None:
    sums += a @ b


def _reduced(ufunc: np.ufunc, axes: tuple[int, ...], how: reduction.Combine, x: Array) -> Array:
    return np.asarray(ufunc.reduce(x, axes, initial=reduction.identity(how, "float64")))


def _moved(move: Combine, args: Sequence[Bounded], rounding: Rounding) -> Bounded:
    is_exact = all(each.radius is None for each in args)
    radius = None if is_exact else move(*(each.radii for each in args))
    return bounded(move(*(each.value for each in args)), rounding.dtype, radius)


def _summed(
    value: Array, inherited: Array | None, terms: Array, count: int, rounding: Rounding
) -> Bounded:
    """A sum of `count` terms, whose sizes add up to `terms`.

    At worst each addition errs by a rounding of `terms`. That is approached only if the terms have
    one sign, where like terms round the same way each time. Otherwise the errors walk at random.
    """

    def bound(sums: Bounded, sizes: Bounded) -> Bounded:
        alike = sums.value / (sizes.value + rounding.underflow)
        roundings = np.minimum(count + 2, 8 + math.sqrt(count) + count / 2 * alike * alike)
        rounded = roundings * sizes.value + count * rounding.underflow / rounding.unit
        result = rounding.result(sums.value, sums.radius, rounded)
        return result.opened(~(sizes.value <= rounding.format.largest))

    return in_pieces(bound, [bounded(value, "float64", inherited), bounded(terms, "float64", None)])


def _contracted(product: Combine, args: Sequence[Bounded], count: int, by: Rounding) -> Bounded:
    a, b = args
    x, y = a.wide, b.wide
    value, terms = product(x, y), product(size_x := abs(x), size_y := abs(y))
    from_a = None if a.radius is None else product(np.ascontiguousarray(a.radius), size_y)
    from_b = None if b.radius is None else product(size_x + a.radii, np.ascontiguousarray(b.radius))
    inherited = total([from_a, from_b])
    if a.is_float:
        return attrs.evolve(_summed(value, inherited, terms, count, by), chain=count)
    is_whole = np.max(terms, initial=0) < _WHOLE_IN_FLOAT64
    wrapped = value.astype(np.int64).astype(a.dtype) if is_whole else product(a.value, b.value)
    return within_range(bounded(wrapped, by.dtype, inherited), value)


def _combined(
    combine: Combine, args: Sequence[Bounded], how: str, count: int, rounding: Rounding
) -> Bounded:
    def of(part: Callable[[Bounded], Array]) -> Array:
        return combine(*map(part, args))

    is_float, is_exact = args[0].is_float, all(each.radius is None for each in args)
    wide = of(lambda x: x.wide)
    value = wide if is_float else of(lambda x: x.value)
    if how in ("maximum", "minimum"):
        if is_exact:
            return bounded(value, rounding.dtype, None).opened(np.isnan(wide))
        # An element that may be anything may be NaN, and so may the result.
        low = of(lambda x: np.where(np.isinf(x.radii), np.nan, x.wide - x.radii))
        radius = np.maximum(distance(low, wide), distance(of(lambda x: x.wide + x.radii), wide))
        return bounded(value, rounding.dtype, radius).opened(np.isnan(wide))
    if how == "add":
        inherited = None if is_exact else of(lambda x: x.radii)
    else:
        inherited = None if is_exact else abs(of(lambda x: abs(x.wide) + x.radii) - abs(wide))
    if not is_float:
        return within_range(bounded(value, rounding.dtype, inherited), wide)
    if how == "add":
        return _summed(value, inherited, of(lambda x: abs(x.wide)), count, rounding)
    # In some order, the large factors all come first, or the small ones.
    greatest = of(lambda x: np.maximum(abs(x.wide), 1))
    result = rounding.result(value, inherited, count * abs(value))
    result = bounded(value, rounding.dtype, result.radii + greatest * rounding.underflow)
    return result.opened(~(greatest <= rounding.format.largest))


def _scattered(scatter: Combine, args: Sequence[Bounded], how: str, rounding: Rounding) -> Bounded:
    x, at, rows = args

    def place(data: Array, updates: Array) -> Array:
        common = np.result_type(data, updates)
        return scatter(data.astype(common), at.value, updates.astype(common))

    writes = np.bincount(at.value, minlength=x.shape[0])
    if how == "replace":
        # Which of two writes to one place wins is open.
        is_contested = (writes > 1).reshape(-1, *(1,) * (len(x.shape) - 1))
        result = _moved(place, [x, rows], rounding).opened(is_contested)
    else:
        result = _combined(place, [x, rows], how, writes.max(initial=0) + 1, rounding)
    return result.opened(np.asarray(not at.is_exact))


def _sorted(keys: Bounded) -> Bounded:
    """A position is open if the range of its key meets that of another."""
    order = reference(indexing.argsort)(keys.value)
    # The greatest key stands for NaN, whose rank is open.
    is_nan = (keys.value == dtypes.highest(keys.type_name)) & (keys.dtype.itemsize >= 4)
    result = bounded(order, "int64", None).opened(is_nan.any(-1, keepdims=True))
    if keys.radius is None:
        return result
    centre, radius = (np.take_along_axis(each, order, -1) for each in (keys.wide, keys.radii))
    reach_up = np.maximum.accumulate(np.where(radius > 0, centre + radius, -np.inf), -1)
    downward = np.where(radius > 0, centre - radius, np.inf)[..., ::-1]
    reach_down = np.minimum.accumulate(downward, -1)[..., ::-1]
    may_cross = (reach_up[..., :-1] >= np.minimum(centre, reach_down)[..., 1:]) | (
        reach_down[..., 1:] <= centre[..., :-1]
    )
    is_open = np.zeros(keys.shape, bool)
    is_open[..., 1:] |= may_cross
    is_open[..., :-1] |= may_cross
    return result.opened(is_open)
