"""The LLVM text of a static dataflow function: one kernel call after another."""

from collections.abc import Iterator, Sequence

import attrs

from twinvm.ir.dtypes import Array
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.export.flatten import Flattened
from twinvm.vm.export.linking import ENTRY, constant_symbol, declare_constants
from twinvm.vm.export.rounding import without_libm_rounding
from twinvm.vm.export.status import Status, status_of
from twinvm.vm.export.workspace import Buffer, Dataflow, Step
from twinvm.vm.kernels.emit.code import KernelCode, kernel_units
from twinvm.vm.kernels.kernel import FIRST_FAILURE, Kernel
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.runtime.source import HOSTED, expand, platform_parts, runtime_text

_ONE_THREAD = """
define i32 @tw_parallel_for(ptr %context, ptr %body, ptr %captures, i64 %count) nounwind {
  %any = icmp sgt i64 %count, 0
  br i1 %any, label %run, label %skip
run:
  %status = call i32 %body(ptr %context, ptr %captures, i64 0, i64 %count)
  ret i32 %status
skip:
  ret i32 0
}
define i32 @tw_poll(ptr %context) nounwind {
  ret i32 0
}
"""
_FLOAT_MODE_LEFT_ALONE = """
define internal i64 @enter_ieee_mode() nounwind {
  ret i64 0
}
define internal void @restore_float_mode(i64 %mode) nounwind {
  ret void
}
"""


@attrs.frozen
class DataflowWriter:
    function: Flattened
    plan: Dataflow
    kernels: Sequence[Kernel]
    codes: Sequence[KernelCode]
    constants: Sequence[Array]
    alignment: int

    @property
    def workspace_size(self) -> int:
        """With room to align it. C has no arrays of size 0."""
        return self.plan.workspace_size + self.alignment

    def pieces(self, machine: Machine, threads: int) -> list[str]:
        if threads > 1:
            runtime = runtime_text((*HOSTED, *platform_parts(machine)), machine)
        elif machine.architecture in ("x86_64", "aarch64"):
            runtime = _ONE_THREAD + runtime_text((machine.architecture,), machine)
        else:
            runtime = _ONE_THREAD + _FLOAT_MODE_LEFT_ALONE
        kernels = [unit.text for unit in kernel_units(self.codes)]
        if not machine.vector_bytes:
            kernels = list(map(without_libm_rounding, kernels))
        return [runtime + expand(self._entry(threads), machine), *kernels]

    def _entry(self, threads: int) -> str:
        params = [
            *(f"ptr %input{number}" for number in range(len(self.function.inputs))),
            *(f"ptr %output{number}" for number in range(len(self.function.outputs))),
        ]
        args = "".join(f"{param}, " for param in params)
        context = "[$Context x i8]" if threads > 1 else "i32"
        return "\n".join(
            [
                *declare_constants(self.constants),
                *dict.fromkeys(code.declaration for code in self.codes),
                f"define i32 @{ENTRY}({args}ptr %memory) nounwind {{",
                f"  %context = alloca {context}, align 8",
                f"  store {context} zeroinitializer, ptr %context",
                f"  store i64 {threads}, ptr %context->threads" if threads > 1 else "",
                "  %address = ptrtoint ptr %memory to i32",
                "  %negated = sub i32 0, %address",
                f"  %gap = and i32 %negated, {self.alignment - 1}",
                "  %workspace = getelementptr i8, ptr %memory, i32 %gap",
                "  %mode = call i64 @enter_ieee_mode()",
                f"  %status = call i32 @steps({args}ptr %workspace, ptr %context)",
                "  call void @restore_float_mode(i64 %mode)",
                "  ret i32 %status",
                "}",
                f"define internal i32 @steps({args}ptr %workspace, ptr %context) noinline {{",
                *self._body(),
                "}",
            ]
        )

    def _body(self) -> Iterator[str]:
        buffers = [each for step in self.plan.steps for each in step.writes]
        for offset in sorted({each.number for each in buffers if each.home == "workspace"}):
            yield f"  %workspace{offset} = getelementptr i8, ptr %workspace, i64 {offset}"
        for number, step in enumerate(self.plan.steps):
            yield from self._step(step, f"step{number}")
        for number, result in enumerate(self.plan.results):
            if (result.home, result.number) != ("output", number):
                operands = f"ptr %output{number}, {_pointer(result)}, i64 {result.size}"
                yield f"  call void @llvm.memcpy.p0.p0.i64({operands}, i1 false)"
        yield f"  ret i32 {Status.OK.value}"

    def _step(self, step: Step, name: str) -> Iterator[str]:
        instruction = step.instruction
        if isinstance(instruction, op.CallKernel):
            args = ["ptr %context", *map(_pointer, step.reads + step.writes)]
            args += (f"i64 {size}" for size in instruction.dims)
            symbol = self.codes[instruction.kernel].symbol
            yield f"  %{name} = call i32 @{symbol}({', '.join(args)})"
            for index, failure in enumerate(self.kernels[instruction.kernel].failures):
                condition = f"icmp eq i32 %{name}, {FIRST_FAILURE + index}"
                yield from _fail_if(f"{name}.{index}", condition, status_of(type(failure)))
        elif isinstance(instruction, op.Check):
            yield f"  %{name} = load i8, {_pointer(step.reads[0])}"
            yield from _fail_if(f"{name}.0", f"icmp eq i8 %{name}, 0", status_of(instruction.error))
        else:
            yield f"  ret i32 {status_of(instruction.error).value}"
            yield f"{name}:"


def _fail_if(name: str, condition: str, status: Status) -> Iterator[str]:
    yield f"  %{name} = {condition}"
    yield f"  br i1 %{name}, label %{name}.failed, label %{name}.passed"
    yield f"{name}.failed:"
    yield f"  ret i32 {status.value}"
    yield f"{name}.passed:"


def _pointer(buffer: Buffer) -> str:
    if buffer.home == "constant":
        return f"ptr {constant_symbol(buffer.number)}"
    return f"ptr %{buffer.home}{buffer.number}"
