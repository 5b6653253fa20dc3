"""Decides where kernels' buffers live.

A tensor that only kernels see needs no header. If it dies before the next call or branch, it gets
an offset in an arena, which that stretch of code allocates once. A kernel that can work in place is
given the buffer of an input that dies there.
"""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from twinvm.ir.types import TensorType
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Register, Role, is_counted
from twinvm.vm.bytecode.program import Function
from twinvm.vm.codegen.liveness import Liveness, find_liveness
from twinvm.vm.codegen.placement import Placer, ScaledPlacement
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.kernel import Kernel

_BREAKS = (op.Call, op.CallClosure, op.JumpUnless, op.Label)

_IN_ARENA = Decision("memory: in an arena")
_RECYCLED = Decision("in place: if the run finds the input unshared")


def plan_memory(function: Function, kernels: Sequence[Kernel]) -> Function:
    code = list(function.code)
    whole = _needed_whole(code, kernels)
    for position, instruction in enumerate(code):
        if isinstance(instruction, op.Reshape) and _can_be_view(instruction, whole):
            code[position] = op.View(instruction.dst, instruction.src, span=instruction.span)
    liveness = find_liveness(code)
    placer = Placer(kernels, liveness.roots)
    planner = _Planner(code, placer, whole, liveness, function.register_count)
    planned = [each for stretch in _stretches(code) for each in planner.plan(stretch)]
    return attrs.evolve(function, code=tuple(planned), register_count=planner.register_count)


def _needed_whole(code: list[op.Instruction], kernels: Sequence[Kernel]) -> set[Register]:
    """The registers that must hold real tensors, with a shape and a count of references."""
    outputs = {each.dst for each in code if isinstance(each, op.Allocate)}
    for instruction in code:
        if isinstance(instruction, op.Reshape) and instruction.src in outputs:
            outputs.add(instruction.dst)
    whole: set[Register] = set()
    for instruction in reversed(code):
        if isinstance(instruction, op.CallKernel):
            # A reshaped parameter, say, can only be updated in place if its count is known.
            kernel = kernels[instruction.kernel]
            for target, source in kernel.in_place:
                output, donor = instruction.outputs[target], instruction.inputs[source]
                if source == kernel.amended or (output in whole and donor not in outputs):
                    whole.update((output, donor))
        elif not (isinstance(instruction, op.Reshape) and _can_be_view(instruction, whole)):
            whole.update(instruction.operands(Role.BORROW), instruction.operands(Role.CONSUME))
    return whole


def _can_be_view(reshape: op.Reshape, whole: set[Register]) -> bool:
    are_in_memory = is_counted(reshape.src.type) and is_counted(reshape.dst.type)
    return are_in_memory and reshape.dst not in whole


def _stretches(code: list[op.Instruction]) -> Iterator[range]:
    start = 0
    for position, instruction in enumerate(code, 1):
        if isinstance(instruction, _BREAKS) or not instruction.falls_through:
            yield range(start, position)
            start = position


@attrs.define
class _Planner:
    code: list[op.Instruction]
    placer: Placer
    whole: set[Register]
    liveness: Liveness
    register_count: int

    def plan(self, stretch: range) -> Iterator[op.Instruction]:
        code = self.code[stretch.start : stretch.stop]
        users = [each for each in code if not isinstance(each, op.Allocate)]
        arenas = self.placer.place_by_unit(users, self._local_buffers(stretch))

        def can_recycle(output: Register, donor: Register) -> bool:
            return output not in arenas and donor not in arenas and donor.type == output.type

        donors: dict[Register, Register] = {}
        holders: dict[Register, Register] = {}  # A field is shared for as long as its holder lives.
        dead: set[Register] = set()
        for position in stretch:
            it, dying = self.code[position], self.liveness.dying[position]
            dead.update(dying)
            if isinstance(it, op.GetField):
                holders[it.dst] = it.src
            elif isinstance(it, op.CallKernel):
                alone = [each for each in dying if holders.get(each, each) in dead]
                donors.update(self.placer.updates(it, alone, can_recycle))
        return self._rewritten(code, arenas, donors)

    def _local_buffers(self, stretch: range) -> list[Register]:
        """Those that can live in the arenas of `stretch`."""
        # What dies at the closing branch or label is still needed on some other path.
        dying = {each for position in stretch[:-1] for each in self.liveness.dying[position]}
        allocated = (self.code[position] for position in stretch)
        return [
            each.dst
            for each in allocated
            if isinstance(each, op.Allocate) and each.dst in dying and each.dst not in self.whole
        ]

    def _rewritten(
        self,
        code: list[op.Instruction],
        arenas: Mapping[Register, ScaledPlacement],
        donors: Mapping[Register, Register],
    ) -> Iterator[op.Instruction]:
        allocated: dict[ScaledPlacement, Register] = {}
        for instruction in code:
            match instruction:
                case op.Allocate(buffer, span=span) if arena := arenas.get(buffer):
                    if arena not in allocated:
                        type_ = TensorType((arena.size,), "uint8")
                        allocated[arena] = Register(self.register_count, type_, "arena")
                        self.register_count += 1
                        yield op.Allocate(allocated[arena], span=span)
                    _IN_ARENA.made()
                    yield op.View(buffer, allocated[arena], arena.offset(buffer), span=span)
                case op.Allocate(buffer, span=span) if buffer in donors:
                    _RECYCLED.made()
                    yield op.Recycle(buffer, donors[buffer], span=span)
                case _:
                    yield instruction
