"""Fourier transforms, computed in float64."""

import math

from twinvm.importers.bindings import tensor_of
from twinvm.importers.formulas import along, cast, moved, normal_axis, reshaped, widened
from twinvm.importers.fourier import Complex, chirp_transform, radix_two_transform, resized
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.protos import Unsupported, dtype_for
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

_LONGEST_PRODUCT = 512
"""Up to this length, one product with a matrix of sines and cosines is faster than an FFT."""
_MOST_STAGES = 50


def _transformed(node: Node, x: Expr, length: Dim, count: Dim, sign: int) -> Expr:
    """The first `count` frequencies of (..., samples, 1 or 2), cut or padded to `length`."""
    if x.shape[-1] not in (1, 2):
        raise Unsupported("needs a last axis of size 1, for real numbers, or 2, for complex ones")
    x = cast(resized(x, len(x.shape) - 2, length), "float64")
    if isinstance(length, int) and length <= _LONGEST_PRODUCT:
        return _by_product(x, count, sign)
    *batch, _, parts = x.shape
    columns = reshaped(moved(x, -2, 0), [length, dims.product(batch), parts])
    real = op.take(columns, 0, axis=2)
    z = Complex(real, op.take(columns, 1, axis=2) if parts == 2 else op.zeros_like(real))
    z = _by_fft(node, z, count) if sign < 0 else _by_fft(node, z.conjugate(), count).conjugate()
    return moved(reshaped(op.stack([z.real, z.imaginary], 2), [count, *batch, 2]), 0, -2)


def _by_product(x: Expr, count: Dim, sign: int) -> Expr:
    *batch, length, parts = x.shape
    time, frequency = (op.iota([length, count], axis, "int64") for axis in (0, 1))
    turns = cast(time * frequency % tensor_of(length), "float64") / tensor_of(length, "float64")
    cos, sin = (f(turns * (sign * math.tau)) for f in (op.cos, op.sin))
    rows = [op.stack([cos, sin], 2), op.stack([-sin, cos], 2)][: 1 + (parts == 2)]
    matrix = reshaped(op.stack(rows, 1), [length * parts, count * 2])
    return reshaped(reshaped(x, [*batch, length * parts]) @ matrix, [*batch, count, 2])


def _by_fft(node: Node, z: Complex, count: Dim) -> Complex:
    length = z.real.shape[0]
    if isinstance(length, int) and length.bit_count() == 1:
        return radix_two_transform(z).map(lambda part: resized(part, 0, count))
    is_short = (2 << op.iota([_MOST_STAGES], dtype="int64")) < tensor_of(length + count - 1)
    (half,) = node.sizes(1 << op.sum(cast(is_short, "int64")))
    return chirp_transform(z, count, 2 * half)


@converts("DFT")
def _dft(node: Node, x: Expr, length: Expr | None = None, axis: Expr | None = None) -> Expr:
    (stated,) = node.axes(axis, "axis", len(x.shape)) or [-2]
    along_axis = normal_axis(stated, len(x.shape))
    rows = moved(x, along_axis, -2)
    samples, is_real_result = rows.shape[-2], node["inverse"] and node["onesided"]
    (size,) = (
        [2 * (samples - 1) if is_real_result else samples] if length is None else node.sizes(length)
    )
    if not node["inverse"]:
        result = _transformed(node, rows, size, size // 2 + 1 if node["onesided"] else size, -1)
        return cast(moved(result, -2, along_axis), x.dtype)
    if is_real_result:
        # Each frequency below the middle stands for its mirror image too.
        twice, whole = op.iota([samples, 1], dtype="int64") * 2, tensor_of(size)
        copies = cast(twice <= whole, x.dtype) + cast((twice > 0) & (twice < whole), x.dtype)
        rows = widened(rows) * widened(copies)
    result = _transformed(node, rows, size, size, 1) / cast(tensor_of(size), "float64")
    if is_real_result:
        result = op.strided_slice(result, begin=[0], end=[1], strides=[1], axes=[-1])
    return cast(moved(result, -2, along_axis), x.dtype)


@converts("STFT")
def _stft(
    node: Node, x: Expr, step: Expr, window: Expr | None = None, length: Expr | None = None
) -> Expr:
    (hop,) = node.sizes(step)
    (size,) = (
        node.sizes(length)
        if length is not None
        else x.shape[1:2]
        if window is None
        else window.shape
    )
    shape = [dims.maximum((x.shape[1] - size) // hop + 1, 0), size]
    places = op.iota(shape, 0, "int64") * tensor_of(hop) + op.iota(shape, 1, "int64")
    frames = widened(op.take(x if len(x.shape) == 3 else op.expand_dims(x, 2), places, axis=1))
    if window is not None:
        frames *= along(widened(window), 0, 2)
    return cast(
        _transformed(node, frames, size, size // 2 + 1 if node["onesided"] else size, -1), x.dtype
    )


@converts("MelWeightMatrix")
def _mel_weights(node: Node, bands: Expr, length: Expr, rate: Expr, *hertz: Expr) -> Expr:
    (count,), (size,) = node.sizes(bands), node.sizes(length)
    low, high = (2595 * op.log10(1 + cast(each, "float64") / 700) for each in hertz)
    mels = low + op.iota([count + 2], dtype="float64") * (high - low) / cast(
        tensor_of(count + 2), "float64"
    )
    frequencies = 700 * (10 ** (mels / 2595) - 1)
    edges = op.floor(frequencies * cast(tensor_of(size + 1), "float64") / cast(rate, "float64"))
    left, peak, right = (op.take(edges, op.iota([count]) + k) for k in range(3))
    at = op.iota([size // 2 + 1, 1], dtype="float64")
    slope = op.where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    weights = op.where(op.equal(at, peak), 1, op.maximum(slope, 0))
    return cast(weights, dtype_for(node["output_datatype"]))
