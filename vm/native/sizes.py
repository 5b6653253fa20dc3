"""The symbols of one function, and sizes over them. One that overflows ends the run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from twinvm.base.source import Span
from twinvm.ir.dims import Dim
from twinvm.vm.llvm.dimensions import DimArithmetic
from twinvm.vm.llvm.text import Reg
from twinvm.vm.native.writer import Writer
from twinvm.vm.runtime.layout import Status


class Sizes:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._slots: dict[str, Reg] = {}
        self.forget()

    def bind(self, symbol: str, value: Reg) -> None:
        if symbol in self._slots:
            self.forget()
        else:
            self._slots[symbol] = self._writer.alloca("i64")
        self._writer.store(value, self._slots[symbol])

    def forget(self) -> None:
        """Start afresh where paths meet, since a value may have been computed on just one."""
        self._arithmetic = DimArithmetic(self._writer, self._read, is_checked=True)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For a block that the code after it does not pass through."""
        before = self._arithmetic
        self.forget()
        yield
        self._arithmetic = before

    def evaluate(self, sizes: Sequence[Dim], span: Span) -> list[Reg]:
        values = list(map(self._arithmetic.of, sizes))
        if overflows := self._arithmetic.overflows:
            overflow = reduce(partial(self._writer.binary, "or"), overflows)
            self._writer.stop_if(overflow, Status.SIZE_OVERFLOW, span)
            overflows.clear()
        return values

    def _read(self, symbol: str) -> Reg:
        return self._writer.load("i64", self._slots[symbol])
