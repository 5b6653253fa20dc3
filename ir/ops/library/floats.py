"""The few steps on the bits of floats that operators build on."""

from twinvm.ir import dtypes
from twinvm.ir.ops.stand_ins import replaceable
from twinvm.ir.ops.tensor import Operand, Tensor, as_tensor, select


def bits_of(x: Tensor) -> Tensor:
    """The bits as a signed integer. A NaN's are arbitrary: the result must not depend on them."""
    return x.bitcast(dtypes.FORMATS[x.dtype].signed)


def sign_bit(x: Tensor) -> Tensor:
    bits = bits_of(x)
    return bits & dtypes.lowest(bits.dtype)


@replaceable
def times_sign(y: Operand, x: Tensor) -> Tensor:
    """`y`, negated where the sign bit of `x` is set. A NaN's sign is arbitrary."""
    return (bits_of(as_tensor(y, x.dtype)) ^ sign_bit(x)).bitcast(x.dtype)


@replaceable
def at_least(x: Tensor, bound: Operand) -> Tensor:
    """`maximum` that keeps `x` if it is NaN or equal to `bound`: one instruction on x86."""
    return select(x < bound, bound, x)


@replaceable
def at_most(x: Tensor, bound: Operand) -> Tensor:
    """`minimum` that keeps `x` if it is NaN or equal to `bound`: one instruction on x86."""
    return select(x > bound, bound, x)
