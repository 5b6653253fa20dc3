"""Primitives that work element by element. Operands have one shape, or are scalars.

None does arithmetic in a narrow float such as float16, which can only be cast, selected and moved.
"""

from twinvm.ir import dtypes
from twinvm.ir.dims import Shape
from twinvm.ir.dtypes import DType
from twinvm.ir.primitives.primitive import Primitive, expect
from twinvm.ir.types import TensorType

NUMBER = dtypes.INTEGER + dtypes.REAL
ORDERED = dtypes.BOOL + NUMBER
BITS = dtypes.BOOL + dtypes.INTEGER


def _common_shape(*operands: TensorType) -> Shape:
    shapes = {operand.shape for operand in operands if operand.shape}
    expect(len(shapes) <= 1, *operands)
    return shapes.pop() if shapes else ()


def _uniform(name: str, arity: int, accepts: tuple[DType, ...], gives: DType = "") -> Primitive:
    def rule(*operands: TensorType) -> TensorType:
        dtype = operands[0].dtype
        same = all(operand.dtype == dtype for operand in operands)
        expect(len(operands) == arity and same and dtype in accepts, *operands)
        return TensorType(_common_shape(*operands), gives or dtype)

    return Primitive(name, rule, elementwise=True)


# Floats follow IEEE 754, rounding to nearest even. Integers wrap.
add = _uniform("add", 2, NUMBER)
subtract = _uniform("subtract", 2, NUMBER)
multiply = _uniform("multiply", 2, NUMBER)
negative = _uniform("negative", 1, NUMBER)
absolute = _uniform("absolute", 1, NUMBER)
# Both truncate, and the float remainder is C's exact `fmod`. For integers, by zero both give 0.
divide = _uniform("divide", 2, NUMBER)
remainder = _uniform("remainder", 2, NUMBER)
# `a * b + c`, rounded once.
fma = _uniform("fma", 3, dtypes.REAL)
sqrt = _uniform("sqrt", 1, dtypes.REAL)
floor = _uniform("floor", 1, dtypes.REAL)
ceil = _uniform("ceil", 1, dtypes.REAL)
trunc = _uniform("trunc", 1, dtypes.REAL)
# To the nearest integer, ties to even.
rint = _uniform("rint", 1, dtypes.REAL)
# NaN propagates, and -0 is below +0.
maximum = _uniform("maximum", 2, ORDERED)
minimum = _uniform("minimum", 2, ORDERED)
# Of the comparisons, only `not_equal` holds for NaN.
equal = _uniform("equal", 2, ORDERED, "bool")
not_equal = _uniform("not_equal", 2, ORDERED, "bool")
less = _uniform("less", 2, ORDERED, "bool")
less_equal = _uniform("less_equal", 2, ORDERED, "bool")
bit_and = _uniform("bit_and", 2, BITS)
bit_or = _uniform("bit_or", 2, BITS)
bit_xor = _uniform("bit_xor", 2, BITS)
bit_not = _uniform("bit_not", 1, BITS)
# A negative or oversized count shifts everything out. Signed values shift right arithmetically.
shift_left = _uniform("shift_left", 2, dtypes.INTEGER)
shift_right = _uniform("shift_right", 2, dtypes.INTEGER)


def _select(condition: TensorType, then: TensorType, otherwise: TensorType) -> TensorType:
    expect(condition.dtype == "bool" and then.dtype == otherwise.dtype, condition, then, otherwise)
    return TensorType(_common_shape(condition, then, otherwise), then.dtype)


def _cast(x: TensorType, *, dtype: DType) -> TensorType:
    """Round once. Float to integer truncates and saturates, with NaN as 0. To bool is `!= 0`."""
    return TensorType(x.shape, dtype)


def _bitcast(x: TensorType, *, dtype: DType) -> TensorType:
    """Reread the bits. Those of a NaN differ between engines, so no result may depend on them."""
    expect(dtypes.bits(x.dtype) == dtypes.bits(dtype) and "bool" not in (x.dtype, dtype), x)
    return TensorType(x.shape, dtype)


select = Primitive("select", _select, elementwise=True)
cast = Primitive("cast", _cast, elementwise=True)
bitcast = Primitive("bitcast", _bitcast, elementwise=True)
