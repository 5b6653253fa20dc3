"""Integers of 2, 4 or 8 bits that are packed into bytes, and weights that are stored so."""

from twinvm.ir import dims, dtypes
from twinvm.ir.ops.checks import refuse, require_dtype, require_equal, require_rank
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.tensor import Tensor, iota


@operator("qnn.unpack", ("uint8",))
def unpack(packed: Tensor, *, bits: int = 4, signed: bool = False) -> Tensor:
    """The integers of 2, 4 or 8 `bits` in each byte, lowest first, along the last axis.

    They come as uint8, or if they are `signed`, in two's complement, as int8.
    """
    if bits not in (2, 4, 8):
        refuse(f"needs `bits` to be 2, 4 or 8, found {bits}")
    if not packed.rank:
        refuse("needs at least one axis to unpack along")
    if bits == 8:
        return packed.cast("int8" if signed else "uint8")
    count = 8 // bits
    shape = (*packed.shape[:-1], packed.shape[-1] * count)
    shifts = iota(shape[-1:], lambda k: k % count * bits).cast("uint8")
    fields = (_repeated(packed, count, shape) >> shifts) & ((1 << bits) - 1)
    sign = 1 << (bits - 1)
    return (fields ^ sign).cast("int8") - sign if signed else fields


@operator("qnn.dequantize_packed", ("uint8",))
def dequantize_packed(
    packed: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    *,
    bits: int = 4,
    signed: bool = False,
    block_size: int = 32,
) -> Tensor:
    """`(qnn.unpack(packed) - zero_point) * scale`, rounded to the float dtype of `scale`.

    Each `block_size` elements along the last axis share a scale and a zero point, and the last
    block may be short. Either may be a scalar instead. A zero point is an integer, or a float like
    the scale. A narrow float is computed in float32.
    """
    require_dtype(scale, dtypes.FLOAT, "a scale")
    require_dtype(zero_point, ("int8", "uint8", "int32", scale.dtype), "a zero point")
    if block_size < 1:
        refuse(f"needs a `block_size` of at least 1, found {block_size}")
    codes, real = unpack(packed, bits=bits, signed=signed), dtypes.computed_in(scale.dtype)
    exact = real if zero_point.dtype in dtypes.FLOAT else "int32"
    steps = codes.cast(exact) - _by_block(zero_point, codes, block_size, "zero point").cast(exact)
    scales = _by_block(scale, codes, block_size, "scale").cast(real)
    return (steps.cast(real) * scales).cast(scale.dtype)


def _by_block(parameter: Tensor, codes: Tensor, block_size: int, what: str) -> Tensor:
    if not parameter.rank:
        return parameter
    require_rank(parameter, codes.rank, f"{what}s")
    blocks = (*codes.shape[:-1], dims.ceil_divide(codes.shape[-1], block_size))
    for found, needed in zip(parameter.shape, blocks, strict=True):
        require_equal(found, needed, f"numbers of {what}s and of blocks along each axis")
    return _repeated(parameter, block_size, codes.shape)


def _repeated(x: Tensor, count: int, shape: dims.Shape) -> Tensor:
    return x.remap(shape, lambda *at: (*at[:-1], at[-1] // count))
