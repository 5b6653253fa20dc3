"""Logic, shifts and the bits of floats.

ONNX cannot read a float's bits. What definitions do with only the sign bit is recognised here.
"""

from functools import partial

from twinvm.ir import dtypes
from twinvm.ir.dtypes import FLOAT, SIGNED, DType
from twinvm.ir.onnx.graph import REFUSED
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import literal, pointwise, refused
from twinvm.ir.onnx.writer import tensor, writer
from twinvm.ir.ops.tensor import Tensor, minimum, select
from twinvm.ir.primitives import elementwise

_READING_BITS = "reading the bits of a float"


def _logic(op_type: str, *operands: Tensor) -> Tensor:
    return pointwise(op_type if operands[0].dtype == "bool" else f"Bitwise{op_type}", *operands)


for _name, _primitive in (
    ("and", elementwise.bit_and),
    ("or", elementwise.bit_or),
    ("xor", elementwise.bit_xor),
    ("not", elementwise.bit_not),
):
    exports(f"logical_{_name}", f"bitwise_{_name}", _primitive)(partial(_logic, _name.title()))


def _shifted(direction: str, x: Tensor, count: Tensor) -> Tensor:
    """ONNX shifts only unsigned integers, and only by less than their width."""
    unsigned, width = dtypes.FORMATS[x.dtype].unsigned, dtypes.bits(x.dtype)
    bits, count = x.cast(unsigned), count.cast(unsigned)
    known = literal(count)
    if known is not None and (known < width).all():
        return pointwise("BitShift", bits, count, direction=direction).cast(x.dtype)
    moved = pointwise("BitShift", bits, minimum(count, width - 1), direction=direction)
    return select(count < width, moved.cast(x.dtype), 0)


exports(elementwise.shift_left)(partial(_shifted, "LEFT"))


@exports(elementwise.shift_right)
def shift_right(x: Tensor, count: Tensor) -> Tensor:
    if x.dtype not in SIGNED:
        return _shifted("RIGHT", x, count)
    signs = -(x < 0).cast(x.dtype)
    return _shifted("RIGHT", x ^ signs, count) ^ signs


@exports("signbit")
def signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if x.dtype in FLOAT else x < 0


@exports("copysign")
def copysign(x: Tensor, y: Tensor) -> Tensor:
    return select(signbit(y), -abs(x), abs(x))


@exports(elementwise.bitcast)
def bitcast(x: Tensor, *, dtype: DType) -> Tensor:
    if x.dtype not in FLOAT and dtype not in FLOAT:
        return x.cast(dtype)
    match _times_sign(x):
        case (value, signs) if value.dtype == dtype:
            return select(signbit(signs), -value, value)
    return refused(_READING_BITS, x, dtype=dtype)


def _times_sign(bits: Tensor) -> tuple[Tensor, Tensor] | None:
    """`y` and `x`, if these are the bits of `times_sign(y, x)`."""
    match [_inputs(each, REFUSED, "BitwiseAnd") for each in _inputs(bits, "BitwiseXor")]:
        case [[value], [masked, mask]] if value.dtype in FLOAT and not mask.rank:
            signs = _inputs(masked, REFUSED)
            if signs and literal(mask) == dtypes.lowest(mask.dtype):
                return value, signs[0]
    return None


def _inputs(x: Tensor, *op_types: str) -> list[Tensor]:
    """Those of the node that makes `x`, if it is of one of these types."""
    maker = writer().maker(x)
    if maker is None or maker.op_type not in op_types:
        return []
    return [tensor(each) for each in maker.inputs if each]
