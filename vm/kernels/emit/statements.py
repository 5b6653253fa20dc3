"""Loop IR statements as LLVM control flow. A threaded loop's body becomes a function of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import TypeAlias

from twinvm.ir import dims
from twinvm.ir.dtypes import NARROW
from twinvm.ir.loops import nodes
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import Body, Buffer, Literal, Operand, Statement, Value, Variable
from twinvm.ir.primitives.elementwise import cast
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.emit import elementwise
from twinvm.vm.kernels.emit.memory import Memory
from twinvm.vm.kernels.emit.module import LINKAGE, SYMBOL, ModuleText, symbol_for
from twinvm.vm.kernels.emit.narrow import narrow_cast
from twinvm.vm.kernels.emit.positions import Positions
from twinvm.vm.kernels.kernel import FINISHED, FIRST_FAILURE, STOPPED, SubroutineText
from twinvm.vm.llvm.machine import CACHE_LINE
from twinvm.vm.llvm.text import (
    CONTEXT,
    FunctionText,
    Reg,
    element_type,
    integer,
    listed,
    memory_type,
    pointer,
)

Named: TypeAlias = Value | Buffer | str

_NATIVE_HALF = Decision("arithmetic: float16 converted by the CPU", needs=("f16c", "aarch64"))


class FunctionEmitter:
    """Emits one function. What it uses of its `parent`'s becomes one of its parameters."""

    def __init__(
        self, module: ModuleText, shared: Collection[Buffer], parent: FunctionEmitter | None = None
    ) -> None:
        self._module = module
        self._text = FunctionText()
        self._positions = Positions(self._text, self._read)
        self._memory = Memory(module, self._text, self._positions)
        self._shared = shared
        self._parent = parent
        self._registers: dict[Named, Reg] = {}
        self._slots: dict[Variable, Reg] = {}
        self._parameters: dict[Named, Reg] = {}
        self._region_ends: dict[str, str] = {}

    def parameter(self, named: Named, element: str, width: int = 1) -> Reg:
        register = Reg(self._text.fresh("%p"), element, width)
        self._registers[named] = self._parameters[named] = register
        return register

    def finish(self, name: str, linkage: str) -> None:
        self._text.ret(integer(FINISHED, "i32"))
        heading = f"{linkage} i32 @{name}({listed([CONTEXT, *self._signature()])}) nounwind"
        self._module.definitions.append(self._text.definition(heading))

    def _signature(self) -> Iterator[str]:
        """Buffers are promised apart, save those that may be `shared` by an in-place update."""
        for named, register in self._parameters.items():
            apart = isinstance(named, Buffer) and named not in self._shared
            yield f"ptr noalias {register.name}" if apart else str(register)

    def _read(self, named: Named | Literal) -> Reg:
        if isinstance(named, Literal):
            return elementwise.literal(named)
        if isinstance(named, Variable) and named in self._slots:
            return self._text.load(element_type(named.dtype), self._slots[named], named.width)
        if named not in self._registers:
            assert self._parent is not None, f"{named} is not defined"
            self.parameter(named, *self._parent._read(named)[1:])
        return self._registers[named]

    def body(self, body: Body) -> None:
        with self._text.scope():
            for statement in body:
                self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        text, read, registers = self._text, self._read, self._registers
        match statement:
            case nodes.Compute(target, primitive, operands):
                if primitive is cast and (target.dtype in NARROW or operands[0].dtype in NARROW):
                    registers[target] = self._narrow_cast(operands[0], target)
                else:
                    args = [read(operand) for operand in operands]
                    registers[target] = elementwise.lower(text, statement, args)
            case nodes.Load(target, buffer, _, _, valid):
                guard = None if valid is None else read(valid)
                registers[target] = self._memory.load(statement, read(buffer), guard)
            case nodes.Store(buffer, _, value):
                self._memory.store(statement, read(buffer), read(value))
            case nodes.Index(target, position):
                registers[target] = self._positions.evaluate(position, target.width)
            case nodes.Bind(symbol, value):
                registers[symbol] = read(value)
            case nodes.Assign(target, value):
                self._assign(target, text.splat(read(value), target.width))
            case nodes.Shuffle(target, first, second, picks):
                registers[target] = text.shuffle(picks, read(first), read(second))
            case nodes.Intrinsic(target, name, operands):
                args = [read(operand) for operand in operands]
                registers[target] = text.call(name, args, element_type(target.dtype), target.width)
            case nodes.Prefetch(buffer, offset):
                text.prefetch(self._memory.address(read(buffer), buffer.type.dtype, offset))
            case nodes.Copy(target, source):
                self._memory.copy(statement, read(target), read(source))
            case nodes.Local(buffer):
                array = f"[{buffer.type.size} x {memory_type(buffer.type.dtype)}]"
                registers[buffer] = text.alloca(array, CACHE_LINE)
            case nodes.For(_, start, stop, _, None):
                self._loop(statement, *map(self._positions.evaluate, (start, stop)))
            case nodes.For():
                self._threaded_loop(statement)
            case nodes.While(condition, body):
                self._while(condition, body)
            case nodes.If(condition, then, otherwise):
                self._branch(read(condition), lambda: self.body(then), lambda: self.body(otherwise))
            case nodes.Table(buffer, values):
                registers[buffer] = self._module.table(values.tobytes())
            case nodes.Region(name, body):
                after = self._region_ends[name] = text.fresh("left")
                self.body(body)
                text.jump(after)
                text.start(after)
            case nodes.Leave(region):
                text.jump(self._region_ends[region])
                text.start(text.fresh("unreachable"))
            case nodes.Subroutine(body):
                self._subroutine(body)
            case nodes.Guard(position, extent, index):
                at, end = map(self._positions.evaluate, (position, extent))
                outside = text.compare("icmp uge", at, end)
                self._branch(outside, lambda: self._statement(nodes.Fail(index)), lambda: None)
            case nodes.Poll():
                flag = text.define("load atomic i32, ptr %context monotonic, align 4", "i32")
                self._when_set(flag, self._stop_if_asked)
            case nodes.Fail(index):
                self._return(integer(FIRST_FAILURE + index, "i32"))

    def _narrow_cast(self, source: Operand, target: Value) -> Reg:
        if self._module.converts_halves and {source.dtype, target.dtype} == {"float16", "float32"}:
            _NATIVE_HALF.made()
            return elementwise.convert_half(self._text, self._read(source))
        loops = LoopBuilder()
        result = narrow_cast(loops, source, target.dtype)
        self.body(loops.body)
        return self._read(result)

    def _assign(self, variable: Variable, value: Reg) -> None:
        if variable not in self._slots:
            self._slots[variable] = self._text.alloca(value.type, CACHE_LINE)
        self._text.store(value, self._slots[variable])

    def _return(self, status: Reg) -> None:
        self._text.ret(status)
        self._text.start(self._text.fresh("unreachable"))

    def _stop_if_asked(self) -> None:
        asked = self._text.call("tw_poll", [CONTEXT], "i32", attribute="cold")
        self._when_set(asked, lambda: self._return(asked.constant(STOPPED)))

    def _when_set(self, flag: Reg, then: Callable[[], None]) -> None:
        self._branch(self._text.compare("icmp ne", flag, 0), then, lambda: None)

    def _branch(self, condition: Reg, *arms: Callable[[], None]) -> None:
        text = self._text
        then, otherwise, after = map(text.fresh, ("then", "else", "endif"))
        text.branch(condition, then, otherwise)
        for label, arm in zip((then, otherwise), arms, strict=True):
            text.start(label)
            arm()
            text.jump(after)
        text.start(after)

    def _while(self, condition: Variable, body: Body) -> None:
        text = self._text
        test, inside, after = map(text.fresh, ("while", "do", "endwhile"))
        with text.loop():
            text.jump(test)
            text.start(test)
            text.branch(self._read(condition), inside, after)
            text.start(inside)
            self.body(body)
            text.jump(test)
        text.start(after)

    def _loop(self, loop: nodes.For, start: Reg, stop: Reg) -> None:
        text = self._text
        inside, latch, after, following = map(text.fresh, ("for", "next", "endfor", "%following"))
        before = text.block
        is_entered = text.compare("icmp slt", start, stop)
        with text.loop():
            text.branch(is_entered, inside, after)
            text.start(inside)
            counter = text.define(
                f"phi i64 [{start.name}, %{before}], [{following}, %{latch}]", "i64"
            )
            self._registers[loop.symbol] = counter
            self.body(loop.body)
            text.jump(latch)
            text.start(latch)
            stepped = text.define(f"add nuw nsw {counter}, 1", "i64", name=following)
            text.branch(text.compare("icmp slt", stepped, stop), inside, after)
        text.start(after)

    def _subroutine(self, body: Body) -> None:
        module = ModuleText(self._module.converts_halves)
        callee = FunctionEmitter(module, self._shared, self)
        callee.body(body)
        callee._text.line("ret void")
        heading = f"void @{SYMBOL}({listed(callee._signature())}) noinline nounwind"
        module.definitions.append(callee._text.definition(f"{LINKAGE} {heading}"))
        name = symbol_for("subroutine", module.text)
        texts = (each.replace(SYMBOL, name) for each in (f"declare {heading}", module.text))
        self._module.subroutines.append(SubroutineText(*texts))
        self._text.call(name, [self._read(named) for named in callee._parameters])

    def _threaded_loop(self, loop: nodes.For) -> None:
        assert loop.grain is not None
        text, module = self._text, self._module
        worker = FunctionEmitter(module, self._shared, self)
        worker.parameter("#begin", "i64")
        worker.parameter("#end", "i64")
        first, last = (loop.start + dims.symbol(end) * loop.grain for end in ("#begin", "#end"))
        worker._loop(loop, *map(worker._positions.evaluate, (first, dims.minimum(last, loop.stop))))
        name = f"{SYMBOL}.loop{len(module.definitions)}"
        worker.finish(name, "internal")

        captured = [self._read(named) for named in list(worker._parameters)[2:]]
        record = "{" + ", ".join(value.type for value in captured) + "}"
        captures = text.alloca(record, CACHE_LINE)
        for field, value in enumerate(captured):
            text.store(value, _field(text, record, captures, field))
        module.definitions.append(_task(name, record, captured))
        count = self._positions.evaluate(dims.ceil_divide(loop.stop - loop.start, loop.grain))
        count = text.overloaded("smax", count, count.constant(0))
        task = pointer(f"@{name}.task")
        status = text.call("tw_parallel_for", [CONTEXT, task, captures, count], "i32")
        self._when_set(status, lambda: self._return(status))


def _field(text: FunctionText, record: str, base: Reg, field: int) -> Reg:
    return text.define(f"getelementptr {record}, {base}, i32 0, i32 {field}", "ptr")


def _task(worker: str, record: str, captured: list[Reg]) -> str:
    """What the pool calls. Passing the captures on as parameters lets them be `noalias` again."""
    text, captures = FunctionText(), pointer("%captures")
    ends = Reg("%begin", "i64"), Reg("%end", "i64")
    values = [
        text.load(value.element, _field(text, record, captures, field), value.width)
        for field, value in enumerate(captured)
    ]
    # Inlined, the whole loop would go through the optimiser a second time.
    text.ret(text.call(worker, [CONTEXT, *ends, *values], "i32", attribute="noinline"))
    parameters = listed([CONTEXT, captures, *ends])
    return text.definition(f"internal i32 @{worker}.task({parameters}) nounwind")
