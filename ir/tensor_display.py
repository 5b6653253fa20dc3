"""Tensors as people read them, at the prompt and from `print`."""

import numpy as np

from twinvm.base.floatenv import ieee_environment
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.ir.rounding import printable_scalar
from twinvm.ir.types import TensorType

WIDTH = 100
IN_FULL = 200  # The most elements of a tensor, or parts of a value, that are all shown.
_EDGE = 3


@ieee_environment()
def show_tensor(array: Array) -> str:
    if array.size <= IN_FULL:
        return elements_text(array)
    corner = (0,) * (array.ndim - 2) if array.ndim > 2 else ()
    part = f"; at [{', '.join(['0'] * len(corner))}]:" if corner else ""
    return f"// {statistics_text(array)}{part}\n{elements_text(array[corner])}"


def elements_text(array: Array) -> str:
    if not array.ndim:
        return _text(array[()])
    shown = array
    for axis in range(array.ndim if array.size > IN_FULL else 0):
        if array.shape[axis] > 2 * _EDGE:
            shown = shown.take(range(-_EDGE, _EDGE), axis)
    width = max(map(len, map(_text, shown.flat)), default=0) if array.ndim > 1 else 0
    return np.array2string(
        array,
        WIDTH,
        separator=", ",
        formatter={"all": lambda element: _text(element).rjust(width)},
        threshold=IN_FULL,
        edgeitems=_EDGE,
    )


def _text(element: object) -> str:
    """The shortest digits that read back as the same bits."""
    return str(printable_scalar(element))


def statistics_text(array: Array) -> str:
    facts = []
    if (finite := array[np.isfinite(array)]).size:
        mean = finite.mean(dtype=np.float64)
        facts += [f"min {_text(finite.min())}", f"max {_text(finite.max())}", f"mean {mean:.4g}"]
    for name, test in (("NaN", np.isnan), ("infinite", np.isinf)):
        if count := np.count_nonzero(test(array)):
            facts.append(f"{count:,} {name}")
    return f"{TensorType(array.shape, dtype_of(array))} {', '.join(facts)}"
