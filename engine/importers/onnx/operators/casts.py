"""Casts between element types."""

from twinvm.importers.formulas import cast, widened
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.protos import dtype_for
from twinvm.ir import dtypes
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import FLOAT, FLOAT_FORMATS, DType


@converts("Cast")
def _cast(node: Node, x: Expr) -> Expr:
    return cast_as_asked(node, x, dtype_for(node["to"]))


@converts("CastLike")
def _cast_like(node: Node, x: Expr, like: Expr) -> Expr:
    return cast_as_asked(node, x, like.dtype)


def cast_as_asked(node: Node, x: Expr, dtype: DType) -> Expr:
    """To the node's result, which may be a float8 that saturates or an integer of a few bits."""
    if small := node.small_result:
        # ONNX leaves open a float that is out of range. It wraps on ONNX Runtime too.
        return small.wrapped(cast(x, "int32") if x.dtype in FLOAT else x)
    if dtype in FLOAT and dtypes.bits(dtype) == 8 and node["saturate"] != 0:
        largest = FLOAT_FORMATS[dtype].largest
        x = op.clip(widened(x) if x.dtype in FLOAT else cast(x, "float32"), -largest, largest)
    return cast(x, dtype)


@converts("BitCast")
def _bit_cast(node: Node, x: Expr) -> Expr:
    dtype = dtype_for(node["to"])
    old, new = node.small_operand, node.small_result
    if old or new:
        if not (old and new and old.bits == new.bits):
            raise ValueError("its input and output differ in width")
        return new.wrapped(x)
    x = cast(x, "uint8") if x.dtype == "bool" else x
    return cast(op.reinterpret(x, "uint8" if dtype == "bool" else dtype), dtype)
