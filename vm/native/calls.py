"""The calling convention of a program's functions.

A function takes the context, the frames that the depth limit still allows, its parameters and its
symbols, and gives an `OUTCOME`. Operands that do not fit in machine registers travel among the
run's arguments, never on the stack: LLVM 22 drops stack operands from some tail calls.
"""

from collections.abc import Sequence

import attrs

from twinvm.vm.llvm.machine import Machine
from twinvm.vm.llvm.text import CONTEXT, Reg, listed
from twinvm.vm.native.writer import DEPTH, OUTCOME, Writer
from twinvm.vm.runtime.layout import WORD

_SPARE_REGISTERS = {"x86_64": (4, 8), "aarch64": (6, 8)}
"""For integers and for floats, after the context and the depth. A closure always takes one."""


@attrs.frozen
class Calls:
    writer: Writer
    machine: Machine

    def receive(self, types: Sequence[str]) -> tuple[list[Reg], list[Reg]]:
        """The function's LLVM parameters, and the value of each operand."""
        operands = [Reg(f"%operand{index}", type_) for index, type_ in enumerate(types)]
        in_registers, in_memory = self._split(operands)
        loaded = dict(zip(in_memory, self.get_arguments([o.type for o in in_memory]), strict=True))
        return in_registers, [loaded.get(each, each) for each in operands]

    def call(self, callee: Reg, operands: Sequence[Reg]) -> Reg:
        """The result's word."""
        writer = self.writer
        outcome = self._invoke("call", callee, writer.binary("sub", DEPTH, 1), operands)
        writer.unwind_if(writer.extract(outcome, 1, "i1"))
        return writer.extract(outcome, 0, "i64")

    def tail_call(self, callee: Reg, operands: Sequence[Reg]) -> None:
        self.writer.ret(self._invoke("musttail call", callee, DEPTH, operands))

    def give(self, word: Reg) -> None:
        outcome = self.writer.define(f"insertvalue {OUTCOME} zeroinitializer, {word}, 0", OUTCOME)
        self.writer.ret(outcome)

    def set_arguments(self, operands: Sequence[Reg]) -> None:
        for operand, place in zip(operands, self._argument_places(len(operands)), strict=True):
            self.writer.store(operand, place)

    def get_arguments(self, types: Sequence[str]) -> list[Reg]:
        return list(map(self.writer.load, types, self._argument_places(len(types))))

    def _argument_places(self, count: int) -> list[Reg]:
        if not count:
            return []
        self.writer.shared.need_arguments(count)
        arguments = self.writer.table("arguments")
        return [self.writer.at(arguments, WORD * index) for index in range(count)]

    def _invoke(self, opcode: str, callee: Reg, depth: Reg, operands: Sequence[Reg]) -> Reg:
        in_registers, in_memory = self._split(operands)
        self.set_arguments(in_memory)
        passed = listed([CONTEXT, depth, *in_registers])
        return self.writer.define(f"{opcode} tailcc {OUTCOME} {callee.name}({passed})", OUTCOME)

    def _split(self, operands: Sequence[Reg]) -> tuple[list[Reg], list[Reg]]:
        spare = list(_SPARE_REGISTERS.get(self.machine.architecture, (1, 0)))
        in_registers: list[Reg] = []
        in_memory: list[Reg] = []
        for operand in operands:
            bank = int(operand.type in ("float", "double"))
            spare[bank] -= 1
            (in_registers if spare[bank] >= 0 else in_memory).append(operand)
        return in_registers, in_memory
