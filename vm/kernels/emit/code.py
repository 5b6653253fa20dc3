"""Kernels as modules of their own, named by their content so that equal ones compile once."""

from collections.abc import Iterable

import attrs

from twinvm.vm.kernels.emit.module import LINKAGE, SYMBOL, ModuleText, symbol_for
from twinvm.vm.kernels.emit.statements import FunctionEmitter
from twinvm.vm.kernels.kernel import Kernel, KernelText, SubroutineText
from twinvm.vm.llvm.objects import Effort, Unit

RUNTIME_FOR_KERNELS = (
    "declare i32 @tw_parallel_for(ptr, ptr, ptr, i64) nounwind",
    "declare i32 @tw_poll(ptr) nounwind",
)


@attrs.frozen
class KernelCode:
    symbol: str
    template: str = attrs.field(eq=False, repr=False)
    subroutines: tuple[SubroutineText, ...] = attrs.field(eq=False, repr=False)
    effort: Effort
    kernel: Kernel = attrs.field(eq=False, repr=False)

    @property
    def declaration(self) -> str:
        kernel = self.kernel
        pointers = ["ptr"] * (1 + len(kernel.inputs + kernel.outputs + kernel.scratch))
        parameters = ", ".join(pointers + ["i64"] * len(kernel.dims))
        return f"declare i32 @{self.symbol}({parameters}) nounwind"

    def definitions(self, linkage: str) -> str:
        return self.template.replace(LINKAGE, linkage)

    @property
    def unit(self) -> Unit:
        called = (each.declaration for each in self.subroutines)
        return Unit("\n".join([*RUNTIME_FOR_KERNELS, *called, self.definitions("")]), self.effort)


def kernel_code(kernel: Kernel) -> KernelCode:
    text, subroutines = kernel.text or emit(kernel)
    symbol = symbol_for("kernel", f"{kernel.effort} {text}")
    return KernelCode(symbol, text.replace(SYMBOL, symbol), subroutines, kernel.effort, kernel)


def emit(kernel: Kernel) -> KernelText:
    procedure, module = kernel.procedure, ModuleText(kernel.procedure.converts_halves)
    shared = {procedure.outputs[output] for output, _ in kernel.in_place}
    shared |= {procedure.inputs[input_] for _, input_ in kernel.in_place}
    function = FunctionEmitter(module, shared)
    for buffer in (*procedure.inputs, *procedure.outputs, *procedure.scratch):
        function.parameter(buffer, "ptr")
    for name in procedure.dims:
        function.parameter(name, "i64")
    function.body(procedure.body)
    function.finish(SYMBOL, LINKAGE)
    return KernelText(module.text, tuple(dict.fromkeys(module.subroutines)))


def subroutine_definitions(codes: Iterable[KernelCode], linkage: str) -> list[str]:
    called = dict.fromkeys(each for code in codes for each in code.subroutines)
    return [each.template.replace(LINKAGE, linkage) for each in called]


def kernel_units(codes: Iterable[KernelCode]) -> list[Unit]:
    distinct = dict.fromkeys(codes)
    subroutines = (Unit(text, Effort.LOCAL) for text in subroutine_definitions(distinct, ""))
    return [*(code.unit for code in distinct), *subroutines]
