"""Places every buffer of a function whose shapes are static, so that it runs with no heap."""

from collections.abc import Mapping, Sequence

import attrs

from twinvm.ir import dtypes
from twinvm.vm.bytecode.operands import Register
from twinvm.vm.bytecode.program import Function
from twinvm.vm.codegen.placement import Placement, Placer
from twinvm.vm.codegen.selection import Tables
from twinvm.vm.export.steps import Step, StepWriter
from twinvm.vm.passes.shapes import static_size


@attrs.frozen
class Dataflow:
    params: Sequence[Register]
    steps: Sequence[Step]
    roots: Mapping[Register, Register]
    """For each buffer that is written over another, that other."""
    results: Sequence[Register]
    workspace: Placement
    """It leaves out the results, which are written straight to the caller's memory."""


def plan_dataflow(entry: Function, tables: Tables, alignment: int, allows_flow: bool) -> Dataflow:
    """Raises `ObstacleError` at the first instruction that needs the runtime."""
    writer = StepWriter(tables, allows_flow)
    results = writer.write(entry)
    steps, roots = writer.steps, writer.roots
    sizes = {buffer: bytes_of(buffer) for buffer in set(writer.buffers).difference(results, roots)}
    workspace = Placer(tables.kernels.items, roots, alignment).place(steps, sizes)
    return Dataflow(entry.params, steps, roots, results, workspace)


def bytes_of(buffer: Register) -> int:
    size = static_size(buffer.type)
    assert size is not None, buffer.type
    return size * dtypes.itemsize(buffer.tensor.dtype)
