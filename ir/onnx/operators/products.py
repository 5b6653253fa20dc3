"""Matrix products and convolutions. Those that ONNX has no node for gather windows and multiply."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import FLOAT, DType
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import are_static, filled, fit, is_empty, node, result_shape
from twinvm.ir.ops.library.nn.layouts import SPATIAL_RANKS, relayout, space_letters
from twinvm.ir.ops.library.nn.products import as_factors
from twinvm.ir.ops.library.nn.windows import Window, per_axis, windows
from twinvm.ir.ops.library.padding import pad_constant
from twinvm.ir.ops.shapes import is_positive
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.primitives import contraction

_BYTES = ("int8", "uint8")


def _product(a: Tensor, b: Tensor, shape: Shape) -> Tensor:
    return node("MatMul", fit("MatMul", a), fit("MatMul", b), shape=shape).cast(a.dtype)


@exports(contraction.matmul)
def batched_product(a: Tensor, b: Tensor) -> Tensor:
    shape = (*a.shape[:-1], b.shape[-1])
    return filled(0, a.dtype, shape) if is_empty(a, b) else _product(a, b, shape)


@exports("matmul")
def matmul(a: Tensor, b: Tensor, *, out_dtype: DType | None) -> Tensor | None:
    if is_empty(a, b):
        return None
    if a.dtype in _BYTES and b.dtype in _BYTES and out_dtype == "int32":
        return node("MatMulInteger", a, b, shape=result_shape(), dtype="int32")
    return _product(*_factors(a, b, out_dtype), result_shape()).cast(out_dtype or a.dtype)


@exports("nn.matmul")
def transposing_matmul(
    a: Tensor, b: Tensor, *, out_dtype: DType | None, transpose_a: bool, transpose_b: bool, **_: Any
) -> Tensor | None:
    if a.dtype not in FLOAT or (a.rank, b.rank) != (2, 2) or is_empty(a, b):
        return None
    factors = _factors(a, b, out_dtype)
    product = node("Gemm", *factors, shape=result_shape(), transA=transpose_a, transB=transpose_b)
    return product.cast(out_dtype or a.dtype)


exports("nn.dense")(partial(transposing_matmul, transpose_a=False, transpose_b=True))


def _factors(a: Tensor, b: Tensor, out_dtype: DType | None) -> tuple[Tensor, Tensor]:
    if a.dtype == b.dtype == (out_dtype or a.dtype) == "float16":
        return a, b
    return as_factors(a, b, out_dtype)


@exports("einsum", float16=True)
def einsum(operands: tuple[Tensor, ...], *, equation: str) -> Tensor | None:
    """ONNX broadcasts only within `...`, and has only small letters."""
    equation = equation.replace(" ", "")
    if operands[0].dtype not in FLOAT or "." in equation or not equation.islower():
        return None
    sizes: dict[str, Dim] = {}
    for x, labels in zip(operands, equation.partition("->")[0].split(","), strict=True):
        pairs = zip(labels, x.shape, strict=True)
        if not x.rank or is_empty(x) or any(sizes.setdefault(k, n) != n for k, n in pairs):
            return None
    return node("Einsum", *operands, shape=result_shape(), equation=equation)


def sliding_attributes(sliding: Sequence[Window]) -> dict[str, Any]:
    return {
        "strides": [each.stride for each in sliding],
        "dilations": [each.dilation for each in sliding],
        "pads": [*(each.before for each in sliding), *(each.after for each in sliding)],
    }


def _convolution(
    rank: int,
    transposed: bool,
    x: Tensor,
    weights: Tensor,
    *,
    strides: tuple[int, ...],
    padding: Shape,
    dilation: tuple[int, ...],
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str,
    out_dtype: DType | None,
    output_padding: Shape = (0,),
    **_: object,
) -> Tensor | None:
    space, dtype = space_letters(rank), out_dtype or x.dtype
    if dtype not in FLOAT or is_empty(x, weights):
        return None
    x = relayout(x, data_layout, f"NC{space}")
    weights = relayout(weights, kernel_layout, f"{'IO' if transposed else 'OI'}{space}")
    x, weights = _factors(x, weights, out_dtype)
    sliding = windows(weights.shape[2:], strides, dilation, padding)
    if transposed:
        extra = per_axis(output_padding, rank, "output_padding", least=0)
        result = _spread(x, weights, sliding, groups, extra)
    elif x.dtype != "float64" and are_static(*padding) and _is_plain(x, weights, groups):
        size = [window.positions(n) for window, n in zip(sliding, x.shape[2:], strict=True)]
        shape = (x.shape[0], weights.shape[0], *size)
        result = node("Conv", x, weights, shape=shape, group=groups, **sliding_attributes(sliding))
    else:
        return None
    return relayout(result.cast(dtype), f"NC{space}", out_layout or data_layout)


def _is_plain(x: Tensor, weights: Tensor, groups: int) -> bool:
    """Whether the weights cannot be in Relay's depthwise form, with the multiplier as I."""
    return groups == 1 or weights.shape[1] in (1, x.shape[1] // groups)


def _spread(
    x: Tensor, weights: Tensor, sliding: Sequence[Window], groups: int, extra: Shape
) -> Tensor:
    along = list(zip(sliding, x.shape[2:], extra, strict=True))
    whole = [(n - 1) * each.stride + each.extent for each, n, _ in along]
    margins = [(-each.before, more - each.after) for each, _, more in along]
    size = [n + before + after for n, (before, after) in zip(whole, margins, strict=True)]
    attributes = sliding_attributes(sliding)
    leading = (x.shape[0], weights.shape[1] * groups)
    convolve = partial(node, "ConvTranspose", x, weights, group=groups)
    is_usual = all(isinstance(more, int) and more < each.stride for each, _, more in along)
    if is_usual and are_static(*attributes["pads"]) and 0 not in size:
        return convolve(shape=(*leading, *size), output_padding=list(extra), **attributes)
    del attributes["pads"]
    uncut = convolve(shape=(*leading, *whole), **attributes)
    return pad_constant(uncut, [(0, 0), (0, 0), *margins], None)


for _rank in SPATIAL_RANKS:
    exports(f"nn.conv{_rank}d")(partial(_convolution, _rank, False))
    exports(f"nn.conv{_rank}d_transpose")(partial(_convolution, _rank, True))


def _by_windows(
    source: Callable[[Dim, Dim, Dim, int, int], Dim],
    x: Tensor,
    weights: Tensor,
    *,
    size: Shape,
    padding: Shape,
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
) -> Tensor:
    *window, depth, outputs = weights.shape
    rank, batch = len(size), x.shape[0]
    if is_empty(x, weights):
        return filled(0, x.dtype, (batch, *size, outputs))

    def index(group: Dim, image: Dim, *at: Dim) -> list[Dim]:
        pixel = map(source, at[:rank], at[rank:-1], padding, strides, dilation)
        return [image, *pixel, group * depth + at[-1]]

    chain, count = dims.product(window) * depth, batch * dims.product(size)
    rows = x.remap((groups, batch, *size, *window, depth), index, 0).reshape((groups, count, chain))
    columns = weights.reshape((chain, groups, outputs // groups)).transpose((1, 0, 2))
    return batched_product(rows, columns).transpose((1, 0, 2)).reshape((batch, *size, outputs))


def _read(position: Dim, tap: Dim, before: Dim, stride: int, dilation: int) -> Dim:
    return position * stride + tap * dilation - before


def _read_back(position: Dim, tap: Dim, before: Dim, stride: int, dilation: int) -> Dim:
    """Between two pixels, this gives a position before the first."""
    offset = position + before - tap * dilation
    whole = offset // stride
    return whole - is_positive(offset % stride) * dims.maximum(whole + 1, 0)


exports(contraction.conv)(partial(_by_windows, _read))
exports(contraction.conv_transpose)(partial(_by_windows, _read_back))
