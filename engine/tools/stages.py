"""A program at each stage of compiling it. The compiler loads only for the stages that need it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from twinvm.base.diagnostics import printable, printable_lines
from twinvm.base.nesting import room_to_nest
from twinvm.ir.module import Module
from twinvm.ir.text.printer import print_module
from twinvm.vm.options import VmOptions

if TYPE_CHECKING:
    from twinvm.vm.bytecode.program import Bytecode
    from twinvm.vm.compiler import Compilation

STAGES = {
    "typed": "relay",
    "optimized": "relay",
    "bytecode": "relay",
    "kernels": "relay",
    "llvm": "llvm",
    "asm": "gas",
}
"""Each stage, with the language to highlight it as."""


def compilation_of(module: Module, options: VmOptions | None = None) -> Compilation:
    from twinvm.vm.compiler import Compilation

    options = options or VmOptions()
    return Compilation(module, options.opt_level, options.target)


@room_to_nest()
def stage_text(module: Module, stage: str, options: VmOptions | None = None) -> str:
    if stage == "typed":
        return print_module(module)
    from twinvm.vm.bytecode.disassembler import disassemble
    from twinvm.vm.llvm.objects import assembly_text, optimized_text
    from twinvm.vm.native.translation import translate

    compilation = compilation_of(module, options)
    if stage == "optimized":
        return print_module(compilation.optimized, metadata=False, prelude=True)
    if stage == "bytecode":
        return printable_lines(disassemble(compilation.bytecode))
    if stage == "kernels":
        selections = (f"// {printable(str(each))}" for each in compilation.selections)
        return "\n".join([*selections, *_kernel_lines(compilation.bytecode)]) or "// no kernels"
    text_of = optimized_text if stage == "llvm" else assembly_text
    units = translate(compilation.bytecode, compilation.machine).units()
    return "\n".join(text_of(unit, compilation.machine) for unit in units)


def _kernel_lines(program: Bytecode) -> Iterator[str]:
    """Each kernel and external function: its type, why it was chosen, and what it stands for."""
    from twinvm.vm.bytecode.instructions import CallExternal, CallKernel

    uses: dict[object, dict[str, None]] = {}
    for function in program.functions.values():
        for call in function.code:
            if isinstance(call, CallKernel):
                use = f"{', '.join(call.origins)} at {call.span}"
                uses.setdefault(program.kernels[call.kernel], {})[use] = None
            elif isinstance(call, CallExternal):
                uses.setdefault(program.externals[call.external], {})[f"at {call.span}"] = None
    for kernel in program.kernels:
        inputs, outputs = (", ".join(map(str, each)) for each in (kernel.inputs, kernel.outputs))
        yield printable(f"{kernel.name}({inputs}) -> {outputs}")
        notes = [kernel.schedule, *uses.get(kernel, ())]
        yield from (f"  // {printable(note)}" for note in notes if note)
    for external in program.externals:
        yield printable(f"external {external.name}")
        yield from (f"  // {printable(use)}" for use in uses.get(external, ()))
