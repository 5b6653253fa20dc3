"""Rules that follow shape arithmetic in a program.

A size that is measured from a followed tensor is then its expression, and not a new symbol about
which nothing is known.
"""

import attrs

from twinvm.interp.operators import evaluate_primitive
from twinvm.ir import dims
from twinvm.ir.dims import DimExpr
from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import Atom, Constant, Expr, MakeTuple, Measure, PrimCall, tensor_type
from twinvm.ir.primitives import movement
from twinvm.ir.rounding import converted
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rules
from twinvm.ir.transforms.shape_arithmetic import (
    elements_of,
    elementwise,
    follow_primitive,
    unknown,
)
from twinvm.ir.types import TensorType, Type
from twinvm.vm.passes.shapes import static_size

_MOST_ELEMENTS = 16


@attrs.frozen
class ShapeValues:
    known: dict[Expr | None, Array] = attrs.field(factory=dict)

    @property
    def rules(self) -> Rules:
        return ((PrimCall, self.follow), (Measure, self.name_size))

    def follow(self, call: PrimCall, at: Rewriter) -> Outcome:
        """Note what `call` gives. A result that needs no operands is restated without them."""
        type_ = at.type
        if call.args and not any(at.definition(arg) in self.known for arg in call.args):
            return None
        if not all(map(_is_followed, (type_, *(arg.type for arg in call.args)))):
            return None
        assert isinstance(type_, TensorType)
        operands = [self._value(arg, at) for arg in call.args]
        value = follow_primitive(call, type_, operands, evaluate_primitive)
        if all(isinstance(element, int) for element in value.flat):
            return Constant(converted(value, type_.dtype))
        if not type_.shape and call.args and isinstance(value.item(), DimExpr):
            attributes = {"shape": (), "value": value.item()}
            return PrimCall(movement.iota, (), attributes, call.origin, span=call.span)
        self.known[call] = value
        return None

    def name_size(self, measure: Measure, at: Rewriter) -> Outcome:
        size = self._value(measure.value, at).item()
        if size is None or dims.is_large(size):
            key = (Measure, measure.value)
            if key not in at.memo:
                at.memo[key] = at.emit(measure, at.type)
                return at.memo[key]
            earlier = at.definition(at.memo[key])
            assert isinstance(earlier, Measure)
            size = at.resolve(dims.symbol(earlier.symbol))
        at.equate(measure.symbol, size)
        return MakeTuple(())

    def _value(self, atom: Atom, at: Rewriter) -> Array:
        if isinstance(atom, Constant):
            return elements_of(atom.value)
        value = self.known.get(at.definition(atom), unknown(tensor_type(atom)))
        return elementwise(lambda dim: None if dim is None else at.resolve(dim), [value])


def _is_followed(type_: Type) -> bool:
    """A narrower integer could wrap at a size that a tensor really has."""
    is_exact = isinstance(type_, TensorType) and type_.dtype in ("int64", "bool")
    return is_exact and 0 < (static_size(type_) or 0) <= _MOST_ELEMENTS
