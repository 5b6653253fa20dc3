"""The public names that editors and type checkers know from the stub beside this file."""

from twinvm.ir.builder.modules import prelude
from twinvm.ir.builder.operators import op
from twinvm.ir.types import TensorType

__all__ = ["TensorType", "op", "prelude"]
