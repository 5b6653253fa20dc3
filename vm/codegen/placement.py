"""Gives the buffers of straight-line code their offsets in one arena.

A buffer has its place from the first instruction that touches it to the last. It then makes room
for others, or becomes the output of a kernel that works in place.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import attrs

from twinvm.vm.bytecode.instructions import CallKernel, Instruction
from twinvm.vm.bytecode.operands import Register, Role
from twinvm.vm.codegen.arena import ALIGNMENT, Arena
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.kernel import Kernel

_TOUCHING = (Role.BORROW, Role.READ_BUFFER, Role.WRITE_BUFFER)

_OVERWRITES = Decision("in place: in an arena")


@attrs.frozen
class Placement:
    offsets: Mapping[Register, int]
    size: int


@attrs.frozen
class Placer:
    kernels: Sequence[Kernel]
    roots: Mapping[Register, Register]
    """For each register that is just another name for memory, the buffer that it names."""
    alignment: int = ALIGNMENT

    def root(self, register: Register) -> Register:
        return self.roots.get(register, register)

    def place(self, code: Sequence[Instruction], sizes: Mapping[Register, int]) -> Placement:
        """`sizes` has the bytes of each buffer to place. None of them outlives `code`."""
        arena, offsets = Arena(self.alignment), dict[Register, int]()
        touched = [[each for each in self._buffers(it) if each in sizes] for it in code]
        last_use = {buffer: at for at, buffers in enumerate(touched) for buffer in buffers}

        def is_alike(output: Register, donor: Register) -> bool:
            return sizes.get(output) == sizes[donor]

        for at, (instruction, buffers) in enumerate(zip(code, touched, strict=True)):
            dying = {buffer for buffer in buffers if last_use[buffer] == at}
            for output, donor in self.updates(instruction, dying, is_alike):
                _OVERWRITES.made()
                offsets[output] = offsets[donor]
                dying.remove(donor)
            for buffer in buffers:
                if buffer not in offsets:
                    offsets[buffer] = arena.take(sizes[buffer])
            for buffer in dying:
                arena.give_back(offsets[buffer])
        return Placement(offsets, arena.size)

    def updates(
        self,
        call: Instruction,
        dying: Collection[Register],
        suits: Callable[[Register, Register], bool],
    ) -> list[tuple[Register, Register]]:
        """Pairs of an output and a `dying` input for it to overwrite, with neither in two pairs."""
        if not (dying and isinstance(call, CallKernel)):
            return []
        inputs = list(map(self.root, call.inputs))
        donors: dict[Register, Register] = {}
        for output_index, input_index in self.kernels[call.kernel].in_place:
            output, donor = call.outputs[output_index], inputs[input_index]
            is_free = donor in dying and inputs.count(donor) == 1 and donor not in donors.values()
            if is_free and suits(output, donor):
                donors.setdefault(output, donor)
        return list(donors.items())

    def _buffers(self, instruction: Instruction) -> Iterator[Register]:
        return (self.root(each) for role in _TOUCHING for each in instruction.operands(role))
