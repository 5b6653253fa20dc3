"""Values as people read them."""

import textwrap

import numpy as np

from twinvm.base.diagnostics import printable
from twinvm.base.floatenv import ieee_environment
from twinvm.ir.tensor_display import IN_FULL, WIDTH, elements_text, show_tensor, statistics_text
from twinvm.ir.values.data import Data, Value, parts, value_text

_ON_ONE_LINE = 8
_LEVELS_LAID_OUT = 3


@ieee_environment()
def show_value(value: Value, level: int = 0) -> str:
    """The whole of a small value. Of a large one, its edges and a summary."""
    if isinstance(value, np.ndarray):
        return show_tensor(value)
    inside = parts(value)
    flat = printable(value_text(value, _inline_text, IN_FULL))
    if not inside or level == _LEVELS_LAID_OUT or (len(flat) <= WIDTH and "Tensor[" not in flat):
        return flat
    items = [show_value(part, level + 1) for part in inside[:IN_FULL]]
    items += [f"... {len(inside) - IN_FULL:,} more"] * (len(inside) > IN_FULL)
    if all(isinstance(part, np.ndarray) and not part.ndim for part in inside[:IN_FULL]):
        body = textwrap.fill(", ".join(items), WIDTH - 2, break_on_hyphens=False)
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
        return statistics_text(leaf) if is_large else _inline_text(leaf)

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
        " ".join(elements_text(leaf).split()).replace("[ ", "[")
        if leaf.size <= IN_FULL
        else statistics_text(leaf)
    )
