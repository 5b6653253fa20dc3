"""Whether a loop's turns cost less to take again than to keep what their pullbacks need."""

from collections.abc import Iterator, Sequence

from twinvm.ir import dims, dtypes, nodes, walk
from twinvm.ir.dims import Dim
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import types_of
from twinvm.ir.gradients.recursion import calls, calls_in, steady_params
from twinvm.ir.inference.symbols import measurable_symbols
from twinvm.ir.nodes import Binding, Block, Var, tensor_type
from twinvm.ir.ops.expansion import expand
from twinvm.ir.primitives import indexing, movement
from twinvm.ir.primitives.contraction import CONTRACTIONS
from twinvm.ir.types import TensorType, TupleType, type_symbols

_FEWEST_KEPT = 64
"""Elements. A turn that keeps fewer is bound by its calls, and not by memory."""
_STEPS_FOR_ONE_KEPT = 12
"""Arithmetic that takes as long as to write an element to main memory and read it back."""
_STEPS_TO_SCATTER = 8
"""It goes an element at a time, and other arithmetic a vector."""
_STEPS_ON_SCALARS = 64
_REPEATABLE = (
    *(nodes.PrimCall, nodes.Require, nodes.Check, nodes.Ascribe),
    *(nodes.Constant, nodes.MakeTuple, nodes.Project),
)
"""In an operator's definition. Printing is not, nor is a user's kernel or external function."""


def bytes_kept_by_cheap_turn(name: str, additions: Additions) -> Dim | None:
    """None unless the turns of the loop `name` are cheap, and it is safe to repeat them."""
    function = additions.functions[name]
    turn = list(_on_the_way(function.body, name))
    operators = {it.var: it.value for it in turn if isinstance(it.value, nodes.OpCall)}
    steps = [step for call in operators.values() for step in expand(call, additions).bindings]
    kept, params = _kept(turn, name, additions), types_of(function.params)
    may_repeat = (
        all(isinstance(each.value, _REPEATABLE) for each in steps)
        and all(calls(it.value, name) for it in turn if isinstance(it.value, nodes.Call))
        and all(types_of(call.args) == params for call in calls_in(function.body, name))
    )
    sizes = {*type_symbols(TupleType(tuple(kept)))}
    if not may_repeat or not sizes.issubset(measurable_symbols(TupleType(params))):
        return None
    elements = dims.total(each.size for each in kept)
    # A table that is updated in place counts whole, as each block of turns would copy it.
    work = dims.total(map(_arithmetic, steps))
    is_cheap = dims.provably_at_most(work, _STEPS_FOR_ONE_KEPT * elements + _STEPS_ON_SCALARS)
    if not is_cheap or dims.provably_at_most(elements, _FEWEST_KEPT - 1):
        return None
    return dims.total(each.size * dtypes.itemsize(each.dtype) for each in kept)


def _on_the_way(block: Block, name: str) -> Iterator[Binding]:
    """What a turn may run. That is neither a way out of the loop, nor a pullback's body."""
    for binding in block.bindings:
        yield binding
        if not isinstance(binding.value, nodes.Function):
            arms = walk.blocks(binding.value)
            for arm in [each for each in arms if calls_in(each, name)] or arms:
                yield from _on_the_way(arm, name)


def _kept(turn: Sequence[Binding], name: str, additions: Additions) -> list[TensorType]:
    """The tensors that its pullbacks capture, and that nothing else would keep."""
    new = set(additions.functions[name].params) - steady_params(name, additions)
    captured = set[Var]()
    for binding in turn:
        read = walk.free_vars(binding.value)
        if isinstance(binding.value, nodes.Function):
            captured.update(read)
        elif isinstance(binding.value, nodes.OpCall) or not new.isdisjoint(read):
            new.add(binding.var)
    return [var.type for var in captured & new if isinstance(var.type, TensorType)]


def _arithmetic(step: Binding) -> Dim:
    call = step.value
    if not isinstance(call, nodes.PrimCall) or call.primitive in (movement.remap, movement.reshape):
        return 0
    size = tensor_type(step.var).size
    if call.primitive in CONTRACTIONS:
        return size * dims.product(tensor_type(call.args[1]).shape[:-1])
    return size * (_STEPS_TO_SCATTER if call.primitive is indexing.scatter else 1)
