"""Replaces a module's primitives with calls to kernels."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from twinvm.base.shelf import put_back
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Constant, PrimCall, Project, Var, tensor_type
from twinvm.ir.primitives import movement
from twinvm.ir.primitives.contraction import matmul
from twinvm.ir.symbol_names import PositionName
from twinvm.ir.types import TensorType, TupleType
from twinvm.ir.walk import atoms_read, map_blocks
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula, Read
from twinvm.vm.kernels.fusion import Cluster, fuse, is_barrier
from twinvm.vm.kernels.group import ConstantFacts, Group, Slot, Stage
from twinvm.vm.kernels.growth import grow_in_place
from twinvm.vm.kernels.kernel import Kernel, KernelCall
from twinvm.vm.kernels.layout import choose_layouts
from twinvm.vm.kernels.operands import Operands
from twinvm.vm.kernels.recall import kernel_for
from twinvm.vm.kernels.rectified import rectifies
from twinvm.vm.kernels.rows import Rows
from twinvm.vm.kernels.schedules.writer import Argument
from twinvm.vm.kernels.staging import stage_of
from twinvm.vm.kernels.updates import put_off_updates
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.llvm.objects import Effort
from twinvm.vm.optimizations import Optimization, Optimizations

_MAX_PARTS = 32  # A kernel's code and its argument list grow with the parts that it joins.
_MAX_NAMED_OPERATORS = 3
_MOST_HASTY_WORK = 1 << 14
"""Unoptimised, such a kernel runs a hundred times before LLVM would have finished with it."""

_SHARED = Decision("fusion: one kernel for equal work")
_SEVERAL_OUTPUTS = Decision("rows: several results")
_JOIN_IN_STEPS = Decision("fusion: a tree of concatenations")


def lower_to_kernels(module: Module, machine: Machine, enabled: Optimizations) -> Module:
    """The primitives of one operator are fused even when nothing is enabled."""
    if Optimization.IN_PLACE in enabled:
        module = grow_in_place(module)
    lowering = _Lowering(machine, enabled)
    functions = {name: map_blocks(f, lowering.block) for name, f in module.functions.items()}
    return attrs.evolve(module, functions=functions)


@attrs.frozen
class _Work:
    cluster: Cluster
    stage: Stage


class _Lowering:
    def __init__(self, machine: Machine, enabled: Optimizations) -> None:
        self._machine = machine
        self._enabled = enabled
        self._kernels: dict[Group, tuple[Kernel, tuple[Argument, ...]]] = {}
        self._tensors = Operands()
        self._rectified: set[int] = set()
        """The slots that have been through a ReLU."""

    def block(self, block: Block) -> Block:
        block = Block(tuple(b for each in block.bindings for b in _narrow(each)), block.result)
        if Optimization.IN_PLACE in self._enabled:
            block = put_off_updates(block)
        if Optimization.LAYOUT in self._enabled:
            block = choose_layouts(block)
        items = list(self._items(block))
        readers = Counter([block.result, *(atom for item in items for atom in self._reads(item))])
        bindings: list[Binding] = []
        for item in self._joined_by_rows(items):
            bindings += [item] if isinstance(item, Binding) else self._call(item, readers)
        return Block(tuple(bindings), block.result)

    def _items(self, block: Block) -> Iterator[Binding | _Work]:
        fusion = fuse(block, across_operators=Optimization.FUSION in self._enabled)
        for binding in block.bindings:
            var, value = binding.var, binding.value
            if not isinstance(value, PrimCall):
                yield Binding(var, map_blocks(value, self.block))
            elif var in fusion.clusters:
                stage = stage_of(fusion.clusters[var], self._tensors)
                if rectifies(stage, self._rectified):
                    self._rectified.add(stage.target)
                yield _Work(fusion.clusters[var], stage)
            elif var in fusion.aliases:
                shape = {"shape": tensor_type(var).shape}
                yield Binding(
                    var, attrs.evolve(value, primitive=movement.reshape, attributes=shape)
                )

    def _reads(self, item: Binding | _Work) -> set[Atom]:
        if isinstance(item, Binding):
            return set(atoms_read(item.value))
        return {self._tensors.atoms[read.slot] for read in item.stage.reads}

    def _joined_by_rows(self, items: list[Binding | _Work]) -> Iterator[Binding | list[_Work]]:
        """An open group of rows waits while checks and scalars that do not need it go ahead."""
        rows: Rows | None = None
        waiting: list[_Work] = []
        joins = Optimization.ROW_FUSION in self._enabled

        def closed() -> list[list[_Work]]:
            assert rows is not None
            if not rows.are_better_joined:
                return [[work] for work in waiting]
            return [[_Work(w.cluster, s) for w, s in zip(waiting, rows.stages, strict=True)]]

        for item in items:
            if rows is not None:
                if isinstance(item, _Work) and rows.admit(item.stage):
                    waiting.append(item)
                    continue
                needs_rows = any(work.cluster.root in self._reads(item) for work in waiting)
                if needs_rows or not _is_slight(item):
                    yield from closed()
                    rows = None
            if isinstance(item, Binding):
                yield item
            elif rows is None and joins and (rows := Rows.opened_by(item.stage)):
                waiting = [item]
            else:
                yield [item]
        if rows is not None:
            yield from closed()

    def _call(self, works: list[_Work], readers: Counter[Atom]) -> list[Binding]:
        inside = Counter(atom for work in works for atom in self._reads(work))
        roots = [work.cluster.root for work in works]
        outputs = [root for root in roots[:-1] if readers[root] > inside[root]] + roots[-1:]
        stages = [work.stage for work in works]
        if stages[0].epilogue is not None:  # Products take the longest to compile.
            stages = [each.with_formulas(self._tensors.with_open_starts) for each in stages]
        group, atoms, symbols = self._group(stages, roots, outputs)
        calls = [call for work in works for call in reversed(work.cluster.members.values())]
        origins = tuple(dict.fromkeys(call.origin for call in calls))
        main = works[0].cluster.main
        if not _SHARED.made_if(group in self._kernels):
            named = list(dict.fromkeys((main.origin, *origins)))[:_MAX_NAMED_OPERATORS]
            words = [re.sub(r"\W", "_", name.rpartition(".")[2], flags=re.ASCII) for name in named]
            name = "_".join([f"k{len(self._kernels)}", *words])
            self._kernels[group] = self._kernel(name, group)
        kernel, arguments = self._kernels[group]
        args = tuple(_argument(argument, atoms) for argument in arguments)
        put_back(atom.value for atom in atoms if isinstance(atom, Constant))
        lengths = (_length(name, kernel, args) for name in kernel.dims[len(symbols) :])
        sizes = (*map(self._tensors.size, symbols), *lengths)
        call = KernelCall(kernel, args, sizes, origins, span=main.span)
        if len(outputs) == 1:
            return [Binding(outputs[0], call)]
        _SEVERAL_OUTPUTS.made()
        both = Var("", TupleType(tuple(output.type for output in outputs)), span=main.span)
        fields = [Binding(out, Project(both, n, span=main.span)) for n, out in enumerate(outputs)]
        return [Binding(both, call), *fields]

    def _kernel(self, name: str, group: Group) -> tuple[Kernel, tuple[Argument, ...]]:
        kernel, arguments = kernel_for(name, group, self._machine)
        work = kernel.flops + dims.total(slot.type.size for slot in group.slots)
        if not self._enabled and dims.provably_at_most(work, _MOST_HASTY_WORK):
            kernel = attrs.evolve(kernel, effort=Effort.LEAST)
        return kernel, arguments

    def _group(
        self, stages: list[Stage], roots: Sequence[Atom], outputs: Sequence[Atom]
    ) -> tuple[Group, list[Atom], list[str]]:
        """Number slots and symbols by first appearance. Also gives what the numbers stand for."""
        used = [n for stage in stages for n in (*(read.slot for read in stage.reads), stage.target)]
        numbers = {slot: number for number, slot in enumerate(dict.fromkeys(used))}
        atoms = [self._tensors.atoms[slot] for slot in numbers]
        symbols: dict[str, Dim] = {}

        def renamed(dim: Dim) -> Dim:
            for name in dims.symbols_of(dim):
                if not isinstance(name, PositionName):
                    symbols.setdefault(name, dims.symbol(f"d{len(symbols)}"))
            return dims.substitute(dim, symbols)

        def renumbered(formula: Formula) -> Formula:
            steps = tuple(
                attrs.evolve(step, slot=numbers[step.slot]) if isinstance(step, Read) else step
                for step in formula.steps
            )
            return attrs.evolve(formula, steps=steps)

        has_bytes = any(isinstance(x, Constant) and x.type.dtype == "uint8" for x in atoms)
        is_int_matmul = stages[0].primitive is matmul and stages[0].operands[0].dtype == "int32"
        factors = (read.slot for read in stages[0].operands[0].reads)
        rectified = {self._tensors.atoms[n] for n in factors if n in self._rectified}

        def slot(atom: Atom) -> Slot:
            found = self._tensors.type(atom)
            type_ = TensorType(tuple(map(renamed, found.shape)), found.dtype)
            if atom in roots:
                return Slot(type_, "output" if atom in outputs else "temporary")
            if stages[0].epilogue is None:
                return Slot(type_, "input")
            if isinstance(atom, Constant):
                return Slot(type_, "input", ConstantFacts.of(atom.value, has_bytes, is_int_matmul))
            return Slot(type_, "input", is_rectified=atom in rectified)

        slots = tuple(map(slot, atoms))
        canonical = tuple(
            attrs.evolve(s.with_formulas(renumbered).with_dims(renamed), target=numbers[s.target])
            for s in stages
        )
        return Group(slots, canonical, tuple(map(str, symbols.values()))), atoms, list(symbols)


def _is_slight(item: Binding | _Work) -> bool:
    if isinstance(item, Binding):
        return not is_barrier(item.value)
    return item.stage.primitive is None and not item.stage.operands[0].rank


def _argument(argument: Argument, atoms: list[Atom]) -> Atom:
    if isinstance(argument, int):
        return atoms[argument]
    constants = {n: atom.value for n, atom in enumerate(atoms) if isinstance(atom, Constant)}
    return Constant(np.asarray(argument(constants), order="C"))


def _length(name: str, kernel: Kernel, args: Sequence[Atom]) -> Dim:
    """Of the derived list for which the kernel has that symbol."""
    shapes = [each.shape for each in kernel.inputs]
    return tensor_type(args[shapes.index((dims.symbol(name),))]).size


def _narrow(binding: Binding) -> Iterator[Binding]:
    """Split a concatenation of very many parts into a tree of small ones."""
    call = binding.value
    while isinstance(call, PrimCall) and len(call.args) > _MAX_PARTS:
        _JOIN_IN_STEPS.made()
        joined = []
        for start in range(0, len(call.args), _MAX_PARTS):
            some = attrs.evolve(call, args=call.args[start : start + _MAX_PARTS])
            joined.append(
                Var("", call.primitive.rule(*map(tensor_type, some.args), **call.attributes))
            )
            yield Binding(joined[-1], some)
        call = attrs.evolve(call, args=tuple(joined))
    yield Binding(binding.var, call)
