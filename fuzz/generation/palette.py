"""What generated programs may use."""

from collections.abc import Collection, Sequence

import attrs

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.operator import Operator
from twinvm.ir.ops.catalogue import built_in_operators

_FOR_CONTROL = ("bool", "int32", "int64")


@attrs.frozen
class Palette:
    dtypes: Collection[DType] = dtypes.ALL
    """Those that programs compute with."""
    operators: Collection[str] = attrs.field(factory=lambda: frozenset(built_in_operators()))
    """Those that networks may call."""
    finite: bool = False
    """Whether every input, constant and result must be finite."""
    static_shapes: bool = False

    @property
    def is_narrowed(self) -> bool:
        return self.finite or self.static_shapes or set(self.dtypes) != set(dtypes.ALL)

    def allows(self, dtype: DType) -> bool:
        """Whatever its dtypes, a program may have conditions, counts and indices."""
        return dtype in self.dtypes or dtype in _FOR_CONTROL

    def among(self, wanted: Sequence[DType]) -> Sequence[DType]:
        """Those of `wanted` that it has. If none, the choice is left to be refused later."""
        return [each for each in wanted if each in self.dtypes] or wanted

    def suits(self, operator: Operator) -> bool:
        return any(each in self.dtypes for each in operator.accepts)
