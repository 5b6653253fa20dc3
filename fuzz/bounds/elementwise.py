"""Bounds for the primitives that work element by element."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Rounding, anywhere, bounded, swing, total
from twinvm.interp.primitives import reference
from twinvm.ir import dtypes
from twinvm.ir.dtypes import FLOAT_FORMATS, Array, DType
from twinvm.ir.primitives import elementwise
from twinvm.ir.primitives.primitive import Primitive

_ROUNDINGS = 2
"""Of each step: its own, and one for the engine to move a factor or a term elsewhere."""
_THROUGH_A_RECIPROCAL = 2 * _ROUNDINGS
_MOST_POSITIONS = 1 << 13

_COMPARISONS = (elementwise.equal, elementwise.not_equal, elementwise.less, elementwise.less_equal)
_EXTREMES = (elementwise.maximum, elementwise.minimum)


def bound_elementwise(
    primitive: Primitive, args: Sequence[Bounded], rounding: Rounding, **attributes: Any
) -> Bounded:
    if primitive is elementwise.select:
        return _select(*args)
    if primitive is elementwise.cast:
        return _cast(args[0], attributes["dtype"], rounding.saturates)
    if primitive is elementwise.bitcast:
        return _bitcast(args[0], attributes["dtype"])
    if primitive in _COMPARISONS:
        return _compare(reference(primitive), *args)
    if not args[0].is_float:
        return _on_integers(primitive, args)
    if primitive in _ARITHMETIC:
        return _arithmetic(primitive, args, rounding)
    if primitive is elementwise.remainder:
        return _remainder(*args)
    function = getattr(np, primitive.name)
    value = function(*(each.wide for each in args))
    radius = swing(function, args, value)
    if primitive is elementwise.sqrt:
        return rounding.result(value, radius, _THROUGH_A_RECIPROCAL * value)
    result = bounded(value, rounding.dtype, radius)
    return result.opened(np.isnan(value)) if primitive in _EXTREMES else result


Step = tuple[Array, Array | None, Array]
"""A value, the radius that it inherits, and the sizes of what is rounded."""


def _sum(a: Bounded, b: Bounded, combine: np.ufunc = np.add) -> Step:
    x, y = a.wide, b.wide
    sizes = _roundings_beside(b) * abs(x) + _roundings_beside(a) * abs(y)
    return combine(x, y), total([a.radius, b.radius]), sizes


def _roundings_beside(other: Bounded) -> float:
    """Of a term, such as a bias, from which the sum in `other` may start."""
    return _ROUNDINGS + min(other.chain, 3 * math.sqrt(other.chain))


def _product(a: Bounded, b: Bounded) -> Step:
    x, y = a.wide, b.wide
    from_a = None if a.radius is None else a.radius * abs(y)
    from_b = None if b.radius is None else b.radius * (abs(x) + a.radii)
    return (value := x * y), total([from_a, from_b]), _ROUNDINGS * abs(value)


def _fused(a: Bounded, b: Bounded, c: Bounded) -> Step:
    product, inherited, sizes = _product(a, b)
    sizes = 2 * sizes + _roundings_beside(a) * abs(c.wide)
    return product + c.wide, total([inherited, c.radius]), sizes


def _quotient(a: Bounded, b: Bounded) -> Step:
    value = a.wide / b.wide
    inherited = total([a.radius, None if b.radius is None else b.radius * abs(value)])
    if inherited is not None:
        inherited = inherited / np.maximum(abs(b.wide) - b.radii, 0)
    return value, inherited, _THROUGH_A_RECIPROCAL * abs(value)


_ARITHMETIC: dict[Primitive, Callable[..., Step]] = {
    elementwise.add: _sum,
    elementwise.subtract: lambda a, b: _sum(a, b, np.subtract),
    elementwise.multiply: _product,
    elementwise.fma: _fused,
    elementwise.divide: _quotient,
}


def _arithmetic(primitive: Primitive, args: Sequence[Bounded], rounding: Rounding) -> Bounded:
    value, inherited, sizes = _ARITHMETIC[primitive](*args)
    result = rounding.result(value, inherited, sizes)
    if inherited is None and value.size <= _MOST_POSITIONS:
        # Without this, each position that is computed in floats would be at a tie.
        is_plain = rounding.is_plain(value)
        reciprocal = [1 / args[1].wide] if primitive is elementwise.divide else []
        for each in (*(arg.wide for arg in args), *reciprocal):
            is_plain = is_plain & rounding.is_plain(each)
        result = bounded(value, rounding.dtype, np.where(is_plain, 0, result.radii))
    if primitive is elementwise.fma and (sizes > rounding.format.largest).any():
        # An engine that rounds the product may overflow there, though the sum would not.
        product = abs(args[0].wide * args[1].wide)
        result = result.opened(np.isfinite(product) & (product > rounding.format.largest))
    if np.isfinite(value).all():
        return result
    # Another formula for the same operator need not meet `0 * inf`, or divide by the same zero.
    new_nan = np.isnan(value) & ~anywhere(np.isnan(each.value) for each in args)
    new_infinity = np.isinf(value) & ~anywhere(np.isinf(each.value) for each in args)
    return result.opened(new_nan | new_infinity)


def _remainder(a: Bounded, b: Bounded) -> Bounded:
    value = np.fmod(a.wide, b.wide)
    radius = total([a.radius, None if b.radius is None else b.radius * abs(a.wide / b.wide)])
    result = bounded(value, a.type_name, radius)
    room = np.minimum(abs(value), abs(b.wide) - b.radii - abs(value))
    return result.opened((result.radii > 0) & ~(result.radii < room))


def _on_integers(primitive: Primitive, args: Sequence[Bounded]) -> Bounded:
    """Overflow, division by zero and shifts past the width are open."""
    function, dtype = reference(primitive), args[0].type_name
    value = function(*(each.value for each in args))
    if primitive.name in ("add", "subtract", "multiply", "negative", "absolute"):
        unwrapped = function(*(each.wide for each in args))
        is_product = primitive is elementwise.multiply
        radius = _product(*args)[1] if is_product else total(each.radius for each in args)
        return within_range(bounded(value, dtype, radius), unwrapped)
    if primitive in _EXTREMES:
        function = getattr(np, primitive.name)
        return bounded(value, dtype, swing(function, args, function(*(x.wide for x in args))))
    is_open = anywhere(each.radius > 0 for each in args if each.radius is not None)
    if primitive in (elementwise.divide, elementwise.remainder):
        a, b = args
        is_open = is_open | (b.value == 0) | (a.wide / b.wide > dtypes.highest(dtype))
    elif primitive in (elementwise.shift_left, elementwise.shift_right):
        is_open = is_open | (args[1].value < 0) | (args[1].value >= dtypes.bits(dtype))
    return bounded(value, dtype, None).opened(is_open)


def within_range(result: Bounded, unwrapped: Array) -> Bounded:
    """Integers, left open where they have wrapped or may have."""
    low, high = float(dtypes.lowest(result.type_name)), float(dtypes.highest(result.type_name))
    has_wrapped = abs(unwrapped - result.wide) > (high - low) / 2
    if result.radius is None:
        return result.opened(has_wrapped)
    # Only a lower end of 0 is often met, and by radii that reach as far above the value as below.
    return result.opened(has_wrapped | (abs(unwrapped) + result.radius > high + 1))


def _compare(function: Callable[..., Array], a: Bounded, b: Bounded) -> Bounded:
    result = bounded(function(a.value, b.value), "bool", None)
    if (radius := total([a.radius, b.radius])) is None:
        return result
    if a is b:  # A test for NaN.
        return result.opened(np.isinf(radius))
    return result.opened(np.isinf(radius) | ((abs(a.wide - b.wide) <= radius) & (radius > 0)))


def _select(condition: Bounded, a: Bounded, b: Bounded) -> Bounded:
    value = np.where(condition.value, a.value, b.value)
    is_exact = a.radius is None and b.radius is None
    radius = None if is_exact else np.where(condition.value, a.radii, b.radii)
    if condition.radius is not None:
        either = abs(a.wide - b.wide) + np.maximum(a.radii, b.radii)
        radius = np.where(condition.radius > 0, either, 0 if radius is None else radius)
    return bounded(value, a.type_name, radius)


def _cast(x: Bounded, dtype: DType, saturates: bool) -> Bounded:
    if x.type_name == "bool" and x.radius is not None:
        x = attrs.evolve(x, radius=np.minimum(x.radius, 1))
    if dtype == "bool":
        return _compare(np.not_equal, x, Bounded(np.zeros((), x.dtype), x.dtype))
    if dtype in dtypes.FLOAT:
        return _to_float(x, Rounding(dtype, FLOAT_FORMATS[dtype]))
    value = reference(elementwise.cast)(x.value, dtype=dtype)
    low, high = float(dtypes.lowest(dtype)), float(dtypes.highest(dtype))

    def whole(of: Array) -> Array:
        # A quantiser casts what it has rounded, so a fraction is only slack in the bound.
        return np.asarray((np.rint(of) if saturates else np.trunc(of)).clip(low, high))

    result = bounded(value, dtype, swing(whole, [x], whole(x.wide)))
    if saturates:
        return result.opened(np.isnan(x.wide))
    fits = (np.trunc(x.wide - x.radii) >= low) & (x.wide + x.radii < high + 1)
    # Narrowing an integer is defined to wrap.
    return result.opened(~fits if x.is_float else ~fits & (x.radii > 0))


def _to_float(x: Bounded, rounding: Rounding) -> Bounded:
    """The value stays as it is, since an engine may keep the precision that it has."""
    value = x.wide
    if x.is_float and np.can_cast(x.dtype, rounding.dtype):
        return bounded(value, rounding.dtype, x.radius)
    result = rounding.result(value, x.radius, abs(value) + x.radii)
    is_held = (value.astype(rounding.dtype) == value) & (x.radii == 0) & (abs(value) < 2.0**53)
    return bounded(value, rounding.dtype, np.where(is_held, 0, result.radii))


def _bitcast(x: Bounded, dtype: DType) -> Bounded:
    def bits(value: Array) -> Array:
        return np.asarray(value).astype(x.dtype).view(dtype)

    if not x.is_float:
        return bounded(bits(x.value), dtype, None).opened(x.radii > 0)
    value = bits(x.value)
    radius = swing(lambda end: bits(end).astype(np.float64), [x], value.astype(np.float64))
    # An engine need not keep the sign of a zero, but sorts ask for the bits of `abs(x)`.
    return bounded(value, dtype, radius).opened(np.isnan(x.value) | (value < 0) & (x.value == 0))
