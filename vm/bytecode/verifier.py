"""Checks a program before it runs, since machine code trusts it.

All jumps go forwards, so one pass in order sees every path. It checks that whatever is read has a
value, that references are neither used after they are given away nor left over, and, through
`type_rules`, that types fit. All but the last follow from the instructions' declarations.
"""

from __future__ import annotations

import attrs

from twinvm.base.errors import InternalError
from twinvm.ir import dims
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.disassembler import instruction_text
from twinvm.vm.bytecode.operands import Register, Role, is_counted
from twinvm.vm.bytecode.program import Bytecode, Function
from twinvm.vm.bytecode.records import Records
from twinvm.vm.bytecode.type_rules import FaultError, TypeRules, expect

_LINES_BEFORE_FAULT = 6


def verify(program: Bytecode) -> None:
    """Raise `InternalError`, showing the code that leads up to the first fault."""
    for name in program.entries:
        if name not in program.functions:
            raise InternalError(f"invalid bytecode: the entry @{name} does not exist")
    rules = TypeRules(program, Records(program.types))
    for function in program.functions.values():
        verifier = _Verifier(function, rules)
        try:
            verifier.run()
        except FaultError as fault:
            raise _report(str(fault), program, function, verifier.pc) from None


def _report(fault: str, program: Bytecode, function: Function, pc: int) -> InternalError:
    shown = range(max(pc - _LINES_BEFORE_FAULT, 0), min(pc + 1, len(function.code)))
    lines = [f"{i:4}  {instruction_text(function.code[i], program)}" for i in shown]
    heading = f"invalid bytecode in @{function.name}, at the last of these: {fault}"
    return InternalError("\n".join([heading, *lines]))


@attrs.define
class _State:
    """What is so on every path to an instruction."""

    references: dict[Register, int] = attrs.field(factory=dict)
    known: int = 0
    """A bit for each scalar and view that has a value, and for each symbol that is bound."""

    def copy(self) -> _State:
        return _State(dict(self.references), self.known)


class _Verifier:
    def __init__(self, function: Function, rules: TypeRules) -> None:
        self.function = function
        self.rules = rules
        self.pc = 0
        self.state = _State()
        self.registers: dict[int, Register] = {}
        self.bits: dict[Register | str, int] = {}
        self.roots: dict[Register, Register] = {}
        """The tensor that each view lies in."""
        self.read_only: set[Register] = set()
        self.waiting: dict[int, _State] = {}
        self.passed: set[int] = set()

    def run(self) -> None:
        for symbol in self.function.dim_params:
            self._learn(symbol)
        for param in self.function.params:
            self._define(param, writable=False)
        is_reachable = True
        for pc, instruction in enumerate(self.function.code):
            self.pc = pc
            if isinstance(instruction, op.Label):
                self._arrive(instruction.number, is_reachable)
            else:
                expect(is_reachable, "nothing leads here")
                self.rules.check(instruction, self.function)
                self._step(instruction)
            is_reachable = instruction.falls_through
        expect(not is_reachable, "the code runs off its end")
        expect(not self.waiting, f"there is no label {next(iter(self.waiting), '')}")

    def _step(self, instruction: op.Instruction) -> None:
        for register in instruction.operands(Role.BORROW):
            self._borrow(register)
        for register in instruction.operands(Role.READ_BUFFER):
            self._read_buffer(register)
        for piece in (*instruction.operands(Role.EVALUATE), *instruction.operands(Role.QUOTE)):
            self._evaluate(piece)
        for register in instruction.operands(Role.CONSUME):
            self._consume(register)
        for register in instruction.operands(Role.WRITE_BUFFER):
            self._write_buffer(register)
        self._give_results(instruction)
        for label in instruction.operands(Role.TARGET):
            self._depart(label)
        if isinstance(instruction, op.Return | op.TailCall | op.TailCallClosure):
            held = ", ".join(map(str, self.state.references))
            expect(not held, f"a reference is left in {held}")

    def _give_results(self, instruction: op.Instruction) -> None:
        if isinstance(instruction, op.Allocate | op.View | op.Reshape | op.Append):
            for dim in instruction.dst.tensor.shape:
                self._evaluate(dim)
        if isinstance(instruction, op.Retain):
            self.state.references[instruction.src] += 1
        elif isinstance(instruction, op.View):
            self._define_view(instruction.dst, self.roots.get(instruction.src, instruction.src))
        else:
            for register in instruction.operands(Role.DEFINE):
                self._define(register, isinstance(instruction, op.Allocate | op.Recycle))
        for symbol in instruction.operands(Role.BIND):
            self._learn(symbol)

    # Reading

    def _borrow(self, register: Register) -> None:
        if register in self.roots:
            raise FaultError(f"{register} is a view, so it can only be a buffer")
        if not is_counted(register.type):
            self._recall(register)
        elif register not in self.state.references:
            raise FaultError(f"{register} holds no reference")

    def _read_buffer(self, register: Register) -> None:
        if register in self.roots:
            self._recall(register)
        self._borrow(self.roots.get(register, register))

    def _evaluate(self, piece: str | dims.Dim | Register) -> None:
        if isinstance(piece, Register):
            self._borrow(piece)
        elif isinstance(piece, dims.DimExpr):
            for symbol in piece.symbols:
                self._recall(symbol)

    def _recall(self, name: Register | str) -> None:
        if name not in self.bits or not self.state.known & 1 << self.bits[name]:
            raise FaultError(f"{name} may have no value")

    # Changing

    def _consume(self, register: Register) -> None:
        self._borrow(register)
        if is_counted(register.type) and (rest := self.state.references.pop(register) - 1):
            self.state.references[register] = rest

    def _write_buffer(self, register: Register) -> None:
        if not is_counted(register.type) and register not in self.roots:
            self._define(register, writable=True)
            return
        self._read_buffer(register)
        root = self.roots.get(register, register)
        expect(root not in self.read_only, "it writes to a tensor that it did not allocate")

    def _define(self, register: Register, writable: bool) -> None:
        expect(register not in self.roots, "the register is a view elsewhere")
        self._declare(register)
        if not is_counted(register.type):
            self._learn(register)
            return
        expect(register not in self.state.references, "the register's reference would be lost")
        self.state.references[register] = 1
        if not writable:
            self.read_only.add(register)

    def _define_view(self, view: Register, root: Register) -> None:
        expect(view.index not in self.registers, "a view needs a register of its own")
        self._declare(view)
        self.roots[view] = root
        self._learn(view)

    def _declare(self, register: Register) -> None:
        expect(0 <= register.index < self.function.register_count, "there is no such register")
        is_the_same = self.registers.setdefault(register.index, register) is register
        expect(is_the_same, "two registers have one number")

    def _learn(self, name: Register | str) -> None:
        self.state.known |= 1 << self.bits.setdefault(name, len(self.bits))

    # Paths

    def _depart(self, label: int) -> None:
        expect(label not in self.passed, "it jumps backwards")
        if (other := self.waiting.get(label)) is None:
            self.waiting[label] = self.state.copy()
            return
        if other.references != self.state.references:
            uneven = {key for key, _ in other.references.items() ^ self.state.references.items()}
            names = ", ".join(sorted(map(str, uneven)))
            raise FaultError(f"the paths to L{label} disagree on the references in {names}")
        other.known &= self.state.known

    def _arrive(self, label: int, from_above: bool) -> None:
        expect(label not in self.passed, "the label is used twice")
        if from_above:
            self._depart(label)
        expect(label in self.waiting, "nothing leads here")
        self.state = self.waiting.pop(label)
        self.passed.add(label)
