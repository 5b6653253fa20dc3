"""Matrix products and determinants."""

from twinvm.importers.formulas import cast, moved, widened
from twinvm.importers.onnx.loops import Step, loop
from twinvm.importers.onnx.node import Node, converts
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import FLOAT


@converts("MatMul")
def _matmul(node: Node, a: Expr, b: Expr) -> Expr:
    return op.matmul(a, b)


@converts("Gemm")
def _gemm(node: Node, a: Expr, b: Expr, c: Expr | None = None) -> Expr:
    def scaled(x: Expr, factor: float) -> Expr:
        if x.dtype not in FLOAT and not node["alpha"] == node["beta"] == 1:
            x = cast(x, "float64")
        return x if factor == 1 else x * factor

    if node.version >= 29 and len(a.shape) != 2 == len(b.shape):
        left = moved(a, -1, -2) if node["transA"] and len(a.shape) > 1 else a
        product = op.matmul(widened(left), widened(b.T if node["transB"] else b))
    else:
        flags = {"transpose_a": bool(node["transA"]), "transpose_b": bool(node["transB"])}
        product = op.nn.matmul(widened(a), widened(b), **flags)
    result = scaled(product, node["alpha"])
    if c is not None and node["beta"]:
        result += scaled(widened(c), node["beta"])
    return cast(result, a.dtype)


@converts("Einsum")
def _einsum(node: Node, *operands: Expr) -> Expr:
    return op.einsum(operands, node["equation"])


@converts("Det")
def _determinant(node: Node, x: Expr) -> Expr:
    """Gaussian elimination with partial pivoting."""
    *batch, size, _ = x.shape
    if size == 0:
        return op.ones(batch, x.dtype)
    rows = op.iota([size, 1], 0, "int64")

    def eliminate(k: Expr, matrix: Expr, product: Expr) -> Step:
        def column(of: Expr) -> Expr:
            return op.take(of, op.reshape(k, [1]), axis=-1)

        sizes = op.where(rows >= k, abs(column(matrix)), -1)
        best = cast(op.argmax(sizes, [-2], keepdims=True), "int64")
        order = op.where(op.equal(rows, k), best, op.where(op.equal(rows, best), k, rows))
        matrix = op.gather(matrix, op.broadcast_to(order, matrix.shape), axis=-2)
        top = op.take(matrix, op.reshape(k, [1]), axis=-2)
        pivot = column(top)
        factors = op.where((rows > k) & op.not_equal(pivot, 0), column(matrix) / pivot, 0)
        signed = op.where(op.equal(best, k), pivot, -pivot)
        return Step([matrix - factors * top, product * op.squeeze(signed, [-2, -1])])

    start = [cast(x, "float64"), op.ones(batch, "float64")]
    return cast(loop(node.bindings, size, start, eliminate).state[1], x.dtype)
