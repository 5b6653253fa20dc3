"""The engines that a program is tried on: configurations of the VM, and other people's engines."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import TypeAlias

import attrs

from twinvm.base.errors import LimitError, counted
from twinvm.fuzz.compare.bits import Tolerance
from twinvm.fuzz.compare.engines import Engine
from twinvm.fuzz.judging.c_driver import has_c_compiler
from twinvm.fuzz.others.engines import ExternalEngine
from twinvm.ir.module import Module
from twinvm.ir.target import Target
from twinvm.ir.values.data import Value
from twinvm.ir.values.program import Callee, Program
from twinvm.ir.values.signature import Arguments, Signature
from twinvm.vm.llvm.machine import host_machine, machine_for
from twinvm.vm.options import VmOptions

_NARROWER_CPUS = ("x86-64", "x86-64-v2", "x86-64-v3")
_OTHER_TRIPLES = {
    **dict.fromkeys(("x86-64", "alderlake", "x86-64-v4", "cascadelake"), "x86_64-linux-gnu"),
    **dict.fromkeys(("generic", "neoverse-n1"), "aarch64-linux-gnu"),
    "cortex-m4": "thumbv7em-none-eabi",
}
"""CPUs that between them have each width of vector, and each kind of dot product."""
ANY_CPU = (*_OTHER_TRIPLES, "neoverse-n1", *[None] * 10)
"""None is this one."""
FOR_BYTES = (
    *["alderlake", "cascadelake", "neoverse-n1", "x86-64-v3"] * 2,
    *("x86-64-v4", "x86-64", None),
)
"""Most have dot products."""
WITH_AVX2 = ("x86-64-v3",)
_BASELINES = ("x86-64", "generic")
"""What a bare triple stands for."""
_THREADS = (1, 3, 4, 7)
_EXPORTED = 0.05
_SAME_KERNELS = 0.65


@attrs.frozen
class VmSetup:
    """One configuration of the VM. Findings store these fields."""

    opt_level: int = 2
    threads: int | None = None
    native: bool = True
    cpu: str | None = None
    """Another instruction set. Unless `hasty`, one that cannot run here gives way to our own."""
    saved: bool = False
    """Whether the executable is saved and loaded again before it runs."""
    exported: bool = False
    """Whether it is exported, and called from C. A program that C cannot call is let off."""
    hasty: bool = False
    """Whether LLVM leaves the code unoptimised. Unless exported, it is only scheduled for `cpu`."""

    @staticmethod
    def drawn(rng: Random) -> VmSetup:
        """Most keep the default's kernels, which is cheap, and change what runs them."""
        threads, native = rng.choice(_THREADS), rng.random() < 0.5
        if rng.random() < _EXPORTED and has_c_compiler():
            return VmSetup(threads=rng.choice((1, threads)), exported=True)
        if rng.random() < _SAME_KERNELS:
            return VmSetup(threads=threads, native=native, saved=native)
        opt_level = rng.choice((0, 0, 1, 2))
        cpu = rng.choice((*_NARROWER_CPUS, *[None] * (2 if opt_level < 2 else 0)))
        return VmSetup(opt_level, threads, native, cpu, hasty=not native)

    @staticmethod
    def drawn_hasty(rng: Random, is_for_c: bool, cpus: Sequence[str | None]) -> VmSetup:
        if is_for_c and has_c_compiler():
            return VmSetup(
                rng.choice((0, 2, 2, 2)), rng.choice((1, 1, 3)), exported=True, hasty=True
            )
        cpu = rng.choice(cpus)
        return VmSetup(rng.choice((0, 1, *[2] * 10)), rng.choice(_THREADS), False, cpu, hasty=True)

    @property
    def name(self) -> str:
        if self == VmSetup():
            return "vm"
        threads = counted(self.threads, "thread") if self.threads else None
        tier = "C" if self.exported else "vm" if self.native else "step"
        first = f"{tier} -O{self.opt_level}"
        ways = "saved" * self.saved, "hasty" * self.hasty
        return ", ".join(filter(None, (first, threads, self.cpu, *ways)))

    @property
    def native_twin(self) -> VmSetup | None:
        if self.native:
            return None
        if self.hasty:
            return attrs.evolve(self, native=True)
        return VmSetup(self.opt_level, cpu=self.cpu)

    @property
    def target(self) -> Target:
        """What its kernels are scheduled for."""
        if self.hasty and self.cpu:
            triple = _OTHER_TRIPLES.get(self.cpu, _OTHER_TRIPLES["x86-64"])
            return Target(triple=triple, cpu=None if self.cpu in _BASELINES else self.cpu)
        return self.options.target

    @property
    def options(self) -> VmOptions:
        target = Target(
            cpu=self.cpu if self.cpu in _NARROWER_CPUS and _runs_here(self.cpu) else None
        )
        return VmOptions(self.opt_level, self.threads, target, self.native)


def _runs_here(cpu: str) -> bool:
    host, features = host_machine(), machine_for(cpu=cpu).features.replace("+", "").split(",")
    return host.architecture == "x86_64" and all(map(host.has, filter(None, features)))


def as_engine(external: ExternalEngine) -> Engine:
    rtol, atol = external.rtol, external.atol
    tolerance = Tolerance(rtol, atol) if rtol or atol else None
    return Engine(external.name, lambda module, limits: _External(module, external), tolerance)


Setup: TypeAlias = VmSetup | ExternalEngine


class _External(Program):
    def __init__(self, module: Module, engine: ExternalEngine) -> None:
        super().__init__(module)
        self._engine = engine

    def _callee(self, name: str, signature: Signature) -> Callee:
        functions = {key: each for key, each in self.module.functions.items() if key != name}
        module = attrs.evolve(
            self.module, functions=functions | {"main": self.module.functions[name]}
        )

        def invoke(arguments: Arguments) -> Value:
            try:
                return self._engine.run(
                    module, dict(zip(signature.names, arguments.values, strict=True))
                )
            except NotImplementedError:
                raise LimitError("the engine does not take this program") from None

        return Callee(signature, invoke)
