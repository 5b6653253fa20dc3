"""The schedule for stages that are run a row at a time."""

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import Buffer
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.group import Stage
from twinvm.vm.kernels.schedules.movement import fill
from twinvm.vm.kernels.schedules.reduction import along_lanes
from twinvm.vm.kernels.schedules.writer import KernelWriter

_LOCAL_ROW_BYTES = 16 * 1024

_ON_STACK = Decision("rows: kept on the stack")
_IN_RESULT = Decision("rows: kept in the result")
_IN_SCRATCH = Decision("rows: kept in scratch")


def row_by_row(writer: KernelWriter) -> None:
    stages = writer.group.stages
    (opening,) = stages[0].operands
    cost = dims.total(dims.product(s.operands[0].shape[1:]) * s.operands[0].cost for s in stages)
    passes = [s for s in stages if s.primitive is None and s.operands[0].shape == opening.shape]
    longest = max(passes, key=lambda stage: stage.operands[0].cost, default=None)
    with writer.parallel(opening.shape[:1], cost) as (row,):
        for stage in stages:
            if writer.group.slots[stage.target].role == "temporary":
                writer.place(stage.target, *_home(writer, stage, row))
            (whole,) = stage.operands
            formula = whole.over(whole.shape[1:], lambda *position: (row, *position))
            if stage.primitive is None:
                buffer, offset = writer.locate(stage.target, 0)
                # The next row arrives during the longest pass over this one.
                row_size = dims.product(formula.shape)
                upcoming = [(read.slot, row_size) for read in opening.in_step_reads]
                fill(writer, buffer, formula, -offset, upcoming if stage is longest else ())
            else:
                along_lanes(writer, attrs.evolve(stage, operands=(formula,)))


def _home(writer: KernelWriter, stage: Stage, row: Dim) -> tuple[Buffer, Dim]:
    """Where a temporary row lives: on the stack if it fits, else where its result will go."""
    type_, last = writer.group.slots[stage.target].type, writer.group.stages[-1]
    size = 1 if stage.primitive else dims.product(stage.operands[0].shape[1:])
    if isinstance(size, int) and size * dtypes.itemsize(type_.dtype) <= _LOCAL_ROW_BYTES:
        _ON_STACK.made()
        return writer.local(size, type_.dtype), row * size
    alike = [s for s in writer.group.stages if writer.group.slots[s.target].type == type_]
    (result,) = last.operands
    in_step = all(r.offset == result.destination for r in result.reads if r.slot == stage.target)
    if last.primitive is None and alike[-2:] == [stage, last] and in_step:
        _IN_RESULT.made()
        return writer.buffer(last.target), 0
    _IN_SCRATCH.made()
    return writer.scratch(type_.shape, type_.dtype), 0
