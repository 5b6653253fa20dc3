"""Drops what no result depends on. Checks stay, and so do calls, which may fail or never end."""

from collections.abc import Iterable

import attrs

from twinvm.ir import nodes, walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Pattern, Var
from twinvm.ir.types import type_symbols


def drop_dead_code(module: Module, entries: Iterable[str]) -> Module:
    functions: dict[str, nodes.Function] = {}
    reached = list(entries)
    for name in reached:
        if name not in functions:
            function, sweep = module.functions[name], _Sweep()
            functions[name] = attrs.evolve(function, body=sweep.block(function.body))
            reached += sweep.mentioned
    return Module(functions, module.types)


@attrs.frozen
class _Sweep:
    """Goes backwards, so that every use of a variable or symbol is seen before its binding."""

    needed: set[Atom | str] = attrs.field(factory=set)
    mentioned: list[str] = attrs.field(factory=list)
    effects: dict[Block, bool] = attrs.field(factory=dict)

    def block(self, block: Block) -> Block:
        self._need(block.result)
        kept = []
        for binding in reversed(block.bindings):
            value = binding.value
            is_read = binding.var in self.needed
            if is_read or self._has_effect(value) or self.needed & set(walk.symbols_bound(value)):
                kept.append(self._keep(binding))
        return Block(tuple(reversed(kept)), block.result)

    def _keep(self, binding: Binding) -> Binding:
        value = binding.value
        self.needed.update(type_symbols(binding.var.type))
        if isinstance(value, nodes.PrimCall) and not value.attributes:
            self.needed.update(value.args)
            return binding
        self.needed.update(walk.symbols_read(value))
        for operand in walk.operands(value):
            self._need(operand)
        if isinstance(value, nodes.If | nodes.Match | nodes.Function):
            value = walk.map_blocks(value, self.block)
        if isinstance(value, nodes.Match):
            clauses = [
                nodes.Clause(self._pattern(each.pattern), each.body) for each in value.clauses
            ]
            value = attrs.evolve(value, clauses=tuple(clauses))
        return Binding(binding.var, value)

    def _pattern(self, pattern: Pattern) -> Pattern:
        if isinstance(pattern, nodes.ConstructorPattern):
            return attrs.evolve(pattern, fields=tuple(map(self._pattern, pattern.fields)))
        if isinstance(pattern, Var) and pattern in self.needed:
            self.needed.update(type_symbols(pattern.type))
            return pattern
        return nodes.Wildcard()

    def _need(self, atom: Atom) -> None:
        if isinstance(atom, Var):
            self.needed.add(atom)
        elif isinstance(atom, nodes.Global):
            self.mentioned.append(atom.name)
            self.needed.update(type_symbols(atom.type))

    def _has_effect(self, expr: Expr) -> bool:
        if isinstance(expr, nodes.If | nodes.Match):
            return any(map(self._block_has_effect, walk.blocks(expr)))
        return expr.has_effect

    def _block_has_effect(self, block: Block) -> bool:
        if block not in self.effects:
            self.effects[block] = any(self._has_effect(each.value) for each in block.bindings)
        return self.effects[block]
