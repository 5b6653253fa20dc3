"""Evaluates dimension expressions in machine code. One that overflows ends the run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.dims import Dim, Extremum, Factor, Quotient, Symbol
from twinvm.vm.native.writer import Writer
from twinvm.vm.runtime.layout import Status


class Sizes:
    """The symbols of one function."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._slots: dict[str, str] = {}
        self._known: dict[Dim | Factor, str] = {}
        """Values computed on every path to the block being written."""
        self._overflows: list[str] = []

    def bind(self, symbol: str, value: str) -> None:
        if symbol in self._slots:
            self.forget()
        else:
            self._slots[symbol] = f"%symbol{len(self._slots)}"
            self._writer.alloca(self._slots[symbol], "i64")
        self._writer.store("i64", value, self._slots[symbol])

    def forget(self) -> None:
        """Start afresh, where paths meet."""
        self._known = {}

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For a block that the code after it does not pass through."""
        known, self._known = self._known, {}
        yield
        self._known = known

    def evaluate(self, sizes: Sequence[Dim], span: Span) -> list[str]:
        values = list(map(self._dim, sizes))
        if self._overflows:
            overflow = reduce(lambda a, b: self._writer.define(f"or i1 {a}, {b}"), self._overflows)
            self._writer.stop_if(overflow, Status.SIZE_OVERFLOW, span)
            self._overflows = []
        return values

    def _dim(self, dim: Dim) -> str:
        if isinstance(dim, int):
            if -(1 << 63) <= dim < 1 << 63:
                return str(dim)
            self._overflows.append("true")
            return "0"
        if dim not in self._known:
            terms = [
                self._fold("smul", [*map(self._factor, monomial), self._dim(coefficient)], "1")
                for monomial, coefficient in dims.terms(dim)
            ]
            self._known[dim] = self._fold("sadd", terms, "0")
        return self._known[dim]

    def _fold(self, operation: str, values: list[str], identity: str) -> str:
        define = self._writer.define

        def combine(a: str, b: str) -> str:
            intrinsic = f"@llvm.{operation}.with.overflow.i64"
            checked = define(f"call {{ i64, i1 }} {intrinsic}(i64 {a}, i64 {b})")
            self._overflows.append(define(f"extractvalue {{ i64, i1 }} {checked}, 1"))
            return define(f"extractvalue {{ i64, i1 }} {checked}, 0")

        return reduce(combine, [value for value in values if value != identity] or [identity])

    def _factor(self, factor: Factor) -> str:
        if factor not in self._known:
            match factor:
                case Symbol(name):
                    value = self._writer.load("i64", self._slots[name])
                case Quotient(numerator, denominator):
                    value = self._floor_divide(self._dim(numerator), self._dim(denominator))
                case Extremum(kind, operands):
                    value = self._extremum(kind, list(map(self._dim, operands)))
            self._known[factor] = value
        return self._known[factor]

    def _floor_divide(self, a: str, b: str) -> str:
        """By zero it gives 0. The processor traps on 0, and on -1 for the least integer."""
        define = self._writer.define
        by_zero, by_minus_one = define(f"icmp eq i64 {b}, 0"), define(f"icmp eq i64 {b}, -1")
        wraps = define(f"and i1 {by_minus_one}, {define(f'icmp eq i64 {a}, {-(1 << 63)}')}")
        self._overflows.append(wraps)
        divisor = define(f"select i1 {define(f'or i1 {by_zero}, {wraps}')}, i64 1, i64 {b}")
        quotient, rest = define(f"sdiv i64 {a}, {divisor}"), define(f"srem i64 {a}, {divisor}")
        inexact = define(f"icmp ne i64 {rest}, 0")
        signs_differ = define(f"icmp slt i64 {define(f'xor i64 {rest}, {divisor}')}, 0")
        down = define(f"sext i1 {define(f'and i1 {inexact}, {signs_differ}')} to i64")
        return define(f"select i1 {by_zero}, i64 0, i64 {define(f'add i64 {quotient}, {down}')}")

    def _extremum(self, kind: str, values: list[str]) -> str:
        define = self._writer.define

        def extreme(name: str) -> str:
            return reduce(
                lambda a, b: define(f"call i64 @llvm.{name}.i64(i64 {a}, i64 {b})"), values
            )

        if kind != "broadcast":
            return extreme("s" + kind)
        empty = define(f"icmp eq i64 {extreme('umin')}, 0")
        return define(f"select i1 {empty}, i64 0, i64 {extreme('smax')}")
