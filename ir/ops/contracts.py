"""What an operator asks of a user's definition that computes it, or part of it."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Protocol

import attrs

from twinvm.base.errors import Error, TypeCheckError, counted
from twinvm.ir import dims
from twinvm.ir.ops.checks import require
from twinvm.ir.ops.expansion import Traced
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.ops.trace import current_trace
from twinvm.ir.subtyping import Fit, Subtyping
from twinvm.ir.types import TensorType


@attrs.frozen
class Contract:
    """The results that `caller`, an operator, needs from `callee`, as both are named in errors."""

    caller: str
    callee: str
    results: tuple[TensorType, ...]
    error: type[Error] = TypeCheckError

    def breach(self, needed: str, declared: object) -> NoReturn:
        message = f"{self.caller} {needed}, but {self.callee} declares {declared}"
        raise self.error(message, current_trace().span)

    def check_count(self, declared: int) -> None:
        if declared != len(self.results):
            self.breach(f"returns {counted(len(self.results), 'tensor')}", declared)

    def check(self, declared: Sequence[TensorType]) -> None:
        """Sizes in doubt are compared at run time."""
        self.check_count(len(declared))
        for index, pair in enumerate(zip(declared, self.results, strict=True)):
            self.match(*pair, "returns", f" as result {index + 1}" * (len(declared) > 1))

    def match(self, declared: TensorType, needed: TensorType, verb: str, which: str) -> None:
        if Subtyping({}).fit(needed, declared) is Fit.NEVER:
            self.breach(f"{verb} {needed}{which}", declared)
        for own, size in zip(declared.shape, needed.shape, strict=True):
            if own != dims.ANY:
                require(
                    [own - size],
                    f"{verb} the size ",
                    size,
                    f"{which}, but {self.callee} declares ",
                    own,
                )


class Implementation(Protocol):
    """A user's kernel, composite or external function."""

    def _implement(
        self, args: Sequence[Traced], attributes: Mapping[str, Any], contract: Contract
    ) -> tuple[Tensor, ...]:
        """Record a call of it in the current trace, held to `contract`."""
