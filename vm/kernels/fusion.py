"""Decides which tensors get memory. Every other one is computed inside the kernel that reads it.

Bindings are visited last to first, so each is decided knowing all its readers. Views cost nothing
and join every reader. Arithmetic joins its reader only if that does not repeat it, or if it costs
less than a store. A contraction joins the elementwise work that follows it, which becomes its
epilogue. Work only ever moves later, so no check is overtaken by the reads that it guards.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Hashable, Iterator

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import position_in
from twinvm.ir.nodes import Atom, Block, Call, Expr, If, Match, PrimCall, Var, tensor_type
from twinvm.ir.primitives import contraction, elementwise, indexing, movement, reduction
from twinvm.ir.primitives.contraction import CONTRACTIONS
from twinvm.ir.walk import atoms_read
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.index_algebra import axes_in, linearise
from twinvm.vm.passes.weights import VIEWS, widening_steps

_MAX_MEMBERS = 512  # Keeps LLVM's time linear in the program's size.

_ALIAS = Decision("fusion: a reshape shares memory")
_EPILOGUE = Decision("fusion: an epilogue")
_WIDENING = Decision("fusion: widening is redone")
_WEIGHTS = Decision("fusion: weights are widened as they are read")
_READ_EARLY = Decision("fusion: a part is read before an update")
_SCALING = Decision("fusion: a right operand is scaled as it is read")
_REGROUPED = Decision("fusion: a regrouped transpose is stored for a reduction")
_CENTRING = Decision("fusion: centring is redone")
_MASKING = Decision("fusion: a choice between broadcasts is redone")


@attrs.define(eq=False)
class Cluster:
    """A tensor that gets memory, and the calls that are computed on the way to it."""

    root: Var
    position: int
    """Of the root's binding."""
    members: dict[Atom, PrimCall]
    """The root first, and each before those that it reads."""
    anchor: Var | None = None
    """The contraction among them."""

    @property
    def main(self) -> PrimCall:
        return self.members[self.anchor or self.root]


class _Reach(enum.IntEnum):
    """How a cluster comes at the elements of a tensor."""

    IN_STEP = enum.auto()  # Each at the root's own row-major position.
    ONCE = enum.auto()
    REPEATEDLY = enum.auto()


@attrs.frozen
class _Use:
    """Uses with the same `path` ask for the same element."""

    cluster: Cluster
    reach: _Reach
    path: tuple[Hashable, ...] = ()

    def through(self, step: Hashable, reach: _Reach) -> _Use:
        return _Use(self.cluster, max(self.reach, reach), (*self.path, step))


def is_barrier(expr: Expr) -> bool:
    """Work put off past a call would keep its operands alive in every frame of a recursion."""
    return isinstance(expr, Call | If | Match)


def is_pointwise(call: PrimCall) -> bool:
    """Whether one element of the result can be had without the others."""
    return call.primitive.elementwise or call.primitive in (*VIEWS, indexing.take)


def keeps_order(call: PrimCall) -> bool:
    """Whether the result is its operand's memory under another shape."""
    if call.primitive is not movement.remap or len(call.args) > 1:
        return call.primitive is movement.reshape
    source, shape = tensor_type(call.args[0]), call.attributes["shape"]
    offset = linearise(call.attributes["index"], source.shape)
    return source.size == dims.product(shape) and offset == linearise(position_in(shape), shape)


@attrs.frozen
class Fusion:
    clusters: dict[Var, Cluster]
    aliases: set[Var]
    """The reshapes that are needed as values, and so share their operand's memory."""


def fuse(block: Block, across_operators: bool) -> Fusion:
    calls: dict[Atom, PrimCall] = {
        binding.var: binding.value
        for binding in block.bindings
        if isinstance(binding.value, PrimCall)
    }
    fusion, widening = Fusion({}, set()), widening_steps(calls)
    needed = {block.result}
    reachable: set[Cluster] = set()  # Those with no call between here and them.
    uses: defaultdict[Atom, dict[_Use, None]] = defaultdict(dict)
    updated: dict[Atom, int] = {}  # Where a later scatter may overwrite each stored tensor.
    for position, binding in reversed(list(enumerate(block.bindings))):
        var, call = binding.var, binding.value
        if not isinstance(call, PrimCall):
            needed.update(atoms_read(call))
            if is_barrier(call):
                reachable.clear()
            continue
        own = list(uses.pop(var, ()))
        if var not in needed and not own:
            continue
        apart = not across_operators and any(not _same_call(call, u.cluster.main) for u in own)
        apart |= call.primitive not in VIEWS and any(u.cluster not in reachable for u in own)
        if updated and _picks(call) and (base := _viewed(call.args[0], calls)) in updated:
            apart |= _READ_EARLY.made_if(any(u.cluster.position >= updated[base] for u in own))
        if call.primitive is movement.reshape and any(map(_is_reduction, own)):
            apart |= _REGROUPED.made_if(_cuts_dense_axis(call, calls))
        if call.primitive is indexing.scatter and (stored := _stored_as(call.args[0], calls)):
            updated[stored] = position
            needed.add(call.args[0])  # Only a buffer of the result's own shape is recycled.
        if var in needed or apart or not _can_join(var, own, calls, widening):
            if _ALIAS.made_if(keeps_order(call)):
                fusion.aliases.add(var)
                needed.add(call.args[0])
                continue
            fusion.clusters[var] = Cluster(var, position, {})
            reachable.add(fusion.clusters[var])
            own = [_Use(fusion.clusters[var], _Reach.IN_STEP)]
        for use in own:
            use.cluster.members[var] = call
            if call.primitive in CONTRACTIONS:
                use.cluster.anchor = var
                _EPILOGUE.made_if(var is not use.cluster.root)
            for operand, passed_on in _operand_uses(var, call, use):
                uses[operand][passed_on] = None
    return fusion


def _stored_as(atom: Atom, calls: dict[Atom, PrimCall]) -> Var | None:
    """The tensor that `atom` is, under any shape, if that is in memory whatever is fused."""
    while (call := calls.get(atom)) and keeps_order(call):
        atom = call.args[0]
    return atom if isinstance(atom, Var) and not (call and is_pointwise(call)) else None


def _viewed(atom: Atom, calls: dict[Atom, PrimCall]) -> Atom:
    while (call := calls.get(atom)) and call.primitive in (movement.remap, movement.reshape):
        atom = call.args[0]
    return atom


def _picks(call: PrimCall) -> bool:
    """Whether `call` reads a part of a tensor. Put off past an update, it would force a copy."""
    is_slice = call.primitive is movement.remap and not (keeps_order(call) or _repeats(call, 0))
    return is_slice or call.primitive is indexing.take


def _is_reduction(use: _Use) -> bool:
    return use.cluster.main.primitive in (reduction.fold, reduction.blocked_sum)


def _cuts_dense_axis(reshape: PrimCall, calls: dict[Atom, PrimCall]) -> bool:
    """Whether it regroups the axis of a transposed view that runs along memory, as a group norm
    does to channels. No axis would then be fit for vectors.
    """
    view = calls.get(reshape.args[0])
    if view is None or view.primitive is not movement.remap or keeps_order(view):
        return False
    old, new = view.attributes["shape"], reshape.attributes["shape"]
    kept = {(dims.product(new[:axis]), size) for axis, size in enumerate(new)}
    dense = [axis for at in view.attributes["index"][-1:] for axis in axes_in(at, len(old) - 1)]
    return any((dims.product(old[:axis]), old[axis]) not in kept for axis in dense)


def _same_call(a: PrimCall, b: PrimCall) -> bool:
    return (a.origin, a.span) == (b.origin, b.span)


def _can_join(var: Var, uses: list[_Use], calls: dict[Atom, PrimCall], widening: set[Var]) -> bool:
    call, first = calls[var], uses[0]
    if any(len(use.cluster.members) >= _MAX_MEMBERS for use in uses):
        return False
    if call.primitive in VIEWS or _WIDENING.made_if(_is_widening(var, calls)):
        return True
    if _WEIGHTS.made_if(var in widening):
        return True
    if call.primitive in CONTRACTIONS:
        return len(uses) == 1 and first.reach is _Reach.IN_STEP and first.cluster.anchor is None
    if not is_pointwise(call):
        return False
    if not tensor_type(var).rank:  # LLVM lifts it out of the loops.
        return first.cluster.anchor is None and all(u.cluster is first.cluster for u in uses)
    if any(use.reach is _Reach.REPEATEDLY for use in uses):
        return _SCALING.made_if(len(uses) == 1 and _scales_right_operand(call, first, calls))
    if len(uses) == 1 or _CENTRING.made_if(_is_centring(call, uses, calls)):
        return True
    has_one_reader = all(use.cluster is first.cluster for use in uses)
    return _MASKING.made_if(has_one_reader and _is_masking(call, calls))


def _scales_right_operand(call: PrimCall, use: _Use, calls: dict[Atom, PrimCall]) -> bool:
    """A stored tensor times a scalar, as attention has its keys: done while a product packs it."""
    cluster, tensors = use.cluster, [arg for arg in call.args if tensor_type(arg).rank]
    is_right = cluster.main.primitive is contraction.matmul and use.path[0] == (cluster.anchor, 1)
    is_scaling = call.primitive in (elementwise.multiply, elementwise.divide) and len(tensors) == 1
    return is_right and is_scaling and _stored_as(_viewed(tensors[0], calls), calls) is not None


def _is_centring(call: PrimCall, uses: list[_Use], calls: dict[Atom, PrimCall]) -> bool:
    """A tensor less a broadcast, read by a sum and once more: cheaper to redo than to store."""
    is_less = call.primitive is elementwise.subtract and _is_broadcast(call.args[1], calls)
    is_summed = any(use.cluster.main.primitive is reduction.blocked_sum for use in uses)
    return is_less and is_summed and len(uses) == 2


def _is_masking(call: PrimCall | None, calls: dict[Atom, PrimCall]) -> bool:
    """Whether it compares broadcasts, or so chooses between them, as a max pool's gradient does.

    Its result is then far larger than what it reads.
    """
    if call is None or call.primitive not in (elementwise.equal, elementwise.select):
        return False
    if not all(not tensor_type(x).rank or _is_broadcast(x, calls) for x in call.args[-2:]):
        return False
    return call.primitive is elementwise.equal or _is_masking(calls.get(call.args[0]), calls)


def _is_broadcast(atom: Atom, calls: dict[Atom, PrimCall]) -> bool:
    call = calls.get(atom)
    return call is not None and call.primitive is movement.remap and _repeats(call, 0)


def _is_widening(atom: Atom, calls: dict[Atom, PrimCall]) -> bool:
    """A small integer made wide, perhaps less a zero point: cheaper to redo than to store."""
    call = calls.get(atom)
    if call is not None and call.primitive is elementwise.subtract:
        call = None if tensor_type(call.args[1]).rank else calls.get(call.args[0])
    if call is None or call.primitive is not elementwise.cast:
        return False
    narrow, wide = tensor_type(call.args[0]).dtype, tensor_type(atom).dtype
    return {narrow, wide} <= set(dtypes.INTEGER) and dtypes.bits(narrow) < dtypes.bits(wide)


def _operand_uses(var: Var, call: PrimCall, use: _Use) -> Iterator[tuple[Atom, _Use]]:
    rank = tensor_type(var).rank
    for number, operand in enumerate(call.args):
        if keeps_order(call) or (call.primitive.elementwise and tensor_type(operand).rank == rank):
            yield operand, use
        else:
            reach = _Reach.REPEATEDLY if _repeats(call, number) else _Reach.ONCE
            yield operand, use.through((var, number), reach)


def _repeats(call: PrimCall, number: int) -> bool:
    """Whether `call` is likely to read each element of an operand several times."""
    source = tensor_type(call.args[number])
    if call.primitive is indexing.take:
        return number == 0 or tensor_type(call.args[0]).rank > 1
    if call.primitive is not movement.remap or number:
        return call.primitive in CONTRACTIONS or not source.rank
    shape = call.attributes["shape"]
    moving = [axes_in(position, len(shape)) for position in call.attributes["index"]]
    long_axes = {axis for axis, size in enumerate(shape) if size != 1}
    one_to_one = all(len(axes) <= 1 for axes in moving) and long_axes <= set().union(*moving)
    return not (one_to_one or dims.provably_at_most(dims.product(shape), source.size))
