"""ONNX's integers of 2 and 4 bits. Stored, they stay packed; computed, they take a byte each."""

import math
from collections.abc import Sequence

import attrs
import numpy as np
from onnx import TensorProto

from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import Array, DType


@attrs.frozen
class SmallInteger:
    bits: int
    signed: bool

    @property
    def dtype(self) -> DType:
        return "int8" if self.signed else "uint8"

    @property
    def limits(self) -> tuple[int, int]:
        lowest = -(1 << (self.bits - 1)) if self.signed else 0
        return lowest, lowest + (1 << self.bits) - 1

    def bytes_for(self, shape: Sequence[int]) -> int:
        return -(-math.prod(shape) * self.bits // 8)

    def values(self, packed: Array, shape: Sequence[int]) -> Array:
        to_top = np.arange(8 - self.bits, -1, -self.bits, dtype="uint8")
        fields = (packed[:, None] << to_top).view(self.dtype) >> (8 - self.bits)
        return np.asarray(fields.ravel()[: math.prod(shape)].reshape(shape))

    def unpacked(self, packed: Array, shape: Sequence[int]) -> Expr:
        """`values`, left for the program to compute."""
        if not (shape and packed.size) or shape[-1] * self.bits % 8:  # Rows begin inside bytes.
            flat = op.qnn.unpack(const(packed), bits=self.bits, signed=self.signed)
            return op.reshape_like(flat[: math.prod(shape)], op.zeros(list(shape), "bool"))
        rows = const(packed.reshape(*shape[:-1], -1))
        return op.qnn.unpack(rows, bits=self.bits, signed=self.signed)

    def wrapped(self, x: Expr) -> Expr:
        """The low bits of an integer."""
        spare = 8 - self.bits
        return (x.astype(self.dtype) << spare) >> spare


SMALL_INTEGERS: dict[int, SmallInteger] = {
    code: SmallInteger(int(name[-1]), signed=name[0] == "I")
    for name, code in TensorProto.DataType.items()
    if name in ("INT2", "UINT2", "INT4", "UINT4")
}
"""By ONNX's code."""
