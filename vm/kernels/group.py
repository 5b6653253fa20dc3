"""The work of one kernel, in a form that is equal wherever the same code would serve."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import attrs
import numpy as np

from twinvm.ir import dtypes
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.ir.primitives.primitive import Primitive
from twinvm.ir.types import TensorType
from twinvm.vm.kernels.formula import Formula, Read

_MODERATE = 2.0**32
"""A few floats below this can be multiplied without overflow."""
_TINY = 2.0**-90
BYTE_HEADROOM = 128
"""The most that a byte can be multiplied by in 16 signed bits."""
_SAMPLE_SIZE = 1 << 14
_SAMPLE_STRIDE = 1_000_003
_RARE = 0.005


@attrs.frozen
class ConstantFacts:
    """All that a schedule may assume of a constant, since constants alike share its code."""

    lowest: float
    highest: float
    """Loose bounds, which are infinite if an element is not finite."""
    may_be_tiny: bool = True
    """Whether an element other than 0 could underflow if it were divided by 2^32."""
    small_run: int = 0
    """If they fit in int8, a guess at how many seldom add up to over `BYTE_HEADROOM`."""

    @staticmethod
    def of(array: Array, may_be_scales: bool, may_be_bunched: bool) -> ConstantFacts:
        dtype = dtype_of(array)
        if dtype in dtypes.FLOAT:
            format_ = dtypes.FLOAT_FORMATS[dtype]
            # As integers, the greatest are the floats of each sign that lie furthest from 0.
            ends = [array.view(each).max(initial=0) for each in (format_.signed, format_.unsigned)]
            size = abs(np.array([each.view(dtype) for each in ends]).astype(np.float64)).max()
            bounds = (n for n in (min(_MODERATE, format_.largest), format_.largest) if size <= n)
            bound = next(bounds, math.inf)
            may_be_tiny = not may_be_scales or _has_tiny(
                array.astype(format_.computed_in, copy=False)
            )
            return ConstantFacts(-bound, bound, may_be_tiny)
        low, high = int(array.min(initial=0)), int(array.max(initial=0))
        narrow = (d for d in dtypes.SIGNED if dtypes.lowest(d) <= low and high <= dtypes.highest(d))
        holding = dtype, next(narrow, dtype)
        is_sampled = may_be_bunched and array.size and holding[1] == "int8"
        limits = max(map(dtypes.lowest, holding)), min(map(dtypes.highest, holding))
        return ConstantFacts(*limits, small_run=_small_run(array) if is_sampled else 0)


def _small_run(array: Array) -> int:
    sample = array.flat[np.arange(_SAMPLE_SIZE) * _SAMPLE_STRIDE % array.size].astype(np.int16)
    by_sign = np.maximum([sample, -sample], 0)
    for count in (8, 4, 2):
        if np.mean(by_sign.reshape(2, count, -1).sum(axis=1).max(axis=0) > BYTE_HEADROOM) < _RARE:
            return count
    return 0


def _has_tiny(array: Array) -> bool:
    return bool(np.any((abs(array) < _TINY) & (array != 0)))


@attrs.frozen
class Slot:
    """A tensor that the group reads or writes. Only contractions are told of constants."""

    type: TensorType
    role: Literal["input", "output", "temporary"]
    constant: ConstantFacts | None = None
    is_rectified: bool = False
    """Whether it is in a contraction's left operand, and has been through a ReLU."""


@attrs.frozen
class Stage:
    """Fills `target` by a primitive on its operands or, with no primitive, with its one operand.

    A reduction's operand has the reduced axes last, and its `destination` ignores them. A
    contraction's result goes through the `epilogue`, which is a formula over the same shape.
    """

    primitive: Primitive | None
    operands: tuple[Formula, ...]
    target: int
    attributes: tuple[tuple[str, Any], ...] = ()
    epilogue: Formula | None = None

    def __getitem__(self, attribute: str) -> Any:
        return dict(self.attributes)[attribute]

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.operands if self.epilogue is None else (*self.operands, self.epilogue)

    @property
    def reads(self) -> Iterator[Read]:
        return (read for formula in self.formulas for read in formula.reads)

    def with_formulas(self, change: Callable[[Formula], Formula]) -> Stage:
        epilogue = self.epilogue and change(self.epilogue)
        return attrs.evolve(self, operands=tuple(map(change, self.operands)), epilogue=epilogue)

    def with_dims(self, change: Callable[[Dim], Dim]) -> Stage:
        def within(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(within, value))
            return change(value) if isinstance(value, DimExpr) else value

        stage = self.with_formulas(lambda each: each.with_offsets(within(each.shape), within))
        return attrs.evolve(stage, attributes=within(self.attributes))


@attrs.frozen(cache_hash=True)
class Group:
    """One stage, or several that are run a row at a time: axis 0 of every formula is the row."""

    slots: tuple[Slot, ...]
    stages: tuple[Stage, ...]
    dims: tuple[str, ...]

    @property
    def stage(self) -> Stage:
        return self.stages[0]

    def slots_for(self, role: str) -> list[int]:
        return [number for number, slot in enumerate(self.slots) if slot.role == role]
