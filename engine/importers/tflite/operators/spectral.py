"""Complex numbers, each held as the 64 bits of its two parts, and the Fourier transform."""

from twinvm.importers.formulas import merged_from, moved, reshaped
from twinvm.importers.fourier import Complex, radix_two_transform, resized
from twinvm.importers.tflite.node import Node, converts
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op

_LONGEST_TRANSFORM = 1 << 20


def complex_of(real: Expr, imaginary: Expr) -> Expr:
    low, high = (op.reinterpret(each, "uint32").astype("uint64") for each in (real, imaginary))
    return low | (high << 32)


def parts_of(z: Expr) -> list[Expr]:
    return [op.reinterpret(each.astype("uint32"), "float32") for each in (z, z >> 32)]


@converts("REAL", "IMAG")
def _part(node: Node) -> Expr:
    return parts_of(node[0].expr)[node.name == "IMAG"]


@converts("COMPLEX_ABS")
def _complex_abs(node: Node) -> Expr:
    return op.hypot(*parts_of(node[0].expr))


@converts("RFFT2D")
def _rfft2d(node: Node) -> Expr:
    height, width = node.integers(1)
    if not all(0 < n <= _LONGEST_TRANSFORM and n.bit_count() == 1 for n in (height, width)):
        node.refuse(f"needs lengths that are powers of 2 up to 2^20, found {height} by {width}")
    x = node[0].expr.astype("float64")
    rank = len(x.shape)
    real = resized(resized(x, rank - 2, height), rank - 1, width)
    rows = _transformed(Complex(real, op.zeros_like(real)), rank - 1)
    z = _transformed(rows.map(lambda part: resized(part, rank - 1, width // 2 + 1)), rank - 2)
    return complex_of(z.real.astype("float32"), z.imaginary.astype("float32"))


def _transformed(z: Complex, axis: int) -> Complex:
    z = z.map(lambda part: moved(part, axis, 0))
    columns = radix_two_transform(z.map(lambda part: merged_from(part, 1)))
    return columns.map(lambda part: moved(reshaped(part, z.real.shape), 0, axis))
