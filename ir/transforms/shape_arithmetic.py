"""Follows sizes through the small integer tensors that programs compute shapes with.

Such a tensor is held as an array of Python objects. Each element is a dimension expression, or
`None` where nothing is known of it. Bools are 0 and 1.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from twinvm.base.errors import InternalError
from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import PrimCall, tensor_type
from twinvm.ir.ops.shapes import is_positive
from twinvm.ir.symbol_names import position_name
from twinvm.ir.types import TensorType
from twinvm.ir.walk import symbols_read

Element: TypeAlias = Dim | None
Evaluator: TypeAlias = Callable[[PrimCall, Sequence[Array]], Array]
"""Runs a primitive on numbers."""

_SIZE_DTYPES = ("int32", "int64")


def _quotient(a: Dim, b: Dim) -> Dim:
    """Tensors truncate where dimensions floor, and give 0 for a division by 0."""
    divisor = dims.maximum(b, 1)
    return (dims.maximum(a, 0) // divisor - dims.maximum(-a, 0) // divisor) * is_positive(b)


def _at_most(a: Dim, b: Dim) -> int | None:
    return 1 if dims.provably_at_most(a, b) else 0 if dims.provably_at_most(b + 1, a) else None


def _equal(a: Dim, b: Dim) -> int | None:
    return 1 if a == b else 0 if 0 in (_at_most(a, b), _at_most(b, a)) else None


def _select(condition: Element, then: Element, otherwise: Element) -> Element:
    if condition is None:
        return then if then == otherwise else None
    return then if condition else otherwise


_LOGIC: Mapping[str, Callable[..., Element]] = {
    "select": _select,
    "bit_and": lambda a, b: 0 if 0 in (a, b) else _select(a, b, 0),
    "bit_or": lambda a, b: 1 if 1 in (a, b) else _select(a, 1, b),
    "bit_not": lambda a: _select(a, 0, 1),
}
"""Primitives whose first operand is bool. Some give an answer though an operand is unknown."""

_ARITHMETIC: Mapping[str, Callable[..., Element]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": lambda a: dims.maximum(a, -a),
    "divide": lambda a, b: _quotient(a, b) if _at_most(0, b) else None,
    "remainder": lambda a, b: a - b * _quotient(a, b) if _at_most(1, b) else None,
    "floor_mod": lambda a, b: a % b if _at_most(1, b) else None,
    "maximum": dims.maximum,
    "minimum": dims.minimum,
    "equal": _equal,
    "not_equal": lambda a, b: _select(_equal(a, b), 0, 1),
    "less": lambda a, b: _at_most(a + 1, b),
    "less_equal": _at_most,
}
"""`floor_mod` is an operator, whose expansion chooses by signs that are seldom known."""


def follow_primitive(
    call: PrimCall, type_: TensorType, operands: Sequence[Array], evaluate: Evaluator
) -> Array:
    """The elements that `call` gives, for operands and a result of static sizes."""
    name, attributes = call.primitive.name, call.attributes
    if name == "iota":
        return _tabulated(attributes["value"], attributes["shape"])
    try:
        if name in ("reshape", "remap", "concat") and not symbols_read(call):
            return _moved(call, evaluate, operands)
        if name == "take" and all(isinstance(index, int) for index in operands[1].flat):
            return _moved(call, evaluate, operands[:1], operands[1].astype("int64"))
    except InternalError:
        return unknown(type_)  # An index is out of range, so a check before this call fails.
    if name in ("fold", "blocked_sum") and not type_.shape and operands[0].size:
        combine = _guarded(attributes.get("combine", "add"), type_)
        return np.array(reduce(combine, operands[0].flat), object)
    if name == "cast" and type_.dtype == "bool":
        return follow_arithmetic("not_equal", type_, [operands[0], np.array(0, object)])
    if name == "cast":
        return elementwise(lambda element: _fitted(element, type_), operands)
    if name in _LOGIC and tensor_type(call.args[0]).dtype == "bool":
        return elementwise(_LOGIC[name], operands)
    return follow_arithmetic(name, type_, operands) if name in _ARITHMETIC else unknown(type_)


def follow_arithmetic(name: str, type_: TensorType, operands: Sequence[Array]) -> Array:
    return elementwise(_guarded(name, type_), operands)


def elementwise(function: Callable[..., Element], operands: Sequence[Array]) -> Array:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


def elements_of(numbers: Array) -> Array:
    return (numbers.astype("int64") if numbers.dtype == bool else numbers).astype(object)


def unknown(type_: TensorType) -> Array:
    return np.full([size for size in type_.shape if isinstance(size, int)], None)


def _guarded(name: str, type_: TensorType) -> Callable[..., Element]:
    return lambda *args: None if None in args else _fitted(_ARITHMETIC[name](*args), type_)


def _fitted(element: Element, type_: TensorType) -> Element:
    """Tensors wrap and dimensions do not, so arithmetic is only followed far from the edge."""
    if isinstance(element, int):
        fits = dtypes.lowest(type_.dtype) <= element <= dtypes.highest(type_.dtype)
    else:
        fits = element is not None and type_.dtype in _SIZE_DTYPES and not dims.is_large(element)
    return element if fits else None


def _tabulated(index_map: Dim, shape: tuple[int, ...]) -> Array:
    table = np.empty(shape, object)
    for position in np.ndindex(shape):
        axes: dict[str, Dim] = {position_name(k): index for k, index in enumerate(position)}
        table[position] = dims.substitute(index_map, axes)
    return table


def _moved(call: PrimCall, evaluate: Evaluator, values: Sequence[Array], *indices: Array) -> Array:
    """Run a primitive that only moves elements on their serial numbers."""
    elements = np.concatenate([value.ravel() for value in values])
    ends = np.cumsum([value.size for value in values])
    numbers = [
        np.arange(end - value.size, end).reshape(value.shape)
        for value, end in zip(values, ends, strict=True)
    ]
    return np.asarray(elements[evaluate(call, [*numbers, *indices])], object)
