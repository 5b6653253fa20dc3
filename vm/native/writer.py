"""The LLVM text of one function of a program, written an instruction at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import attrs

from twinvm.base.source import Span
from twinvm.ir.types import TensorType, Type
from twinvm.vm.boundary.failures import Site
from twinvm.vm.kernels.emit.text import memory_type
from twinvm.vm.runtime.layout import WORD, Status
from twinvm.vm.runtime.source import offset_of

OUTCOME = "{ i64, i1 }"
"""What every function gives: its result as a word, and whether it failed instead."""


class Typed(NamedTuple):
    type: str
    value: str

    def __str__(self) -> str:
        return f"{self.type} {self.value}"


def value_type(type_: Type) -> str:
    is_scalar = isinstance(type_, TensorType) and not type_.shape
    return memory_type(type_.dtype) if isinstance(type_, TensorType) and is_scalar else "ptr"


@attrs.frozen
class Definition:
    symbol: str
    parameters: tuple[str, ...]
    """Their types and names."""
    body: str
    uses: frozenset[str]
    """The program's functions, kernels and static data that it refers to."""
    is_inlined: bool = False

    def text(self, linkage: str) -> str:
        heading = self._heading + " alwaysinline" * self.is_inlined
        return f"define {linkage} {heading} {{\n{self.body}\n}}\n"

    @property
    def declaration(self) -> str:
        return f"declare {self._heading}"

    @property
    def _heading(self) -> str:
        parameters = ", ".join(["ptr %context", "i64 %depth", *self.parameters])
        return f"tailcc {OUTCOME} @{self.symbol}({parameters}) nounwind"


@attrs.define
class Shared:
    """What the functions of one program add to as they are written."""

    sites: list[Site] = attrs.field(factory=list)
    data: dict[str, str] = attrs.field(factory=dict)
    """The definition of each static object and shape, by symbol."""
    argument_words: int = 0

    def add_sites(self, *sites: Site) -> int:
        self.sites += sites
        return len(self.sites) - len(sites)

    def need_arguments(self, words: int) -> None:
        self.argument_words = max(self.argument_words, words)


class Writer:
    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._uses: set[str] = set()
        self._serial = 0

    def finish(self, symbol: str, parameters: Sequence[str]) -> Definition:
        unwind = ["unwind:", f"  ret {OUTCOME} {{ i64 0, i1 true }}"]
        body = "\n".join(["entry:", *self._allocas, *self._lines, *unwind])
        return Definition(symbol, tuple(parameters), body, frozenset(self._uses))

    # Instructions

    def line(self, text: str) -> None:
        self._lines.append("  " + text)

    def start(self, label: str) -> None:
        self._lines.append(label + ":")

    def fresh(self, prefix: str) -> str:
        self._serial += 1
        return f"{prefix}{self._serial}"

    def define(self, text: str) -> str:
        name = self.fresh("%t")
        self._lines.append(f"  {name} = {text}")
        return name

    def alloca(self, name: str, type_: str) -> None:
        self._allocas.append(f"  {name} = alloca {type_}")

    def use(self, symbol: str) -> str:
        self._uses.add(symbol)
        return "@" + symbol

    def static(self, symbol: str, value: str) -> str:
        self.shared.data[symbol] = f"@{symbol} = private unnamed_addr constant {value}, align 8"
        return self.use(symbol)

    # Memory

    def at(self, pointer: str, offset: int | str) -> str:
        return self.define(f"getelementptr i8, ptr {pointer}, i64 {offset}") if offset else pointer

    def field(self, pointer: str, name: str, word: int = 0) -> str:
        """The address of a field of the runtime's structures, or of a word of an array field."""
        return self.at(pointer, offset_of(name) + WORD * word)

    def load(self, type_: str, pointer: str) -> str:
        return self.define(f"load {type_}, ptr {pointer}")

    def store(self, type_: str, value: str | int, pointer: str) -> None:
        self.line(f"store {type_} {value}, ptr {pointer}")

    def table(self, name: str) -> str:
        """One of the arrays of words that the context points to."""
        return self.load("ptr", self.field("%context", name))

    def to_word(self, type_: str, value: str) -> str:
        if type_ == "float":
            type_, value = "i32", self.define(f"bitcast float {value} to i32")
        opcode = {"ptr": "ptrtoint", "double": "bitcast", "i64": "bitcast"}.get(type_, "zext")
        return self.define(f"{opcode} {type_} {value} to i64")

    def from_word(self, type_: str, word: str) -> str:
        if type_ == "float":
            return self.define(f"bitcast i32 {self.from_word('i32', word)} to float")
        opcode = {"ptr": "inttoptr", "double": "bitcast", "i64": "bitcast"}.get(type_, "trunc")
        return self.define(f"{opcode} i64 {word} to {type_}")

    # Failures

    def unwind_if(self, condition: str) -> None:
        """Leave, when something further in has already said why the run ends."""
        rest = self.fresh("go")
        self.line(f"br i1 {condition}, label %unwind, label %{rest}, !prof !0")
        self.start(rest)

    @contextmanager
    def failing_if(self, condition: str) -> Iterator[None]:
        """Write the block that runs if `condition` holds. It must end with `fail`."""
        cold, rest = self.fresh("fail"), self.fresh("go")
        self.line(f"br i1 {condition}, label %{cold}, label %{rest}, !prof !0")
        self.start(cold)
        yield
        self.start(rest)

    def fail(self, status: Status, site: int | str) -> None:
        self.line(f"call void @tw_fail(ptr %context, i32 {status.value}, i64 {site})")
        self.line("br label %unwind")

    def stop_if(self, condition: str, status: Status, span: Span) -> None:
        """End the run at `span`, for a limit."""
        with self.failing_if(condition):
            self.fail(status, self.shared.add_sites(Site(span)))

    def allocate(self, function: str, operands: str, span: Span) -> str:
        """Call a function of the runtime that gives null when there is no memory."""
        made = self.define(f"call ptr @{function}(ptr %context, {operands})")
        self.stop_if(self.define(f"icmp eq ptr {made}, null"), Status.OUT_OF_MEMORY, span)
        return made
