"""Follows sizes through the small int64 tensors that programs compute shapes with.

Such a tensor is held as an array of dimension expressions. A size that is then measured from it
is that expression, and not a new symbol about which nothing is known.
"""

import operator
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from twinvm.base.errors import InternalError
from twinvm.interp.operators import evaluate_primitive
from twinvm.ir import dims
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import Atom, Constant, Expr, MakeTuple, Measure, PrimCall, tensor_type
from twinvm.ir.primitives import movement
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rules
from twinvm.ir.types import TensorType
from twinvm.ir.walk import symbols_read
from twinvm.vm.passes.shapes import static_size

_MOST_ELEMENTS = 16
_LARGEST_COEFFICIENT = 2**31
"""Tensors wrap and dimensions do not, so arithmetic is only followed far from the edge."""


def _quotient(a: Dim, b: Dim) -> Dim | None:
    """Tensors truncate where dimensions floor."""
    return a // b if dims.provably_at_most(0, a) and dims.provably_at_most(1, b) else None


def _remainder(a: Dim, b: Dim) -> Dim | None:
    quotient = _quotient(a, b)
    return None if quotient is None else a - b * quotient


def _at_most(a: Dim, b: Dim) -> int | None:
    return 1 if dims.provably_at_most(a, b) else 0 if dims.provably_at_most(b + 1, a) else None


def _equal(a: Dim, b: Dim) -> int | None:
    return 1 if a == b else 0 if 0 in (_at_most(a, b), _at_most(b, a)) else None


def _negated(truth: int | None) -> int | None:
    return None if truth is None else 1 - truth


def _select(condition: int | None, then: Dim | None, otherwise: Dim | None) -> Dim | None:
    if condition is None:
        return then if then == otherwise else None
    return then if condition else otherwise


_LOGIC: Mapping[str, Callable[..., Dim | None]] = {
    "select": _select,
    "bit_and": lambda a, b: 0 if 0 in (a, b) else _select(a, b, 0),
    "bit_or": lambda a, b: 1 if 1 in (a, b) else _select(a, 1, b),
    "bit_not": _negated,
    "cast": lambda truth: truth,
}
"""Primitives whose first operand is bool. Some give an answer though an operand is unknown."""

_ARITHMETIC: Mapping[str, Callable[..., Dim | None]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "divide": _quotient,
    "remainder": _remainder,
    "maximum": dims.maximum,
    "minimum": dims.minimum,
    "equal": _equal,
    "not_equal": lambda a, b: _negated(_equal(a, b)),
    "less": lambda a, b: _at_most(a + 1, b),
    "less_equal": _at_most,
}


@attrs.frozen
class ShapeValues:
    """An element is `None` where nothing is known of it."""

    known: dict[Expr | None, Array] = attrs.field(factory=dict)

    @property
    def rules(self) -> Rules:
        return ((PrimCall, self.follow), (Measure, self.name_size))

    def follow(self, call: PrimCall, at: Rewriter) -> Outcome:
        """Note what `call` gives. A result that needs no operands is restated without them."""
        type_ = at.type
        if not (isinstance(type_, TensorType) and _is_followed(type_)):
            return None
        value = self._evaluate(call, type_, at)
        if value is None:
            return None
        if all(isinstance(element, int) for element in value.flat):
            return Constant(value.astype(type_.dtype))
        if not type_.shape and call.args and isinstance(value.item(), DimExpr):
            attributes = {"shape": (), "value": value.item()}
            return PrimCall(movement.iota, (), attributes, call.origin, span=call.span)
        self.known[call] = value
        return None

    def name_size(self, measure: Measure, at: Rewriter) -> Outcome:
        size = self._value(measure.value, at).item()
        if size is None:
            key = (Measure, measure.value)
            if key not in at.memo:
                at.memo[key] = at.emit(measure, at.type)
                return at.memo[key]
            earlier = at.definition(at.memo[key])
            assert isinstance(earlier, Measure)
            size = at.resolve(dims.symbol(earlier.symbol))
        at.equate(measure.symbol, size)
        return MakeTuple(())

    def _evaluate(self, call: PrimCall, type_: TensorType, at: Rewriter) -> Array | None:
        name = call.primitive.name
        if name == "iota":
            return _tabulate(call.attributes["value"], call.attributes["shape"])
        if not any(at.definition(arg) in self.known for arg in call.args):
            return None
        if not all(_is_followed(tensor_type(arg)) for arg in call.args) or symbols_read(call):
            return None
        values = [self._value(arg, at) for arg in call.args]
        if name in _LOGIC and tensor_type(call.args[0]).dtype == "bool":
            return _elementwise(_LOGIC[name], values)
        if name in _ARITHMETIC:
            return _elementwise(_strict(_ARITHMETIC[name]), values)
        if name == "take" and isinstance(call.args[1], Constant):
            return _moved(call, values[:1], call.args[1].value)
        if name in ("reshape", "remap", "concat"):
            return _moved(call, values)
        if name == "fold" and call.attributes["combine"] == "multiply" and not type_.shape:
            factors = list(values[0].flat)
            return None if None in factors else np.array(_modest(dims.product(factors)), object)
        return None

    def _value(self, atom: Atom, at: Rewriter) -> Array:
        if isinstance(atom, Constant):
            return atom.value.astype(np.int64).astype(object)
        value = self.known.get(at.definition(atom))
        if value is None:
            return np.full(
                [size for size in tensor_type(atom).shape if isinstance(size, int)], None
            )
        return _elementwise(lambda dim: None if dim is None else at.resolve(dim), [value])


def _is_followed(type_: TensorType) -> bool:
    return type_.dtype in ("int64", "bool") and 0 < (static_size(type_) or 0) <= _MOST_ELEMENTS


def _tabulate(index_map: Dim, shape: tuple[int, ...]) -> Array:
    table = np.empty(shape, object)
    for position in np.ndindex(shape):
        axes = {str(dims.axis_index(axis)): index for axis, index in enumerate(position)}
        table[position] = _modest(dims.substitute(index_map, axes))
    return table


def _elementwise(function: Callable[..., Dim | None], values: list[Array]) -> Array:
    return np.asarray(np.frompyfunc(function, len(values), 1)(*values), object)


def _strict(function: Callable[..., Dim | None]) -> Callable[..., Dim | None]:
    return lambda *operands: None if None in operands else _modest(function(*operands))


def _modest(dim: Dim | None) -> Dim | None:
    if dim is None or dims.is_large(dim):
        return None
    return dim if all(abs(c) <= _LARGEST_COEFFICIENT for _, c in dims.terms(dim)) else None


def _moved(call: PrimCall, values: list[Array], *indices: Array) -> Array | None:
    """Run a primitive that only moves elements on their serial numbers."""
    elements = np.concatenate([value.ravel() for value in values])
    ends = np.cumsum([value.size for value in values])
    numbers = [
        np.arange(end - value.size, end).reshape(value.shape)
        for value, end in zip(values, ends, strict=True)
    ]
    try:
        picked = evaluate_primitive(call, [*numbers, *indices])
    except InternalError:
        return None  # An index is out of range, so a check before this call fails.
    return elements[picked.ravel()].reshape(picked.shape)
