"""Loads kernels, and calls one on a list of words."""

from collections.abc import Sequence
from functools import cache

from twinvm.vm.kernels.emit.code import kernel_code, kernel_units
from twinvm.vm.kernels.kernel import Kernel
from twinvm.vm.llvm.batch import compile_units
from twinvm.vm.llvm.library import Library
from twinvm.vm.llvm.machine import Machine, host_machine
from twinvm.vm.llvm.objects import Effort, Unit
from twinvm.vm.runtime.loaded import runtime
from twinvm.vm.runtime.run import Run
from twinvm.vm.runtime.source import expand


class LoadedKernels:
    def __init__(self, kernels: Sequence[Kernel], machine: Machine) -> None:
        codes = list(map(kernel_code, kernels))
        objects = compile_units(kernel_units(codes), machine)
        self._library = Library(objects, runtime().addresses, {code.symbol for code in codes})
        self._addresses = [self._library.addresses[code.symbol] for code in codes]

    def call(self, run: Run, number: int, words: Sequence[int]) -> int:
        """The kernel's status. `words` are its buffers' addresses, then its dimensions."""
        spreader = _spreader(len(words))  # Held: in a race, the cache keeps another thread's.
        return run.enter(spreader.addresses["spread"], self._addresses[number], words)


@cache
def _spreader(count: int) -> Library:
    """An entry that calls its "closure" as a kernel. Addresses and sizes are passed alike."""
    lines = [
        "define tailcc { i64, i1 } @spread(ptr %context, i64 %depth, ptr %kernel) nounwind {",
        "  %arguments = load ptr, ptr %context->arguments",
    ]
    for i in range(count):
        lines.append(f"  %place{i} = getelementptr i64, ptr %arguments, i64 {i}")
        lines.append(f"  %word{i} = load i64, ptr %place{i}")
    operands = "".join(f", i64 %word{i}" for i in range(count))
    lines += [
        f"  %status = call i32 %kernel(ptr %context{operands})",
        "  %result = zext i32 %status to i64",
        "  %outcome = insertvalue { i64, i1 } zeroinitializer, i64 %result, 0",
        "  ret { i64, i1 } %outcome",
        "}",
    ]
    unit = Unit(expand("\n".join(lines), host_machine()), Effort.LEAST)
    return Library(compile_units([unit], host_machine()), {}, ["spread"])
