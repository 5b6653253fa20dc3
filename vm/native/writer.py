"""A function of a program as LLVM text: how it reaches the runtime's structures, and fails."""

from collections.abc import Sequence

import attrs

from twinvm.base.source import Span
from twinvm.ir.types import TensorType, Type
from twinvm.vm.boundary.failures import Site
from twinvm.vm.llvm.text import (
    CONTEXT,
    NULL,
    FunctionText,
    Reg,
    integer,
    listed,
    memory_type,
    pointer,
)
from twinvm.vm.runtime.layout import WORD, Status
from twinvm.vm.runtime.source import offset_of

OUTCOME = "{ i64, i1 }"
"""What every function gives: its result as a word, and whether it failed instead."""
DEPTH = Reg("%depth", "i64")


def value_type(type_: Type) -> str:
    is_scalar = isinstance(type_, TensorType) and not type_.shape
    return memory_type(type_.dtype) if isinstance(type_, TensorType) and is_scalar else "ptr"


@attrs.frozen
class Definition:
    symbol: str
    parameters: tuple[Reg, ...]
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
        parameters = listed([CONTEXT, DEPTH, *self.parameters])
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


class Writer(FunctionText):
    def __init__(self, shared: Shared) -> None:
        super().__init__()
        self.shared = shared
        self._uses: set[str] = set()

    def finish(self, symbol: str, parameters: Sequence[Reg]) -> Definition:
        self.start("unwind")
        self.ret(Reg("{ i64 0, i1 true }", OUTCOME))
        return Definition(symbol, tuple(parameters), self.body, frozenset(self._uses))

    def use(self, symbol: str) -> Reg:
        self._uses.add(symbol)
        return pointer("@" + symbol)

    def static(self, symbol: str, value: str) -> Reg:
        self.shared.data[symbol] = f"@{symbol} = private unnamed_addr constant {value}, align 8"
        return self.use(symbol)

    # Memory

    def field(self, structure: Reg, name: str, word: int = 0) -> Reg:
        """The address of a field of the runtime's structures, or of a word of an array field."""
        return self.at(structure, offset_of(name) + WORD * word)

    def tag(self, value: Reg) -> Reg:
        return self.load("i32", self.field(value, "tag"))

    def table(self, name: str) -> Reg:
        """One of the arrays of words that the context points to."""
        return self.load("ptr", self.field(CONTEXT, name))

    def to_word(self, value: Reg) -> Reg:
        if value.element == "float":
            value = self.convert("bitcast", value, "i32")
        opcode = {"ptr": "ptrtoint", "double": "bitcast", "i64": "bitcast"}.get(value.element)
        return self.convert(opcode or "zext", value, "i64")

    def from_word(self, type_: str, word: Reg) -> Reg:
        if type_ == "float":
            return self.convert("bitcast", self.from_word("i32", word), "float")
        opcode = {"ptr": "inttoptr", "double": "bitcast", "i64": "bitcast"}.get(type_)
        return self.convert(opcode or "trunc", word, type_)

    # Failures

    def unwind_if(self, condition: Reg) -> None:
        """Leave, when something further in has already said why the run ends."""
        self.leave_if(condition, "unwind")

    def fail(self, status: Status, site: Site | Reg) -> None:
        number = integer(self.shared.add_sites(site)) if isinstance(site, Site) else site
        self.call("tw_fail", [CONTEXT, integer(status, "i32"), number])
        self.jump("unwind")

    def stop_if(self, condition: Reg, status: Status, span: Span) -> None:
        """End the run at `span`, for a limit."""
        with self.failing_if(condition):
            self.fail(status, Site(span))

    def allocate(self, function: str, operands: Sequence[Reg], span: Span) -> Reg:
        """Call a function of the runtime that gives null when there is no memory."""
        made = self.call(function, [CONTEXT, *operands], "ptr")
        self.stop_if(self.compare("icmp eq", made, NULL), Status.OUT_OF_MEMORY, span)
        return made
