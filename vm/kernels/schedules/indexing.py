"""Schedules for the primitives that go one step after another: scans, scatters and sorting."""

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import Buffer, Copy
from twinvm.ir.primitives import elementwise as prim
from twinvm.ir.primitives.primitive import PRIMITIVES
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Read
from twinvm.vm.kernels.index_algebra import delinearise, linearise
from twinvm.vm.kernels.schedules.movement import fill, materialise
from twinvm.vm.kernels.schedules.writer import KernelWriter

_SORT_COST = 100  # Per element: some levels of merging, with unpredictable loads.

_OVER_BASE = Decision("in place: offered by a scatter")


def scan(writer: KernelWriter) -> None:
    stage = writer.group.stage
    operand = stage.operands[0].with_last(stage["axis"])
    *others, length = operand.shape
    is_last = stage["axis"] == operand.rank - 1
    width = 1 if is_last else writer.width_for(operand, others[-1])
    for index, lanes in writer.sweep(tuple(others), width, length * operand.cost + 1):
        total = writer.variable(0, operand.dtype, lanes.width)
        with writer.loop(length) as step:
            writer.poll_if_long(length * operand.cost)
            element = writer.evaluate(operand, (*index, step), lanes)
            combined = writer.apply(PRIMITIVES[stage["combine"]], total, element)
            writer.assign(
                total, writer.select(writer.apply(prim.equal, step, 0), element, combined)
            )
            writer.write(stage.target, operand, (*index, step), total, lanes)


def scatter(writer: KernelWriter) -> None:
    stage = writer.group.stage
    base, indices, rows = stage.operands
    output = writer.buffer(stage.target)
    match base.steps:
        case (Read(slot, base.destination),) if writer.buffer(slot).type.size == output.type.size:
            writer.allow_in_place(base, but_not=(indices, rows))
            _OVER_BASE.made()
            writer.add(Copy(output, writer.buffer(slot)))
        case _:
            fill(writer, output, base)
    count, *row_shape = rows.shape
    indices = indices.regular()  # A grid of them then takes loops, and no divisions.
    rank = indices.rank
    rows = rows.over(
        (*indices.shape, *row_shape), lambda *at: (linearise(at[:rank], indices.shape), *at[rank:])
    )
    with writer.nest(indices.shape) as number:
        writer.poll_if_long(dims.product(rows.shape) * rows.cost + count)
        chosen = writer.bind(writer.evaluate(indices, number))
        length = dims.product(row_shape)
        for position, lanes in writer.vectors(length, writer.width_for(rows, length)):
            index = delinearise(position, tuple(row_shape))
            offset = linearise((chosen, *index), base.shape)
            value = writer.evaluate(rows, (*number, *index), lanes)
            if stage["combine"] != "replace":
                old = writer.load(output, offset, lanes)
                value = writer.apply(PRIMITIVES[stage["combine"]], old, value)
            writer.store(output, offset, value, lanes)


def argsort(writer: KernelWriter) -> None:
    """A bottom-up merge sort of each row, between the two halves of scratch memory."""
    stage = writer.group.stage
    (operand,) = stage.operands
    rows, length = dims.product(operand.shape[:-1]), operand.shape[-1]
    keys, output = materialise(writer, operand), writer.buffer(stage.target)
    orders = writer.scratch((rows, 2, length), "int64")
    with writer.parallel([rows], length * _SORT_COST) as (row,):
        with writer.loop(length) as position:
            writer.poll_if_long(length)
            writer.store(orders, row * 2 * length + position, position)
        half, run = writer.variable(0, "int64"), writer.variable(1, "int64")
        unsorted = writer.variable(writer.apply(prim.less, run, length), "bool")
        with writer.repeat_while(unsorted):
            side, size = writer.bind(half), writer.bind(run)
            source, target = (row * 2 + side) * length, (row * 2 + 1 - side) * length
            with writer.loop(dims.ceil_divide(length, 2 * size)) as pair:
                ends = [writer.named(dims.minimum((2 * pair + n) * size, length)) for n in range(3)]
                _merge(writer, keys, row * length, orders, source, target, ends)
            writer.assign(half, 1 - side)
            writer.assign(run, 2 * size)
            writer.assign(unsorted, writer.apply(prim.less, run, length))
        source = (row * 2 + writer.bind(half)) * length
        with writer.loop(length) as position:
            writer.poll_if_long(length)
            writer.store(output, row * length + position, writer.load(orders, source + position))


def _merge(
    writer: KernelWriter,
    keys: Buffer,
    first_key: Dim,
    orders: Buffer,
    source: Dim,
    target: Dim,
    ends: list[Dim],
) -> None:
    start, middle, stop = ends
    left, right = writer.variable(start, "int64"), writer.variable(middle, "int64")
    with writer.loop(stop, start) as position:
        writer.poll_if_long(keys.type.shape[-1] * _SORT_COST)
        # A run that is used up reads a neighbour, which is then not chosen.
        heads = [
            writer.load(orders, source + dims.minimum(writer.bind(each), stop - 1))
            for each in (left, right)
        ]
        a, b = (writer.load(keys, first_key + writer.bind(head)) for head in heads)
        right_is_less = writer.apply(
            prim.bit_and, writer.apply(prim.less, right, stop), writer.apply(prim.less, b, a)
        )
        from_right = writer.apply(
            prim.bit_or, right_is_less, writer.apply(prim.equal, left, middle)
        )
        writer.store(orders, target + position, writer.select(from_right, heads[1], heads[0]))
        step = writer.cast(from_right, "int64")
        writer.assign(right, writer.apply(prim.add, right, step))
        writer.assign(left, writer.apply(prim.subtract, writer.apply(prim.add, left, 1), step))
