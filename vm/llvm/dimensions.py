"""Dimension expressions as 64-bit LLVM arithmetic, on scalars or on every lane."""

from collections.abc import Callable
from functools import partial, reduce

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Extremum, Factor, Quotient, Symbol
from twinvm.vm.llvm.text import FunctionText, Reg, integer


@attrs.frozen
class DimArithmetic:
    """It computes each expression once, so keep one only as long as its results stay in reach."""

    text: FunctionText
    symbol: Callable[[str], Reg]
    is_checked: bool = False
    """A kernel needs no checks: a size that would fail one belongs to a tensor that is empty or
    was never made."""
    overflows: list[Reg] = attrs.field(init=False, factory=list)
    """With checks, a flag for each step that may not have fitted."""
    _known: dict[Dim | Factor, Reg] = attrs.field(init=False, factory=dict)

    def of(self, dim: Dim) -> Reg:
        if isinstance(dim, int):
            if self.is_checked and not -(2**63) <= dim < 2**63:
                self.overflows.append(integer(1, "i1"))
                return integer(1)  # Anything that is safe to divide by.
            return integer(dim % 2**64)
        if dim not in self._known:
            summands = []
            for monomial, coefficient in dims.terms(dim):
                factors = list(map(self._factor, monomial))
                if coefficient != 1 or not factors:
                    factors.append(self.of(coefficient))
                summands.append(self._combine(partial(self._apply, "mul"), factors))
            self._known[dim] = self._combine(partial(self._apply, "add"), summands)
        return self._known[dim]

    def _apply(self, opcode: str, a: Reg, b: Reg) -> Reg:
        if not self.is_checked:
            return self.text.binary(opcode, a, b)
        pair = self.text.call(f"llvm.s{opcode}.with.overflow.i64", [a, b], "{ i64, i1 }")
        self.overflows.append(self.text.extract(pair, 1, "i1"))
        return self.text.extract(pair, 0, "i64")

    def _combine(self, operation: Callable[[Reg, Reg], Reg], values: list[Reg]) -> Reg:
        """Scalars go first, and so does what can be computed outside a loop."""
        if len(values) == 1:
            return values[0]
        ordered = sorted(values, key=lambda value: (value.width, self.text.depth(value)))
        return reduce(lambda a, b: operation(self.text.splat(a, b.width), b), ordered)

    def _factor(self, factor: Factor) -> Reg:
        if factor not in self._known:
            match factor:
                case Symbol(name):
                    value = self.symbol(name)
                case Quotient(numerator, denominator):
                    value = self._quotient(numerator, denominator)
                case Extremum(kind, operands):
                    value = self._extremum(kind, list(map(self.of, operands)))
            self._known[factor] = value
        return self._known[factor]

    def _quotient(self, numerator: Dim, denominator: Dim) -> Reg:
        text, top, bottom = self.text, self.of(numerator), self.of(denominator)
        width = max(top.width, bottom.width)
        top, bottom = text.splat(top, width), text.splat(bottom, width)
        may_be_negative = not dims.provably_at_most(0, numerator)
        if not dims.provably_at_most(0, denominator):
            # Both are multiplied by the divisor's sign, which keeps the quotient.
            sign = text.binary("or", text.binary("ashr", bottom, 63), 1)
            top, bottom = self._apply("mul", top, sign), self._apply("mul", bottom, sign)
            may_be_negative = True
        if not isinstance(denominator, int):
            # Division by zero gives 0, where the processor would trap.
            positive = text.compare("icmp sgt", bottom, 0)
            top = text.select(positive, top, top.constant(0))
            bottom = text.select(positive, bottom, bottom.constant(1))
        if not may_be_negative:
            return text.binary("udiv", top, bottom)
        # For negative n, floor(n / d) is ~(~n / d).
        flip = text.binary("ashr", top, 63)
        return text.binary("xor", text.binary("udiv", text.binary("xor", top, flip), bottom), flip)

    def _extremum(self, kind: str, values: list[Reg]) -> Reg:
        def extreme(intrinsic: str) -> Reg:
            return self._combine(partial(self.text.overloaded, intrinsic), values)

        if kind != "broadcast":
            return extreme("s" + kind)
        is_empty, greatest = self.text.compare("icmp eq", extreme("umin"), 0), extreme("smax")
        return self.text.select(is_empty, greatest.constant(0), greatest)
