"""A loop over sequences that collects one output for each step."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from twinvm.importers.formulas import moved
from twinvm.ir.builder.expressions import Expr, ascribe
from twinvm.ir.builder.loops import For, Range
from twinvm.ir.builder.operators import op

Step: TypeAlias = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]
"""From one step of each sequence, and the state, to the next state. That starts with the output."""


def scan(step: Step, sequences: Sequence[Expr], state: Sequence[Expr], axis: int) -> list[Expr]:
    """The outputs along `axis`, and then the last state."""
    length, first = sequences[0].shape[axis], state[0]

    def turn(index: Expr, outputs: Expr, *before: Expr) -> tuple[Expr, ...]:
        after = step([op.take(each, index, axis=axis) for each in sequences], before)
        kept = map(ascribe, after, (each.type for each in before))
        return outputs.at[index].set(after[0]), *kept

    blank = op.zeros([length, *first.shape], first.dtype)
    outputs, *last = For(Range(op.dimensions(length, "int32")), [blank, *state], turn)
    return [moved(outputs, 0, axis), *last]
