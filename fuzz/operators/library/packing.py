"""Recipes and formulas for packed integers."""

from typing import Any

import numpy as np

from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.ir.rounding import converted


@recipe("qnn.unpack")
def _unpack_call(draw: Draw) -> Case:
    return draw.call(draw.data(1, usual=(0, 255)), bits=draw.choice(2, 4, 8), signed=draw.flag())


@formula("qnn.unpack")
def _unpack(packed: Array, *, bits: int, signed: bool) -> Any:
    *outer, length = packed.shape
    digits = np.unpackbits(packed, axis=-1, bitorder="little")
    weights = 2 ** np.arange(bits)
    weights[-1] *= -1 if signed else 1
    values = digits.reshape(*outer, length * 8 // bits, bits) @ weights
    return values.astype("int8" if signed else "uint8")


@recipe("qnn.dequantize_packed")
def _dequantize_call(draw: Draw) -> Case:
    packed, bits = draw.data(1, usual=(0, 255)), draw.choice(2, 4, 4, 8)
    block_size, dtype = draw.choice(1, 3, 4, 16, 32), draw.choice("float32", *dtypes.FLOAT)
    blocks = (*packed.shape[:-1], -(-packed.shape[-1] * 8 // bits // block_size))
    scale = draw.tensor(draw.choice(blocks, blocks, ()), dtype, usual=(-1, 1))
    zero_point = draw.tensor(draw.choice(blocks, ()), draw.choice("int8", "uint8", "int32", dtype))
    options = {"bits": bits, "signed": draw.flag(), "block_size": block_size}
    return draw.call(packed, scale, zero_point, **options)


@formula("qnn.dequantize_packed", widens=False)
def _dequantize(packed: Array, *parameters: Array, bits: int, signed: bool, block_size: int) -> Any:
    codes = _unpack(packed, bits=bits, signed=signed)
    blocks = np.arange(codes.shape[-1]) // block_size
    scale, zero_point = (each[..., blocks] if each.ndim else each for each in parameters)
    real = dtypes.computed_in(dtype_of(scale))
    exact = real if zero_point.dtype == scale.dtype else "int32"
    steps = (codes.astype(exact) - zero_point.astype(exact)).astype(real)
    return converted(steps * scale.astype(real), dtype_of(scale))
