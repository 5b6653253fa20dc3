"""Translates one function. Each instruction has a method, named by its mnemonic.

On failure a function just returns, whatever it holds: the run's heap is swept afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from ctypes import sizeof
from typing import Any

import attrs

from twinvm.base.errors import RunError, ShapeError
from twinvm.base.source import Span
from twinvm.ir import dtypes
from twinvm.ir.types import TensorType
from twinvm.vm.boundary.failures import Blank, Site
from twinvm.vm.boundary.interface import Interface
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Register, is_counted
from twinvm.vm.bytecode.program import Bytecode, Function
from twinvm.vm.bytecode.records import Record
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.emit.code import KernelCode
from twinvm.vm.kernels.kernel import FINISHED, FIRST_FAILURE, STOPPED
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.llvm.text import CONTEXT, NULL, Reg, integer, listed
from twinvm.vm.native import externals
from twinvm.vm.native.calls import Calls
from twinvm.vm.native.closures import take_apart
from twinvm.vm.native.heat import recurs_as_a_tree
from twinvm.vm.native.registers import Registers
from twinvm.vm.native.sizes import Sizes
from twinvm.vm.native.tuples import dismantling
from twinvm.vm.native.writer import DEPTH, Definition, Shared, Writer, value_type
from twinvm.vm.runtime.layout import IMMORTAL, WORD, Object, Status
from twinvm.vm.runtime.run import bits_of

_KERNELS_BETWEEN_POLLS = 64
_CHAIN = Decision("calls: a chain of closures as a loop")


@attrs.frozen(eq=False, repr=False)
class Surroundings:
    """The program that a function is part of."""

    program: Bytecode
    machine: Machine
    interface: Interface
    kernels: Sequence[KernelCode]
    symbols: Mapping[str, str]
    """By function. Users' names never reach LLVM text."""
    shared: Shared


def translate_function(function: Function, around: Surroundings) -> list[Definition]:
    """The function and, if its recursion is worth unrolling, a copy to inline where it recurs."""
    symbol = around.symbols[function.name]
    plain = _Translator(function, around, recurs_to=symbol).translate()
    if not recurs_as_a_tree(function):
        return [plain]
    copy = attrs.evolve(plain, symbol=f"{symbol}.copy", is_inlined=True)
    return [_Translator(function, around, recurs_to=copy.symbol).translate(), copy]


class _Translator:
    def __init__(self, function: Function, around: Surroundings, recurs_to: str) -> None:
        self.function = function
        self.around = around
        self.recurs_to = recurs_to
        self.writer = Writer(around.shared)
        self.sizes = Sizes(self.writer)
        self.registers = Registers(function, self.writer, self.sizes)
        self.calls = Calls(self.writer, around.machine)
        self.dismantling = dismantling(function.code)
        self.kernel_calls = 0
        self.shape_slots: dict[int, Reg] = {}
        self.is_open = True
        """Whether the block being written has yet to be ended."""

    def translate(self) -> Definition:
        function, writer = self.function, self.writer
        types = [value_type(param.type) for param in function.params]
        parameters, values = self.calls.receive(types + ["i64"] * len(function.dim_params))
        self._bind_parameters(values[: len(types)], values[len(types) :])
        refused = writer.call("must_not_enter", [CONTEXT, DEPTH], "i1")
        writer.stop_if(refused, Status.TOO_DEEP, function.span)
        writer.jump("start")
        writer.start("start")
        for instruction in function.code:
            _HANDLERS[type(instruction)](self, instruction)
            self.is_open = instruction.falls_through
        return writer.finish(self.around.symbols[function.name], parameters)

    def _bind_parameters(self, params: Sequence[Reg], sizes: Sequence[Reg]) -> None:
        for register, value in zip(self.function.params, params, strict=True):
            self.registers.write(register, value)
        for symbol, value in zip(self.function.dim_params, sizes, strict=True):
            self.sizes.bind(symbol, value)

    def _poll(self) -> None:
        self.writer.unwind_if(self.writer.call("must_stop", [CONTEXT], "i1"))

    # Registers

    def _load_constant(self, it: op.LoadConstant) -> None:
        writer = self.writer
        if is_counted(it.dst.type):
            value = writer.load("ptr", writer.at(writer.table("constants"), WORD * it.constant))
        else:
            bits = bits_of(self.around.program.constants[it.constant])
            value = writer.from_word(value_type(it.dst.type), integer(bits))
        self.registers.write(it.dst, value)

    def _move(self, it: op.Move) -> None:
        self.registers.write(it.dst, self.registers.read(it.src))

    def _retain(self, it: op.Retain) -> None:
        if not self.registers.is_constant(it.src):
            self.writer.call("retain", [self.registers.read(it.src)])

    def _release(self, it: op.Release | op.Reshape) -> None:
        if not self.registers.is_constant(it.src):
            usual = "tw_release_tensor" if isinstance(it.src.type, TensorType) else "release"
            function = "tw_take_apart" if it in self.dismantling else usual
            self.writer.call(function, [CONTEXT, self.registers.read(it.src)])

    # Tensors

    def _allocate(self, it: op.Allocate | op.Reshape) -> None:
        tensor = self.writer.allocate("tw_new_tensor", self._layout(it.dst, it.span), it.span)
        self.registers.write(it.dst, tensor)

    def _recycle(self, it: op.Recycle) -> None:
        self._derive("tw_recycle", it.dst, it.donor, it.span)

    def _view(self, it: op.View) -> None:
        (offset,) = self.sizes.evaluate([it.offset], it.span)
        self.registers.write(it.dst, self.writer.at(self.registers.data(it.src), offset))

    def _reshape(self, it: op.Reshape) -> None:
        writer, registers = self.writer, self.registers
        if is_counted(it.src.type) and is_counted(it.dst.type):
            operands = [*self._layout(it.dst, it.span), registers.read(it.src)]
            registers.write(it.dst, writer.allocate("tw_alias", operands, it.span))
        elif is_counted(it.dst.type):
            self._allocate(it)
            writer.store(registers.read(it.src), registers.data(it.dst))
        else:
            registers.write(it.dst, writer.load(registers.type(it.dst), registers.data(it.src)))
            if is_counted(it.src.type):
                self._release(it)

    def _append(self, it: op.Append) -> None:
        parts = self.registers.read_all([it.front, it.back])
        operands = [*self._layout(it.dst, it.span), integer(it.axis), *parts]
        self.registers.write(it.dst, self.writer.allocate("tw_append", operands, it.span))

    def _compact(self, it: op.Compact) -> None:
        self._derive("tw_compact", it.dst, it.src, it.span)

    def _get_extent(self, it: op.GetExtent) -> None:
        operands = [self.registers.read(it.src), integer(it.axis)]
        self.registers.write(it.dst, self.writer.call("tw_extent", operands, "i64"))

    def _derive(self, function: str, dst: Register, src: Register, span: Span) -> None:
        """Ask the runtime for a tensor of the shape that `src` has."""
        type_, source = dst.tensor, self.registers.read(src)
        operands = [integer(type_.rank), integer(dtypes.itemsize(type_.dtype)), source]
        self.registers.write(dst, self.writer.allocate(function, operands, span))

    def _layout(self, tensor: Register, span: Span) -> list[Reg]:
        """The rank, shape and item size, as the runtime takes them."""
        writer, type_ = self.writer, tensor.tensor
        sizes, array = self.sizes.evaluate(type_.shape, span), f"[{type_.rank} x i64]"
        if all(isinstance(dim, int) for dim in type_.shape):
            name = ".".join(["shape", *(size.name for size in sizes)])
            shape = writer.static(name, f"{array} [{listed(sizes)}]")
        else:
            if type_.rank not in self.shape_slots:
                self.shape_slots[type_.rank] = writer.alloca(array)
            shape = self.shape_slots[type_.rank]
            for axis, size in enumerate(sizes):
                writer.store(size, writer.at(shape, WORD * axis))
        return [integer(type_.rank), shape, integer(dtypes.itemsize(type_.dtype))]

    def _call_kernel(self, it: op.CallKernel) -> None:
        writer, kernel = self.writer, self.around.program.kernels[it.kernel]
        buffers = map(self.registers.data, it.inputs + it.outputs + it.scratch)
        operands = [CONTEXT, *buffers, *self.sizes.evaluate(it.dims, it.span)]
        callee = writer.use(self.around.kernels[it.kernel].symbol)
        inlining = "alwaysinline" if kernel.is_small else ""
        status = writer.call(callee, operands, "i32", attribute=inlining)
        if kernel.failures:
            failures = (Site.of_error(failure, it.span) for failure in kernel.failures)
            stopped_here = writer.shared.add_sites(Site(it.span), *failures)
            with writer.failing_if(writer.compare("icmp ne", status, FINISHED)):
                assert FIRST_FAILURE == STOPPED + 1
                site = writer.binary("add", writer.to_word(status), stopped_here - STOPPED)
                writer.fail(Status.FAILED, site)
        elif not kernel.is_small:
            writer.unwind_if(writer.compare("icmp ne", status, FINISHED))
            self.kernel_calls += 1
            if self.kernel_calls % _KERNELS_BETWEEN_POLLS == 0:
                self._poll()

    def _call_external(self, it: op.CallExternal) -> None:
        external = self.around.program.externals[it.external]
        externals.write_call(self.writer, self.registers, it, external)

    # Symbols

    def _bind_axis(self, it: op.BindAxis) -> None:
        self.sizes.bind(it.symbol, self.registers.size(it.src, it.axis))

    def _bind_scalar(self, it: op.BindScalar) -> None:
        self.sizes.bind(it.symbol, self.registers.read(it.src))

    # Tuples, data types and closures

    def _pack(self, it: op.Pack) -> None:
        record = self.around.interface.records.of(it.dst.type, it.tag)
        self._record(it, it.tag, record, it.fields, [])

    def _get_field(self, it: op.GetField) -> None:
        writer, registers = self.writer, self.registers
        position = self.around.interface.records.of(it.src.type, it.tag).positions[it.index]
        place = writer.field(registers.read(it.src), "words", position)
        value = writer.load(registers.type(it.dst), place)
        registers.write(it.dst, value)
        if is_counted(it.dst.type) and it not in self.dismantling:
            writer.call("retain", [value])

    def _make_closure(self, it: op.MakeClosure) -> None:
        interface = self.around.interface
        tag = interface.tag(it.function, len(it.captures))
        sizes = self.sizes.evaluate(it.dims, it.span)
        self._record(it, tag, interface.entries[tag].record, it.captures, sizes)

    def _record(
        self,
        it: op.Pack | op.MakeClosure,
        tag: int,
        record: Record,
        fields: Sequence[Register],
        rest: list[Reg],
    ) -> None:
        writer = self.writer
        if count := len(fields) + len(rest):
            size = sizeof(Object) + WORD * count
            operands = [integer(size), integer(tag, "i32"), integer(record.children, "i32")]
            made = writer.allocate("tw_new", operands, it.span)
            words = self.registers.read_all([fields[index] for index in record.order]) + rest
            for position, word in enumerate(words):
                writer.store(word, writer.field(made, "words", position))
        else:
            header = f"[4 x i32] [i32 {IMMORTAL}, i32 {tag}, i32 0, i32 0]"
            made = writer.static(f"empty.{tag}", header)
        self.registers.write(it.dst, made)

    # Calls

    def _call(self, it: op.Call) -> None:
        self._receive(it.dst, self.calls.call(*self._direct(it)))

    def _call_once(self, it: op.CallOnce) -> None:
        writer, (callee, operands) = self.writer, self._direct(it)
        function = writer.use(self.around.symbols[it.function])
        argument = operands[len(it.args) - 1]
        known = writer.call("tw_recall", [CONTEXT, function, argument], "ptr")
        call, reuse, rest = map(writer.fresh, ("call", "reuse", "go"))
        writer.branch(writer.compare("icmp eq", known, NULL), call, reuse)

        writer.start(call)
        held = writer.call("tw_begin_once", [CONTEXT, argument], "ptr")
        result = writer.from_word("ptr", self.calls.call(callee, operands))
        writer.allocate("tw_end_once", [function, held, result], it.span)
        self.registers.write(it.dst, result)
        writer.jump(rest)

        writer.start(reuse)
        for arg in self.registers.read_all([arg for arg in it.args if is_counted(arg.type)]):
            writer.call("release", [CONTEXT, arg])
        self.registers.write(it.dst, known)
        writer.jump(rest)
        writer.start(rest)

    def _call_closure(self, it: op.CallClosure) -> None:
        self._receive(it.dst, self.calls.call(*self._indirect(it)))

    def _tail_call(self, it: op.TailCall) -> None:
        if it.function != self.function.name:
            self.calls.tail_call(*self._direct(it))
            return
        self._start_again(self.registers.read_all(it.args), self.sizes.evaluate(it.dims, it.span))

    def _tail_call_closure(self, it: op.TailCallClosure) -> None:
        writer, interface = self.writer, self.around.interface
        closure, args = self.registers.read(it.closure), self.registers.read_all(it.args)
        if _CHAIN.made_if(self._may_call_itself(it)):
            tag = interface.tag(self.function.name, len(self.function.params) - len(args))
            again, other = writer.fresh("again"), writer.fresh("other")
            writer.branch(writer.compare("icmp eq", writer.tag(closure), tag), again, other)
            writer.start(again)
            self._start_again(*take_apart(closure, tag, interface.entries[tag], args, writer))
            writer.start(other)
        self.calls.tail_call(*self._indirect(it))

    def _may_call_itself(self, it: op.TailCallClosure) -> bool:
        """As each link of a chain of continuations does, such as the pullbacks of a loop."""
        params, captured = self.function.params, len(self.function.params) - len(it.args)
        return (
            it.closure in params[: max(captured, 0)]
            and self.around.interface.has_entry(self.function.name, captured)
            and [each.type for each in params[captured:]] == [each.type for each in it.args]
        )

    def _start_again(self, params: Sequence[Reg], sizes: Sequence[Reg]) -> None:
        self._bind_parameters(params, sizes)
        self._poll()
        self.writer.jump("start")

    def _return(self, it: op.Return) -> None:
        self.calls.give(self.writer.to_word(self.registers.read(it.src)))

    def _direct(self, it: op.Call | op.TailCall) -> tuple[Reg, list[Reg]]:
        operands = self.registers.read_all(it.args) + self.sizes.evaluate(it.dims, it.span)
        recurs = it.function == self.function.name
        symbol = self.recurs_to if recurs else self.around.symbols[it.function]
        return self.writer.use(symbol), operands

    def _indirect(self, it: op.CallClosure | op.TailCallClosure) -> tuple[Reg, list[Reg]]:
        writer = self.writer
        self.calls.set_arguments(self.registers.read_all(it.args))
        closure = self.registers.read(it.closure)
        place = writer.at(writer.table("entries"), writer.tag(closure), "i64")
        return writer.load("ptr", place), [closure]

    def _receive(self, dst: Register, word: Reg) -> None:
        self.registers.write(dst, self.writer.from_word(self.registers.type(dst), word))

    # Branches

    def _label(self, it: op.Label) -> None:
        if self.is_open:
            self.writer.jump(f"label{it.number}")
        self.writer.start(f"label{it.number}")
        self.sizes.forget()

    def _jump(self, it: op.Jump) -> None:
        self.writer.jump(f"label{it.target}")

    def _jump_unless(self, it: op.JumpUnless) -> None:
        rest, is_false = self.writer.fresh("then"), self._is_false(it.condition)
        self.writer.branch(is_false, f"label{it.target}", rest)
        self.writer.start(rest)

    def _switch(self, it: op.Switch) -> None:
        *others, last = it.targets
        cases = " ".join(f"i32 {tag}, label %label{target}" for tag, target in enumerate(others))
        tag = self.writer.tag(self.registers.read(it.src))
        self.writer.line(f"switch {tag}, label %label{last} [ {cases} ]")

    def _is_false(self, condition: Register) -> Reg:
        return self.writer.compare("icmp eq", self.registers.read(condition), 0)

    # Failures

    def _require(self, it: op.Require) -> None:
        writer, none_zero = self.writer, integer(1, "i1")
        for size in self.sizes.evaluate(it.any_zero, it.span):
            none_zero = writer.binary("and", none_zero, writer.compare("icmp ne", size, 0))
        with writer.failing_if(none_zero):
            self._raise(ShapeError, it)

    def _check(self, it: op.Check) -> None:
        with self.writer.failing_if(self._is_false(it.condition)):
            self._raise(it.error, it)

    def _fail(self, it: op.Fail) -> None:
        self._raise(it.error, it)

    def _raise(self, error: type[RunError], it: op.Require | op.Check | op.Fail) -> None:
        message: list[str | Blank] = []
        values: list[Reg] = []
        with self.sizes.aside():
            for piece in it.message:
                if isinstance(piece, Register):
                    message.append(Blank(piece.tensor.dtype))
                    values.append(self.registers.read(piece))
                elif isinstance(piece, str | int):
                    message.append(str(piece))
                else:
                    message.append(Blank("int64"))
                    values += self.sizes.evaluate([piece], it.span)
        self.calls.set_arguments(values)
        self.writer.fail(Status.FAILED, Site(it.span, error, tuple(message)))


_HANDLERS: dict[type[op.Instruction], Callable[[_Translator, Any], None]] = {
    kind: getattr(_Translator, f"_{op.mnemonic(kind)}") for kind in op.INSTRUCTIONS
}
