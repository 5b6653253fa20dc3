"""Turns a cluster of primitive calls into a stage over formulas."""

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape, position_in
from twinvm.ir.loops.nodes import Literal
from twinvm.ir.nodes import Atom, Constant, PrimCall
from twinvm.ir.primitives import contraction, elementwise, indexing, movement, reduction
from twinvm.ir.primitives.primitive import Primitive
from twinvm.ir.symbol_names import position_name
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels import index_algebra as algebra
from twinvm.vm.kernels.batches import with_shared_batches_as_rows
from twinvm.vm.kernels.formula import (
    Accumulated,
    Apply,
    Formula,
    Name,
    Position,
    Read,
    Step,
    StepName,
)
from twinvm.vm.kernels.fusion import Cluster, is_pointwise
from twinvm.vm.kernels.group import Stage
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.operands import Operands

REDUCTIONS = (reduction.fold, reduction.blocked_sum)
_MOST_QUOTIENTS = 4
_MOST_PARTS = 48

_NAMED = Decision("fusion: a long position is computed once")


def stage_of(cluster: Cluster, tensors: Operands) -> Stage:
    def formula(atom: Atom, shape: Shape | None = None) -> Formula:
        shape = tensors.type(atom).shape if shape is None else shape
        return _FormulaBuilder(cluster, tensors, shape).build(atom)

    call, target = cluster.main, tensors.slot(cluster.root)
    if is_pointwise(call):
        return Stage(None, (formula(cluster.root),), target)
    operands, attributes = tuple(map(formula, call.args)), dict(call.attributes)
    if call.primitive in REDUCTIONS:
        operand, kept = operands[0].with_last(*attributes.pop("axes")), tensors.type(cluster.root)
        destination = algebra.linearise(position_in(kept.shape), kept.shape)
        operands = (attrs.evolve(operand, destination=destination),)
        attributes.setdefault("combine", "add")
    anchor = cluster.anchor
    epilogue = None if anchor is None else formula(cluster.root, tensors.type(anchor).shape)
    stage = Stage(call.primitive, operands, target, tuple(attributes.items()), epilogue)
    return with_shared_batches_as_rows(stage) if call.primitive is contraction.matmul else stage


class _FormulaBuilder:
    """Follows one position back through the cluster's calls. Equal steps are made once."""

    def __init__(self, cluster: Cluster, tensors: Operands, shape: Shape) -> None:
        self._cluster = cluster
        self._tensors = tensors
        self._shape = shape
        self._extents = algebra.by_axis(shape)
        self._steps: dict[Step, int] = {}
        self._known: dict[tuple[Atom, Index, int | None], int] = {}

    def build(self, atom: Atom) -> Formula:
        index, shape = position_in(self._shape), self._tensors.type(atom).shape
        if shape != self._shape:
            index = algebra.reshape_index(index, self._shape, shape, self._extents)
        last = self._element(atom, index, None)
        return Formula(self._shape, tuple(self._steps)[: last + 1])

    def _step(self, step: Step) -> int:
        return self._steps.setdefault(step, len(self._steps))

    def _element(self, atom: Atom, index: Index, guard: int | None) -> int:
        type_ = self._tensors.type(atom)
        key = (atom, index, guard) if type_.rank else (atom, (), None)
        if key not in self._known:
            if atom is self._cluster.anchor:
                self._known[key] = self._step(Accumulated(type_.dtype))
            elif atom in self._cluster.members:
                self._known[key] = self._computed(self._cluster.members[atom], *key)
            elif isinstance(atom, Constant) and atom.value.size == 1:
                self._known[key] = self._step(Literal.of(atom.value.reshape(()), type_.dtype))
            else:
                offset = algebra.linearise(key[1], type_.shape)
                self._known[key] = self._step(
                    Read(self._tensors.slot(atom), offset, type_.dtype, key[2])
                )
        return self._known[key]

    def _computed(self, call: PrimCall, atom: Atom, index: Index, guard: int | None) -> int:
        type_ = self._tensors.type(atom)
        if not call.primitive.elementwise:
            index = tuple(map(self._kept_small, index))
        if call.primitive is movement.iota:
            return self._step(Position(self._mapped(call.attributes["value"], index)))
        if call.primitive is movement.remap:
            return self._remapped(call, index, guard)
        if call.primitive is indexing.take:
            return self._taken(call, index, guard)
        if call.primitive is movement.reshape:
            (source,) = call.args
            onto = self._tensors.type(source).shape
            index = algebra.reshape_index(index, type_.shape, onto, self._extents)
            return self._element(source, index, guard)
        args = tuple([self._element(arg, index, guard) for arg in call.args])
        return self._step(Apply(call.primitive, args, type_.dtype))

    def _mapped(self, position: Dim, index: Index) -> Dim:
        return algebra.simplify(dims.substitute(position, algebra.by_axis(index)), self._extents)

    def _remapped(self, call: PrimCall, index: Index, guard: int | None) -> int:
        source, *fill = call.args
        type_ = self._tensors.type(source)
        index = tuple(self._mapped(position, index) for position in call.attributes["index"])
        inside = self._inside(index, type_.shape) if fill else None
        element = self._element(source, index, self._both(guard, inside))
        if inside is None:
            return element
        args = (inside, element, self._element(fill[0], (), None))
        return self._step(Apply(elementwise.select, args, type_.dtype))

    def _inside(self, index: Index, shape: Shape) -> int | None:
        """The step that tests whether `index` is inside `shape`, unless it always is."""
        inside = None
        for position, size in zip(index, shape, strict=True):
            if not algebra.is_at_least_zero(position, self._extents):
                inside = self._both(inside, self._compare(elementwise.less_equal, 0, position))
            if not algebra.is_below(position, size, self._extents):
                inside = self._both(inside, self._compare(elementwise.less, position, size))
        return inside

    def _compare(self, comparison: Primitive, a: Dim, b: Dim) -> int:
        args = (self._step(Position(a)), self._step(Position(b)))
        return self._step(Apply(comparison, args, "bool"))

    def _both(self, a: int | None, b: int | None) -> int | None:
        if a is None or b is None:
            return b if a is None else a
        return self._step(Apply(elementwise.bit_and, (a, b), "bool"))

    def _taken(self, call: PrimCall, index: Index, guard: int | None) -> int:
        source, indices = call.args
        start = call.attributes["axis"]
        stop = start + self._tensors.type(indices).rank
        chosen = self._named(self._element(indices, index[start:stop], guard))
        return self._element(source, (*index[:start], chosen, *index[stop:]), guard)

    def _named(self, step: int) -> Dim:
        name = StepName(position_name(f"step{step}"))
        self._step(Name(name, step))
        return dims.symbol(name)

    def _kept_small(self, position: Dim) -> Dim:
        """Each reflection, or reshape of a transpose, repeats a position inside the next one."""
        parts, quotients, _ = dims.measures(position)
        is_small = quotients <= _MOST_QUOTIENTS and parts <= _MOST_PARTS
        if is_small:
            return position
        _NAMED.made()
        return self._named(self._step(Position(position)))
