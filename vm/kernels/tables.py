"""Finds the steps of a formula that depend on a single byte, and so have only 256 outcomes.

A quantised model is full of them: it dequantises, applies a function and quantises again. All the
outcomes are computed now, by the interpreter's references, so a table has the bits of the steps.
"""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import attrs
import numpy as np

from twinvm.base.floatenv import ieee_environment
from twinvm.interp.operators import evaluate_primitive
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.loops.nodes import Literal
from twinvm.ir.nodes import PrimCall
from twinvm.ir.primitives import elementwise
from twinvm.vm.kernels.formula import Apply, Step

SIZE = 256
_BYTES = ("int8", "uint8")
_LOOKUP_COST = 32
"""In steps. A vector is gathered a lane at a time."""


@attrs.frozen
class Table:
    """A step's result for each bit pattern of the earlier step `key`."""

    key: int
    dtype: DType
    contents: bytes

    def __call__(self, _: Mapping[int, Array]) -> Array:
        """As an argument of a kernel."""
        return np.frombuffer(self.contents, self.dtype)


@lru_cache(maxsize=16)
@ieee_environment()
def shortcuts(steps: tuple[Step, ...]) -> Mapping[int, Table | int]:
    """For some steps, a table to read or an earlier step that has the same result."""
    keys, found = _keys(steps), dict[int, Table | int]()

    @cache
    def outcomes(number: int) -> Array:
        step = steps[number]
        if keys.get(number) == number:
            return np.arange(SIZE, dtype="uint8").view(step.dtype)
        if isinstance(step, Literal):
            return step.value
        assert isinstance(step, Apply)
        converts = step.primitive in (elementwise.cast, elementwise.bitcast)
        call = PrimCall(step.primitive, (), {"dtype": step.dtype} if converts else {})
        return evaluate_primitive(call, [outcomes(arg) for arg in step.args])

    outsiders = (step for n, step in enumerate(steps) if keys.get(n, n) == n)
    wanted = {len(steps) - 1, *(arg for step in outsiders for arg in _args(step))}
    work: dict[int, set[int]] = {}  # The steps that lie between each one and its key.
    for number, key in keys.items():
        step = steps[number]
        if number == key:
            continue
        work[number] = {number}.union(*(work.get(arg, ()) for arg in _args(step)))
        if step.dtype == steps[key].dtype and np.array_equal(outcomes(number), outcomes(key)):
            found[number], work[number] = key, set()
        elif number in wanted and len(work[number]) > _LOOKUP_COST:
            found[number] = Table(key, step.dtype, outcomes(number).tobytes())
    return found


def _keys(steps: Sequence[Step]) -> dict[int, int]:
    """For each step that one byte decides, the earliest step that is such a byte."""
    keys: dict[int, int] = {}
    for number, step in enumerate(steps):
        sources = {keys.get(arg) for arg in _args(step) if not isinstance(steps[arg], Literal)}
        if len(sources) == 1 and (key := sources.pop()) is not None:
            keys[number] = key
        elif step.dtype in _BYTES and not isinstance(step, Literal):
            keys[number] = number
    return keys


def _args(step: Step) -> tuple[int, ...]:
    return step.args if isinstance(step, Apply) else ()
