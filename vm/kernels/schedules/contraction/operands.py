"""What can be known of a contraction's operand at compile time."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import TypeAlias

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.nodes import Literal
from twinvm.ir.primitives import elementwise as prim
from twinvm.ir.primitives.primitive import Primitive
from twinvm.vm.kernels.formula import Apply, Formula, Read, Step
from twinvm.vm.kernels.group import Group

Range: TypeAlias = tuple[float, float]

_USUAL_SIZE = 128
_LONGEST_INPUT = 1 << 20
_ARITHMETIC: dict[Primitive, Callable[..., float]] = {
    prim.cast: operator.pos,
    prim.add: operator.add,
    prim.subtract: operator.sub,
    prim.multiply: operator.mul,
}


def guess(size: Dim) -> int:
    """A size to tune for, where the real one is known only at run time.

    A symbol that strides have divided, such as a number of samples, is taken to be long enough.
    """
    best, each_symbol = _given(size, _USUAL_SIZE), _USUAL_SIZE
    while not isinstance(size, int) and best < _USUAL_SIZE and each_symbol < _LONGEST_INPUT:
        each_symbol *= 2
        best = max(best, _given(size, each_symbol))
    return best


def least(size: Dim) -> int:
    """The size with a batch of one, a single token, and so on."""
    return _given(size, 1)


def _given(size: Dim, each_symbol: int) -> int:
    value = dims.substitute(size, dict.fromkeys(dims.symbols_of(size), each_symbol))
    assert isinstance(value, int)
    return max(value, 1)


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
    return ranges_of(formula, group)[-1]


def ranges_of(formula: Formula, group: Group) -> list[Range]:
    """Bounds on the values of each step. Those of a float that may be NaN are infinite."""
    ranges: list[Range] = []
    for step in formula.steps:
        low, high = _range_of_step(step, ranges, group)
        ranges.append((low, high) if fits((low, high), step.dtype) else _whole(step.dtype))
    return ranges


def _range_of_step(step: Step, earlier: list[Range], group: Group) -> Range:
    match step:
        case Literal():
            return step.value.item(), step.value.item()
        case Read(slot) if facts := group.slots[slot].constant:
            return facts.lowest, facts.highest
        case Apply(prim.select, (_, x, y)):
            return min(earlier[x][0], earlier[y][0]), max(earlier[x][1], earlier[y][1])
        case Apply(primitive, args, dtype):
            operands = [earlier[arg] for arg in args]
            if math.isfinite(sum(high - low for low, high in operands)):
                return _range_of_result(primitive, operands, dtype)
    return _whole(step.dtype)


def _range_of_result(primitive: Primitive, operands: list[Range], dtype: DType) -> Range:
    if primitive in _ARITHMETIC and dtype != "bool":
        ends = list(itertools.starmap(_ARITHMETIC[primitive], itertools.product(*operands)))
        largest = 2 * max(map(abs, ends))  # With room for rounding.
        return (-largest, largest) if dtype in dtypes.FLOAT else (int(min(ends)), int(max(ends)))
    unsigned = [int(high) for low, high in operands if low >= 0]
    if primitive is prim.bit_and and unsigned:
        return 0, min(unsigned)
    if primitive in (prim.bit_or, prim.bit_xor) and len(unsigned) == 2:
        return 0, (1 << max(unsigned).bit_length()) - 1
    return _whole(dtype)


def _whole(dtype: DType) -> Range:
    if dtype in dtypes.FLOAT:
        return -math.inf, math.inf
    return dtypes.lowest(dtype), dtypes.highest(dtype)


def fits(values: Range, dtype: DType) -> bool:
    """Whether they are all finite values of `dtype`, or would round to such."""
    if dtype in dtypes.FLOAT:
        return all(abs(end) <= dtypes.FLOAT_FORMATS[dtype].largest for end in values)
    return dtypes.lowest(dtype) <= values[0] and values[1] <= dtypes.highest(dtype)
