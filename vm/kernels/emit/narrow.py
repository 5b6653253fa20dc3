"""Casts to and from the narrow floats, in integer arithmetic.

LLVM would call helpers that a process may not have, and some targets round float64 twice.
A float8 goes by way of float16, which many machines widen by themselves.
"""

from twinvm.ir import dtypes
from twinvm.ir.dtypes import FLOAT_FORMATS, DType, FloatFormat
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import Literal, Operand
from twinvm.ir.primitives import elementwise as prim

_HALF, _SINGLE = FLOAT_FORMATS["float16"], FLOAT_FORMATS["float32"]
_BEYOND_FLOAT64 = 64 - 53
"""How many of a 64-bit integer's low bits float64 may lack."""


def narrow_cast(loops: LoopBuilder, x: Operand, target: DType) -> Operand:
    """A cast of which one side, or both, is a narrow float."""
    if x.dtype in dtypes.NARROW:
        if target == "float32":
            return _widened(loops, x, FLOAT_FORMATS[x.dtype])
        return loops.cast(loops.cast(x, "float32"), target)
    narrow = FLOAT_FORMATS[target]
    return _narrowed(loops, _as_real(loops, x, narrow), narrow)


def _widened(loops: LoopBuilder, x: Operand, narrow: FloatFormat) -> Operand:
    if narrow.exponent_bits == _SINGLE.exponent_bits:
        return _moved_into(loops, x, _SINGLE)
    if narrow is _HALF:
        return _widened_half(loops, x)
    wide = loops.cast(_moved_into(loops, x, _HALF), "float32")
    if narrow.bias != _HALF.bias:
        wide = loops.apply(prim.multiply, wide, 2.0 ** (_HALF.bias - narrow.bias))
    if narrow.has_infinities:
        return wide
    is_nan = loops.apply(prim.less, narrow.largest, loops.apply(prim.absolute, wide))
    return loops.select(is_nan, float("nan"), wide)


def _moved_into(loops: LoopBuilder, x: Operand, wide: FloatFormat) -> Operand:
    """The same sign, fraction and biased exponent in a wider format."""
    narrow = FLOAT_FORMATS[x.dtype]
    gap = wide.exponent_bits - narrow.exponent_bits
    shift = wide.fraction_bits - narrow.fraction_bits
    bits = loops.cast(loops.bitcast(x, narrow.signed if gap else narrow.unsigned), wide.unsigned)
    bits = loops.apply(prim.shift_left, bits, shift)
    if gap:  # The sign has spread into it.
        bits = loops.apply(prim.bit_and, bits, wide.sign_bit | (narrow.sign_bit - 1) << shift)
    return loops.bitcast(bits, wide.name)


def _widened_half(loops: LoopBuilder, x: Operand) -> Operand:
    bits = loops.cast(loops.bitcast(x, "uint16"), "int32")
    magnitude = loops.apply(prim.bit_and, bits, _HALF.sign_bit - 1)
    rebias = loops.select(
        loops.apply(prim.less, magnitude, _HALF.overflow_bits),
        Literal.of((127 - _HALF.bias) << 23, "int32"),
        (255 - 31) << 23,
    )
    normal = loops.apply(prim.add, loops.apply(prim.shift_left, magnitude, 13), rebias)
    subnormal = loops.apply(prim.multiply, loops.cast(magnitude, "float32"), 2.0**-24)
    is_subnormal = loops.apply(prim.less, magnitude, 1 << _HALF.fraction_bits)
    unsigned = loops.select(is_subnormal, loops.bitcast(subnormal, "int32"), normal)
    sign = loops.apply(prim.shift_left, loops.apply(prim.bit_and, bits, _HALF.sign_bit), 16)
    return loops.bitcast(loops.apply(prim.bit_or, unsigned, sign), "float32")


def _as_real(loops: LoopBuilder, x: Operand, narrow: FloatFormat) -> Operand:
    """A float32 or float64 that rounds to `narrow` as `x` does."""
    if x.dtype in dtypes.REAL:
        return x
    if dtypes.bits(x.dtype) <= 16 or narrow.largest < 2 / _SINGLE.epsilon:
        return loops.cast(x, "float32")  # Whatever this rounds then overflows either way.
    if dtypes.bits(x.dtype) < 64:
        return loops.cast(x, "float64")
    # Rounding to odd keeps the next rounding from seeing a tie that is not there.
    low = (1 << _BEYOND_FLOAT64) - 1
    sticky = loops.apply(prim.add, loops.apply(prim.bit_and, x, low), low)
    kept = loops.apply(prim.shift_right, loops.apply(prim.bit_or, x, sticky), _BEYOND_FLOAT64)
    odd = loops.cast(loops.apply(prim.shift_left, kept, _BEYOND_FLOAT64), "float64")
    nearest = loops.cast(x, "float64")
    is_exact = loops.apply(prim.less, loops.apply(prim.absolute, nearest), 2.0**53)
    return loops.select(is_exact, nearest, odd)


def _narrowed(loops: LoopBuilder, x: Operand, narrow: FloatFormat) -> Operand:
    wide = FLOAT_FORMATS[x.dtype]
    integer, dropped = wide.signed, wide.fraction_bits - narrow.fraction_bits
    magnitude = loops.apply(prim.absolute, x)
    bits = loops.bitcast(magnitude, integer)

    # Adding just under half a unit, and one more if the kept part is odd, rounds to nearest even.
    odd = loops.apply(prim.bit_and, loops.apply(prim.shift_right, bits, dropped), 1)
    rebias = (wide.bias - narrow.bias) << wide.fraction_bits
    nudged = loops.apply(prim.add, bits, (1 << (dropped - 1)) - 1 - rebias)
    number = loops.apply(prim.shift_right, loops.apply(prim.add, nudged, odd), dropped)

    if rebias:
        # The last place of this sum is the least narrow subnormal, so the addition rounds to it.
        anchor = Literal.of(narrow.smallest_normal * narrow.epsilon / wide.epsilon, x.dtype)
        anchored = loops.bitcast(loops.apply(prim.add, magnitude, anchor), integer)
        subnormal = loops.apply(prim.subtract, anchored, anchor.bits)
        is_subnormal = loops.apply(prim.less, magnitude, narrow.smallest_normal)
        finite = loops.select(is_subnormal, subnormal, number)
        number = loops.apply(prim.minimum, finite, narrow.overflow_bits)

    unsigned = loops.select(loops.apply(prim.not_equal, x, x), narrow.quiet_nan_bits, number)
    top = loops.apply(prim.shift_right, loops.bitcast(x, integer), wide.bits - narrow.bits)
    signed = loops.apply(prim.bit_or, unsigned, loops.apply(prim.bit_and, top, narrow.sign_bit))
    return loops.bitcast(loops.cast(signed, narrow.unsigned), narrow.name)
