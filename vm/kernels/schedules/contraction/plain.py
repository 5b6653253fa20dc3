"""The plainest schedule for any contraction: one vector of chains at a time."""

from collections.abc import Callable
from typing import TypeAlias

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.loops.nodes import Lanes, Literal, Operand
from twinvm.ir.primitives import contraction
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.schedules.contraction.arithmetic import multiply_add
from twinvm.vm.kernels.schedules.writer import KernelWriter

Link: TypeAlias = Callable[[Index, Index, Lanes, Operand], Operand]
"""From the result's position, the position in its chain and the total so far, the next total."""


def finish_chain(writer: KernelWriter, index: Index, total: Operand, lanes: Lanes) -> None:
    """Turn -0 into +0, apply the epilogue and store."""
    stage = writer.group.stage
    assert stage.epilogue is not None
    if total.dtype in dtypes.FLOAT:
        total = writer.apply(prim.add, total, 0.0)
    result = writer.evaluate(stage.epilogue, index, lanes, total)
    writer.write(stage.target, stage.epilogue, index, result, lanes)


def plain_matmul(writer: KernelWriter) -> None:
    a, b = writer.group.stage.operands

    def link(index: Index, position: Index, lanes: Lanes, total: Operand) -> Operand:
        *batch, row, column = index
        left = writer.evaluate(a, (*batch, row, *position), lanes)
        right = writer.evaluate(b, (*batch[: b.rank - 2], *position, column), lanes)
        return multiply_add(writer, total, left, right)

    _chains(writer, a.shape[-1:], link)


def plain_convolution(writer: KernelWriter) -> None:
    stage = writer.group.stage
    x, weights = stage.operands
    transposed = stage.primitive is contraction.conv_transpose
    per_group = dims.floor_divide(weights.shape[-1], stage["groups"])

    def link(index: Index, position: Index, lanes: Lanes, total: Operand) -> Operand:
        (image, *place, output), (*taps, channel) = index, position
        source: list[Dim] = []
        inside: Operand = Literal.of(True, "bool")
        for axis, size in enumerate(x.shape[1:-1]):
            stride, padding = stage["strides"][axis], stage["padding"][axis]
            reach = taps[axis] * stage["dilation"][axis] - padding
            at = (place[axis] - reach) // stride if transposed else place[axis] * stride + reach
            tests = [writer.apply(prim.less_equal, 0, at), writer.apply(prim.less, at, size)]
            if transposed:
                tests.append(writer.apply(prim.equal, at * stride, place[axis] - reach))
            for test in tests:
                inside = writer.apply(prim.bit_and, inside, test)
            source.append(at)
        if stage["groups"] > 1:
            channel += dims.floor_divide(output, per_group) * weights.shape[-2]
        element = writer.evaluate(x, (image, *source, channel), lanes, valid=inside)
        weight = writer.evaluate(weights, (*position, output), lanes)
        if transposed:
            return writer.select(inside, multiply_add(writer, total, element, weight), total)
        return multiply_add(writer, total, writer.select(inside, element, 0), weight)

    _chains(writer, weights.shape[:-1], link)


def _chains(writer: KernelWriter, chain: Shape, link: Link) -> None:
    stage = writer.group.stage
    assert stage.epilogue is not None
    shape, factor = stage.epilogue.shape, stage.operands[1]
    cost = dims.product(chain) * (stage.operands[0].cost + factor.cost) + stage.epilogue.cost
    for index, lanes in writer.sweep(shape, writer.width_for(factor, shape[-1]), cost):
        total = writer.variable(0, factor.dtype, lanes.width)
        with writer.nest(chain) as position:
            writer.poll_if_long(cost)
            writer.assign(total, link(index, position, lanes, total))
        finish_chain(writer, index, total, lanes)
