"""Values as people read them."""

import textwrap

import numpy as np

from twinvm.base.diagnostics import printable
from twinvm.base.floatenv import ieee_environment
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.ir.types import TensorType
from twinvm.ir.values.data import Data, Value, parts, value_text

_WIDTH = 100
_IN_FULL = 200  # The most elements of a tensor, or parts of a value, that are all shown.
_EDGE = 3
_ON_ONE_LINE = 8
_LEVELS_LAID_OUT = 3


@ieee_environment()
def show_value(value: Value, level: int = 0) -> str:
    """The whole of a small value. Of a large one, its edges and a summary."""
    if isinstance(value, np.ndarray):
        return _tensor_text(value)
    inside = parts(value)
    flat = printable(value_text(value, _inline_text, _IN_FULL))
    if not inside or level == _LEVELS_LAID_OUT or (len(flat) <= _WIDTH and "Tensor[" not in flat):
        return flat
    items = [show_value(part, level + 1) for part in inside[:_IN_FULL]]
    items += [f"... {len(inside) - _IN_FULL:,} more"] * (len(inside) > _IN_FULL)
    if all(isinstance(part, np.ndarray) and not part.ndim for part in inside[:_IN_FULL]):
        body = textwrap.fill(", ".join(items), _WIDTH - 2, break_on_hyphens=False)
    else:
        body = ",\n".join(items)
    opening, closing = "[]" if isinstance(value, list) else "()"
    name = printable(value.constructor) if isinstance(value, Data) else ""
    return f"{name}{opening}\n{textwrap.indent(body, '  ')}\n{closing}"


@ieee_environment()
def summarise(value: Value) -> str:
    """A value on one line."""

    def leaf_text(leaf: Value) -> str:
        is_large = isinstance(leaf, np.ndarray) and leaf.size > _ON_ONE_LINE
        return _statistics(leaf) if is_large else _inline_text(leaf)

    return printable(value_text(value, leaf_text, 2 * _ON_ONE_LINE))


def duration(seconds: float) -> str:
    scale, unit = next((u for u in ((1, "s"), (1e-3, "ms")) if seconds >= u[0]), (1e-6, "us"))
    return f"{seconds / scale:.{1 if seconds >= 10 * scale else 2}f} {unit}"


def byte_count(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.1f} {'KMG'[power - 1]}iB" if power else f"{count} B"


def _inline_text(leaf: Value) -> str:
    if not isinstance(leaf, np.ndarray):
        return "<function>"
    return (
        " ".join(_elements(leaf).split()).replace("[ ", "[")
        if leaf.size <= _IN_FULL
        else _statistics(leaf)
    )


def _tensor_text(array: Array) -> str:
    if array.size <= _IN_FULL:
        return _elements(array)
    corner = (0,) * (array.ndim - 2) if array.ndim > 2 else ()
    part = f"; at [{', '.join(['0'] * len(corner))}]:" if corner else ""
    return f"// {_statistics(array)}{part}\n{_elements(array[corner])}"


def _elements(array: Array) -> str:
    if not array.ndim:
        return str(array[()])
    shown = array
    for axis in range(array.ndim if array.size > _IN_FULL else 0):
        if array.shape[axis] > 2 * _EDGE:
            shown = shown.take(range(-_EDGE, _EDGE), axis)
    # `str` gives the shortest digits that read back as the same bits.
    width = max(map(len, map(str, shown.flat)), default=0) if array.ndim > 1 else 0
    return np.array2string(
        array,
        _WIDTH,
        separator=", ",
        formatter={"all": lambda element: str(element).rjust(width)},
        threshold=_IN_FULL,
        edgeitems=_EDGE,
    )


def _statistics(array: Array) -> str:
    facts = []
    if (finite := array[np.isfinite(array)]).size:
        mean = finite.mean(dtype=np.float64)
        facts += [f"min {finite.min()!s}", f"max {finite.max()!s}", f"mean {mean:.4g}"]
    for name, test in (("NaN", np.isnan), ("infinite", np.isinf)):
        if count := np.count_nonzero(test(array)):
            facts.append(f"{count:,} {name}")
    return f"{TensorType(array.shape, dtype_of(array))} {', '.join(facts)}"
