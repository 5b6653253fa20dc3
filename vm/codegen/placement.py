"""Gives the buffers of straight-line code their offsets in arenas.

A buffer has its place from the first instruction that touches it to the last. It then makes room
for others, or becomes the output of a kernel that works in place.

Sizes that are not known until the run can be compared if they are multiples of one formula, as
`4 * n * m` and `12 * n * m` are. So there is an arena for each such unit, and one for static sizes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.vm.bytecode.instructions import CallKernel
from twinvm.vm.bytecode.operands import Register, Role
from twinvm.vm.codegen.arena import ALIGNMENT, Arena
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.kernel import Kernel

_TOUCHING = (Role.BORROW, Role.READ_BUFFER, Role.WRITE_BUFFER)

_LARGEST_PLANNED = 1 << 40

_OVERWRITES = Decision("in place: in an arena")
_SYMBOLIC = Decision("memory: an arena of symbolic size")


class Step(Protocol):
    """An instruction, or anything else that touches buffers."""

    def operands(self, role: Role) -> tuple[Any, ...]: ...


@attrs.frozen
class Placement:
    offsets: Mapping[Register, int]
    size: int


@attrs.frozen(eq=False)
class ScaledPlacement:
    """A placement whose numbers count a `unit` of bytes."""

    counts: Placement
    unit: Dim

    @property
    def size(self) -> Dim:
        return self.counts.size * self.unit + self._padding * len(self._starts)

    def offset(self, buffer: Register) -> Dim:
        start = self.counts.offsets[buffer]
        aligned = dims.ceil_divide(start * self.unit, ALIGNMENT) * ALIGNMENT
        return aligned + self._padding * self._starts[start]

    @property
    def _padding(self) -> int:
        """For each buffer, so that aligning its start cannot push it into the next."""
        return 0 if self.unit == 1 else ALIGNMENT

    @cached_property
    def _starts(self) -> dict[int, int]:
        return {start: n for n, start in enumerate(sorted(set(self.counts.offsets.values())))}


@attrs.frozen
class Placer:
    kernels: Sequence[Kernel]
    roots: Mapping[Register, Register]
    """For each register that is just another name for memory, the buffer that it names."""
    alignment: int = ALIGNMENT

    def root(self, register: Register) -> Register:
        return self.roots.get(register, register)

    def place_by_unit(
        self, code: Sequence[Step], buffers: Collection[Register]
    ) -> dict[Register, ScaledPlacement]:
        """The arena of each of `buffers` that gets one."""
        counts: dict[Dim, dict[Register, int]] = defaultdict(dict)
        units: dict[Register, Dim] = {}
        for buffer in buffers:
            count, unit = _in_units(buffer.tensor.size * dtypes.itemsize(buffer.tensor.dtype))
            if count <= _LARGEST_PLANNED and not dims.is_large(unit):
                counts[unit][buffer], units[buffer] = count, unit
        users: dict[Dim, list[Step]] = defaultdict(list)
        for instruction in code:
            for unit in {units[each] for each in self._buffers(instruction) if each in units}:
                users[unit].append(instruction)
        arenas: dict[Register, ScaledPlacement] = {}
        for unit, sizes in counts.items():
            if unit == 1 or _SYMBOLIC.made_if(len(sizes) > 1):
                placer = self if unit == 1 else attrs.evolve(self, alignment=1)
                arena = ScaledPlacement(placer.place(users[unit], sizes), unit)
                arenas |= dict.fromkeys(arena.counts.offsets, arena)
        return arenas

    def place(self, code: Sequence[Step], sizes: Mapping[Register, int]) -> Placement:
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
        call: Step,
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

    def _buffers(self, instruction: Step) -> Iterator[Register]:
        return (self.root(each) for role in _TOUCHING for each in instruction.operands(role))


def _in_units(size: Dim) -> tuple[int, Dim]:
    """A number and a formula whose product is `size`, with the number as large as can be."""
    if isinstance(size, int):
        return size, 1
    count = math.gcd(*(coefficient for _, coefficient in size.terms))
    return count, size // count
