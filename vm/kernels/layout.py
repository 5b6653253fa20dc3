"""Chooses the order of each tensor's axes in memory, by letting transposes sink.

An operation on a transposed view is done in the order of the memory behind the view, and its own
result is then viewed the same way. So the transposes around channels-last convolutions meet and
cancel, across a whole network. Views that nobody reads any more are left for fusion to drop.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Symbol, position_in
from twinvm.ir.nodes import Atom, Binding, Block, PrimCall, Var, tensor_type
from twinvm.ir.primitives import movement, reduction
from twinvm.ir.primitives.primitive import Primitive
from twinvm.ir.walk import map_operands
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.index_algebra import axes_in, by_axis

Order = list[int]
"""Axes, from the slowest in memory to the fastest."""

_SINKS = Decision("layout: a transpose sinks")
_PAST_REDUCTION = Decision("layout: past a reduction")
_PAST_CONCAT = Decision("layout: past a concatenation")
_COMPOSES = Decision("layout: two views as one")
_CANCELS = Decision("layout: views cancel")


def choose_layouts(block: Block) -> Block:
    sinker = _Sinker()
    for binding in block.bindings:
        sinker.visit(binding)
    return Block(tuple(sinker.bindings), block.result)


@attrs.define
class _Sinker:
    bindings: list[Binding] = attrs.field(factory=list)
    _views: dict[Atom, PrimCall] = attrs.field(factory=dict)
    _same: dict[Atom, Atom] = attrs.field(factory=dict)

    def visit(self, binding: Binding) -> None:
        call = binding.value
        if isinstance(call, PrimCall):
            call = map_operands(call, lambda atom: self._same.get(atom, atom))
            assert isinstance(call, PrimCall)
            self._bind(binding.var, self._in_memory_order(call))
        else:
            self.bindings.append(binding)

    def _in_memory_order(self, call: PrimCall) -> PrimCall:
        primitive, attributes = call.primitive, dict(call.attributes)
        reduces = primitive in (reduction.fold, reduction.blocked_sum)
        if not (primitive.elementwise or reduces or primitive is movement.concat):
            return call
        order = next(filter(None, map(self._unusual_order, call.args)), None)
        if order is None:
            return call
        _SINKS.made()
        kept = order
        if _PAST_REDUCTION.made_if(reduces):
            kept = [axis for axis in order if axis not in attributes["axes"]]
            attributes["axes"] = tuple(map(order.index, attributes["axes"]))
        elif _PAST_CONCAT.made_if(primitive is movement.concat):
            attributes["axis"] = order.index(attributes["axis"])
        args = [
            self._define(_transpose(call, arg, order)) if tensor_type(arg).rank else arg
            for arg in call.args
        ]
        result = self._define(_like(call, primitive, args, attributes))
        return _transpose(call, result, [kept.index(axis) for axis in sorted(kept)])

    def _unusual_order(self, atom: Atom) -> Order | None:
        """The order of a view's axes in memory, unless that is row-major or it is a broadcast."""
        if atom not in self._views:
            return None
        shape = tensor_type(atom).shape
        depth = {
            axis: source_axis
            for source_axis, position in enumerate(self._views[atom].attributes["index"])
            for axis in axes_in(position, len(shape))
        }
        for axis, size in enumerate(shape):
            if size == 1:
                depth[axis] = depth.get(axis - 1, 0)
        if len(depth) < len(shape):
            return None
        order = sorted(range(len(shape)), key=depth.__getitem__)
        return None if order == sorted(order) else order

    def _define(self, call: PrimCall) -> Atom:
        type_ = call.primitive.rule(*map(tensor_type, call.args), **call.attributes)
        var = Var("", type_, span=call.span)
        self._bind(var, call)
        return self._same.get(var, var)

    def _bind(self, var: Var, call: PrimCall) -> None:
        if call.primitive is movement.remap:
            call = self._composed(call)
            shape = call.attributes["shape"]
            if call.args[0].type == var.type and call.attributes["index"] == position_in(shape):
                _CANCELS.made()
                self._same[var] = call.args[0]
            else:
                self._views[var] = call
        self.bindings.append(Binding(var, call))

    def _composed(self, outer: PrimCall) -> PrimCall:
        """One view in place of a view of a view, where that stays simple and pads the same."""
        inner = self._views.get(outer.args[0])
        if inner is None:
            return outer
        fills = (*outer.args[1:], *inner.args[1:])
        plain = not fills and _is_affine(outer) and _is_affine(inner)
        if not (plain or _is_transpose(outer) or _is_transpose(inner)):
            return outer
        middle = outer.attributes["index"]
        sizes = tensor_type(outer.args[0]).shape
        if outer.args[1:] and any(s == 1 and i != 0 for s, i in zip(sizes, middle, strict=True)):
            return outer  # The inner view ignores an axis of size 1, and so would not pad it.
        _COMPOSES.made()
        position = by_axis(middle)
        index = tuple(dims.substitute(each, position) for each in inner.attributes["index"])
        attributes = {"shape": outer.attributes["shape"], "index": index}
        return _like(outer, movement.remap, (inner.args[0], *fills), attributes)


def _like(
    call: PrimCall, primitive: Primitive, args: Sequence[Atom], attributes: dict[str, Any]
) -> PrimCall:
    return attrs.evolve(call, primitive=primitive, args=tuple(args), attributes=attributes)


def _transpose(call: PrimCall, atom: Atom, order: Order) -> PrimCall:
    shape = tuple(tensor_type(atom).shape[axis] for axis in order)
    position = position_in(shape)
    index = tuple(position[order.index(axis)] for axis in range(len(order)))
    return _like(call, movement.remap, [atom], {"shape": shape, "index": index})


def _is_affine(view: PrimCall) -> bool:
    index = view.attributes["index"]
    return all(isinstance(f, Symbol) for position in index for f in dims.factors(position))


def _is_transpose(view: PrimCall) -> bool:
    shape, source = view.attributes["shape"], tensor_type(view.args[0]).shape
    read = Counter(zip(view.attributes["index"], source, strict=True))
    return len(view.args) == 1 and read == Counter(zip(position_in(shape), shape, strict=True))
