"""What can be known of a contraction's operand at compile time."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.loops.nodes import Literal
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.kernels.formula import Apply, Formula, Read, Step
from twinvm.vm.kernels.group import Group
from twinvm.vm.kernels.index_algebra import by_axis

Range: TypeAlias = tuple[float, float]

_USUAL_SIZE = 128
_MOST_BROADCAST = 1024
"""Elements that a constant operand may have, however few it is made from."""


def guess(size: Dim, each_symbol: int = _USUAL_SIZE) -> int:
    """A size to tune for, where the real one is known only at run time."""
    guessed = dims.substitute(size, dict.fromkeys(dims.symbols_of(size), each_symbol))
    assert isinstance(guessed, int)
    return max(guessed, 1)


def as_view(formula: Formula, *dense_axes: int) -> Read | None:
    """The formula's one read, if that is all it does and the last axes lie densely in memory."""
    read, *others = formula.steps
    if others or not isinstance(read, Read):
        return None
    strides = formula.strides(read.offset)
    is_dense = all(
        formula.shape[axis] == 1 or strides[axis] == dims.product(formula.shape[axis:][1:])
        for axis in dense_axes
    )
    return read if is_dense else None


def range_of(formula: Formula, group: Group) -> Range:
    """Bounds on the values of an integer formula."""
    ranges: list[Range] = []
    for step in formula.steps:
        low, high = _range_of_step(step, ranges, group)
        ranges.append((low, high) if fits((low, high), step.dtype) else _whole(step.dtype))
    return ranges[-1]


def _range_of_step(step: Step, earlier: list[Range], group: Group) -> Range:
    match step:
        case Literal():
            return step.value.item(), step.value.item()
        case Read(slot) if (facts := group.slots[slot].constant) and facts.signed_bits:
            return _whole(f"int{facts.signed_bits}")
        case Apply(prim.cast, (x,)):
            return earlier[x]
        case Apply(prim.subtract, (x, y)):
            return earlier[x][0] - earlier[y][1], earlier[x][1] - earlier[y][0]
        case Apply(prim.select, (_, x, y)):
            return min(earlier[x][0], earlier[y][0]), max(earlier[x][1], earlier[y][1])
    return _whole(step.dtype)


def _whole(dtype: DType) -> Range:
    return dtypes.lowest(dtype), dtypes.highest(dtype)


def fits(values: Range, dtype: DType) -> bool:
    return dtypes.lowest(dtype) <= values[0] and values[1] <= dtypes.highest(dtype)


def is_constant(formula: Formula, group: Group) -> bool:
    """Whether it is an evenly strided view of a constant, perhaps widened and less a zero point.

    A large broadcast does not count, since packing it would write out every repeat.
    """

    def is_simple(step: Step) -> bool:
        match step:
            case Read(slot, offset, _, None):
                moves = (_first(formula, offset), *formula.strides(offset))
                return bool(group.slots[slot].constant) and all(isinstance(n, int) for n in moves)
            case Apply(prim.cast, (x,), dtype):
                return bool(np.can_cast(formula.steps[x].dtype, dtype))
            case Apply(prim.subtract, _, dtype):
                return dtype in dtypes.INTEGER
        return isinstance(step, Literal)

    if dims.symbols_of(*formula.shape) or not all(map(is_simple, formula.steps)):
        return False
    stored = [guess(group.slots[read.slot].type.size) for read in formula.reads]
    return guess(dims.product(formula.shape)) <= max([_MOST_BROADCAST, *stored])


def is_finite(formula: Formula, group: Group) -> bool:
    if formula.dtype not in dtypes.FLOAT:
        return True
    facts = [group.slots[read.slot].constant for read in formula.reads]
    return is_constant(formula, group) and bool(facts) and all(f and f.finite for f in facts)


def value_of(formula: Formula, constants: Mapping[int, Array]) -> Array:
    """The elements of a formula that `is_constant`."""
    shape = [guess(size) if size else 0 for size in formula.shape]
    values: list[Array] = []
    for step in formula.steps:
        match step:
            case Literal():
                values.append(step.value)
            case Read(slot, offset):
                start = constants[slot].reshape(-1)[_first(formula, offset) :]
                strides = [
                    n * start.itemsize for n in formula.strides(offset) if isinstance(n, int)
                ]
                bits = start.view(f"u{start.itemsize}")
                values.append(
                    np.lib.stride_tricks.as_strided(bits, shape, strides).view(step.dtype)
                )
            case Apply(prim.cast, (x,), dtype):
                values.append(values[x].astype(dtype))
            case Apply(prim.subtract, (x, y)):
                values.append(np.subtract(values[x], values[y]))
    return np.broadcast_to(values[-1], shape)


def _first(formula: Formula, offset: Dim) -> Dim:
    return dims.substitute(offset, by_axis([0] * formula.rank))
