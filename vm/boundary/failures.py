"""The error for a run that ended early."""

from collections.abc import Sequence

import attrs

from twinvm.base.cancellation import CancelledRunError
from twinvm.base.errors import DepthLimitError, Error, MemoryLimitError, RunError, TimeLimitError
from twinvm.base.host import usable_memory
from twinvm.base.source import NOWHERE, Span
from twinvm.ir.dtypes import DType
from twinvm.ir.values.limits import Limits
from twinvm.vm.runtime.layout import Status
from twinvm.vm.runtime.run import integer_in


@attrs.frozen
class Blank:
    """A place in a message for an integer that is known only when the run fails."""

    dtype: DType


@attrs.frozen
class Site:
    """A place where a run may end, and the error to raise if the program itself fails there."""

    span: Span = NOWHERE
    error: type[RunError] = RunError
    message: tuple[str | Blank, ...] = ()
    help: str | None = None

    @classmethod
    def of_error(cls, error: RunError, call: Span) -> "Site":
        span = call if error.span == NOWHERE else error.span
        return cls(span, type(error), (error.message,), error.help)

    @property
    def blanks(self) -> int:
        return sum(isinstance(piece, Blank) for piece in self.message)

    def filled_in(self, words: Sequence[int]) -> RunError:
        remaining = iter(words)
        pieces = [
            piece if isinstance(piece, str) else str(integer_in(next(remaining), piece.dtype))
            for piece in self.message
        ]
        return self.error("".join(pieces), self.span, self.help)


def limit_error(status: Status, limits: Limits, span: Span) -> Error:
    match status:
        case Status.TIMED_OUT:
            return TimeLimitError(f"the run took longer than its limit of {limits.timeout} s", span)
        case Status.CANCELLED:
            return CancelledRunError()
        case Status.TOO_DEEP:
            return DepthLimitError(
                f"calls nest deeper than the limit of {limits.depth:,}, or than the stack holds",
                span,
                "a call in tail position takes no depth",
            )
        case Status.OVER_MEMORY_LIMIT if limits.memory is not None:
            return MemoryLimitError(
                f"the run needs more memory than its limit of {limits.memory:,} bytes", span
            )
        case Status.OVER_MEMORY_LIMIT:
            return MemoryLimitError(
                f"the run needs more memory than the {usable_memory():,} bytes "
                "that the machine can give this process",
                span,
            )
        case Status.SIZE_OVERFLOW:
            return MemoryLimitError("a size is too large for 64 bits", span)
    return MemoryLimitError("the run needs more memory than the machine can give", span)
