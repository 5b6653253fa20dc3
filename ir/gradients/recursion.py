"""A function's calls of itself."""

from collections.abc import Container, Sequence
from typing import TypeGuard

import attrs

from twinvm.ir import nodes, walk
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.nodes import Binding, Block, Expr, Var


def calls(expr: Expr, name: str) -> TypeGuard[nodes.Call]:
    callee = expr.callee if isinstance(expr, nodes.Call) else None
    return isinstance(callee, nodes.Global) and callee.name == name


def calls_in(block: Block, name: str) -> list[nodes.Call]:
    return [value for each in walk.all_bindings(block) if calls(value := each.value, name)]


def bound_on_every_turn(block: Block, name: str) -> set[Var]:
    """Whichever way it takes to a call of `name` in tail position."""
    arms = walk.blocks(block.tail.value) if block.tail else []
    further = [bound_on_every_turn(arm, name) for arm in arms if calls_in(arm, name)]
    own = {each.var for each in block.bindings}
    return own | set.intersection(*further) if further else own


def steady_params(name: str, additions: Additions) -> set[Var]:
    """Those that the function `name` passes to itself unchanged."""
    function = additions.functions[name]
    turns = calls_in(function.body, name)
    passed = zip(function.params, *(each.args for each in turns), strict=True)
    return {param for param, *args in passed if turns and all(arg is param for arg in args)}


def redirected(
    block: Block, old: str, new: str, more: Sequence[Var] = (), without: Container[Var] = ()
) -> Block:
    """`block`, calling `new` in place of `old`, with `more` arguments."""

    def changed(expr: Expr) -> Expr:
        if calls(expr, old):
            callee = nodes.Global(new, span=expr.callee.span)
            return attrs.evolve(expr, callee=callee, args=(*expr.args, *more))
        return walk.map_blocks(expr, lambda inner: redirected(inner, old, new, more, without))

    kept = [Binding(it.var, changed(it.value)) for it in block.bindings if it.var not in without]
    return Block(tuple(kept), block.result)
