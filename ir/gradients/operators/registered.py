"""The derivative of a custom operator, from the gradient that is registered for it."""

from collections.abc import Sequence

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.ir import nodes
from twinvm.ir.dtypes import FLOAT
from twinvm.ir.gradients.code import Code, bundle_type, types_of
from twinvm.ir.gradients.operators.composites import linear_results
from twinvm.ir.gradients.terms import TensorSums, Terms
from twinvm.ir.inference.operators import operator_type
from twinvm.ir.nodes import Atom, Var, tensor_type
from twinvm.ir.operator import Operator
from twinvm.ir.subtyping import Fit, Subtyping
from twinvm.ir.syntax.derivatives import VJP
from twinvm.ir.types import FunctionType, TensorType, TupleType, Type, components, leaves


@attrs.frozen
class Registered:
    call: nodes.OpCall
    gradient: Operator

    @property
    def varied_results(self) -> Sequence[bool]:
        return list(map(_is_float, leaves(operator_type(self.call))))

    def backward(
        self, given: Sequence[Terms | None], result: Var, sums: TensorSums, code: Code
    ) -> list[Terms | None]:
        ys = _spread(code.opened(result), code)
        found = iter(self._pulled_back(_dense(given, ys, sums, code), ys, code))
        return [Terms(next(found)) if _is_float(x.type) else None for x in self.call.args]

    def forward(
        self, given: Sequence[Terms | None], result: Var, sums: TensorSums, code: Code
    ) -> list[Terms | None]:
        """The gradient is linear in `dy`, so its own pullback is the derivative that is wanted."""
        ys, body = _spread(code.opened(result), code), code.nested()
        point = code.bundle([y for y in ys if _is_float(y.type)])
        dy = body.var(point.type, "dy")
        dys = _spread(dy, body)
        dx = body.bundle(self._pulled_back(dys, ys, body))
        rule = self._rule(dys, ys, body)
        if linear_results(rule, [arg in dys for arg in rule.args], code.additions) is None:
            raise TypeCheckError(
                f"`jvp` needs the gradient of `{self.call.operator.name}` to be linear in `dy`",
                code.span,
                "use `vjp` or `grad`, or register one that only scales and adds its `dy`",
            )
        pullback = code.closure([dy], body.block(dx), dx.type)
        both = TupleType((dx.type, FunctionType((dx.type,), point.type)))
        transposed = code.field(code.call(VJP, [pullback, point], both), 1)
        tangents = code.bundle(_dense(given, self.call.args, sums, code))
        found = iter(_spread(code.call(transposed, [tangents], point.type), code))
        return [Terms(next(found)) if _is_float(y.type) else None for y in ys]

    def _rule(self, dys: Sequence[Atom], ys: Sequence[Atom], code: Code) -> nodes.OpCall:
        call, declared = self.call, self.gradient.attributes
        stated = {name: value for name, value in call.attributes.items() if name in declared}
        attributes = self.gradient.bind(stated, code.span)
        return nodes.OpCall(self.gradient, (*dys, *ys, *call.args), attributes, span=code.span)

    def _pulled_back(self, dys: Sequence[Atom], ys: Sequence[Atom], code: Code) -> list[Atom]:
        """A gradient for each float argument."""
        call, rule = self.call, self._rule(dys, ys, code)
        found = _spread(code.bind(rule, operator_type(rule)), code)
        wanted = [x.type for x in call.args if _is_float(x.type)]
        given, needed = bundle_type(types_of(found)), bundle_type(wanted)
        if Subtyping({}).fit(given, needed) is Fit.NEVER:
            message = f"the gradient of `{call.operator.name}` must be {needed}, found {given}"
            raise TypeCheckError(message, code.span, "it gives one for each float argument")
        return list(map(code.seen_as, found, wanted))


def _is_float(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.dtype in FLOAT


def _spread(value: Atom, code: Code) -> list[Atom]:
    return [code.field(value, k) for k in range(len(components(value.type)))] or [value]


def _dense(
    given: Sequence[Terms | None], values: Sequence[Atom], sums: TensorSums, code: Code
) -> list[Atom]:
    pairs = zip(given, values, strict=True)
    return [sums.dense(terms, tensor_type(x), code) for terms, x in pairs if _is_float(x.type)]
