"""What the interpreter works out about a block once, however often it runs it."""

from collections.abc import Iterator

import attrs

from twinvm.base.collector import collector_paused
from twinvm.interp.liveness import lifetimes
from twinvm.interp.operators import CallSite
from twinvm.ir import walk
from twinvm.ir.nodes import Atom, Binding, Block, Call, Expr, Function, Match, OpCall, Var
from twinvm.ir.walk import mentioned


@attrs.frozen
class Step:
    var: Var
    value: Expr
    dying: tuple[Var, ...]
    """The variables that nothing after this step reads."""
    is_tail: bool
    site: CallSite | None


@attrs.frozen
class BlockPlan:
    steps: tuple[Step, ...]
    result: Atom
    free: frozenset[Var]


class BlockPlans(dict[Block, BlockPlan]):
    """Each block's plan, made when it is first looked up."""

    @collector_paused()
    def __missing__(self, block: Block) -> BlockPlan:
        free, dying = lifetimes(block, self.reads)
        steps = tuple(
            Step(
                binding.var,
                binding.value,
                dead,
                is_tail=_is_tail(binding, block),
                site=CallSite.of(binding.value) if isinstance(binding.value, OpCall) else None,
            )
            for binding, dead in zip(block.bindings, dying, strict=True)
        )
        return self.setdefault(block, BlockPlan(steps, block.result, frozenset(free)))

    def reads(self, expr: Expr) -> Iterator[Var]:
        """The variables that `expr` reads and does not bind."""
        for atom in walk.operands(expr):
            if isinstance(var := mentioned(atom), Var):
                yield var
        if isinstance(expr, Function):
            yield from self[expr.body].free.difference(expr.params)
        elif isinstance(expr, Match):
            for clause in expr.clauses:
                yield from self[clause.body].free.difference(walk.pattern_vars(clause.pattern))
        elif not isinstance(expr, OpCall):
            for block in walk.blocks(expr):
                yield from self[block].free


def _is_tail(binding: Binding, block: Block) -> bool:
    is_remembered = isinstance(binding.value, Call) and binding.value.once
    return binding is block.tail and not is_remembered
