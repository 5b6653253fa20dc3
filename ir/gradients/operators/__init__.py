"""The derivative of one call of an operator, in both modes.

Its definition is traced to primitives, and `tangents` and `functions` give the linear code that
carries a change of the arguments to the result. Forward mode writes that code out as operators
(`spelling`), and reverse mode writes its transpose (`transposes`). So an operator needs no rule of
its own, unless its definition reads the bits of floats or would be a poor one to differentiate.
"""

from collections.abc import Sequence
from typing import Protocol

from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.operators.linearised import Linearised
from twinvm.ir.gradients.operators.registered import Registered
from twinvm.ir.gradients.terms import TensorSums, Terms
from twinvm.ir.nodes import OpCall, Var
from twinvm.ir.ops.registry import registered_gradient


class Derivative(Protocol):
    """Its sequences have an item for each tensor, with tuples spread out."""

    @property
    def varied_results(self) -> Sequence[bool]: ...

    def forward(
        self, given: Sequence[Terms | None], result: Var, sums: TensorSums, code: Code
    ) -> Sequence[Terms | None]: ...

    def backward(
        self, given: Sequence[Terms | None], result: Var, sums: TensorSums, code: Code
    ) -> Sequence[Terms | None]: ...


def derivative_of(call: OpCall, varied: Sequence[bool], additions: Additions) -> Derivative:
    if gradient := registered_gradient(call.operator):
        return Registered(call, gradient)
    return Linearised(call, varied, additions)
