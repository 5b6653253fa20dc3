"""Loads kernels, and calls one on a list of words."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

from twinvm.vm.kernels.emit.code import kernel_code, kernel_units
from twinvm.vm.kernels.kernel import Kernel
from twinvm.vm.llvm.batch import compile_units
from twinvm.vm.llvm.library import Library
from twinvm.vm.llvm.machine import Machine, host_machine
from twinvm.vm.llvm.objects import Effort, Unit
from twinvm.vm.llvm.text import CONTEXT, FunctionText, pointer
from twinvm.vm.runtime.loaded import runtime
from twinvm.vm.runtime.run import Run
from twinvm.vm.runtime.source import expand, field

Adapter: TypeAlias = Callable[[Unit], Unit]
"""Changes a kernel's module before LLVM compiles it."""


class LoadedKernels:
    def __init__(
        self, kernels: Sequence[Kernel], machine: Machine, adapt: Adapter = lambda unit: unit
    ) -> None:
        codes = list(map(kernel_code, kernels))
        objects = compile_units(list(map(adapt, kernel_units(codes))), machine)
        self._library = Library(objects, runtime().addresses, {code.symbol for code in codes})
        self._addresses = [self._library.addresses[code.symbol] for code in codes]

    def call(self, run: Run, number: int, words: Sequence[int]) -> int:
        """The kernel's status. `words` are its buffers' addresses, then its dimensions."""
        spreader = _spreader(len(words))  # Held: in a race, the cache keeps another thread's.
        return run.enter(spreader.addresses["spread"], self._addresses[number], words)


@cache
def _spreader(count: int) -> Library:
    """An entry that calls its "closure" as a kernel. Addresses and sizes are passed alike."""
    text, kernel = FunctionText(), pointer("%kernel")
    arguments = text.load("ptr", field(CONTEXT, "arguments"))
    words = [text.load("i64", text.at(arguments, index, "i64")) for index in range(count)]
    status = text.convert("zext", text.call(kernel, [CONTEXT, *words], "i32"), "i64")
    outcome = "{ i64, i1 }"
    text.ret(text.define(f"insertvalue {outcome} zeroinitializer, {status}, 0", outcome))
    heading = f"tailcc {outcome} @spread({CONTEXT}, i64 %depth, {kernel}) nounwind"
    unit = Unit(expand(text.definition(heading), host_machine()), Effort.LEAST)
    return Library(compile_units([unit], host_machine()), {}, ["spread"])
