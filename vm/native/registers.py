"""A function's registers, each a slot on the stack that LLVM then keeps in a machine register."""

from collections.abc import Sequence

from twinvm.base.source import Span
from twinvm.vm.bytecode.instructions import LoadConstant, View
from twinvm.vm.bytecode.operands import Register, Role
from twinvm.vm.bytecode.program import Function
from twinvm.vm.llvm.text import Reg
from twinvm.vm.native.sizes import Sizes
from twinvm.vm.native.writer import Writer, value_type


class Registers:
    """A scalar's slot is its buffer. A view's holds the address of its elements."""

    def __init__(self, function: Function, writer: Writer, sizes: Sizes) -> None:
        self._writer = writer
        self._sizes = sizes
        self._views = {each.dst for each in function.code if isinstance(each, View)}
        loads = (each for each in function.code if isinstance(each, LoadConstant))
        others = (each for each in function.code if not isinstance(each, LoadConstant))
        self._constants = {each.dst for each in loads}.difference(
            function.params, *(each.operands(Role.DEFINE) for each in others)
        )
        self._slots: dict[Register, Reg] = {}

    def is_constant(self, register: Register) -> bool:
        """Whether it only ever holds one of the program's constants, which need no counting."""
        return register in self._constants

    def type(self, register: Register) -> str:
        return "ptr" if register in self._views else value_type(register.type)

    def slot(self, register: Register) -> Reg:
        if register not in self._slots:
            self._slots[register] = self._writer.alloca(self.type(register), name=f"%{register}")
        return self._slots[register]

    def read(self, register: Register) -> Reg:
        return self._writer.load(self.type(register), self.slot(register))

    def write(self, register: Register, value: Reg) -> None:
        self._writer.store(value, self.slot(register))

    def read_all(self, registers: Sequence[Register]) -> list[Reg]:
        return list(map(self.read, registers))

    def data(self, buffer: Register) -> Reg:
        if buffer in self._views:
            return self.read(buffer)
        if not buffer.tensor.shape:
            return self.slot(buffer)
        return self._writer.load("ptr", self._writer.field(self.read(buffer), "data"))

    def size(self, tensor: Register, axis: int) -> Reg:
        return self._writer.load("i64", self._writer.field(self.read(tensor), "shape", axis))

    def shape(self, buffer: Register, span: Span) -> list[Reg]:
        if buffer in self._views:
            return self._sizes.evaluate(buffer.tensor.shape, span)
        return [self.size(buffer, axis) for axis in range(buffer.tensor.rank)]
