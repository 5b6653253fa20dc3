"""Rules that decide checks on sizes, learn from those that remain, and drop needless reshapes."""

import attrs

from twinvm.base.errors import ShapeError
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Fail, MakeTuple, OpCall, PrimCall, Require, tensor_type
from twinvm.ir.primitives import movement
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rules
from twinvm.ir.types import UNIT
from twinvm.vm.passes.shapes import has_negative_size


def decide_requirement(require: Require, at: Rewriter) -> Outcome:
    """Drop a requirement that holds, fail on one that cannot, and otherwise learn from it."""
    undecided = []
    for dim in require.any_zero:
        low, high = dims.bounds(dim)
        if low == high == 0:
            return MakeTuple(())
        if low <= 0 <= high:
            undecided.append(dim)
    if not undecided:
        return Fail(ShapeError, require.message, span=require.span)
    key = (Require, *undecided)
    if key not in at.memo:
        at.memo[key] = at.emit(attrs.evolve(require, any_zero=tuple(undecided)), UNIT)
        if len(undecided) == 1 and (solution := _solve(undecided[0], at)):
            at.equate(*solution)
    return at.memo[key]


def _solve(zero: Dim, at: Rewriter) -> tuple[str, Dim] | None:
    """The youngest symbol in `zero` in terms of the others, if it appears just once and alone."""
    name = max(dims.symbols_of(zero), key=lambda name: at.symbols.serials.get(name, 0))
    for value in (dims.symbol(name) - zero, dims.symbol(name) + zero):
        if name not in dims.symbols_of(value) and dims.provably_at_most(0, value):
            return (name, value) if at.stays_small(name, value) else None
    return None


def refuse_negative_size(call: OpCall | PrimCall, at: Rewriter) -> Outcome:
    """Such a call is never reached: a check that was not decided here fails before it."""
    if has_negative_size(at.type) or any(has_negative_size(arg.type) for arg in call.args):
        return Fail(ShapeError, ("a size is negative",), span=call.span)
    return None


def drop_idle_movement(call: PrimCall, at: Rewriter) -> Outcome:
    """Sizes that became known may show that a primitive leaves every element where it is."""
    if call.primitive is movement.reshape:
        inner = at.definition(call.args[0])
        if isinstance(inner, PrimCall) and inner.primitive is movement.reshape:
            return attrs.evolve(call, args=inner.args)
        return call.args[0] if call.args[0].type == at.type else None
    if call.primitive is movement.remap and call.args[0].type == at.type:
        axes = enumerate(zip(call.attributes["index"], call.attributes["shape"], strict=True))
        if all(i == dims.axis_index(axis) or (i, size) == (0, 1) for axis, (i, size) in axes):
            return call.args[0]
    if call.primitive is movement.concat:
        axis = call.attributes["axis"]
        parts = tuple(part for part in call.args if tensor_type(part).shape[axis] != 0)
        if len(parts) == 1:
            return parts[0]
        if 0 < len(parts) < len(call.args):
            return attrs.evolve(call, args=parts)
    return None


CHECK_RULES: Rules = (
    (Require, decide_requirement),
    (OpCall, refuse_negative_size),
    (PrimCall, refuse_negative_size),
)
MOVEMENT_RULES: Rules = ((PrimCall, drop_idle_movement),)
