"""Chooses among the implementations of each operator call, for one target."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import attrs

from twinvm.base.source import Span
from twinvm.ir.nodes import Binding, Block, OpCall
from twinvm.ir.operator import Operator
from twinvm.ir.ops.alternatives import Alternative
from twinvm.ir.ops.custom_calls import RoutineCall
from twinvm.ir.ops.expansion import expand
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.vm.strategy import Implementation, choose

_Entry: TypeAlias = Implementation[OpCall, Alternative | None]
_OWN: _Entry = Implementation("its own definition", None, lambda _: True)


@attrs.frozen
class Selection:
    operator: str
    span: Span
    chosen: Alternative | None
    reason: str

    def __str__(self) -> str:
        return f"{self.operator} at {self.span} uses {self.reason}"


class Chooser:
    def __init__(self, alternatives: Sequence[Alternative], target: str) -> None:
        self.selections: dict[Selection, None] = {}
        """One for each call of an operator that has more than one implementation."""
        self._target = target
        self._others: defaultdict[Operator, list[_Entry]] = defaultdict(list)
        for each in alternatives:
            entry: _Entry = Implementation(
                f"'{each.name}'", each, each.applies_to, each.priority, each.target
            )
            self._others[each.operator].append(entry)

    def expand(self, call: OpCall, symbols: SymbolSupply) -> Block:
        own = expand(call, symbols)
        if call.operator not in self._others:
            return own
        choice = choose([*self._others[call.operator], _OWN], call, self._target)
        assert choice is not None
        chosen = choice.chosen.method
        self.selections[Selection(call.operator.name, call.span, chosen, choice.reason)] = None
        block = chosen.expand(call, own, symbols) if chosen else own
        return Block(
            tuple(_explained(each, choice.reason) for each in block.bindings), block.result
        )


def _explained(binding: Binding, reason: str) -> Binding:
    if isinstance(binding.value, RoutineCall):
        return Binding(binding.var, attrs.evolve(binding.value, reason=reason))
    return binding
