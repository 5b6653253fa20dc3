"""How the result of each primitive changes with its operands. Ties and kinks are as in JAX.

A rule takes the operands' tangents, of which None is zero, and then the result and the operands. It
may apply only linear primitives to a tangent, as reverse mode transposes them.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, TypeAlias

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.ops.library.nn.layouts import spread
from twinvm.ir.ops.tensor import Tensor, constant, emit, select
from twinvm.ir.primitives import contraction, elementwise, indexing, movement, reduction
from twinvm.ir.primitives.primitive import Primitive

Tangents: TypeAlias = Sequence[Tensor | None]
Rule: TypeAlias = Callable[..., Tensor | None]

RULES: dict[Primitive | str, Rule] = {}
"""For primitives, and by name for the operators that are kept whole."""


def rule(key: Primitive | str) -> Callable[[Rule], Rule]:
    return lambda function: RULES.setdefault(key, function)


def partials(key: Primitive | str, *changes: Callable[..., Tensor]) -> None:
    """Each of `changes` is a rule that takes the tangent of one operand alone."""

    def total(given: Tangents, y: Tensor, *args: Tensor, **attributes: Any) -> Tensor | None:
        pairs = zip(changes, given, strict=False)
        terms = [change(t, y, *args, **attributes) for change, t in pairs if t is not None]
        return reduce(add, terms).stretch(y.shape) if terms else None

    RULES[key] = total


_overruled = Primitive("overruled", lambda value, x, change: value)


def overruled(value: Tensor, x: Tensor, change: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """`value`, a function of `x`, whose tangent `change` gives from that of `x` and the value."""
    return emit(_overruled, value, x, change=change)


RULES[_overruled] = lambda given, y, value, x, change: change(given[1], y)


def _or_zeros(tangent: Tensor | None, x: Tensor) -> Tensor:
    return constant(0, x.dtype).stretch(x.shape) if tangent is None else tangent


def _share(y: Tensor, own: Tensor, other: Tensor) -> Tensor:
    return select(own.equal(y), select(other.equal(y), constant(0.5, y.dtype), 1), 0)


partials(elementwise.add, lambda t, *_: t, lambda t, *_: t)
partials(elementwise.negative, lambda t, *_: -t)
partials(elementwise.multiply, lambda t, y, a, b: t * b, lambda t, y, a, b: a * t)
partials(elementwise.divide, lambda t, y, a, b: t / b, lambda t, y, a, b: t * -(y / b))
partials(
    elementwise.remainder,
    lambda t, *_: t,
    lambda t, y, a, b: t * emit(elementwise.rint, (y - a) / b),
)
partials(elementwise.fma, lambda t, y, a, b, c: t * b, lambda t, y, a, b, c: a * t, lambda t, *_: t)
partials(elementwise.absolute, lambda t, y, x: t * select(x >= 0, constant(1, x.dtype), -1))
partials(elementwise.sqrt, lambda t, y, x: t * (0.5 / y))
partials(elementwise.cast, lambda t, y, x, dtype: t.cast(dtype))
for _each in (elementwise.maximum, elementwise.minimum):
    partials(_each, lambda t, y, a, b: t * _share(y, a, b), lambda t, y, a, b: t * _share(y, b, a))
for _each in (elementwise.floor, elementwise.ceil, elementwise.trunc, elementwise.rint):
    partials(_each)


@rule(elementwise.subtract)
def _subtract(given: Tangents, y: Tensor, *_: Tensor) -> Tensor:
    a, b = given
    if b is None:
        assert a is not None
        return a.stretch(y.shape)
    return (-b if a is None else a - b).stretch(y.shape)


@rule(elementwise.select)
def _select(given: Tangents, y: Tensor, condition: Tensor, *_: Tensor) -> Tensor:
    then, otherwise = (constant(0, y.dtype) if t is None else t for t in given[1:])
    return select(condition, then, otherwise).stretch(y.shape)


# Moving elements

for _each in (movement.reshape, reduction.blocked_sum):
    partials(_each, lambda t, y, x, linear=_each, **attributes: emit(linear, t, **attributes))
partials(indexing.take, lambda t, y, x, places, axis: emit(indexing.take, t, places, axis=axis))


@rule(movement.concat)
def _concat(given: Tangents, y: Tensor, *parts: Tensor, axis: int) -> Tensor:
    return emit(movement.concat, *map(_or_zeros, given, parts), axis=axis)


@rule(movement.remap)
def _remap(
    given: Tangents, y: Tensor, x: Tensor, *fill: Tensor, shape: Shape, index: tuple[Dim, ...]
) -> Tensor:
    zero = [constant(0, x.dtype) for _ in fill]
    moved = emit(movement.remap, _or_zeros(given[0], x), *zero, shape=shape, index=index)
    if not fill or given[1] is None:
        return moved
    everywhere, nowhere = constant(True, "bool").stretch(x.shape), constant(False, "bool")
    return select(
        emit(movement.remap, everywhere, nowhere, shape=shape, index=index), moved, given[1]
    )


# Products

for _each in (contraction.matmul, contraction.conv, contraction.conv_transpose):
    partials(
        _each,
        lambda t, y, a, b, product=_each, **attributes: emit(product, t, b, **attributes),
        lambda t, y, a, b, product=_each, **attributes: emit(product, a, t, **attributes),
    )


# Combining elements. `combined(values, how)` combines those that make each element of the result.

_Combiner: TypeAlias = Callable[[Sequence[Tensor], str], Tensor]


def _of_extreme(given: Sequence[Tensor], are_best: Sequence[Tensor], combined: _Combiner) -> Tensor:
    """Elements that tie share equally."""
    ones = [each.cast(given[0].dtype) for each in are_best]
    chosen = [t * each for t, each in zip(given, ones, strict=True)]
    return combined(chosen, "add") / combined(ones, "add")


def _of_product(given: Sequence[Tensor], factors: Sequence[Tensor], combined: _Combiner) -> Tensor:
    """Each product is divided by its factors, in float64, where it is far from underflowing.

    Zeros are kept out of the division. The term for two of them shows in second derivatives.
    """
    dtype = given[0].dtype
    given, factors = ([each.cast("float64") for each in some] for some in (given, factors))
    y = combined(factors, "multiply")
    zeros = [each.equal(0) for each in factors]
    others = [select(is_zero, 1, each) for is_zero, each in zip(zeros, factors, strict=True)]

    def over_zeros(values: Sequence[Tensor]) -> Tensor:
        return combined([select(z, each, 0) for z, each in zip(zeros, values, strict=True)], "add")

    relative = [select(z, 0, t / each) for z, t, each in zip(zeros, given, others, strict=True)]
    count, of_one = combined([each.cast(y.dtype) for each in zeros], "add"), over_zeros(given)
    of_two = over_zeros(factors) * of_one - over_zeros(
        [t * x for t, x in zip(given, factors, strict=True)]
    )
    of_zeros = select(count.equal(1), of_one, select(count.equal(2), of_two, 0))
    return (y * combined(relative, "add") + combined(others, "multiply") * of_zeros).cast(dtype)


def _products_of_others(x: Tensor) -> Tensor:
    """Along the last axis. Nothing is divided, so it does not matter what the whole comes to."""

    def moved(x: Tensor, to: Callable[[Dim], Dim]) -> Tensor:
        return x.remap(x.shape, lambda *at: (*at[:-1], to(at[-1])), 1)

    def running(x: Tensor) -> Tensor:
        return emit(reduction.scan, x, axis=x.rank - 1, combine="multiply")

    length = x.shape[-1]
    before, after = running(moved(x, lambda k: k - 1)), running(moved(x, lambda k: length - k))
    return before * moved(after, lambda k: length - 1 - k)


@rule(reduction.fold)
def _fold(
    given: Sequence[Tensor], y: Tensor, x: Tensor, *, axes: tuple[int, ...], combine: str
) -> Tensor:
    def combined(values: Sequence[Tensor], how: str) -> Tensor:
        return emit(reduction.fold, values[0], axes=axes, combine=how)

    if combine == "add":
        return combined(given, combine)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    if combine == "multiply":
        shape = (*y.shape, dims.product(x.shape[axis] for axis in axes))
        t, x = (each.transpose([*kept, *axes]).reshape(shape) for each in (given[0], x))
        return emit(reduction.fold, t * _products_of_others(x), axes=(y.rank,), combine="add")
    best = spread(y, kept, x.shape)
    return _of_extreme(given, [x.equal(best)], combined)


@rule(reduction.scan)
def _scan(given: Sequence[Tensor], y: Tensor, x: Tensor, *, axis: int, combine: str) -> Tensor:
    def combined(values: Sequence[Tensor], how: str) -> Tensor:
        return emit(reduction.scan, values[0], axis=axis, combine=how)

    return combined(given, combine) if combine == "add" else _of_product(given, [x], combined)


@rule(indexing.scatter)
def _scatter(
    given: Tangents, y: Tensor, x: Tensor, places: Tensor, rows: Tensor, *, combine: str
) -> Tensor:
    def combined(values: Sequence[Tensor], how: str) -> Tensor:
        return emit(indexing.scatter, values[0], places, values[1], combine=how)

    both = _or_zeros(given[0], x), _or_zeros(given[2], rows)
    if combine in ("add", "replace"):
        return combined(both, combine)
    if combine == "multiply":
        return _of_product(both, [x, rows], combined)
    return _of_extreme(
        both, [x.equal(y), rows.equal(emit(indexing.take, y, places, axis=0))], combined
    )
