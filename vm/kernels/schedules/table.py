"""The built-in schedules, and when each applies."""

from collections.abc import Callable
from typing import TypeAlias

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.primitives import contraction, indexing, movement, reduction
from twinvm.ir.primitives.primitive import Primitive
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Apply, Read
from twinvm.vm.kernels.group import Group, Stage
from twinvm.vm.kernels.kernel import Kernel
from twinvm.vm.kernels.schedules import reduction as reductions
from twinvm.vm.kernels.schedules.columns import column_folds, column_sums, is_tall_and_wide
from twinvm.vm.kernels.schedules.contraction import convolution
from twinvm.vm.kernels.schedules.contraction.depthwise import (
    depthwise,
    has_long_windows,
    is_depthwise,
    long_depthwise,
)
from twinvm.vm.kernels.schedules.contraction.line_by_line import (
    is_vector_by_wide_matrix,
    line_by_line,
)
from twinvm.vm.kernels.schedules.contraction.matmul import tiled_matmul
from twinvm.vm.kernels.schedules.contraction.matrix_vector import (
    is_matrix_by_vector,
    matrix_by_vector,
)
from twinvm.vm.kernels.schedules.contraction.plain import plain_convolution, plain_matmul
from twinvm.vm.kernels.schedules.indexing import argsort, scan, scatter
from twinvm.vm.kernels.schedules.movement import concat, pointwise
from twinvm.vm.kernels.schedules.row_wise import row_by_row
from twinvm.vm.kernels.schedules.writer import Argument, KernelWriter
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.strategy import Implementation, choose

Schedule: TypeAlias = Implementation[KernelWriter, Callable[[KernelWriter], None]]
"""Its condition looks at the writer's `group` and `machine`."""


def _is(*primitives: Primitive | None) -> Callable[[KernelWriter], bool]:
    return lambda writer: writer.group.stage.primitive in primitives


def _reduction(
    method: Callable[[KernelWriter, Stage], None], condition: Callable[[Stage], bool], priority: int
) -> Schedule:
    reduces = _is(reduction.fold, reduction.blocked_sum)
    return Implementation(
        method.__name__.replace("_", " "),
        lambda writer: method(writer, writer.group.stage),
        lambda writer: reduces(writer) and condition(writer.group.stage),
        priority,
    )


def _contraction(
    method: Callable[[KernelWriter], None], condition: Callable[[KernelWriter], bool], priority: int
) -> Schedule:
    def applies(writer: KernelWriter) -> bool:
        has_terms = all(0 not in operand.shape for operand in writer.group.stage.operands)
        return has_terms and condition(writer)

    return Implementation(method.__name__.replace("_", " "), method, applies, priority)


def _is_empty(writer: KernelWriter) -> bool:
    return all(0 in writer.group.slots[n].type.shape for n in writer.group.slots_for("output"))


SCHEDULES: tuple[Schedule, ...] = (
    Implementation("nothing to compute", lambda _: None, _is_empty, 100),
    Implementation("row by row", row_by_row, lambda writer: len(writer.group.stages) > 1, 50),
    Implementation("pointwise", pointwise, _is(None)),
    Implementation("concatenation", concat, _is(movement.concat)),
    Implementation("scan", scan, _is(reduction.scan)),
    Implementation("scatter", scatter, _is(indexing.scatter)),
    Implementation("merge sort", argsort, _is(indexing.argsort)),
    _reduction(reductions.long_rows, reductions.is_one_long_row, 30),
    _reduction(reductions.rows_side_by_side, reductions.are_many_dot_products, 25),
    _reduction(reductions.along_lanes, reductions.is_along_lanes, 20),
    _reduction(column_folds, is_tall_and_wide, 15),
    _reduction(column_sums, reductions.is_blocked, 10),
    _reduction(reductions.across_results, lambda stage: not reductions.is_blocked(stage), 10),
    _contraction(long_depthwise, has_long_windows, 35),
    _contraction(depthwise, is_depthwise, 30),
    _contraction(convolution.convolution_skipping_taps, convolution.should_skip_taps, 20),
    _contraction(convolution.padded_convolution, convolution.can_pad, 10),
    _contraction(line_by_line, is_vector_by_wide_matrix, 25),
    _contraction(matrix_by_vector, is_matrix_by_vector, 20),
    _contraction(tiled_matmul, _is(contraction.matmul), 10),
    Implementation("plain matmul", plain_matmul, _is(contraction.matmul), 0),
    Implementation(
        "plain convolution", plain_convolution, _is(contraction.conv, contraction.conv_transpose), 0
    ),
)
_DECISIONS = {each.name: Decision(f"schedule: {each.name}") for each in SCHEDULES}


def schedule(name: str, group: Group, machine: Machine) -> tuple[Kernel, tuple[Argument, ...]]:
    """The kernel for a group, and what to pass for each of its inputs."""
    writer = KernelWriter(group, machine)
    choice = choose(SCHEDULES, writer)
    assert choice is not None
    _DECISIONS[choice.chosen.name].made()
    choice.chosen.method(writer)
    procedure, in_place, arguments = writer.finish()
    flops = dims.total(map(_flops, group.stages))
    only_moves = choice.chosen.method in (pointwise, concat) and all(
        isinstance(step, Read) for formula in group.stage.operands for step in formula.steps
    )
    kernel = Kernel.of(
        name,
        procedure,
        in_place=in_place,
        flops=flops,
        schedule=choice.reason,
        only_moves=only_moves,
    )
    return kernel, arguments


def _flops(stage: Stage) -> Dim:
    count = dims.total(
        dims.product(formula.shape) * sum(isinstance(step, Apply) for step in formula.steps)
        for formula in stage.formulas
    )
    if stage.epilogue is not None:
        a, b = stage.operands
        chain = a.shape[-1:] if stage.primitive is contraction.matmul else b.shape[:-1]
        return count + 2 * dims.product((*stage.epilogue.shape, *chain))
    if stage.primitive in (reduction.fold, reduction.blocked_sum, reduction.scan):
        return count + dims.product(stage.operands[0].shape)
    return count
