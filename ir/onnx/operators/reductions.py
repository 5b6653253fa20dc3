"""Reductions and running sums."""

from collections.abc import Sequence
from functools import partial

from twinvm.ir import dtypes
from twinvm.ir.dims import Shape
from twinvm.ir.dtypes import FLOAT, DType
from twinvm.ir.onnx.graph import Graph
from twinvm.ir.onnx.operators.index_maps import padded
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import (
    approximately,
    fit,
    fit_in_order,
    flattened,
    from_order,
    is_empty,
    moved,
    node,
    nodes,
)
from twinvm.ir.onnx.writer import tensor, writer
from twinvm.ir.ops.library.reductions import Axes, reduced_axes, widened
from twinvm.ir.ops.library.reshaping import along
from twinvm.ir.ops.library.slicing import slice_axis
from twinvm.ir.ops.shapes import vector
from twinvm.ir.ops.tensor import Tensor, apply, constant, maximum, minimum
from twinvm.ir.primitives import elementwise, reduction
from twinvm.ir.primitives.reduction import Combine
from twinvm.ir.types import TensorType

_FOLDS = {"add": "Sum", "multiply": "Prod", "maximum": "Max", "minimum": "Min"}


def _left(x: Tensor, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes)


def _reduce(kind: str, x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    if not axes:
        return x
    op_type, compares = f"Reduce{kind}", kind in ("Max", "Min")
    data = (fit_in_order if compares else fit)(op_type, x)
    result = node(op_type, data, vector(axes), shape=_left(x, axes, keepdims), keepdims=keepdims)
    if not compares:
        return result.cast(x.dtype)
    if dtypes.bits(data.dtype) > dtypes.bits(x.dtype):  # Of nothing, it is the wider dtype's limit.
        result = minimum(maximum(result, dtypes.lowest(x.dtype)), dtypes.highest(x.dtype))
    return from_order(result, x.dtype)


def _operator(kind: str, x: Tensor, *, axis: Axes, keepdims: bool, exclude: bool) -> Tensor | None:
    if kind == "Mean" and (x.dtype not in FLOAT or is_empty(x)):
        return None  # ONNX says neither how integers round, nor what the mean of nothing is.
    return _reduce(kind, x, reduced_axes(x, axis, exclude), keepdims)


for _kind, *_names in (["Sum"], ["Prod"], ["Mean"], ["Max", "any"], ["Min", "all"]):
    exports(_kind.lower(), *_names, float16=True)(partial(_operator, _kind))


@exports(reduction.blocked_sum)
def blocked_sum(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    return _reduce("Sum", x, axes)


@exports(reduction.fold)
def fold(x: Tensor, *, axes: tuple[int, ...], combine: str) -> Tensor:
    if combine == "add" and x.dtype in FLOAT:
        approximately()
    return _reduce(_FOLDS[combine], x, axes)


def _locate(
    op_type: str,
    x: Tensor,
    *,
    axis: Axes,
    keepdims: bool,
    exclude: bool,
    select_last_index: bool,
    dtype: DType,
) -> Tensor:
    axes = reduced_axes(x, axis, exclude)
    shape = _left(x, axes, keepdims)
    if len(axes) != 1:
        x = flattened(x, axes)
        axes, keepdims = [x.rank - 1], False
    found = node(
        op_type,
        fit_in_order(op_type, x),
        shape=_left(x, axes, keepdims),
        dtype="int64",
        axis=axes[0],
        keepdims=keepdims,
        select_last_index=select_last_index,
    )
    return found.reshape(shape).cast(dtype)


exports("argmax", float16=True)(partial(_locate, "ArgMax"))
exports("argmin", float16=True)(partial(_locate, "ArgMin"))


def _running_sum(x: Tensor, axis: int, exclusive: bool) -> Tensor:
    sums = node("CumSum", fit("CumSum", widened(x)), constant(axis, "int64"), exclusive=exclusive)
    return sums.cast(x.dtype)


@exports("cumsum")
def cumsum(x: Tensor, *, axis: int | None, dtype: DType | None, exclusive: bool | None) -> Tensor:
    return _running_sum(*along(x.cast(dtype or x.dtype), axis), bool(exclusive))


@exports(reduction.scan)
def scan(x: Tensor, *, axis: int, combine: Combine) -> Tensor:
    if combine == "add":
        return _running_sum(x, axis, False)
    # `Scan` needs a step to take, so the identity goes first.
    start = constant(reduction.identity(combine, x.dtype), x.dtype)
    rows = padded(moved(x, axis, 0), [(1, 0), *[(0, 0)] * (x.rank - 1)], start)
    row, out = TensorType(rows.shape[1:], x.dtype), writer()
    with out.inside(body := Graph(out.graph, [out.new_value(row), out.new_value(row)])):
        running = apply(getattr(elementwise, combine), *map(tensor, body.inputs))
        body.outputs += [out.original(running.atom)] * 2
    first = start.stretch(row.shape)
    _, steps = nodes("Scan", (first, rows), (row, rows.type), body=body, num_scan_inputs=1)
    return moved(slice_axis(steps, 0, 1, x.shape[axis]), 0, axis)
