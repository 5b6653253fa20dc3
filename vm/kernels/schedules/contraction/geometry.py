"""Where a convolution's windows lie."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.primitives import contraction
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.group import Stage
from twinvm.vm.kernels.schedules.contraction.operands import guess
from twinvm.vm.kernels.schedules.contraction.source import Border

_SHORTEST_AXIS = 64

_USUAL_BORDER = Decision("convolution: a border from the number of windows")


@attrs.frozen
class Axis:
    """One spatial axis, from `length` inputs to `size` outputs."""

    length: Dim
    size: Dim
    taps: Dim
    padding: Dim
    stride: int
    dilation: int
    is_transposed: bool

    def padded(self, position: Dim, tap: Dim) -> Dim:
        """What a forward convolution's tap reads, counted from the start of the padding."""
        return position * self.stride + tap * self.dilation

    def source(self, position: Dim, tap: Dim) -> Dim:
        """What a tap reads, counted from the start of the input."""
        if self.is_transposed:
            return self._spread(position, tap) // self.stride
        return self.padded(position, tap) - self.padding

    def _spread(self, position: Dim, tap: Dim) -> Dim:
        return position + self.padding - tap * self.dilation

    def miss(self, position: Dim, tap: Dim) -> Dim:
        """How far a transposed convolution's tap falls past an element of the input."""
        return self._spread(position, tap) % self.stride if self.is_transposed else 0

    @contextmanager
    def when_inside(self, loops: LoopBuilder, position: Dim, tap: Dim) -> Iterator[None]:
        """A branch taken if the tap lands on the input, with only the tests that can fail."""
        with ExitStack() as tests:
            tests.enter_context(loops.when_positive(1 - self.miss(position, tap)))
            if not dims.provably_at_most(0, self.source(0, tap)):
                tests.enter_context(loops.when_positive(self.source(position, tap) + 1))
            if not dims.provably_at_most(self.source(self.size - 1, tap), self.length - 1):
                tests.enter_context(loops.when_positive(self.length - self.source(position, tap)))
            yield

    @property
    def border(self) -> Border:
        """The padding that windows reach, or for a size that only a run can tell, may reach."""
        span = self.padded(0, self.taps - 1) + 1
        after = dims.maximum(self.source(self.size - 1, 0) + span - self.length, 0)
        for usual in () if isinstance(after, int) else (0, self.padding):
            windows = (self.padding + self.length + usual - span) // self.stride + 1
            if _USUAL_BORDER.made_if(dims.same_size(self.size, windows)):
                return self.padding, usual
        return self.padding, after

    @property
    def least_size(self) -> int:
        """The shortest that is worth tuning for."""
        return self.size if isinstance(self.size, int) else min(guess(self.size), _SHORTEST_AXIS)

    @property
    def growth(self) -> float:
        """How many times longer the input is with its border."""
        return guess(self.length + sum(self.border)) / guess(self.length)

    @property
    def share_inside(self) -> float:
        """Roughly the share of taps that do not fall on the border."""
        before, after = (guess(side) if side != 0 else 0 for side in self.border)
        outside = sum(n * (n + self.dilation) for n in (before, after))
        taps = 2 * self.stride * self.dilation * guess(self.size) * guess(self.taps)
        return max(1 - outside / taps, 0)


def axes_of(stage: Stage) -> list[Axis]:
    x, weights = stage.operands
    attributes = (stage[name] for name in ("padding", "strides", "dilation"))
    axis = partial(Axis, is_transposed=stage.primitive is contraction.conv_transpose)
    return list(map(axis, x.shape[1:-1], stage["size"], weights.shape[:-2], *attributes))


def borders_of(axes: list[Axis]) -> list[Border]:
    return [(0, 0), *(axis.border for axis in axes), (0, 0)]
