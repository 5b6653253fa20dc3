"""The operator `print`, and where its text goes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from twinvm.base.diagnostics import printable_lines
from twinvm.ir.dtypes import Array
from twinvm.ir.operator import Operator
from twinvm.ir.ops.custom_calls import External, ExternalCall, bind_outputs
from twinvm.ir.ops.expansion import Traced
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.ops.trace import current_trace
from twinvm.ir.tensor_display import show_tensor


def _to_standard_error(text: str) -> None:
    print(printable_lines(text), end="", file=sys.stderr, flush=True)


_writer: ContextVar[Callable[[str], object]] = ContextVar("writer", default=_to_standard_error)


@contextmanager
def printing_to(write: Callable[[str], object]) -> Iterator[Callable[[str], object]]:
    """Give `write` what programs print on this thread. Yields the function that it displaces."""
    displaced = _writer.get()
    token = _writer.set(write)
    try:
        yield displaced
    finally:
        _writer.reset(token)


@contextmanager
def silenced() -> Iterator[None]:
    with printing_to(lambda text: None):
        yield


def print_(x: Tensor | None = None, *, end: str = "\n") -> Traced:
    """Write `x`, and then `end`, to standard error. The result is `()`.

    Any number of values of any type, and strings, may stand for `x`. Spaces separate them.
    """

    def write(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        _writer.get()("".join(map(show_tensor, inputs)) + end)

    args = () if x is None else (x.atom,)
    return bind_outputs(ExternalCall(External("print", write), args, span=current_trace().span), ())


PRINT = Operator("print", print_)
