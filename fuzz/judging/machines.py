"""One program on each configuration of the VM, compiled once however often it is called."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import attrs

from twinvm.fuzz.compare.engines import Engine
from twinvm.fuzz.judging.exported import ExportedProgram, can_export
from twinvm.fuzz.judging.saving import reloaded
from twinvm.fuzz.judging.setups import VmSetup
from twinvm.fuzz.judging.tally import Tally
from twinvm.fuzz.judging.tiers import hasty_tier, watched
from twinvm.ir.module import Module
from twinvm.ir.target import Target
from twinvm.ir.values.limits import Limits
from twinvm.vm.boundary.settings import RunOptions
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.compiler import Compilation
from twinvm.vm.executable import Executable, executable_of
from twinvm.vm.passes.check import check_after_pass
from twinvm.vm.step.tier import StepTier

_AROUND_KERNELS = (
    *(op.LoadConstant, op.Allocate, op.Recycle, op.View, op.CallKernel, op.Retain, op.Release),
    *(op.Check, op.Require, op.Pack, op.Return),
)


@attrs.frozen
class Machines:
    module: Module
    limits: Limits
    tally: Tally
    _compilations: dict[tuple[int, Target], Compilation] = attrs.field(factory=dict)
    _step_tiers: dict[VmSetup, StepTier] = attrs.field(factory=dict)
    _executables: dict[VmSetup, Executable] = attrs.field(factory=dict)
    _exports: dict[VmSetup, ExportedProgram] = attrs.field(factory=dict)
    _folders: ExitStack = attrs.field(factory=ExitStack)

    def close(self) -> None:
        self._folders.close()

    def engine(self, setup: VmSetup) -> Engine:
        if setup.exported:
            return Engine(setup.name, lambda *_: self._exported(setup))
        return Engine(setup.name, lambda *_: self.executable(setup), poisons=True)

    def compilation(self, setup: VmSetup) -> Compilation:
        if (key := (setup.opt_level, setup.target)) not in self._compilations:
            self._compilations[key] = Compilation(self.module, *key, check_after_pass)
        return self._compilations[key]

    def executable(self, setup: VmSetup) -> Executable:
        if setup not in self._executables:
            with self.tally.timing("passes and bytecode"):
                self.tally.note_bytecode(self.compilation(setup).bytecode, setup == VmSetup())
            with self.tally.timing("machine code"):
                self._executables[setup] = self._load(setup)
        return self._executables[setup]

    def step_tier(self, setup: VmSetup) -> StepTier:
        """As users have it, with nothing watching."""
        if setup not in self._step_tiers:
            compilation = self.compilation(setup)
            tier = hasty_tier(compilation, False) if setup.hasty else compilation.tier(False)
            assert isinstance(tier, StepTier)
            self._step_tiers[setup] = tier
        return self._step_tiers[setup]

    def runs(self, setup: VmSetup, function: str = "main") -> bool:
        """Hasty machine code is not made for a mere row of kernels: it would show nothing new."""
        if setup.exported:
            return function == "main" and can_export(self.compilation(VmSetup()).optimized)
        if not (setup.hasty and setup.native):
            return True
        program = self.compilation(setup).bytecode
        code = program.instructions()
        may_fail = any(kernel.failures for kernel in program.kernels)
        return may_fail or not all(isinstance(each, _AROUND_KERNELS) for each in code)

    def native_twin(self, setup: VmSetup) -> VmSetup | None:
        """If `setup` is the step tier, what runs its bytecode as machine code."""
        twin = setup.native_twin
        return twin if twin and self.runs(twin) else None

    def _exported(self, setup: VmSetup) -> ExportedProgram:
        if setup not in self._exports:
            folder = self._folders.enter_context(tempfile.TemporaryDirectory(prefix="twinvm-fuzz-"))
            self._exports[setup] = ExportedProgram(self.module, setup, Path(folder))
        return self._exports[setup]

    def _load(self, setup: VmSetup) -> Executable:
        options = RunOptions(threads=setup.threads, limits=self.limits)
        if not setup.native:
            return Executable(self.module, watched(self.step_tier(setup)), options)
        if setup.saved:
            return reloaded(self.executable(attrs.evolve(setup, saved=False)))
        if setup.hasty:
            return Executable(self.module, hasty_tier(self.compilation(setup), True), options)
        return executable_of(self.compilation(setup), True, options)
