"""Joins a reduction along rows to the stages after it, as long as each keeps to its own row.

So a softmax or a layer norm is one kernel, and a row is still in cache for each pass over it.
"""

from __future__ import annotations

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.vm.kernels.formula import Formula, StepName
from twinvm.vm.kernels.group import Stage
from twinvm.vm.kernels.index_algebra import axes_in, delinearise, stride
from twinvm.vm.kernels.schedules.reduction import (
    are_many_dot_products,
    is_along_lanes,
    is_one_long_row,
    kept_rank,
)
from twinvm.vm.kernels.staging import REDUCTIONS

_MAX_STAGES = 8


@attrs.define
class Rows:
    count: Dim
    stages: list[Stage] = attrs.field(factory=list)
    """Axis 0 of each one's operand is the row."""
    _row_sizes: dict[int, Dim] = attrs.field(factory=dict)

    @staticmethod
    def opened_by(stage: Stage) -> Rows | None:
        if stage.primitive not in REDUCTIONS or is_one_long_row(stage):
            return None
        (operand,) = stage.operands
        rows = Rows(dims.product(operand.shape[: kept_rank(operand)]))
        return rows if rows.count != 0 and rows.admit(stage) else None

    def admit(self, stage: Stage) -> bool:
        """Add a stage if it fits."""
        reduces = stage.primitive in REDUCTIONS
        if len(self.stages) == _MAX_STAGES or (stage.primitive is not None and not reduces):
            return False
        formula = self._by_row(stage.operands[0])
        if formula is None or (reduces and not (is_along_lanes(stage) and kept_rank(formula) <= 1)):
            return False
        shared = [read for read in formula.reads if read.slot in self._row_sizes]
        own_row = all(
            read.guard is None and self._starts_at_row(read.offset, self._row_sizes[read.slot])
            for read in shared
        )
        if not own_row or (self.stages and not shared):
            return False
        row_size = 1 if reduces else dims.product(formula.shape[1:])
        if not self._starts_at_row(formula.destination, row_size):
            return False
        self._row_sizes[stage.target] = row_size
        self.stages.append(attrs.evolve(stage, operands=(formula,)))
        return True

    @property
    def are_better_joined(self) -> bool:
        """Dot products go faster side by side, if nothing else passes over their rows."""
        first, *later = self.stages
        rereads = any(dims.product(stage.operands[0].shape[1:]) != 1 for stage in later)
        return bool(later) and (rereads or not are_many_dot_products(first))

    def _by_row(self, formula: Formula) -> Formula | None:
        for rank in range(formula.rank + 1):
            leading, inner = formula.shape[:rank], formula.shape[rank:]
            if dims.product(leading) == self.count:
                return formula.over(
                    (self.count, *inner),
                    lambda row, *rest, leading=leading: (*delinearise(row, leading), *rest),
                )
        return None

    def _starts_at_row(self, offset: Dim, row_size: Dim) -> bool:
        """Whether rows differ only by their start. Being in range, each then stays in its own."""
        if any(isinstance(name, StepName) for name in dims.symbols_of(offset)):
            return False
        return not axes_in(offset, 1) if self.count == 1 else stride(offset, 0) == row_size
