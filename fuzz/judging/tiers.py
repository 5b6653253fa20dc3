"""The tiers as the fuzzer runs them: watched, and often with code that is quick to make."""

import re
from collections.abc import Sequence
from functools import partial

from twinvm.base.errors import InternalError
from twinvm.fuzz.compare.bits import first_difference
from twinvm.fuzz.judging.fences import (
    FencedKernels,
    arguments_guarded,
    with_guarded_arrays,
    with_room_for_guards,
)
from twinvm.vm.boundary.tier import Tier
from twinvm.vm.boundary.values import Crossing
from twinvm.vm.bytecode.instructions import CallKernel, LoadConstant
from twinvm.vm.compiler import Compilation
from twinvm.vm.export.rounding import without_libm_rounding
from twinvm.vm.llvm.machine import Machine, host_machine
from twinvm.vm.llvm.objects import Effort, Unit
from twinvm.vm.llvm.text import FunctionText, Reg, listed
from twinvm.vm.native.image import Image
from twinvm.vm.native.tier import NativeTier
from twinvm.vm.native.translation import translate
from twinvm.vm.step.stepper import Step
from twinvm.vm.step.tier import StepTier

_DOT_PRODUCT = re.compile(r"call <(\d+) x (i16|i32)> @(llvm\.(?:x86|aarch64)\.[\w.]+)\(")
_NEEDS = {
    "llvm.x86.sse2": ("x86_64",),
    "llvm.x86.avx2": ("avx2",),
    "llvm.x86.avx512.vpdpbusd.256": ("avxvnni", "avx512vnni"),
    "llvm.x86.avx512.vpdpbusd": ("avx512vnni",),
    "llvm.x86.avx512": ("avx512bw",),
    "llvm.aarch64": ("dotprod",),
}
"""By how its name starts, the architectures or features of which an instruction needs one."""


class _GuardedNativeTier(NativeTier):
    def __init__(self, image: Image) -> None:
        super().__init__(image)
        self.stack_needs = with_room_for_guards(image.stack_needs)

    def call(self, crossing: Crossing, closure: int, args: Sequence[int]) -> int:
        with arguments_guarded(crossing.run, self.stack_needs):
            return super().call(crossing, closure, args)


class _GuardedStepTier(StepTier):
    def call(self, crossing: Crossing, closure: int, args: Sequence[int]) -> int:
        with arguments_guarded(crossing.run, self.stack_needs):
            return super().call(crossing, closure, args)


def hasty_tier(compilation: Compilation, native: bool) -> Tier:
    """Its kernels run here whatever CPU they were scheduled for, and LLVM does not optimise them.

    That takes a quarter of the time, and still runs all that our own compiler decided.
    """
    program, portable = compilation.bytecode, partial(_portable, compilation.machine)
    if native:
        return _GuardedNativeTier(translate(program, host_machine()).compile(portable))
    return StepTier.load(program, host_machine(), adapt=portable)


def _portable(machine: Machine, unit: Unit) -> Unit:
    """It also rounds as an export for a microcontroller does, which could not be run here."""
    wanted = dict.fromkeys(_DOT_PRODUCT.findall(unit.text))
    for *_, name in wanted:
        needs = next(needs for start, needs in _NEEDS.items() if name.startswith(start))
        if machine.architecture not in needs and not any(map(machine.has, needs)):
            raise InternalError(f"{machine.cpu} has no instruction for `{name}`")
    text = _DOT_PRODUCT.sub(r"call <\1 x \2> @portable.\3(", unit.text)
    routines = (_dot_product(name, int(lanes), result) for lanes, result, name in wanted)
    text = without_libm_rounding(with_guarded_arrays(text))
    return Unit("\n".join([text, *routines]), Effort.LEAST)


def _dot_product(name: str, lanes: int, result: str) -> str:
    """What one CPU's instruction does: each lane adds up the products of a few narrow integers."""
    text, adds_to_total, saturates = FunctionText(), "pmadd" not in name, result == "i16"
    links, element = (4, "i8") if adds_to_total else (2, "i8" if saturates else "i16")
    total = Reg("%total" if adds_to_total else "zeroinitializer", "i32", lanes)
    a, b = (Reg(each, element, lanes * links) for each in ("%a", "%b"))
    heading = f"<{lanes} x {result}> @portable.{name}({listed([total] * adds_to_total + [a, b])})"
    left = text.convert("zext" if saturates or "vpdpbusd" in name else "sext", a, "i32")
    products = text.binary("mul", left, text.convert("sext", b, "i32"))
    for link in range(links):
        total = text.binary("add", total, text.shuffle(range(link, a.width, links), products))
    if saturates:
        total = text.overloaded("smax", total, total.constant(-(1 << 15)))
        total = text.overloaded("smin", total, total.constant((1 << 15) - 1))
        total = text.convert("trunc", total, result)
    text.ret(total)
    return text.definition(f"internal {heading}")


def watched(tier: StepTier) -> StepTier:
    """With its kernels fenced, and an observer that must be shown what was truly computed."""
    kernels = FencedKernels(tier.program.kernels, tier.kernels)

    def observe(step: Step) -> None:
        match step.instruction:
            case LoadConstant(register, number):
                registers, values = [register], [tier.program.constants[number]]
            case CallKernel(outputs=outputs):
                registers, values = list(outputs), kernels.written
            case _:
                return
        if difference := first_difference(values, list(map(step.read, registers)), name="register"):
            raise InternalError(f"an observer is misled: {difference}", step.instruction.span)

    needs = with_room_for_guards(tier.stack_needs)
    return _GuardedStepTier(tier.program, tier.interface, kernels, tier.routines, needs, observe)
