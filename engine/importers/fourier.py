"""Fast Fourier transforms of the columns of a matrix, in O(n log n) time and O(n) memory."""

from __future__ import annotations

import math
from collections.abc import Callable

import attrs

from twinvm.ir.builder.control import Function, If, Scope
from twinvm.ir.builder.expressions import Expr, var
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.types import FunctionType, TensorType, TupleType


@attrs.frozen
class Complex:
    """A complex tensor as two of float64."""

    real: Expr
    imaginary: Expr

    @classmethod
    def at_angle(cls, radians: Expr) -> Complex:
        return cls(op.cos(radians), op.sin(radians))

    def map(self, change: Callable[[Expr], Expr]) -> Complex:
        return Complex(change(self.real), change(self.imaginary))

    def rows(self, indices: Expr) -> Complex:
        return self.map(lambda part: op.take(part, indices, axis=0))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.real * other.real - self.imaginary * other.imaginary,
            self.real * other.imaginary + self.imaginary * other.real,
        )


def resized(x: Expr, axis: int, size: Dim) -> Expr:
    """`x` cut, or padded with zeros, to `size` along `axis`."""
    widths = [(0, size - own if k == axis else 0) for k, own in enumerate(x.shape)]
    return x if x.shape[axis] == size else op.nn.pad(x, pad_width=widths)


def radix_two_transform(z: Complex) -> Complex:
    """Stockham's algorithm, for a number of rows that is a power of 2.

    The stages are one loop, so the program is the same for every length, symbolic ones included.
    """
    length, scope = z.real.shape[0], Scope()
    if length == 1:
        return z
    half = op.dimensions(length // 2)
    angles = op.iota([length // 2, 1], dtype="float64") * (-math.pi / half.astype("float64"))
    roots = Complex.at_angle(angles).map(lambda part: scope.let("roots", part))

    # Rows `stride` apart come to hold the transform of samples that were `stride` apart.
    part_type, stride_type = TensorType(z.real.shape, "float64"), TensorType((), "int64")
    x = Complex(var("real", part_type), var("imaginary", part_type))
    stride = var("stride", stride_type)
    row = op.iota([length // 2], dtype="int64")
    turn = row & -stride
    even, odd = x.rows(row + turn), x.rows(row + turn + stride) * roots.rows(turn)
    pairs = [(even.real, odd.real), (even.imaginary, odd.imaginary)]
    joined = [op.concatenate([a + b, a - b]) for a, b in pairs]

    result_type = TupleType((part_type, part_type))
    stages = var("stages", FunctionType((part_type, part_type, stride_type), result_type))
    body = If(stride > 0, stages(*joined, stride >> 1), (x.real, x.imaginary))
    scope.let(stages, Function([x.real, x.imaginary, stride], body, result_type))
    return Complex(*scope.ret(stages(z.real, z.imaginary, half)))


def chirp_transform(z: Complex, count: Dim, padded: Dim) -> Complex:
    """The first `count` frequencies for any number of rows, by Bluestein's algorithm.

    It writes the transform as a convolution. `padded` is a power of 2 to do that at, which is at
    least the number of rows plus `count`, less 1.
    """
    length = op.dimensions(z.real.shape[0])

    def chirp(k: Expr) -> Complex:
        # Reducing in integers keeps the angle accurate however long the transform is.
        return Complex.at_angle((k * k % (2 * length)).astype("float64") * radians)

    def positions(size: Dim) -> Expr:
        return op.iota([size, 1], dtype="int64")

    radians, k = -math.pi / length.astype("float64"), positions(padded)
    signal = (z * chirp(positions(z.real.shape[0]))).map(lambda part: resized(part, 0, padded))
    lags = op.where(k < op.dimensions(count), k, op.dimensions(padded) - k)
    spectrum = radix_two_transform(signal) * radix_two_transform(chirp(lags).conjugate())
    convolved = radix_two_transform(spectrum.conjugate()).conjugate()
    scale = op.dimensions(padded, "float64")
    return convolved.map(lambda part: resized(part, 0, count) / scale) * chirp(positions(count))
