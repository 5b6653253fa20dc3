"""The one shape of problem that matrix products and convolutions are both brought to."""

from collections.abc import Callable, Sequence

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.loops.nodes import Buffer
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.schedules.contraction.arithmetic import Arithmetic


@attrs.frozen
class Product:
    """For each position in `batch`, a matrix of `rows` by `columns` chains.

    A chain is `segments` runs of `run` links each. Along a run, a row's left elements are adjacent
    in memory. A convolution's rows are its pixels, its segments taps, and its batch its groups.
    """

    arithmetic: Arithmetic
    batch: Shape
    rows: Dim
    fewest_rows: int
    """That it should be quick for. It is right for any number."""
    columns: Dim
    segments: Dim
    run: Dim
    left: Buffer
    """With enough slack at its end for the last run to be rounded up to whole steps."""
    run_start: Callable[[Index, Dim, Dim], Dim]
    """From the batch, the row and the segment, where the run starts in `left`."""
    right: Formula
    """Row-major, it is (batch, link, column), or for a convolution (link, batch, column)."""
    right_index: Callable[[Index, Dim, Dim], Index]
    """From the batch, the link and the column."""
    result_index: Callable[[Index, Dim, Dim], Index]
    """From the batch, the row and the column."""
    margins: Callable[[Dim, Dim], Sequence[Dim]] | None = None
    """From the row and the segment: if any is negative, the row skips that segment.

    Without these, every row must move by the same distance from one segment to the next.
    """

    @property
    def steps(self) -> Dim:
        """In one run."""
        return dims.ceil_divide(self.run, self.arithmetic.depth)

    @property
    def chain(self) -> Dim:
        """The steps in all the runs."""
        return self.segments * self.steps

    @property
    def is_plain_matrix(self) -> bool:
        """Whether chains run along a single axis of the right operand."""
        return self.right.shape[-2] == self.segments * self.run
