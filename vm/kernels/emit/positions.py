"""Positions in a kernel: dimension expressions that may differ from lane to lane."""

from collections.abc import Callable

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE_NAME
from twinvm.vm.llvm.dimensions import DimArithmetic
from twinvm.vm.llvm.text import FunctionText, Reg, constant_vector


@attrs.frozen
class Positions:
    text: FunctionText
    symbol: Callable[[str], Reg]

    def varies(self, position: Dim) -> bool:
        names = dims.symbols_of(position)
        return any(name == LANE_NAME or self.symbol(name).width > 1 for name in names)

    def evaluate(self, position: Dim, width: int = 1) -> Reg:
        """A vector of `width` lanes if `position` varies by lane, and otherwise a scalar."""

        def symbol(name: str) -> Reg:
            return constant_vector("i64", range(width)) if name == LANE_NAME else self.symbol(name)

        return DimArithmetic(self.text, symbol).of(position)
