"""Matrix products, and the bias that usually follows one."""

from twinvm.ir import dims
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT, NUMERIC, DType
from twinvm.ir.ops.checks import normal_axis, refuse, require_dtype, require_equal, require_rank
from twinvm.ir.ops.library.nn.layouts import per_channel
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.tensor import Tensor, broadcast_shape, emit
from twinvm.ir.primitives import contraction


def as_factors(a: Tensor, b: Tensor, out_dtype: DType | None) -> tuple[Tensor, Tensor]:
    """Both operands of a contraction, in the dtype that its chains run in."""
    require_dtype(b, NUMERIC, "a second operand")
    if a.dtype != b.dtype and (out_dtype is None or a.dtype in FLOAT or b.dtype in FLOAT):
        refuse(f"needs operands of one dtype, found {a.dtype} and {b.dtype}", "use `cast`")
    dtype = out_dtype or a.dtype
    if dtype == "bool" or (a.dtype in FLOAT and dtype not in FLOAT):
        refuse(f"cannot give {dtype} from operands of dtype {a.dtype}")
    if dtype not in FLOAT:
        return a.cast(dtype), b.cast(dtype)
    if a.dtype not in FLOAT:
        a, b = a.cast(dtype), b.cast(dtype)
    wide = "float64" if "float64" in (a.dtype, dtype) else "float32"
    return a.cast(wide), b.cast(wide)


def _swapped(x: Tensor) -> Tensor:
    return x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


@operator("matmul", NUMERIC)
def matmul(a: Tensor, b: Tensor, *, out_dtype: DTypeName | None = None) -> Tensor:
    """`a @ b` as in NumPy: leading axes broadcast, and a vector is one row or one column."""
    if not (a.rank and b.rank):
        refuse("does not take scalars", "use `multiply`")
    left, right = as_factors(a, b, out_dtype)
    rows = a.shape[-2:-1]
    columns = b.shape[-1:] if b.rank > 1 else ()
    inner = (a.shape[-1], b.shape[-1 - len(columns)])
    require_equal(*inner, "inner dimensions")
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    m, n = dims.product(rows), dims.product(columns)
    k = inner[1] if isinstance(inner[1], int) else inner[0]

    left = left.reshape((*a.shape[:-2], m, k)).stretch((*batch, m, k))
    if dims.product(b.shape[:-2]) == 1:
        right = right.reshape((k, n))
    else:
        right = right.reshape((*b.shape[:-2], k, n)).stretch((*batch, k, n))
    product = emit(contraction.matmul, left, right)
    return product.cast(out_dtype or a.dtype).reshape((*batch, *rows, *columns))


@operator("nn.matmul", NUMERIC)
def transposing_matmul(
    a: Tensor,
    b: Tensor,
    *,
    units: Dim | None = None,
    out_dtype: DTypeName | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """`matmul`, with the last two axes of either operand swapped first. `units` is its width."""
    if a.rank < 1 + transpose_a or b.rank < 2:
        refuse(f"needs matrices, found ranks {a.rank} and {b.rank}")
    a = _swapped(a) if transpose_a else a
    b = _swapped(b) if transpose_b else b
    if units is not None:
        require_equal(units, b.shape[-1], "`units` and output columns")
    return matmul(a, b, out_dtype=out_dtype)


@operator("nn.dense", NUMERIC)
def dense(
    x: Tensor, weights: Tensor, *, units: Dim | None = None, out_dtype: DTypeName | None = None
) -> Tensor:
    """`x @ weights.T`, for `weights` of shape (units, inputs)."""
    require_rank(weights, 2, "weights")
    return transposing_matmul(x, weights, units=units, out_dtype=out_dtype, transpose_b=True)


@operator("nn.batch_matmul", NUMERIC)
def batch_matmul(
    a: Tensor,
    b: Tensor,
    *,
    out_dtype: DTypeName | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """`nn.matmul` on two stacks of matrices. A stack of one is repeated."""
    require_rank(a, 3, "operands")
    require_rank(b, 3, "operands")
    return transposing_matmul(
        a, b, out_dtype=out_dtype, transpose_a=transpose_a, transpose_b=transpose_b
    )


@operator("nn.bias_add", NUMERIC, widens=True)
def bias_add(x: Tensor, bias: Tensor, *, axis: int = 1) -> Tensor:
    """Add the vector `bias` along `axis`."""
    return x + per_channel(bias, x, normal_axis(axis, x.rank), "a bias")
