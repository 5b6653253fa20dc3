"""Schedules that compute each element on its own: elementwise work, views and concatenation."""

from collections.abc import Sequence

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, position_in
from twinvm.ir.loops.nodes import Buffer
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.index_algebra import linearise
from twinvm.vm.kernels.schedules.interior import evaluated
from twinvm.vm.kernels.schedules.phases import fill_by_phases, with_phases
from twinvm.vm.kernels.schedules.transposition import SQUARE, fill_transposed
from twinvm.vm.kernels.schedules.writer import KernelWriter, stream_lead

_IN_SQUARES = Decision("layout: transposed in squares")


def fill(
    writer: KernelWriter,
    buffer: Buffer,
    formula: Formula,
    first: Dim = 0,
    upcoming: Sequence[tuple[int, Dim]] = (),
) -> None:
    """Store every element of `formula` at its destination, counted from `first`.

    Meanwhile fetch the `upcoming` slots, each at its distance from the destination, and the part
    of `buffer` that is written next.
    """
    if 0 in formula.shape:
        return
    formula = formula.regular()
    if phased := with_phases(formula):
        fill_by_phases(writer, buffer, *phased, first)
        return
    strides = formula.main_strides()
    if 1 in strides[:-1] and strides[-1] not in (0, 1, -1):
        turned = formula.with_last(strides.index(1), formula.rank - 1)
        if not any(dims.provably_at_most(size, SQUARE - 1) for size in turned.shape[-2:]):
            _IN_SQUARES.made()
            fill_transposed(writer, buffer, turned, first)
            return
    width = writer.width_to_fill(formula, formula.shape[-1] if formula.shape else 1)
    for index, lanes in writer.sweep(formula.shape, width, formula.cost):
        offset = writer.at(formula.destination, index, lanes)
        writer.store(buffer, offset - first, evaluated(writer, formula, index, lanes), lanes)
        if formula.writes_in_step and writer.machine.wants_stream_hints:
            writer.fetch(buffer, offset - first + stream_lead(formula.dtype), lanes)
        for slot, distance in upcoming:
            writer.fetch_ahead(slot, offset + distance, lanes)


def materialise(writer: KernelWriter, formula: Formula) -> Buffer:
    """Scratch memory that holds the formula's elements in row-major order."""
    buffer = writer.scratch(formula.shape, formula.dtype)
    fill(writer, buffer, Formula(formula.shape, formula.steps))
    return buffer


def pointwise(writer: KernelWriter) -> None:
    stage = writer.group.stage
    (formula,) = stage.operands
    writer.allow_in_place(formula)
    streams = formula.in_step_reads if writer.machine.wants_stream_hints else ()
    ahead = [(read.slot, stream_lead(read.dtype)) for read in streams]
    fill(writer, writer.buffer(stage.target), formula, upcoming=ahead)


def concat(writer: KernelWriter) -> None:
    stage = writer.group.stage
    output, axis = writer.buffer(stage.target), stage["axis"]
    start: Dim = 0
    for part in stage.operands:
        index = list(position_in(part.shape))
        index[axis] += start
        fill(writer, output, attrs.evolve(part, destination=linearise(index, output.type.shape)))
        start += part.shape[axis]
