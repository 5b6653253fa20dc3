"""The left operand in memory: where it already lies if that will do, and otherwise in scratch."""

from collections.abc import Callable, Sequence

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape, position_in
from twinvm.ir.loops.nodes import Buffer, Literal
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.index_algebra import Index, linearise
from twinvm.vm.kernels.schedules.contraction.arithmetic import Arithmetic
from twinvm.vm.kernels.schedules.contraction.operands import as_view
from twinvm.vm.kernels.schedules.movement import fill
from twinvm.vm.kernels.schedules.writer import KernelWriter

Border = tuple[Dim, Dim]

_IN_PLACE = Decision("left operand: read where it lies")
_COPIED = Decision("left operand: copied")


@attrs.frozen
class Source:
    buffer: Buffer
    offset: Callable[[Index], Dim]


def source_of(
    writer: KernelWriter,
    formula: Formula,
    arithmetic: Arithmetic,
    dense_axes: int,
    borders: Sequence[Border] = (),
) -> Source:
    """`formula`, dense along its last few axes, with zeros before and after each of `borders`.

    Positions count from the start of the border.
    """
    formula = arithmetic.as_left(formula)
    view = as_view(formula, *range(formula.rank - dense_axes, formula.rank))
    borders = borders or [(0, 0)] * formula.rank
    is_even = view is not None and None not in formula.strides(view.offset)
    if view and is_even and all(border == (0, 0) for border in borders):
        _IN_PLACE.made()
        return Source(writer.buffer(view.slot), lambda index: writer.at(view.offset, index))

    _COPIED.made()
    shape = tuple(n + sum(border) for n, border in zip(formula.shape, borders, strict=True))
    buffer = writer.scratch([dims.product(shape) + arithmetic.depth - 1], formula.dtype)
    corner: Index = tuple(before for before, _ in borders)

    def fill_box(part: Formula, start: Index) -> None:
        index = [at + first for at, first in zip(position_in(part.shape), start, strict=True)]
        fill(writer, buffer, attrs.evolve(part, destination=linearise(index, shape)))

    zero = (Literal.of(arithmetic.shift, formula.dtype),)
    for axis, (before, after) in enumerate(borders):
        for first, size in ((0, before), (shape[axis] - after, after)):
            box: Shape = (*formula.shape[:axis], size, *shape[axis + 1 :])
            fill_box(Formula(box, zero), (*corner[:axis], first, *[0] * (len(shape) - axis - 1)))
    fill_box(formula, corner)
    return Source(buffer, lambda index: linearise(index, shape))
