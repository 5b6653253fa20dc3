"""The LLVM text of a function that runs in a workspace: one kernel call after another."""

from collections.abc import Sequence

import attrs

from twinvm.ir.dtypes import Array
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Register
from twinvm.vm.export.flatten import Flattened
from twinvm.vm.export.linking import ENTRY, constant_symbol, declare_constants
from twinvm.vm.export.rounding import without_libm_rounding
from twinvm.vm.export.status import Status, status_of
from twinvm.vm.export.steps import Copy
from twinvm.vm.export.workspace import Dataflow, bytes_of
from twinvm.vm.kernels.emit.code import KernelCode, kernel_units
from twinvm.vm.kernels.kernel import FIRST_FAILURE
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.llvm.text import CONTEXT, FunctionText, Reg, integer, listed, pointer
from twinvm.vm.runtime.source import HOSTED, expand, field, platform_parts, runtime_text

_WORKSPACE = pointer("%workspace")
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
    codes: Sequence[KernelCode]
    constants: Sequence[Array]
    alignment: int

    @property
    def workspace_size(self) -> int:
        """With room to align it. C has no arrays of size 0."""
        return self.plan.workspace.size + self.alignment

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
        own = [
            *declare_constants(self.constants),
            *dict.fromkeys(code.declaration for code in self.codes),
            self._entry(threads),
            self._steps(),
        ]
        return [runtime + expand("\n".join(own), machine), *kernels]

    @property
    def _inputs(self) -> list[Reg]:
        return [pointer(f"%input{number}") for number in range(len(self.function.inputs))]

    @property
    def _outputs(self) -> list[Reg]:
        return [pointer(f"%output{number}") for number in range(len(self.function.outputs))]

    def _entry(self, threads: int) -> str:
        text, ports, memory = FunctionText(), self._inputs + self._outputs, pointer("%memory")
        blank = Reg("zeroinitializer", "[$Context x i8]" if threads > 1 else "i32")
        context = text.alloca(blank.type, 8)
        text.store(blank, context)
        if threads > 1:
            text.store(integer(threads), field(context, "threads"))
        negated = text.binary("sub", integer(0, "i32"), text.convert("ptrtoint", memory, "i32"))
        workspace = text.at(memory, text.binary("and", negated, self.alignment - 1))
        mode = text.call("enter_ieee_mode", [], "i64")
        status = text.call("steps", [*ports, workspace, context], "i32")
        text.call("restore_float_mode", [mode])
        text.ret(status)
        return text.definition(f"i32 @{ENTRY}({listed([*ports, memory])}) nounwind")

    def _steps(self) -> str:
        text, plan = FunctionText(), self.plan
        homes = self._homes(text)

        def home(register: Register) -> Reg:
            return homes[plan.roots.get(register, register)]

        for step in plan.steps:
            match step:
                case op.CallKernel(kernel, inputs, outputs, scratch, sizes):
                    code, buffers = self.codes[kernel], map(home, inputs + outputs + scratch)
                    operands = [CONTEXT, *buffers, *(Reg(str(size), "i64") for size in sizes)]
                    status = text.call(code.symbol, operands, "i32")
                    for number, failure in enumerate(code.kernel.failures, FIRST_FAILURE):
                        with text.failing_if(text.compare("icmp eq", status, number)):
                            text.ret(integer(status_of(type(failure)), "i32"))
                case op.Check(condition, error):
                    holds = text.load("i8", home(condition))
                    with text.failing_if(text.compare("icmp eq", holds, 0)):
                        text.ret(integer(status_of(error), "i32"))
                case op.Fail(error):
                    text.ret(integer(status_of(error), "i32"))
                    text.start(text.fresh("unreached"))
                case Copy(target, source):
                    text.copy(home(target), home(source), integer(bytes_of(target)))
                case op.Label(number):
                    text.jump(f"step{number}")
                    text.start(f"step{number}")
                case op.Jump(number):
                    text.jump(f"step{number}")
                    text.start(text.fresh("unreached"))
                case op.JumpUnless(condition, number):
                    is_false = text.compare("icmp eq", text.load("i8", home(condition)), 0)
                    text.branch(is_false, f"step{number}", rest := text.fresh("go"))
                    text.start(rest)
        for result, output in zip(plan.results, self._outputs, strict=False):
            if homes[result] != output:
                text.copy(output, homes[result], integer(bytes_of(result)))
        text.ret(integer(Status.OK, "i32"))
        parameters = listed([*self._inputs, *self._outputs, _WORKSPACE, CONTEXT])
        return text.definition(f"internal i32 @steps({parameters}) noinline")

    def _homes(self, text: FunctionText) -> dict[Register, Reg]:
        """Every buffer's address. A kernel writes a result to the first output that has it."""
        plan, offsets = self.plan, self.plan.workspace.offsets
        places = {offset: text.at(_WORKSPACE, offset) for offset in sorted(set(offsets.values()))}
        homes = {buffer: places[offset] for buffer, offset in offsets.items()}
        homes.update(zip(plan.params, self._inputs, strict=True))
        for each in plan.steps:
            if isinstance(each, op.LoadConstant):
                homes[each.dst] = pointer(constant_symbol(each.constant))
        # A function that always fails has no results.
        for result, output in zip(plan.results, self._outputs, strict=False):
            homes.setdefault(result, output)
        return homes
