"""A loop over sequences that collects one output for each step."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from twinvm.ir import dims
from twinvm.ir.builder.control import Function, If, Let
from twinvm.ir.builder.expressions import Expr, ascribe, var
from twinvm.ir.builder.operators import op
from twinvm.ir.types import FunctionType, TensorType, TupleType

Step: TypeAlias = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]
"""From one step of each sequence, and the state, to the next state. That starts with the output."""


def scan(step: Step, sequences: Sequence[Expr], state: Sequence[Expr], axis: int) -> list[Expr]:
    """The outputs along `axis`, and then the last state.

    Joining halves copies each output only a logarithmic number of times.
    """
    length, first = sequences[0].shape[axis], state[0]

    def outputs(count: dims.Dim) -> TensorType:
        return TensorType((*first.shape[:axis], count, *first.shape[axis:]), first.dtype)

    start, count = var("start", "int32"), var("count", "int32")
    before = [var("state", shape=each.shape, dtype=each.dtype) for each in state]
    types = [TensorType(each.shape, each.dtype) for each in (start, count, *before)]
    result = TupleType((outputs(dims.ANY), *types[2:]))
    run = var("steps", FunctionType(tuple(types), result))
    after = step([op.take(each, start, axis=axis) for each in sequences], before)
    left, *middle = run(start, count / 2, *before)
    right, *last = run(start + count / 2, count - count / 2, *middle)
    body = If(
        count <= 1,
        ascribe((op.expand_dims(after[0], axis), *after), result),
        (op.concatenate((left, right), axis), *last),
    )
    started = run(0, op.dimensions(length, "int32"), *state)
    whole, *last = Let(run, Function([start, count, *before], body, result), started)
    return [ascribe(whole, outputs(length)), *last]
