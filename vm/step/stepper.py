"""The dispatch loop. Each instruction is run by the method that has its mnemonic for a name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from ctypes import memmove, string_at
from typing import Any, NoReturn, TypeAlias

import attrs

from twinvm.base.errors import RunError, ShapeError
from twinvm.ir import dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.values.data import Value
from twinvm.vm.boundary.externals import Operand, call_external, peek
from twinvm.vm.boundary.failures import Site
from twinvm.vm.boundary.values import Crossing
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Register, is_counted
from twinvm.vm.bytecode.program import Bytecode, Function
from twinvm.vm.bytecode.records import Record
from twinvm.vm.kernels.kernel import FINISHED, FIRST_FAILURE
from twinvm.vm.runtime.layout import HOST_CLOSURE, WORD, Status
from twinvm.vm.runtime.loaded import WORDS
from twinvm.vm.runtime.run import EndedError, data_of, integer_in, tag_of, word_of, words_of
from twinvm.vm.step.frame import Frame, Routine, SizeOverflowError
from twinvm.vm.step.kernels import LoadedKernels


@attrs.frozen
class Step:
    """An instruction that has just run. It can be asked about only while it is being observed."""

    function: Function
    pc: int
    depth: int
    _frame: Frame
    _crossing: Crossing

    @property
    def instruction(self) -> op.Instruction:
        return self.function.code[self.pc]

    @property
    def bytes_in_use(self) -> int:
        used: int = self._crossing.run.context.used
        return used

    def evaluate(self, dim: Dim) -> int:
        return self._frame.evaluate(dim)

    def word(self, register: Register) -> int:
        return self._frame.words[register.index]

    def address(self, buffer: Register) -> int:
        return self._frame.data(buffer)

    def shape(self, buffer: Register) -> list[int]:
        return self._frame.shape(buffer)

    def read(self, register: Register) -> Value:
        """A copy of what a live register holds. A call's result is not there yet."""
        frame = self._frame
        if register.index in frame.routine.views:
            shape = tuple(frame.shape(register))
            return peek(Operand(frame.data(register), shape, register.tensor.dtype))
        return self._crossing.outward(frame.read([register]), [register.type], last=False)[0]


Observer: TypeAlias = Callable[[Step], None]


class Stepper:
    """One run. Its frames are a list, so Python's stack puts no limit on their depth."""

    def __init__(
        self,
        program: Bytecode,
        routines: Mapping[str, Routine],
        kernels: LoadedKernels,
        crossing: Crossing,
        observer: Observer | None,
    ) -> None:
        self.program = program
        self.routines = routines
        self.kernels = kernels
        self.crossing = crossing
        self.observer = observer
        self.run = crossing.run
        self.interface = crossing.interface
        self.frames: list[Frame] = []
        self.held: list[int] = []
        """What `begin_once` gave, for each `call_once` in progress."""
        self.result = 0

    def run_closure(self, closure: int, args: Sequence[int]) -> int:
        self._enter_closure(closure, args)
        frames, context = self.frames, self.run.context
        while frames:
            frame, depth = frames[-1], len(frames)
            function, pc = frame.routine.function, frame.pc
            instruction = function.code[pc]
            frame.pc = pc + 1
            try:
                if context.attention:
                    self.run.enter(self.run.runtime.addresses["tw_only_poll"], 0, ())
                _HANDLERS[type(instruction)](self, frame, instruction)
            except (EndedError, SizeOverflowError):
                context.status = context.status or Status.SIZE_OVERFLOW
                context.site = self._site_number(function, pc)
                raise EndedError from None
            if self.observer:
                self.observer(Step(function, pc, depth, frame, self.crossing))
        return self.result

    # Registers

    def _load_constant(self, frame: Frame, it: op.LoadConstant) -> None:
        frame.words[it.dst.index] = WORDS[(self.run.context.settings.constants >> 3) + it.constant]

    def _move(self, frame: Frame, it: op.Move) -> None:
        frame.words[it.dst.index] = frame.words[it.src.index]

    def _retain(self, frame: Frame, it: op.Retain) -> None:
        self.run.retain(frame.words[it.src.index])

    def _release(self, frame: Frame, it: op.Release) -> None:
        self.run.release(frame.words[it.src.index])

    # Tensors

    def _allocate(self, frame: Frame, it: op.Allocate) -> None:
        type_ = it.dst.tensor
        frame.words[it.dst.index] = self.run.allocate(frame.sizes(type_.shape), type_.dtype)

    def _recycle(self, frame: Frame, it: op.Recycle) -> None:
        frame.words[it.dst.index] = self.run.recycle(frame.words[it.donor.index], it.dst.tensor)

    def _view(self, frame: Frame, it: op.View) -> None:
        frame.words[it.dst.index] = frame.data(it.src) + frame.evaluate(it.offset)

    def _reshape(self, frame: Frame, it: op.Reshape) -> None:
        word, type_ = frame.words[it.src.index], it.dst.tensor
        shape, size = frame.sizes(type_.shape), dtypes.itemsize(type_.dtype)
        if it.src.tensor.shape and shape:
            word = self.run.alias(word, shape, type_.dtype)
        elif shape:
            bits, word = word.to_bytes(WORD, "little"), self.run.allocate(shape, type_.dtype)
            memmove(data_of(word), bits, size)
        elif it.src.tensor.shape:
            tensor, word = word, int.from_bytes(string_at(data_of(word), size), "little")
            self.run.release(tensor)
        frame.words[it.dst.index] = word

    def _append(self, frame: Frame, it: op.Append) -> None:
        type_, (front, back) = it.dst.tensor, frame.read([it.front, it.back])
        shape = frame.sizes(type_.shape)
        frame.words[it.dst.index] = self.run.append(front, back, it.axis, shape, type_.dtype)

    def _compact(self, frame: Frame, it: op.Compact) -> None:
        frame.words[it.dst.index] = self.run.compact(frame.words[it.src.index], it.dst.tensor)

    def _get_extent(self, frame: Frame, it: op.GetExtent) -> None:
        frame.words[it.dst.index] = self.run.runtime.extent(frame.words[it.src.index], it.axis)

    def _call_kernel(self, frame: Frame, it: op.CallKernel) -> None:
        buffers = it.inputs + it.outputs + it.scratch
        addresses = self._addresses(frame, buffers, len(buffers) + len(it.dims))
        status = self.kernels.call(self.run, it.kernel, addresses + frame.sizes(it.dims))
        if status != FINISHED:
            failure = self.program.kernels[it.kernel].failures[status - FIRST_FAILURE]
            raise Site.of_error(failure, it.span).filled_in(())
        _collect_scalars(frame, it.outputs, addresses[len(it.inputs) :])

    def _call_external(self, frame: Frame, it: op.CallExternal) -> None:
        buffers, split = it.inputs + it.outputs, len(it.inputs)
        addresses = self._addresses(frame, buffers, 0)
        operands = [
            Operand(address, tuple(frame.shape(buffer)), buffer.tensor.dtype)
            for buffer, address in zip(buffers, addresses, strict=True)
        ]
        external = self.program.externals[it.external]
        call_external(self.run, external, operands[:split], operands[split:], it.span)
        _collect_scalars(frame, it.outputs, addresses[split:])

    def _addresses(self, frame: Frame, buffers: Sequence[Register], first_cell: int) -> list[int]:
        """Where each buffer's elements are. Scalars are put in cells among the run's arguments."""
        addresses = []
        for cell, buffer in enumerate(buffers, (self.run.context.arguments >> 3) + first_cell):
            if frame.is_unboxed(buffer):
                WORDS[cell] = frame.words[buffer.index]
                addresses.append(cell << 3)
            else:
                addresses.append(frame.data(buffer))
        return addresses

    # Symbols

    def _bind_axis(self, frame: Frame, it: op.BindAxis) -> None:
        frame.symbols[it.symbol] = frame.shape(it.src)[it.axis]

    def _bind_scalar(self, frame: Frame, it: op.BindScalar) -> None:
        frame.symbols[it.symbol] = frame.words[it.src.index]

    # Tuples, data types and closures

    def _pack(self, frame: Frame, it: op.Pack) -> None:
        record = self.interface.records.of(it.dst.type, it.tag)
        frame.words[it.dst.index] = self._record(it.tag, record, frame.read(it.fields), [])

    def _get_field(self, frame: Frame, it: op.GetField) -> None:
        position = self.interface.records.of(it.src.type, it.tag).positions[it.index]
        word = frame.words[it.dst.index] = word_of(frame.words[it.src.index], position)
        if is_counted(it.dst.type):
            self.run.retain(word)

    def _make_closure(self, frame: Frame, it: op.MakeClosure) -> None:
        tag = self.interface.tag(it.function, len(it.captures))
        record, sizes = self.interface.entries[tag].record, frame.sizes(it.dims)
        frame.words[it.dst.index] = self._record(tag, record, frame.read(it.captures), sizes)

    def _record(self, tag: int, record: Record, fields: list[int], rest: list[int]) -> int:
        return self.run.pack(tag, [fields[i] for i in record.order] + rest, record.children)

    # Calls

    def _call(self, frame: Frame, it: op.Call) -> None:
        self._enter(it.function, frame.read(it.args), frame.sizes(it.dims))

    def _call_once(self, frame: Frame, it: op.CallOnce) -> None:
        argument = frame.words[it.args[-1].index]
        if known := self.run.recall(id(self.routines[it.function]), argument):
            for word in frame.read([arg for arg in it.args if is_counted(arg.type)]):
                self.run.release(word)
            frame.words[it.dst.index] = known
        else:
            self.held.append(self.run.begin_once(argument))
            self._call(frame, it)

    def _call_closure(self, frame: Frame, it: op.CallClosure) -> None:
        self._enter_closure(frame.words[it.closure.index], frame.read(it.args))

    def _tail_call(self, frame: Frame, it: op.TailCall) -> None:
        self.frames.pop()
        self._enter(it.function, frame.read(it.args), frame.sizes(it.dims))

    def _tail_call_closure(self, frame: Frame, it: op.TailCallClosure) -> None:
        self.frames.pop()
        self._enter_closure(frame.words[it.closure.index], frame.read(it.args))

    def _return(self, frame: Frame, it: op.Return) -> None:
        self.frames.pop()
        self._deliver(frame.words[it.src.index])

    def _enter(self, name: str, args: Sequence[int], sizes: Sequence[int]) -> None:
        if len(self.frames) >= self.run.context.settings.depth_limit:
            self.run.context.status = Status.TOO_DEEP
            raise EndedError
        self.frames.append(Frame(self.routines[name], args, sizes))

    def _enter_closure(self, closure: int, args: Sequence[int]) -> None:
        if (tag := tag_of(closure)) == HOST_CLOSURE:
            self._deliver(self.crossing.call_back(closure, args))
            return
        entry = self.interface.entries[tag]
        words = words_of(closure, len(entry.captures) + len(entry.symbols))
        for child in words[: entry.record.children]:
            self.run.retain(child)
        self.run.release(closure)
        captures = [words[position] for position in entry.record.positions]
        self._enter(entry.function, [*captures, *args], words[len(captures) :])

    def _deliver(self, word: int) -> None:
        if not self.frames:
            self.result = word
            return
        caller = self.frames[-1]
        call = caller.routine.function.code[caller.pc - 1]
        assert isinstance(call, op.Call | op.CallClosure)
        if isinstance(call, op.CallOnce):
            self.run.end_once(id(self.routines[call.function]), self.held.pop(), word)
        caller.words[call.dst.index] = word

    # Branches

    def _label(self, frame: Frame, it: op.Label) -> None:
        pass

    def _jump(self, frame: Frame, it: op.Jump) -> None:
        frame.pc = frame.routine.labels[it.target]

    def _jump_unless(self, frame: Frame, it: op.JumpUnless) -> None:
        if not frame.words[it.condition.index] & 1:
            frame.pc = frame.routine.labels[it.target]

    def _switch(self, frame: Frame, it: op.Switch) -> None:
        frame.pc = frame.routine.labels[it.targets[tag_of(frame.words[it.src.index])]]

    # Failures

    def _require(self, frame: Frame, it: op.Require) -> None:
        if all(frame.sizes(it.any_zero)):
            _raise(frame, ShapeError, it)

    def _check(self, frame: Frame, it: op.Check) -> None:
        if not frame.words[it.condition.index] & 1:
            _raise(frame, it.error, it)

    def _fail(self, frame: Frame, it: op.Fail) -> None:
        _raise(frame, it.error, it)

    def _site_number(self, function: Function, pc: int) -> int:
        functions = list(self.program.functions.values())
        return pc + sum(len(each.code) for each in functions[: functions.index(function)])


_HANDLERS: dict[type[op.Instruction], Callable[[Stepper, Frame, Any], None]] = {
    kind: getattr(Stepper, f"_{op.mnemonic(kind)}") for kind in op.INSTRUCTIONS
}


def _collect_scalars(frame: Frame, outputs: Sequence[Register], addresses: Sequence[int]) -> None:
    for output, address in zip(outputs, addresses, strict=False):
        if frame.is_unboxed(output):
            frame.words[output.index] = WORDS[address >> 3]


def _raise(frame: Frame, error: type[RunError], it: op.Require | op.Check | op.Fail) -> NoReturn:
    def text(piece: str | Dim | Register) -> str:
        if isinstance(piece, Register):
            return str(integer_in(frame.words[piece.index], piece.tensor.dtype))
        return piece if isinstance(piece, str) else str(frame.evaluate(piece))

    raise error("".join(map(text, it.message)), it.span)
