"""How the elements of a reduction are combined."""

from collections.abc import Sequence

import attrs

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import Literal, Operand, Value
from twinvm.ir.primitives import elementwise as prim
from twinvm.ir.primitives import reduction
from twinvm.ir.primitives.primitive import PRIMITIVES
from twinvm.ir.primitives.reduction import Combine


@attrs.frozen
class Combiner:
    """Float extrema work on integers that sort as the floats do, which takes one instruction."""

    loops: LoopBuilder
    combine: Combine
    source: DType

    @property
    def dtype(self) -> DType:
        keyed = self.source in dtypes.FLOAT and self.combine in ("maximum", "minimum")
        return dtypes.FORMATS[self.source].signed if keyed else self.source

    @property
    def identity(self) -> Literal:
        plain = Literal.of(reduction.identity(self.combine, self.source), self.source)
        if self.dtype == self.source or self.combine == "minimum":
            return Literal(self.dtype, plain.bits)
        return Literal(self.dtype, plain.bits ^ int(dtypes.highest(self.dtype)))

    def __call__(self, a: Operand, b: Operand) -> Value:
        return self.loops.apply(PRIMITIVES[self.combine], a, b)

    def encode(self, x: Operand) -> Operand:
        if self.dtype == self.source:
            return x
        winner = dtypes.highest if self.combine == "maximum" else dtypes.lowest
        key = self._flip(self.loops.bitcast(x, self.dtype))
        return self.loops.select(self.loops.apply(prim.not_equal, x, x), winner(self.dtype), key)

    def decode(self, x: Operand) -> Operand:
        return x if self.dtype == self.source else self.loops.bitcast(self._flip(x), self.source)

    def _flip(self, bits: Operand) -> Operand:
        apply = self.loops.apply
        sign = apply(prim.shift_right, bits, dtypes.bits(self.dtype) - 1)
        return apply(prim.bit_xor, bits, apply(prim.bit_and, sign, dtypes.highest(self.dtype)))

    def across_lanes(self, vector: Value) -> Operand:
        while vector.width > 1:
            half = vector.width // 2
            low, high = (self.loops.shuffle(range(n, n + half), vector) for n in (0, half))
            vector = self(low, high)
        return self.decode(vector)

    def across_lanes_of_each(self, vectors: Sequence[Value]) -> Value:
        """One lane for each of a power of two of vectors. Pairs of them share each halving."""
        width = vectors[0].width
        for half in (width >> n for n in range(1, width.bit_length())):
            pairs = [vectors[n : n + 2] for n in range(0, len(vectors), 2)]
            low = [n for n in range(sum(each.width for each in pairs[0])) if not n & half]
            sides = low, [n + half for n in low]
            vectors = [self(*(self.loops.shuffle(at, *pair) for at in sides)) for pair in pairs]
        return vectors[0]
