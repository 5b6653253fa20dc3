"""Softmax and the normalisations. An `epsilon` in ONNX is float32, and so no use for float64."""

from functools import partial
from typing import Any

from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import approximately, filled, is_empty, moved, node, pointwise
from twinvm.ir.ops.library.nn.pooling import PooledAxis, over_windows
from twinvm.ir.ops.library.reductions import sum_over
from twinvm.ir.ops.tensor import Tensor, constant

exports("nn.softmax", float16=True)(partial(node, "Softmax"))
exports("nn.log_softmax", float16=True)(partial(node, "LogSoftmax"))


def _normalized(
    op_type: str,
    place: int,
    least_rank: int,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *statistics: Tensor,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    **attributes: Any,
) -> Tensor | None:
    """A node that wants the operator's `axis` at `place`."""
    if x.dtype == "float64" or x.rank < least_rank or is_empty(x):
        return None
    # Adding 0 loses a zero's sign, and a scale that may broadcast is imported as a step of its own.
    if not (scale and center and gamma.shape == beta.shape == (x.shape[axis],)):
        approximately()
    gamma = gamma if scale else filled(1, x.dtype, gamma.shape)
    beta = beta if center else filled(0, x.dtype, beta.shape)
    inputs = moved(x, axis, place), gamma, beta, *statistics
    return moved(node(op_type, *inputs, epsilon=float(epsilon), **attributes), place, axis)


exports("nn.layer_norm", float16=True)(partial(_normalized, "LayerNormalization", -1, 1))


@exports("nn.batch_norm", float16=True)
def batch_norm(*tensors: Tensor, **attributes: Any) -> tuple[Tensor, ...] | None:
    result = _normalized("BatchNormalization", 1, 2, *tensors, **attributes)
    return None if result is None else (result, *tensors[3:])


@exports("nn.instance_norm", float16=True)
def instance_norm(x: Tensor, *affine: Tensor, axis: int, **attributes: Any) -> Tensor | None:
    if axis % x.rank == 0:
        return None
    return _normalized("InstanceNormalization", 1, 3, x, *affine, axis=axis, **attributes)


@exports("nn.group_norm")
def group_norm(x: Tensor, *affine: Tensor, axis: int, **attributes: Any) -> Tensor | None:
    if axis % x.rank != 1:
        return None
    return _normalized("GroupNormalization", 1, 3, x, *affine, axis=axis, **attributes)


@exports("nn.lrn", exact=False)
def lrn(x: Tensor, *, size: int, axis: int, bias: float, alpha: float, beta: float) -> Tensor:
    # ONNX centres an even window on the other side.
    if (
        x.dtype == "float32"
        and x.rank == 4
        and size % 2
        and min(alpha, beta) > 0
        and not is_empty(x)
    ):
        numbers: dict[str, Any] = {"alpha": float(alpha), "beta": float(beta), "bias": float(bias)}
        return moved(node("LRN", moved(x, axis, 1), size=size, **numbers), 1, axis)
    axis %= x.rank
    window = PooledAxis(axis, x.shape[axis], size, lambda i, k: i + k - size // 2, lambda _: size)
    squares = sum_over(over_windows(x * x, [window], 0), [x.rank])
    return x / pointwise("Pow", squares * (alpha / size) + bias, constant(beta, x.dtype))
