"""A program loaded for the step tier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from twinvm.vm.boundary.failures import Site
from twinvm.vm.boundary.interface import Interface, interface_of
from twinvm.vm.boundary.tier import StackNeeds
from twinvm.vm.boundary.values import Crossing
from twinvm.vm.bytecode.instructions import CallExternal, CallKernel, Instruction
from twinvm.vm.bytecode.program import Bytecode
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.step.frame import Routine
from twinvm.vm.step.kernels import Adapter, LoadedKernels
from twinvm.vm.step.stepper import Observer, Stepper


@attrs.frozen(eq=False, repr=False)
class StepTier:
    program: Bytecode
    interface: Interface
    kernels: LoadedKernels
    routines: Mapping[str, Routine]
    stack_needs: StackNeeds
    observer: Observer | None = None
    entries: Mapping[int, int] = attrs.field(init=False, factory=dict)

    @classmethod
    def load(
        cls,
        program: Bytecode,
        machine: Machine,
        observer: Observer | None = None,
        adapt: Adapter = lambda unit: unit,
    ) -> StepTier:
        routines = {name: Routine(function) for name, function in program.functions.items()}
        code = program.instructions()
        needs = StackNeeds(argument_words=max(map(_argument_words, code), default=0))
        kernels = LoadedKernels(program.kernels, machine, adapt)
        return cls(program, interface_of(program), kernels, routines, needs, observer)

    def call(self, crossing: Crossing, closure: int, args: Sequence[int]) -> int:
        stepper = Stepper(self.program, self.routines, self.kernels, crossing, self.observer)
        return stepper.run_closure(closure, args)

    def site(self, number: int) -> Site:
        """Sites number the instructions of all the functions in turn."""
        code = self.program.instructions()
        return Site(code[number].span)


def _argument_words(instruction: Instruction) -> int:
    """A kernel's operands, and after them a cell for each in case it is a scalar."""
    if isinstance(instruction, CallExternal):
        return 2 * len(instruction.inputs + instruction.outputs)
    if not isinstance(instruction, CallKernel):
        return 0
    buffers = instruction.inputs + instruction.outputs + instruction.scratch
    return 2 * len(buffers) + len(instruction.dims)
