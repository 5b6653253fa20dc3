"""Looks into users' composites, whose derivatives are those of what they call."""

from collections.abc import Sequence

from twinvm.ir import nodes, walk
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.operators.linearised import Linearised
from twinvm.ir.inference.operators import operator_type
from twinvm.ir.nodes import Atom, Block, OpCall
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.ops.expansion import expand
from twinvm.ir.ops.registry import registered_gradient
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.types import leaves

_OF_COMPOSITES = (OpCall, nodes.MakeTuple, nodes.Project, nodes.Ascribe, nodes.Constant)


def composite_body(call: OpCall) -> Block | None:
    """The calls that a user's composite stands for, unless it has a gradient of its own."""
    if _is_built_in(call) or registered_gradient(call.operator):
        return None
    block = expand(call, SymbolSupply())
    return block if all(isinstance(b.value, _OF_COMPOSITES) for b in block.bindings) else None


def linear_results(call: OpCall, varied: Sequence[bool], additions: Additions) -> list[bool] | None:
    """Which results follow the `varied` tensors, or None if a step is seen not to be linear."""
    if _is_built_in(call):
        linearised = Linearised(call, varied, additions)
        return [*linearised.varied_results] if linearised.is_linear else None
    if not (body := composite_body(call)):
        return [True for _ in leaves(operator_type(call))]
    flags = iter(varied)
    known = {arg: [next(flags) for _ in leaves(arg.type)] for arg in call.args}

    def flags_of(*atoms: Atom) -> list[bool]:
        return [f for atom in atoms for f in known.get(atom) or [False for _ in leaves(atom.type)]]

    for binding in body.bindings:
        value, given = binding.value, flags_of(*walk.operands(binding.value))
        if not any(given):
            continue
        if isinstance(value, nodes.Project):
            known[binding.var] = [given[value.index]]
        elif not isinstance(value, OpCall):
            known[binding.var] = given
        elif (found := linear_results(value, given, additions)) is None:
            return None
        else:
            known[binding.var] = found
    return flags_of(body.result)


def _is_built_in(call: OpCall) -> bool:
    return built_in_operators().get(call.operator.name) is call.operator
