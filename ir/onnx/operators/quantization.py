"""Quantised tensors. In ONNX a zero point has the dtype of the data, so it must be seen to fit."""

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import is_empty, literal, node
from twinvm.ir.ops.tensor import Tensor, constant


def _parameters(
    x: Tensor, scale: Tensor, zero_point: Tensor, dtype: DType, axis: int
) -> tuple[Tensor, Tensor] | None:
    known = literal(zero_point)
    if known is None or dtype == "int32" or is_empty(x):
        return None
    if known.min() < dtypes.lowest(dtype) or known.max() > dtypes.highest(dtype):
        return None
    zero_point = constant(known, dtype)
    if scale.size == zero_point.size == 1:
        return scale.reshape(()), zero_point.reshape(())
    return scale.stretch([x.shape[axis]]), zero_point.stretch([x.shape[axis]])


@exports("qnn.quantize")
def quantize(
    x: Tensor, scale: Tensor, zero_point: Tensor, *, out_dtype: DType, axis: int, rounding: str
) -> Tensor | None:
    parameters = _parameters(x, scale, zero_point, out_dtype, axis)
    if parameters is None or rounding != "TOEVEN":
        return None
    along = axis if parameters[0].rank else None
    return node("QuantizeLinear", x, *parameters, dtype=out_dtype, axis=along)


@exports("qnn.dequantize")
def dequantize(
    x: Tensor, scale: Tensor, zero_point: Tensor, *, out_dtype: DType | None, axis: int
) -> Tensor | None:
    parameters = _parameters(x, scale, zero_point, x.dtype, axis)
    if parameters is None:
        return None
    along = axis if parameters[0].rank else None
    real = node("DequantizeLinear", x, *parameters, dtype="float32", axis=along)
    return real.cast(out_dtype or "float32")
