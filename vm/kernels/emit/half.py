"""Casts to and from float16, in integer arithmetic.

LLVM would call helpers that a process may not have, and some targets round float64 twice.
"""

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import Literal, Operand
from twinvm.ir.primitives import elementwise as prim

_FRACTION_BITS = 10
_BIAS = 15
_SIGN, _INFINITY, _NAN, _LEAST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400


def cast_with_half(loops: LoopBuilder, x: Operand, target: DType) -> Operand:
    if x.dtype == "float16":
        return loops.cast(_widen(loops, x), target)
    # An integer that float32 would round is infinite in float16 either way.
    return _narrow(loops, x if x.dtype == "float64" else loops.cast(x, "float32"))


def _widen(loops: LoopBuilder, x: Operand) -> Operand:
    bits = loops.cast(loops.bitcast(x, "uint16"), "int32")
    magnitude = loops.apply(prim.bit_and, bits, _SIGN - 1)
    rebias = loops.select(
        loops.apply(prim.less, magnitude, _INFINITY),
        Literal.of((127 - _BIAS) << 23, "int32"),
        (255 - 31) << 23,
    )
    normal = loops.apply(prim.add, loops.apply(prim.shift_left, magnitude, 13), rebias)
    subnormal = loops.apply(prim.multiply, loops.cast(magnitude, "float32"), 2.0**-24)
    is_subnormal = loops.apply(prim.less, magnitude, _LEAST_NORMAL)
    unsigned = loops.select(is_subnormal, loops.bitcast(subnormal, "int32"), normal)
    sign = loops.apply(prim.shift_left, loops.apply(prim.bit_and, bits, _SIGN), 16)
    return loops.bitcast(loops.apply(prim.bit_or, unsigned, sign), "float32")


def _narrow(loops: LoopBuilder, x: Operand) -> Operand:
    format_ = dtypes.FLOAT_FORMATS[x.dtype]
    integer, dropped = format_.signed, format_.fraction_bits - _FRACTION_BITS
    magnitude = loops.apply(prim.absolute, x)
    bits = loops.bitcast(magnitude, integer)

    # Adding just under half a unit, and one more if the kept part is odd, rounds to nearest even.
    odd = loops.apply(prim.bit_and, loops.apply(prim.shift_right, bits, dropped), 1)
    rebias = (format_.bias - _BIAS) << format_.fraction_bits
    nudged = loops.apply(prim.add, bits, (1 << (dropped - 1)) - 1 - rebias)
    normal = loops.apply(prim.shift_right, loops.apply(prim.add, nudged, odd), dropped)

    # The last place of this sum is float16's least subnormal, so the addition does the rounding.
    anchor = Literal.of(2.0 ** (format_.fraction_bits - 24), x.dtype)
    anchored = loops.bitcast(loops.apply(prim.add, magnitude, anchor), integer)
    subnormal = loops.apply(prim.subtract, anchored, anchor.bits)

    finite = loops.select(loops.apply(prim.less, magnitude, 2.0**-14), subnormal, normal)
    number = loops.apply(prim.minimum, finite, _INFINITY)
    unsigned = loops.select(loops.apply(prim.not_equal, x, x), _NAN, number)
    top = loops.apply(prim.shift_right, loops.bitcast(x, integer), format_.bits - 16)
    signed = loops.apply(prim.bit_or, unsigned, loops.apply(prim.bit_and, top, _SIGN))
    return loops.bitcast(loops.cast(signed, "uint16"), "float16")
