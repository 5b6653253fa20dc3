"""Writes out a function of static shapes, and those that it calls, as one run of steps on buffers.

Tuples and reshapes then cost nothing. Where paths meet, after a branch or at the head of a loop,
each path copies its value into the same buffers.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import attrs

from twinvm.base.nesting import MAX_NESTING
from twinvm.ir.types import TupleType, Type
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Register, Role
from twinvm.vm.bytecode.program import Function
from twinvm.vm.codegen.selection import Tables, select_instructions
from twinvm.vm.passes.shapes import static_size

_MOST_REPEATED = 100_000
"""Instructions in the copies of functions that are called from several places."""
_FLOW = (op.Call, op.TailCall, op.Label, op.Jump, op.JumpUnless)

Buffers: TypeAlias = "Register | tuple[Buffers, ...]"
"""Where a tensor is, or the fields of a tuple."""


class ObstacleError(Exception):
    """The function needs the runtime."""

    def __init__(self, instruction: op.Instruction) -> None:
        self.span = instruction.span


@attrs.frozen(eq=False)
class Copy:
    target: Register
    source: Register

    def operands(self, role: Role) -> tuple[Register, ...]:
        return {Role.READ_BUFFER: (self.source,), Role.WRITE_BUFFER: (self.target,)}.get(role, ())


@attrs.frozen(eq=False)
class Hold:
    """Ends a loop, and keeps the places of its parameters for the next turn."""

    buffers: tuple[Register, ...]

    def operands(self, role: Role) -> tuple[Register, ...]:
        return self.buffers if role is Role.BORROW else ()


Step: TypeAlias = op.Instruction | Copy | Hold


@attrs.define
class StepWriter:
    tables: Tables
    allows_flow: bool
    """Whether branches, loops and calls may be written out, or are obstacles."""
    steps: list[Step] = attrs.field(init=False, factory=list)
    buffers: list[Register] = attrs.field(init=False, factory=list)
    """Those that need memory: all but the arguments and the constants."""
    roots: dict[Register, Register] = attrs.field(init=False, factory=dict)
    """For a kernel's output that a loop's next turn takes, the buffer that it is written to."""
    numbers: Iterator[int] = attrs.field(init=False, factory=itertools.count)
    _functions: dict[str, Function] = attrs.field(init=False, factory=dict)
    _open: list[str] = attrs.field(init=False, factory=list)
    _repeated: int = attrs.field(init=False, default=0)

    def write(self, entry: Function) -> list[Register]:
        """The buffers of its results. There are none if it never returns."""
        return list(_leaves(_Body(self, entry, entry.params).write() or ()))

    def call(self, call: op.Call | op.TailCall, args: Sequence[Buffers]) -> Buffers:
        name = call.function
        if name in self._functions:
            self._repeated += len(self._functions[name].code)
        else:
            self._functions[name] = select_instructions(name, self.tables)
        is_too_much = len(self._open) > MAX_NESTING or self._repeated > _MOST_REPEATED
        if name in self._open or call.dims or is_too_much:
            raise ObstacleError(call)
        self._open.append(name)
        result = _Body(self, self._functions[name], args).write()
        self._open.pop()
        return self.new(self._functions[name].result_type, call) if result is None else result

    def new(self, type_: Type, needed_by: op.Instruction) -> Buffers:
        if isinstance(type_, TupleType):
            return tuple(self.new(field, needed_by) for field in type_.fields)
        if static_size(type_) is None:
            raise ObstacleError(needed_by)
        self.buffers.append(Register(next(self.numbers), type_))
        return self.buffers[-1]

    def assign(self, target: Buffers, source: Buffers) -> None:
        self.steps += itertools.starmap(Copy, zip(_leaves(target), _leaves(source), strict=True))

    def go_round(self, params: Buffers, following: Buffers, turn: op.TailCall) -> None:
        """Give a loop's parameters their next values, which may be each other's."""
        pairs = dict(zip(_leaves(params), _leaves(following), strict=True))
        uses = Counter(pairs.values())
        for param, source in list(pairs.items()):
            if param is source:
                del pairs[param]
            elif not uses[param] and uses[source] == 1 and self._can_write(source, param):
                self.roots[source] = param
                del pairs[param]
        for param, source in pairs.items():
            if source in pairs:
                pairs[param] = _only(self.new(source.type, turn))
                self.assign(pairs[param], source)
        self.assign((*pairs,), (*pairs.values(),))

    def _can_write(self, output: Register, param: Register) -> bool:
        """Whether a kernel since the last branch makes `output`, and may do so over `param`."""
        for step in reversed(self.steps):
            if isinstance(step, op.CallKernel) and output in step.outputs:
                made = step.outputs.index(output)
                pairs = [(made, index) for index, each in enumerate(step.inputs) if each is param]
                in_place = self.tables.kernels.items[step.kernel].in_place
                return not pairs or (len(pairs) == 1 and pairs[0] in in_place)
            if isinstance(step, _FLOW) or param in _read_by(step):
                return False
        return False


class _Body:
    """One call of a function. It is a loop if it calls itself in tail position."""

    def __init__(self, writer: StepWriter, function: Function, args: Sequence[Buffers]) -> None:
        code = function.code
        self.writer, self.function = writer, function
        self.values = dict(zip(function.params, args, strict=True))
        self.turns = [
            it for it in code if isinstance(it, op.TailCall) and it.function == function.name
        ]
        self.varying = [
            index
            for index, param in enumerate(function.params)
            if any(turn.args[index] is not param for turn in self.turns)
        ]
        self.exits = sum(isinstance(it, op.Return | op.TailCall) for it in code) - len(self.turns)
        self.definitions = Counter(each for it in code for each in it.operands(Role.DEFINE))
        self.labels: dict[int, int] = defaultdict(writer.numbers.__next__)
        self.head, self.end = next(writer.numbers), next(writer.numbers)
        self.result: Buffers | None = None

    def write(self) -> Buffers | None:
        writer, steps = self.writer, self.writer.steps
        for index in self.varying:
            param = self.function.params[index]
            first, self.values[param] = self.values[param], writer.new(param.type, self.turns[0])
            writer.assign(self.values[param], first)
        steps.append(op.Label(self.head))
        for instruction in self.function.code:
            if isinstance(instruction, _FLOW) and not writer.allows_flow:
                raise ObstacleError(instruction)
            if step := self._instruction(instruction):
                steps.append(step)
        if self.turns:
            steps.append(Hold((*_leaves(self._read(self.function.params)),)))
        steps.append(op.Label(self.end))
        return self.result

    def _instruction(self, it: op.Instruction) -> Step | None:
        writer, values = self.writer, self.values
        match it:
            case op.LoadConstant(dst):
                constant = Register(next(writer.numbers), dst.type)
                self._define(dst, constant, it)
                return attrs.evolve(it, dst=constant)
            case op.Move(dst, src) | op.Reshape(dst, src):
                self._define(dst, values[src], it)
            case op.Pack(dst, fields):
                self._define(dst, self._read(fields), it)
            case op.GetField(dst, src, index) if isinstance(record := values[src], tuple):
                self._define(dst, record[index], it)
            case op.Allocate():
                pass
            case op.CallKernel(_, inputs, outputs, scratch):
                values |= {each: writer.new(each.type, it) for each in outputs + scratch}
                read, written, own = (self._tensors(each) for each in (inputs, outputs, scratch))
                return attrs.evolve(it, inputs=read, outputs=written, scratch=own)
            case op.Check(condition):
                return attrs.evolve(it, condition=_only(values[condition]))
            case op.Fail():
                return it
            case op.Label(number):
                return op.Label(self.labels[number])
            case op.Jump(target):
                return op.Jump(self.labels[target])
            case op.JumpUnless(condition, target):
                return op.JumpUnless(_only(values[condition]), self.labels[target])
            case op.Call(dst, _, args):
                self._define(dst, writer.call(it, self._read(args)), it)
            case op.TailCall(_, args) if it in self.turns:
                now = self._read([self.function.params[index] for index in self.varying])
                writer.go_round(now, self._read([args[index] for index in self.varying]), it)
                return op.Jump(self.head)
            case op.TailCall(_, args):
                return self._leave(writer.call(it, self._read(args)), it)
            case op.Return(src):
                return self._leave(values[src], it)
            case _:
                raise ObstacleError(it)
        return None

    def _define(self, register: Register, value: Buffers, by: op.Instruction) -> None:
        if self.definitions[register] == 1:
            self.values[register] = value
            return
        if register not in self.values:
            self.values[register] = self.writer.new(register.type, by)
        self.writer.assign(self.values[register], value)

    def _leave(self, value: Buffers, by: op.Instruction) -> op.Jump:
        if self.exits == 1:
            self.result = value
        else:
            self.result = self.result or self.writer.new(self.function.result_type, by)
            self.writer.assign(self.result, value)
        return op.Jump(self.end)

    def _read(self, registers: Sequence[Register]) -> tuple[Buffers, ...]:
        return tuple(self.values[each] for each in registers)

    def _tensors(self, registers: Sequence[Register]) -> tuple[Register, ...]:
        return tuple(map(_only, self._read(registers)))


def _read_by(step: Step) -> tuple[Register, ...]:
    return step.operands(Role.READ_BUFFER) + step.operands(Role.BORROW)


def _leaves(value: Buffers) -> Iterator[Register]:
    if isinstance(value, Register):
        yield value
    else:
        for field in value:
            yield from _leaves(field)


def _only(tensor: Buffers) -> Register:
    assert isinstance(tensor, Register)
    return tensor
