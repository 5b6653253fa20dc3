"""A kernel as the rest of the VM sees it.

Every kernel is one C function that writes into buffers its caller has allocated:

    int32_t kernel(context *, inputs..., outputs..., scratch..., int64_t dims...)

Buffers are dense and row-major, with no more alignment than their elements'; a bool is one byte, 0
or 1. Outputs and scratch arrive uninitialised. The status is `FINISHED`, `STOPPED`, or
`FIRST_FAILURE + i` for `failures[i]`. A kernel calls two functions of the runtime:

    int32_t tw_poll(context *)
    int32_t tw_parallel_for(context *, body, void *captures, int64_t count)
    int32_t body(context *, void *captures, int64_t begin, int64_t end)

The context starts with an `int32_t` that is set when it is time to ask `tw_poll` whether to stop.
`tw_parallel_for` covers `[0, count)` in ranges of any size on any threads, polls between them, and
returns the status of the first range that failed. One step of `count` is sized to be worth a
thread's while and yet far shorter than a second.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import attrs

from twinvm.base.errors import RunError
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import Copy, Procedure
from twinvm.ir.nodes import Atom, Expr
from twinvm.ir.types import TensorType
from twinvm.vm.llvm.objects import Effort

FINISHED = 0
STOPPED = 1
FIRST_FAILURE = 2


class SubroutineText(NamedTuple):
    declaration: str
    template: str


class KernelText(NamedTuple):
    """LLVM text, with stand-ins for the kernel's name and for linkages."""

    template: str
    subroutines: tuple[SubroutineText, ...]


@attrs.frozen(eq=False, repr=False)
class Kernel:
    """Calls that need the same code share one `Kernel`. Its types are over its own `dims`."""

    name: str
    """A C identifier that says what it does, unique in its module."""
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    scratch: tuple[TensorType, ...]
    dims: tuple[str, ...]
    failures: tuple[RunError, ...]
    """What may go wrong inside. Empty for built-in kernels."""
    amended: int | None
    """The input that it changes a part of: not to work in place costs a copy of it all."""
    is_small: bool
    """Whether it is a few instructions on static shapes, best inlined into its caller."""
    effort: Effort
    write: Callable[[], Procedure]
    """One that comes from the cache has no procedure until it is asked for."""
    text: KernelText | None = None
    """Its procedure as LLVM text, if that has been emitted."""
    in_place: tuple[tuple[int, int], ...] = ()
    """Pairs of an output and an input that may be given the same buffer."""
    flops: Dim = 0
    schedule: str = ""
    """Which implementation was chosen, and why."""
    only_moves: bool = False
    """Whether it computes nothing, and just copies elements to other places."""

    @staticmethod
    def of(name: str, procedure: Procedure, **others: Any) -> "Kernel":
        copied = (each.source for each in procedure.body if isinstance(each, Copy))
        return Kernel(
            name,
            tuple(buffer.type for buffer in procedure.inputs),
            tuple(buffer.type for buffer in procedure.outputs),
            tuple(buffer.type for buffer in procedure.scratch),
            procedure.dims,
            procedure.failures,
            next(map(procedure.inputs.index, copied), None),
            procedure.is_straight_line,
            _effort_for(procedure),
            lambda: procedure,
            **others,
        )

    @cached_property
    def procedure(self) -> Procedure:
        return self.write()


def _effort_for(procedure: Procedure) -> Effort:
    if procedure.wants_auto_vectorizer:
        return Effort.VECTORIZE
    return Effort.LIGHT if procedure.is_tuned else Effort.LOCAL


@attrs.frozen(eq=False)
class KernelCall(Expr):
    """Its variable is the one output or, for several, a tuple that is only ever projected."""

    kernel: Kernel
    args: tuple[Atom, ...]
    dim_args: tuple[Dim, ...]
    origins: tuple[str, ...]
    """The operators fused into it. The span is that of the one that does most of the work."""
