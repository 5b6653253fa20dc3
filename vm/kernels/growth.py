"""Turns a concatenation that adds to a tensor carried from turn to turn into an append.

An append leaves room for the next. Along any axis but the outermost, that room is a gap after each
run of elements, so whatever may hold such a tensor must be read with care. Its type says whether it
may. A kernel then reads it as a corner of a larger, dense tensor, which is a view like any other.
The few readers that cannot do so have its gaps closed first.
"""

import itertools
from collections.abc import Iterator

import attrs

from twinvm.ir import dims, walk
from twinvm.ir.dims import position_in
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Measure, PrimCall, Var, tensor_type
from twinvm.ir.ops.custom_calls import ExternalCall, RoutineCall
from twinvm.ir.primitives import indexing, movement
from twinvm.ir.symbol_names import made_name
from twinvm.ir.types import UNIT, TensorType
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.fusion import keeps_order
from twinvm.vm.passes.nodes import Append, Compact, Extent, WithGaps

_APPENDS = Decision("growth: an append")
_SEVERAL_PARTS = Decision("growth: several parts are added")
_READ_WITH_GAPS = Decision("growth: read between the gaps")
_COMPACTED = Decision("growth: gaps are closed")
_RESHAPED = Decision("growth: reshaped with its gaps")


def grow_in_place(module: Module) -> Module:
    appender = _Appender()
    functions = {name: walk.map_blocks(f, appender.block) for name, f in module.functions.items()}
    if appender.gapped:
        gaps = _Gaps(appender.gapped)
        functions = {name: walk.map_blocks(f, gaps.block) for name, f in functions.items()}
    return Module(functions, module.types)


def _held(block: Block) -> set[Atom]:
    """What the block needs as a value, and not only as the operand of a primitive."""
    others = (each.value for each in block.bindings if not isinstance(each.value, PrimCall))
    return {block.result, *(atom for value in others for atom in walk.atoms_read(value))}


@attrs.frozen
class _Appender:
    gapped: dict[tuple[TensorType, int], None] = attrs.field(factory=dict)
    """The type and axis of each append that may leave gaps."""

    def block(self, block: Block) -> Block:
        carried, kept = self._carried(block), _held(block)
        backwards: list[Binding] = []
        for binding in reversed(block.bindings):
            var, call = binding.var, binding.value
            if not isinstance(call, PrimCall):
                backwards.append(Binding(var, walk.map_blocks(call, self.block)))
            elif var in kept and var in carried and call.primitive is movement.concat:
                backwards += reversed(self._append(var, call, call.args[0] in carried))
                kept.update(call.args)
            else:
                backwards.append(binding)
                if var in kept and var in carried:
                    kept.add(call.args[0])
        return Block(tuple(reversed(backwards)), block.result)

    def _carried(self, block: Block) -> set[Atom]:
        """The tensors of open size that come from elsewhere, as they are, updated or added to."""
        calls = {b.var: b.value for b in block.bindings if isinstance(b.value, PrimCall)}
        args = {arg for call in calls.values() for arg in call.args if isinstance(arg, Var)}
        carried: set[Atom] = {*args.difference(calls)}
        carried = {each for each in carried if dims.symbols_of(*tensor_type(each).shape)}
        for var, call in calls.items():
            if call.primitive is movement.concat and len(call.args) > 1:
                ends, axis = (call.args[0], call.args[-1]), call.attributes["axis"]
                sources = [end for end in ends if not isinstance(tensor_type(end).shape[axis], int)]
            else:
                is_same_memory = call.primitive is indexing.scatter or keeps_order(call)
                sources = [call.args[0]] if is_same_memory else []
            if not carried.isdisjoint(sources):
                carried.add(var)
        return carried

    def _append(self, var: Var, call: PrimCall, onto_first: bool) -> list[Binding]:
        _APPENDS.made()
        type_, axis = tensor_type(var), call.attributes["axis"]
        if dims.product(type_.shape[:axis]) != 1:
            stated = tuple(size if isinstance(size, int) else dims.ANY for size in type_.shape)
            self.gapped[TensorType(stated, type_.dtype), axis] = None
        parts, joining = list(call.args), []
        if _SEVERAL_PARTS.made_if(len(parts) > 2):
            added = slice(1, None) if onto_first else slice(-1)
            joined = Var("", movement.concat.rule(*map(tensor_type, parts[added]), axis=axis))
            joining.append(Binding(joined, attrs.evolve(call, args=call.args[added])))
            parts[added] = [joined]
        front, back = parts
        return [*joining, Binding(var, Append(front, back, axis, span=call.span))]


@attrs.define
class _Gaps:
    gapped: dict[tuple[TensorType, int], None]
    _known: dict[Atom, list[int]] = attrs.field(factory=dict)
    """The axes that may have gaps, where a variable's definition says more than its type."""
    _numbers: Iterator[int] = attrs.field(factory=itertools.count)

    def block(self, block: Block) -> Block:
        passing, dense = self._demands(block)
        bindings: list[Binding] = []
        readable: dict[Atom, Atom] = {}

        def read(atom: Atom, reader: Expr) -> Atom:
            if atom not in readable and (axes := self._axes(atom)):
                if _COMPACTED.made_if(atom in dense):
                    bindings.append(Binding(Var("", atom.type), Compact(atom, span=reader.span)))
                else:
                    assert isinstance(reader, PrimCall)
                    bindings.extend(self._corner(atom, axes, reader))
                readable[atom] = bindings[-1].var
            return readable.get(atom, atom)

        for binding in block.bindings:
            var, value = binding.var, binding.value
            if isinstance(value, Append):
                self._known[var] = [value.axis] if self._can_have_gaps(var, value.axis) else []
            elif not isinstance(value, PrimCall | ExternalCall | RoutineCall):
                value = walk.map_blocks(value, self.block)
            elif var in passing and (source := value.args[0]) not in dense and self._axes(source):
                _RESHAPED.made()
                shape = {"shape": tensor_type(var).shape}
                value = PrimCall(movement.reshape, (source,), shape, span=value.span)
            else:
                value = attrs.evolve(value, args=tuple([read(arg, value) for arg in value.args]))
                self._known[var] = []
            bindings.append(Binding(var, value))
        return Block(tuple(bindings), block.result)

    def _demands(self, block: Block) -> tuple[set[Atom], set[Atom]]:
        """The reshapes that may pass gaps on, and the tensors that must be dense.

        A reshape often only restates a type. The run finds out whether it must close the gaps.
        """
        held, passing, dense = _held(block), set[Atom](), set[Atom]()
        for binding in reversed(block.bindings):
            var, call = binding.var, binding.value
            if isinstance(call, ExternalCall | RoutineCall):
                dense.update(call.args)
            elif isinstance(call, PrimCall) and call.primitive is indexing.scatter:
                dense.add(call.args[0])
            elif isinstance(call, PrimCall) and (var in held or var in dense) and keeps_order(call):
                (source,) = call.args
                has_its_rank = tensor_type(source).rank == tensor_type(var).rank
                if var not in dense and has_its_rank and self._axes(var):
                    passing.add(var)
                    held.add(source)
                else:
                    dense.add(source)
        return passing, dense

    def _axes(self, atom: Atom) -> list[int]:
        if not isinstance(atom, Var):
            return []
        if atom in self._known:
            return self._known[atom]
        type_ = tensor_type(atom)
        axes = {axis for grown, axis in self.gapped if _may_equal(grown, type_)}
        return sorted(axis for axis in axes if self._can_have_gaps(atom, axis))

    def _can_have_gaps(self, atom: Atom, axis: int) -> bool:
        shape = tensor_type(atom).shape
        return 0 not in shape and any(size != 1 for size in shape[:axis])

    def _corner(self, atom: Atom, axes: list[int], reader: PrimCall) -> Iterator[Binding]:
        _READ_WITH_GAPS.made()
        type_, span = tensor_type(atom), reader.span
        shape = list(type_.shape)
        for axis in axes:
            extent, name = Var("", TensorType((), "int64")), made_name(f"x{next(self._numbers)}")
            yield Binding(extent, Extent(atom, axis, span=span))
            yield Binding(Var("", UNIT), Measure(extent, name, span=span))
            shape[axis] = dims.symbol(name)
        whole = Var("", TensorType(tuple(shape), type_.dtype))
        yield Binding(whole, WithGaps(atom, span=span))
        view = {"shape": type_.shape, "index": position_in(type_.shape)}
        corner = attrs.evolve(reader, primitive=movement.remap, args=(whole,), attributes=view)
        yield Binding(Var("", type_), corner)


def _may_equal(a: TensorType, b: TensorType) -> bool:
    sizes = zip(a.shape, b.shape, strict=False)
    differs = any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in sizes)
    return (a.dtype, a.rank) == (b.dtype, b.rank) and not differs
