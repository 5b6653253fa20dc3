"""Kernels as modules of their own, named by their content so that equal ones compile once."""

import hashlib
from collections.abc import Iterable

import attrs

from twinvm.vm.kernels.emit.module import ModuleText
from twinvm.vm.kernels.emit.statements import FunctionEmitter
from twinvm.vm.kernels.kernel import Kernel
from twinvm.vm.llvm.objects import Effort, Unit

RUNTIME_FOR_KERNELS = (
    "declare i32 @tw_parallel_for(ptr, ptr, ptr, i64) nounwind",
    "declare i32 @tw_poll(ptr) nounwind",
)

_SYMBOL = "tw.symbol"
_LINKAGE = "tw.linkage"


@attrs.frozen
class KernelCode:
    symbol: str
    template: str = attrs.field(eq=False, repr=False)
    effort: Effort
    kernel: Kernel = attrs.field(eq=False, repr=False)

    @property
    def declaration(self) -> str:
        kernel = self.kernel
        pointers = ["ptr"] * (1 + len(kernel.inputs + kernel.outputs + kernel.scratch))
        parameters = ", ".join(pointers + ["i64"] * len(kernel.dims))
        return f"declare i32 @{self.symbol}({parameters}) nounwind"

    def definitions(self, linkage: str) -> str:
        return self.template.replace(_LINKAGE, linkage)

    @property
    def unit(self) -> Unit:
        return Unit("\n".join([*RUNTIME_FOR_KERNELS, self.definitions("")]), self.effort)


def kernel_code(kernel: Kernel) -> KernelCode:
    text, effort = kernel.text or emit(kernel), kernel.effort
    digest = hashlib.sha256(f"{effort} {text}".encode()).hexdigest()
    symbol = f"kernel.{digest[:24]}"
    return KernelCode(symbol, text.replace(_SYMBOL, symbol), effort, kernel)


def emit(kernel: Kernel) -> str:
    procedure, module = kernel.procedure, ModuleText(_SYMBOL, kernel.procedure.converts_halves)
    shared = {procedure.outputs[output] for output, _ in kernel.in_place}
    shared |= {procedure.inputs[input_] for _, input_ in kernel.in_place}
    function = FunctionEmitter(module, shared)
    for buffer in (*procedure.inputs, *procedure.outputs, *procedure.scratch):
        function.parameter(buffer, "ptr")
    for name in procedure.dims:
        function.parameter(name, "i64")
    function.body(procedure.body)
    function.finish(_SYMBOL, _LINKAGE)
    return "\n".join(module.definitions)


def kernel_units(codes: Iterable[KernelCode]) -> list[Unit]:
    return [code.unit for code in dict.fromkeys(codes)]
