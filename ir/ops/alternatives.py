"""An operator's other implementations, and the expansion of a call by one of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs

from twinvm.base.errors import CompileError, TypeCheckError
from twinvm.ir import walk
from twinvm.ir.attributes import Attributes
from twinvm.ir.nodes import Ascribe, Atom, Binding, Block, Check, Measure, OpCall, Require
from twinvm.ir.operator import Operator, StatedOperator
from twinvm.ir.ops.contracts import Contract, Implementation
from twinvm.ir.ops.expansion import Traced, expand
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.types import TensorType, TupleType, leaves

Condition: TypeAlias = Callable[[tuple[Any, ...], Attributes], object]
"""It is given a `TensorType` for each argument, or a `TupleType` where the operator takes that."""


@attrs.frozen(eq=False)
class Alternative:
    operator: Operator
    definition: Implementation
    name: str
    target: str
    priority: int
    condition: Condition | None
    rtol: float
    atol: float

    def applies_to(self, call: OpCall) -> bool:
        types = tuple(arg.type for arg in call.args)
        try:
            return self.condition is None or bool(self.condition(types, dict(call.attributes)))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise CompileError(
                f"the condition of implementation '{self.name}' raised {cause}",
                call.span,
                "it is given the arguments' types, whose sizes may be symbolic, and the attributes",
            ) from error

    def expand(self, call: OpCall, reference: Block, symbols: SymbolSupply) -> Block:
        """The checks in the operator's own expansion, `reference`, and then this implementation."""
        result, own = reference.result.type, call.operator
        tensors = tuple(leaf for leaf in leaves(result) if isinstance(leaf, TensorType))
        contract = Contract(own.name, f"implementation '{self.name}'", tensors, CompileError)

        def definition(*args: Traced, **attributes: Any) -> Traced:
            outputs = self.definition._implement(args, attributes, contract)
            return outputs if isinstance(result, TupleType) else outputs[0]

        stand_in = StatedOperator(own.name, definition, stated=(own.arguments, own.attributes))
        try:
            block = expand(attrs.evolve(call, operator=stand_in), symbols)
            bindings = [*_checks(reference), *_fully_expanded(block.bindings, symbols)]
        except TypeCheckError as error:
            message = f"implementation '{self.name}' cannot stand for {own.name}: {error.message}"
            raise CompileError(message, error.span, error.help) from error.__cause__
        return Block(tuple(bindings), block.result)


def _checks(block: Block) -> list[Binding]:
    """The bindings that can fail or give a size, and what they need."""
    needed: set[Atom] = set()
    kept = []
    for binding in reversed(block.bindings):
        if binding.var in needed or isinstance(binding.value, Require | Check | Measure | Ascribe):
            needed.update(walk.operands(binding.value))
            kept.append(binding)
    return kept[::-1]


def _fully_expanded(bindings: Sequence[Binding], symbols: SymbolSupply) -> Iterator[Binding]:
    """An implementation gets each operator's own definition, so it may call the one it replaces."""
    for binding in bindings:
        if isinstance(binding.value, OpCall):
            block = expand(binding.value, symbols)
            yield from _fully_expanded(block.bindings, symbols)
            yield Binding(binding.var, block.result)
        else:
            yield binding
