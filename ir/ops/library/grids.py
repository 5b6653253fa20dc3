"""Operators that make evenly spaced numbers and identity matrices, as NumPy's do."""

from twinvm.ir import dims
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import positions, require_sizes, scalar
from twinvm.ir.ops.tensor import Tensor, as_tensor, iota, same_dtype, select


@operator("linspace", FLOAT)
def linspace(start: Tensor, stop: Tensor, *, num: Dim = 50, endpoint: bool = True) -> Tensor:
    """`num` evenly spaced values from the scalar `start` to `stop`, or without `stop` itself.

    They are computed in float64, and rounded to the dtype of the arguments.
    """
    first, last = (scalar(each, "each end").cast("float64") for each in same_dtype(start, stop))
    require_sizes([num])
    steps = dims.maximum(num - 1 if endpoint else num, 1)
    index = positions([num], 0)
    values = index.cast("float64") * ((last - first) / as_tensor(steps, "float64")) + first
    return select(index.equal(steps), last, values).cast(start.dtype)


@operator("eye")
def eye(*, n: Dim, m: Dim | None = None, k: int = 0, dtype: DTypeName = "float32") -> Tensor:
    """`n` rows and `m` columns, by default as many, with 1 on diagonal `k` and 0 elsewhere."""
    shape = (n, n if m is None else m)
    require_sizes(shape)
    return iota(shape, lambda row, column: column - row).equal(k).cast(dtype)
