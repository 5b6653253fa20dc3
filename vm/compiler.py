"""Compiles a typed module for the VM, in stages that can each be held and printed."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial

import attrs

from twinvm.base.collector import collector_paused
from twinvm.base.errors import ArgumentError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.ir.module import Module
from twinvm.ir.ops.registry import registered_alternatives
from twinvm.ir.target import Target
from twinvm.ir.values.signature import entry_points
from twinvm.vm.boundary.tier import Tier
from twinvm.vm.bytecode.program import Bytecode
from twinvm.vm.bytecode.verifier import verify
from twinvm.vm.codegen.generate import generate_program
from twinvm.vm.custom.choosing import Chooser, Selection
from twinvm.vm.custom.lowering import lower_routines
from twinvm.vm.kernels.lowering import lower_to_kernels
from twinvm.vm.llvm.machine import Machine, machine_for
from twinvm.vm.llvm.support import check_cpu_name, check_runs_here
from twinvm.vm.native.tier import NativeTier
from twinvm.vm.native.translation import translate
from twinvm.vm.optimizations import AT_LEVEL, Optimization, Optimizations
from twinvm.vm.passes.closures import lift_closures
from twinvm.vm.passes.pipeline import Pass, optimization_passes
from twinvm.vm.runtime.loaded import runtime_loading
from twinvm.vm.step.tier import StepTier


@attrs.frozen(eq=False, repr=False)
class Compilation:
    """Each stage is computed from the one before it, when it is first asked for."""

    typed: Module
    opt_level: int = 2
    target: Target = attrs.field(factory=Target)
    after_pass: Callable[[Module, str], None] = lambda module, name: None
    """Sees what each pass gives, with the pass's name."""
    entries: tuple[str, ...] = attrs.field(kw_only=True)
    """The functions to compile. By default, all that can be called from outside."""
    without: Optimization | None = attrs.field(default=None, kw_only=True)

    _chooser: Chooser = attrs.field(init=False)

    @_chooser.default
    def _among_those_registered_now(self) -> Chooser:
        return Chooser(registered_alternatives(), self.target.name)

    @entries.default
    def _every_entry(self) -> tuple[str, ...]:
        return tuple(sorted(entry_points(self.typed), key=lambda name: name != "main"))

    def __attrs_post_init__(self) -> None:
        if type(self.opt_level) is not int or self.opt_level not in range(len(AT_LEVEL)):
            raise ArgumentError(f"`opt_level` must be 0, 1 or 2, found {self.opt_level!r}")

    @property
    def machine(self) -> Machine:
        machine = machine_for(self.target.triple, self.target.cpu)
        check_cpu_name(machine)
        return machine

    @property
    def _enabled(self) -> Optimizations:
        return AT_LEVEL[self.opt_level] - {self.without}

    @cached_property
    def optimized(self) -> Module:
        """Monomorphic, with operators expanded into primitives and checks."""
        return self._run(
            self.typed, optimization_passes(self.entries, self._enabled, self._chooser.expand)
        )

    @property
    def selections(self) -> list[Selection]:
        """Which implementation each call got, where its operator has several."""
        return list(self._chooser.selections) if self.optimized else []

    @cached_property
    def kernels(self) -> Module:
        """With primitives fused into kernels, and closures lifted out to be globals."""
        lower = partial(lower_to_kernels, machine=self.machine, enabled=self._enabled)
        users = partial(lower_routines, machine=self.machine)
        return self._run(
            self.optimized,
            [("lower", lower), ("lower users' kernels", users), ("lift closures", lift_closures)],
        )

    @cached_property
    def bytecode(self) -> Bytecode:
        with room_to_nest(), collector_paused():
            program = generate_program(self.kernels, self.entries)
            verify(program)
        return program

    def tier(self, native: bool) -> Tier:
        """The bytecode, loaded to run as machine code or a step at a time."""
        check_runs_here(self.machine)
        with runtime_loading():
            program = self.bytecode
        if native:
            return NativeTier(translate(program, self.machine).compile())
        return StepTier.load(program, self.machine)

    @room_to_nest()
    @collector_paused()
    @ieee_environment()
    def _run(self, module: Module, passes: Iterable[Pass]) -> Module:
        for name, transform in passes:
            module = transform(module)
            self.after_pass(module, name)
        return module
