"""Whether a loop's turns cost less to take again than to keep what their pullbacks need."""

from collections.abc import Iterable, Iterator, Sequence

from twinvm.ir import dims, dtypes, nodes, walk
from twinvm.ir.dims import Dim
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import types_of
from twinvm.ir.gradients.recursion import calls, calls_in, steady_params
from twinvm.ir.inference.symbols import measurable_symbols
from twinvm.ir.nodes import Atom, Binding, Block, tensor_type
from twinvm.ir.ops.expansion import expand
from twinvm.ir.primitives import indexing, reduction
from twinvm.ir.primitives.contraction import CONTRACTIONS
from twinvm.ir.types import TensorType, TupleType, type_symbols

_FEWEST_KEPT = 64
"""Elements. A turn that keeps fewer is bound by its calls, and not by memory."""
_STEPS_FOR_ONE_KEPT = 14
"""They take as long as to write an element to main memory and read it back."""
_STEPS_ON_SCALARS = 64
_STEPS_TO_SCATTER = 8
"""It goes an element at a time, and other work a vector."""
_REPEATABLE = (
    *(nodes.PrimCall, nodes.Require, nodes.Check, nodes.Ascribe),
    *(nodes.Constant, nodes.MakeTuple, nodes.Project),
)
"""In an operator's definition. Printing is not, nor is a user's kernel or external function."""


def bytes_kept_by_cheap_turn(name: str, additions: Additions) -> Dim | None:
    """None unless the turns of the loop `name` are cheap, and it is safe to repeat them."""
    function = additions.functions[name]
    turn = list(_run_by_some_turn(function.body, name))
    operators = {it.var: it.value for it in turn if isinstance(it.value, nodes.OpCall)}
    expanded = [each for call in operators.values() for each in expand(call, additions).bindings]
    kept, params = _kept_by_each(turn, name, additions), types_of(function.params)
    may_repeat = (
        all(isinstance(each.value, _REPEATABLE) for each in expanded)
        and all(calls(it.value, name) for it in turn if isinstance(it.value, nodes.Call))
        and all(types_of(call.args) == params for call in calls_in(function.body, name))
    )
    sizes = set(type_symbols(TupleType(tuple(kept))))
    if not may_repeat or not sizes.issubset(measurable_symbols(TupleType(params))):
        return None
    elements = dims.total(each.size for each in kept)
    # That bounds the state too, of which each block keeps a copy.
    most = _STEPS_FOR_ONE_KEPT * elements + _STEPS_ON_SCALARS
    is_cheap = dims.provably_at_most(steps_of(expanded), most)
    if not is_cheap or dims.provably_at_most(elements, _FEWEST_KEPT - 1):
        return None
    return dims.total(each.size * dtypes.itemsize(each.dtype) for each in kept)


def steps_of(expanded: Iterable[Binding]) -> Dim:
    """The work of primitives, in steps on one element. An update in place counts as a copy."""
    return dims.total(
        _steps(call, tensor_type(each.var).size)
        for each in expanded
        if isinstance(call := each.value, nodes.PrimCall)
    )


def _steps(call: nodes.PrimCall, made: Dim) -> Dim:
    if call.primitive in CONTRACTIONS:
        return made * dims.product(tensor_type(call.args[1]).shape[:-1])
    if call.primitive is indexing.scatter:
        return made * _STEPS_TO_SCATTER
    is_reduction = call.primitive in (reduction.fold, reduction.blocked_sum)
    return made + tensor_type(call.args[0]).size if is_reduction else made


def _run_by_some_turn(block: Block, name: str) -> Iterator[Binding]:
    """That is neither a way out of the loop, nor a pullback's body."""
    for binding in block.bindings:
        yield binding
        if not isinstance(binding.value, nodes.Function):
            arms = walk.blocks(binding.value)
            for arm in [each for each in arms if calls_in(each, name)] or arms:
                yield from _run_by_some_turn(arm, name)


def _kept_by_each(turn: Sequence[Binding], name: str, additions: Additions) -> list[TensorType]:
    """The tensors that the pullback of each kind of turn captures, and nothing else would keep."""
    function = additions.functions[name]
    new = set[Atom](function.params) - steady_params(name, additions)
    captures: dict[Atom, list[nodes.Var]] = {}
    for binding in turn:
        read = walk.free_vars(binding.value)
        if isinstance(binding.value, nodes.Function):
            captures[binding.var] = read
        elif isinstance(binding.value, nodes.OpCall) or not new.isdisjoint(read):
            new.add(binding.var)
    for call in calls_in(function.body, name):
        new &= {var for arg in call.args for var in captures.get(arg, ())}
    return [var.type for var in new if isinstance(var.type, TensorType)]
