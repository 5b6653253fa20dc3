"""Makes rows of the batch positions at which a matrix product has the same right operand.

Attention repeats each head of its keys and values for several heads of queries. As rows of one
product, those share a single pass over the cache.
"""

from functools import partial

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Quotient
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula, Position, Read
from twinvm.vm.kernels.group import Stage
from twinvm.vm.kernels.index_algebra import axes_in, varies

_AS_ROWS = Decision("layout: a batch axis as rows")
_IN_GROUPS = Decision("layout: groups of a batch axis as rows")


def with_shared_batches_as_rows(stage: Stage) -> Stage:
    """Afterwards, the left operand may have more axes before its rows than the right one has."""
    if stage.operands[0].rank != stage.operands[1].rank:
        return stage
    for axis in reversed(range(stage.operands[1].rank - 2)):
        if group := _group_size(stage.operands[1], axis):
            _IN_GROUPS.made()
            stage = stage.with_formulas(partial(Formula.split, axis=axis, inner=group))
    (left, right), epilogue = stage.operands, stage.epilogue
    assert epilogue is not None
    batch, matrix = range(right.rank - 2), (right.rank - 2, right.rank - 1)
    shared = [axis for axis in batch if right.shape[axis] != 1 and not _moves_along(right, axis)]
    if not _AS_ROWS.made_if(shared):
        return stage
    own = [axis for axis in batch if axis not in shared]
    order = [*own, *shared, *matrix]
    left, right = left.transposed(order), right.transposed([*own, *matrix])
    operands = tuple(Formula(each.shape, each.steps) for each in (left, right))
    return attrs.evolve(stage, operands=operands, epilogue=epilogue.transposed(order))


def _group_size(right: Formula, axis: int) -> Dim | None:
    """How many neighbours along `axis` have the same matrix, if that is some but not all."""
    size = right.shape[axis]
    for factor in (factor for offset in _sources(right) for factor in dims.factors(offset)):
        if isinstance(factor, Quotient) and factor.numerator == dims.axis_index(axis):
            group = factor.denominator
            is_even = not varies(group) and size % group == 0
            if is_even and not _moves_along(right.split(axis, group), axis + 1):
                return group
    return None


def _moves_along(formula: Formula, axis: int) -> bool:
    return any(axis in axes_in(offset, formula.rank) for offset in _sources(formula))


def _sources(formula: Formula) -> list[Dim]:
    return [step.offset for step in formula.steps if isinstance(step, Read | Position)]
