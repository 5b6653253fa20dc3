"""Tells how far the interpreter has got through a function, and how long the rest will take."""

import itertools
import math
import time
from collections.abc import Hashable, Iterator

from twinvm.base.errors import TypeCheckError
from twinvm.base.nesting import room_to_nest
from twinvm.base.progress import report_progress
from twinvm.fuzz.compare.slabs import SAMPLED_LINKS, chain_length
from twinvm.interp.sizes import Symbols
from twinvm.ir import dims, walk
from twinvm.ir.nodes import Block, Call, Function, OpCall, PrimCall, tensor_type
from twinvm.ir.ops.expansion import expand, expansion_key
from twinvm.ir.primitives.contraction import CONTRACTIONS
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.types import TensorType

# Work is counted in elements or links. The clock soon corrects these first guesses.
_WORK_IN_A_SECOND = 3e8
_WORK_OF_A_STEP = 2e4


class Forecast:
    """An observer. While a call lies ahead, which may loop, it gives no time."""

    @room_to_nest()
    def __init__(self, function: Function, symbols: Symbols, is_sampled: bool) -> None:
        self._symbols = symbols
        self._most_links = 4 * SAMPLED_LINKS if is_sampled else math.inf
        self._known: dict[Hashable, float] = {}
        calls = list(_calls(function.body))
        self._work = {call: self._work_of(call) for call in calls}
        to_the_end = [*itertools.accumulate(map(self._work.__getitem__, calls[::-1]), initial=0.0)]
        self._ahead = dict(zip(calls[::-1], to_the_end, strict=False))
        self._total = "" if math.inf in self._work.values() else f" of {len(calls):,}"
        self._count, self._done, self._start = 0, 0.0, time.monotonic()
        self._report(to_the_end[-1])

    def __call__(self, call: OpCall, *_: object) -> None:
        self._count += 1
        self._done += self._work.get(call, 0)
        self._report(self._ahead.get(call, math.inf))

    def _report(self, ahead: float) -> None:
        pace = (time.monotonic() - self._start + 1) / (self._done + _WORK_IN_A_SECOND)
        stage = f"interpreted {self._count:,}{self._total} operators"
        report_progress(stage, ahead * pace if ahead < math.inf else None)

    def _work_of(self, call: OpCall | Call) -> float:
        if isinstance(call, Call):
            return math.inf
        key = expansion_key(call), *(arg.type for arg in call.args)
        if key not in self._known:
            try:
                steps = expand(call, SymbolSupply()).bindings
            except TypeCheckError:  # The run ends here.
                steps = ()
            self._known[key] = sum(
                _WORK_OF_A_STEP + self._size(step.value, tensor_type(step.var))
                for step in steps
                if isinstance(step.value, PrimCall)
            )
        return self._known[key]

    def _size(self, call: PrimCall, result: TensorType) -> float:
        size = math.prod(self._shape(result))
        if call.primitive not in CONTRACTIONS:
            return size
        links = size * chain_length(call.primitive, self._shape(tensor_type(call.args[1])))
        return size + min(links, self._most_links)

    def _shape(self, type_: TensorType) -> list[int]:
        """With 1 for a size that only the run will tell."""
        sizes = (dims.substitute(dim, self._symbols) for dim in type_.shape)
        return [size if isinstance(size, int) else 1 for size in sizes]


def _calls(block: Block) -> Iterator[OpCall | Call]:
    """In order, with those of every branch."""
    for value in (binding.value for binding in block.bindings):
        if isinstance(value, OpCall | Call):
            yield value
        elif not isinstance(value, Function):
            for inner in walk.blocks(value):
                yield from _calls(inner)
