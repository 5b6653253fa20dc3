"""The nodes that a user's operator expands to. Each gives one tensor, or a tuple of several."""

from collections.abc import Callable, Sequence

import attrs

from twinvm.base.source import Span
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array
from twinvm.ir.loops.nodes import Procedure
from twinvm.ir.nodes import Atom, Expr, Project
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.ops.trace import current_trace
from twinvm.ir.types import TensorType, TupleType


@attrs.frozen
class Assertion:
    """What a kernel asks of its arguments' sizes: that none of `facts` is negative."""

    facts: tuple[Dim, ...]
    text: str
    span: Span


@attrs.frozen(eq=False, repr=False)
class Routine:
    """A kernel at particular ranks, dtypes and attributes, with every check still in it.

    Each size of each input is a symbol of its own, so static sizes cannot change what it means.
    """

    name: str
    procedure: Procedure
    assertions: tuple[Assertion, ...]
    returns_tuple: bool

    def sizes(self, shapes: Sequence[Sequence[Dim]]) -> dict[str, Dim]:
        """The values of the procedure's symbols, for inputs of these shapes."""
        return dict(zip(self.procedure.dims, (size for s in shapes for size in s), strict=True))


@attrs.frozen(eq=False)
class RoutineCall(Expr):
    has_effect = True

    routine: Routine
    args: tuple[Atom, ...]
    origin: str
    reason: str = "the operator's own kernel"


@attrs.frozen(eq=False)
class External:
    """A function from outside the program that writes into buffers its caller has zeroed."""

    name: str
    call: Callable[[Sequence[Array], Sequence[Array]], None]
    """Takes the inputs, read-only, and the outputs. A `RunError` from it has no span yet."""
    address: int | None = None
    """Of `int32_t f(DLTensor *inputs..., DLTensor *outputs...)`, to call in place of `call`."""


@attrs.frozen(eq=False)
class ExternalCall(Expr):
    has_effect = True

    external: External
    args: tuple[Atom, ...]


def bind_outputs(
    call: RoutineCall | ExternalCall, types: Sequence[TensorType]
) -> tuple[Tensor, ...]:
    trace = current_trace()
    if len(types) == 1:
        return (Tensor(trace.bind(call, types[0]), types[0]),)
    outputs = trace.bind(call, TupleType(tuple(types)))
    return tuple(
        Tensor(trace.bind(Project(outputs, index, span=trace.span), type_), type_)
        for index, type_ in enumerate(types)
    )
