"""Running sums and products, taken one element after another along `axis`.

With no axis, the data is flattened first; with a `dtype`, it is cast first. An `exclusive` scan
leaves each element out of its own result.
"""

from twinvm.ir.attributes import DTypeName
from twinvm.ir.ops.checks import refuse
from twinvm.ir.ops.library.reductions import widened
from twinvm.ir.ops.library.reshaping import along
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import replaced
from twinvm.ir.ops.tensor import Tensor, emit
from twinvm.ir.primitives import reduction
from twinvm.ir.primitives.reduction import Combine


@operator("cumsum")
def cumsum(
    x: Tensor,
    *,
    axis: int | None = None,
    dtype: DTypeName | None = None,
    exclusive: bool | None = False,
) -> Tensor:
    """The running sum."""
    return _scan(x.cast(dtype or x.dtype), axis, "add", bool(exclusive))


@operator("cumprod")
def cumprod(
    x: Tensor,
    *,
    axis: int | None = None,
    dtype: DTypeName | None = None,
    exclusive: bool | None = False,
) -> Tensor:
    """The running product."""
    return _scan(x.cast(dtype or x.dtype), axis, "multiply", bool(exclusive))


def _scan(x: Tensor, stated_axis: int | None, combine: Combine, exclusive: bool) -> Tensor:
    if x.dtype == "bool":
        refuse("cannot accumulate in bool", 'give a `dtype`, such as "int32"')
    x, axis = along(x, stated_axis)
    running = emit(reduction.scan, widened(x), axis=axis, combine=combine).cast(x.dtype)
    if not exclusive:
        return running
    start = reduction.identity(combine, x.dtype)
    return running.remap(x.shape, lambda *i: replaced(i, axis, i[axis] - 1), start)
