"""Loops over flat buffers, computing on scalars and short vectors.

Arithmetic is the elementwise primitives, so it means what they mean. Positions are dimension
expressions over the procedure's `dims`, loop variables and `Bind`s. One that mentions `LANE`, or a
symbol bound to a vector, differs from lane to lane.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum
from functools import cached_property
from typing import TypeAlias

import attrs
import numpy as np

from twinvm.base.errors import RunError
from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.primitives.primitive import Primitive
from twinvm.ir.symbol_names import position_name
from twinvm.ir.types import TensorType

LANE_NAME = position_name("lane")
LANE = dims.symbol(LANE_NAME)
_STRAIGHT_LINE_STATEMENTS = 48


@attrs.frozen(eq=False)
class Buffer:
    """Memory, addressed by element in row-major order."""

    name: str
    type: TensorType


@attrs.frozen(eq=False)
class Value:
    """A scalar or a vector of `width` lanes. One statement defines it for the rest of its body."""

    dtype: DType
    width: int = 1


@attrs.frozen(eq=False)
class Variable(Value):
    """A value that is `Assign`ed, any number of times. A parallel body only reads outer ones."""


@attrs.frozen
class Literal:
    """A scalar by its bits, so that -0 and +0 differ and a NaN equals itself."""

    dtype: DType
    bits: int
    width = 1

    @staticmethod
    def of(number: float | Array, dtype: DType) -> Literal:
        return Literal(dtype, int(np.asarray(number, dtype).view(f"u{dtypes.itemsize(dtype)}")))

    @property
    def value(self) -> Array:
        return np.asarray(self.bits, f"u{dtypes.itemsize(self.dtype)}").view(self.dtype)


Operand: TypeAlias = Value | Literal
"""Where a vector is wanted, a scalar stands for itself in every lane."""


@attrs.frozen
class Lanes:
    """A vector's width, and how many of its first lanes are in use: at least one."""

    width: int
    count: Dim = attrs.field(default=attrs.Factory(lambda self: self.width, takes_self=True))


SCALAR = Lanes(1)


@attrs.frozen(eq=False)
class Compute:
    """An elementwise primitive. Casts convert to the target's dtype."""

    target: Value
    primitive: Primitive
    operands: tuple[Operand, ...]


@attrs.frozen(eq=False)
class Index:
    """A position as an int64."""

    target: Value
    position: Dim


@attrs.frozen(eq=False)
class Bind:
    """Let positions use an int64, which must not be negative wherever it matters."""

    symbol: str
    value: Operand


@attrs.frozen(eq=False)
class Assign:
    target: Variable
    value: Operand


@attrs.frozen(eq=False)
class Shuffle:
    """Pick lanes from two vectors of one width, laid end to end."""

    target: Value
    first: Value
    second: Value
    picks: tuple[int, ...]


@attrs.frozen(eq=False)
class Intrinsic:
    """A pure LLVM intrinsic, for an instruction that LLVM does not find by itself."""

    target: Value
    name: str
    operands: tuple[Operand, ...]


@attrs.frozen(eq=False)
class Load:
    """Lanes past `count`, or where `valid` is false, touch no memory and hold some plain value.

    The target's dtype may differ from the buffer's, to reread the bytes that start at `offset`.
    """

    target: Value
    buffer: Buffer
    offset: Dim
    count: Dim = 1
    valid: Operand | None = None
    is_pinned: bool = False
    """Whether it is done anew, where it stands, rather than keep an earlier one in a register."""


@attrs.frozen(eq=False)
class Store:
    buffer: Buffer
    offset: Dim
    value: Operand
    lanes: Lanes = SCALAR


@attrs.frozen(eq=False)
class Prefetch:
    """A hint. `offset` may lie outside the buffer."""

    buffer: Buffer
    offset: Dim


@attrs.frozen(eq=False)
class Copy:
    """Copy a whole buffer to another of its type, unless they are the same memory."""

    target: Buffer
    source: Buffer


@attrs.frozen(eq=False)
class Local:
    """An uninitialised buffer of static size on the running thread's stack."""

    buffer: Buffer


@attrs.frozen(eq=False)
class Table:
    """A buffer that holds `values` and is only read."""

    buffer: Buffer
    values: Array


@attrs.frozen(eq=False)
class For:
    """`symbol` counts from `start` up to `stop`. Threads take `grain` trips at a time, if given."""

    symbol: str
    start: Dim
    stop: Dim
    body: Body
    grain: Dim | None = None
    spread: Spread | None = attrs.field(default=None, kw_only=True)
    """In a user's kernel, that the trips are independent and what to share them among."""


class Spread(Enum):
    THREADS = "threads"
    LANES = "lanes"


@attrs.frozen(eq=False)
class While:
    """Run `body` as long as the bool variable `condition` holds."""

    condition: Variable
    body: Body


@attrs.frozen(eq=False)
class If:
    condition: Operand
    then: Body
    otherwise: Body = ()


@attrs.frozen(eq=False)
class Region:
    """Statements that a `Leave` among them can cut short."""

    name: str
    body: Body


@attrs.frozen(eq=False)
class Leave:
    """Go to the end of an enclosing region, but not out of a threaded loop."""

    region: str


@attrs.frozen(eq=False)
class Subroutine:
    """Statements that are compiled apart, once for all the kernels that have the same ones.

    They only read outer variables, and do not leave, fail, poll, use threads or nest.
    """

    body: Body


@attrs.frozen(eq=False)
class Guard:
    """Fail, with failure number `index`, unless `position` lies in `[0, extent)`."""

    position: Dim
    extent: Dim
    index: int


@attrs.frozen(eq=False)
class Poll:
    """Give up here if the run has been told to stop."""


@attrs.frozen(eq=False)
class Fail:
    """End the procedure with its failure number `index`."""

    index: int


Definition: TypeAlias = Compute | Index | Bind | Assign | Shuffle | Intrinsic
Access: TypeAlias = Load | Store | Prefetch | Copy | Local | Table
Control: TypeAlias = For | While | If | Region | Leave | Subroutine | Guard | Poll | Fail
Statement: TypeAlias = Definition | Access | Control
Body: TypeAlias = tuple[Statement, ...]
WithBody: TypeAlias = For | While | Region | Subroutine


def map_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if isinstance(statement, If):
        return If(statement.condition, change(statement.then), change(statement.otherwise))
    if isinstance(statement, WithBody):
        return attrs.evolve(statement, body=change(statement.body))
    return statement


def all_statements(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, WithBody):
            yield from all_statements(statement.body)
        elif isinstance(statement, If):
            yield from all_statements(statement.then + statement.otherwise)


@attrs.frozen(eq=False, repr=False)
class Procedure:
    """A kernel's code. It writes every element of its outputs, and no input."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    scratch: tuple[Buffer, ...]
    dims: tuple[str, ...]
    body: Body
    failures: tuple[RunError, ...] = ()
    wants_auto_vectorizer: bool = False
    """Whether its loops are scalar ones that LLVM should try to vectorise."""
    converts_halves: bool = False
    """Whether it is for a machine that converts between float16 and float32 by itself."""
    is_tuned: bool = False
    """Whether its hot loops are all in subroutines, so that the rest is not worth optimising."""

    @cached_property
    def is_straight_line(self) -> bool:
        looping = any(isinstance(each, WithBody | If) for each in self.body)
        return not (looping or self.dims or len(self.body) > _STRAIGHT_LINE_STATEMENTS)
