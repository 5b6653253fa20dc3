"""Writes loop IR, with `with` blocks for its loops and branches."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from typing import TypeAlias

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.dtypes import DType
from twinvm.ir.loops import nodes
from twinvm.ir.loops.nodes import (
    LANE,
    LANE_NAME,
    SCALAR,
    Body,
    Buffer,
    Lanes,
    Literal,
    Operand,
    Statement,
    Value,
    Variable,
)
from twinvm.ir.primitives import elementwise
from twinvm.ir.primitives.primitive import Primitive
from twinvm.ir.types import TensorType

Number: TypeAlias = Operand | DimExpr | float
"""A Python number takes the dtype of the operands beside it, and a position is an int64."""

_COMPARISONS = (elementwise.equal, elementwise.not_equal, elementwise.less, elementwise.less_equal)


class LoopBuilder:
    def __init__(self) -> None:
        self._statements: list[Statement] = []
        self._callers: list[Statement] | None = None
        self._serial = map(str, count())
        self._varying: set[str] = {LANE_NAME}

    @property
    def body(self) -> Body:
        return tuple(self._statements)

    def add(self, statement: Statement) -> None:
        self._statements.append(statement)

    # Values

    def apply(self, primitive: Primitive, *numbers: Number) -> Value:
        """An elementwise primitive whose operands have one dtype."""
        operands = self._operands(*numbers)
        dtype = "bool" if primitive in _COMPARISONS else operands[0].dtype
        return self.compute(primitive, dtype, *operands)

    def select(self, condition: Operand, then: Number, otherwise: Number) -> Value:
        choices = self._operands(then, otherwise)
        return self.compute(elementwise.select, choices[0].dtype, condition, *choices)

    def cast(self, value: Operand, dtype: DType) -> Operand:
        return value if value.dtype == dtype else self.compute(elementwise.cast, dtype, value)

    def bitcast(self, value: Operand, dtype: DType) -> Value:
        """Reread the bits. A vector keeps its size, of a bit for each bool, but not its width."""
        bits = 1 if value.dtype == "bool" else dtypes.bits(value.dtype)
        width = value.width * bits // dtypes.bits(dtype)
        target = Value(dtype, width)
        self.add(nodes.Compute(target, elementwise.bitcast, (value,)))
        return target

    def compute(self, primitive: Primitive, dtype: DType, *operands: Operand) -> Value:
        target = Value(dtype, max([operand.width for operand in operands]))
        self.add(nodes.Compute(target, primitive, operands))
        return target

    def _operands(self, *numbers: Number) -> list[Operand]:
        dtype = next((n.dtype for n in numbers if isinstance(n, Value | Literal)), "int64")
        return [self._operand(number, dtype) for number in numbers]

    def _operand(self, number: Number, dtype: DType) -> Operand:
        if isinstance(number, Value | Literal):
            return number
        return self.index(number) if isinstance(number, DimExpr) else Literal.of(number, dtype)

    def index(self, position: Dim, lanes: Lanes = SCALAR) -> Operand:
        position, lanes = self._narrowed(position, lanes)
        if isinstance(position, int):
            return Literal("int64", position % 2**64)
        target = Value("int64", lanes.width)
        self.add(nodes.Index(target, position))
        return target

    def bind(self, value: Operand) -> DimExpr:
        """A symbol for the present value of an int64."""
        name = self._name("s")
        self.add(nodes.Bind(name, value))
        if value.width > 1:
            self._varying.add(name)
        return dims.symbol(name)

    def named(self, position: Dim) -> Dim:
        """Compute a position once, so that what is built on it stays small."""
        if isinstance(position, int) or dims.symbol_name(position):
            return position
        return self.bind(self.index(position))

    def passed(self, position: Dim) -> Dim:
        """Like `named`, but a subroutine leaves it to its caller, even if it is a number."""
        if self._callers is None:
            return self.named(position)
        own, self._statements = self._statements, self._callers
        symbol = self.bind(self.index(position))
        self._statements = own
        return symbol

    def passed_along(self, position: Dim, counter: Dim) -> Dim:
        """`position`, with its start and stride `passed` if it moves evenly with `counter`."""
        names = dims.symbols_of(counter)
        start, second = (dims.substitute(position, dict.fromkeys(names, n)) for n in (0, 1))
        if position != start + counter * (second - start):
            return position
        return self.passed(start) + counter * self.passed(second - start)

    def variable(self, initial: Number, dtype: DType, width: int = 1) -> Variable:
        variable = Variable(dtype, width)
        self.assign(variable, initial)
        return variable

    def assign(self, variable: Variable, value: Number) -> None:
        self.add(nodes.Assign(variable, self._operand(value, variable.dtype)))

    def shuffle(self, picks: Sequence[int], first: Value, second: Value | None = None) -> Value:
        assert first.width > 1 or second is None, "scalars cannot be shuffled together"
        target = Value(first.dtype, len(picks))
        self.add(nodes.Shuffle(target, first, second or first, tuple(picks)))
        return target

    def intrinsic(self, name: str, dtype: DType, width: int, *operands: Operand) -> Value:
        target = Value(dtype, width)
        self.add(nodes.Intrinsic(target, name, operands))
        return target

    # Memory

    def local(self, size: int, dtype: DType) -> Buffer:
        buffer = Buffer(self._name("local"), TensorType((size,), dtype))
        self.add(nodes.Local(buffer))
        return buffer

    def load(
        self,
        buffer: Buffer,
        offset: Dim,
        lanes: Lanes = SCALAR,
        valid: Operand | None = None,
        dtype: DType | None = None,
        is_pinned: bool = False,
    ) -> Value:
        """The elements at `offset`, usually `start + LANE`. If lanes agree, one scalar."""
        offset, narrowed = self._narrowed(offset, lanes)
        lanes = lanes if valid is not None and valid.width > 1 else narrowed
        target = Value(dtype or buffer.type.dtype, lanes.width)
        self.add(nodes.Load(target, buffer, offset, lanes.count, valid, is_pinned))
        return target

    def store(self, buffer: Buffer, offset: Dim, value: Number, lanes: Lanes = SCALAR) -> None:
        offset, _ = self._narrowed(offset, lanes)
        self.add(nodes.Store(buffer, offset, self._operand(value, buffer.type.dtype), lanes))

    def _narrowed(self, position: Dim, lanes: Lanes) -> tuple[Dim, Lanes]:
        if lanes.width == 1:
            return dims.substitute(position, {LANE_NAME: 0}), SCALAR
        return position, SCALAR if self._varying.isdisjoint(dims.symbols_of(position)) else lanes

    # Control

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        outer, self._statements = self._statements, []
        yield self._statements
        self._statements = outer

    @contextmanager
    def loop(self, stop: Dim, start: Dim = 0, grain: Dim | None = None) -> Iterator[Dim]:
        """A counted loop, shared among threads if it has a `grain`. A single trip is no loop."""
        if stop - start == 1:
            yield start
            return
        name = self._name("i")
        with self._nested() as body:
            yield dims.symbol(name)
        self.add(nodes.For(name, start, stop, tuple(body), grain))

    def vectors(
        self, extent: Dim, width: int, part: tuple[Dim, Dim] | None = None
    ) -> Iterator[tuple[Dim, Lanes]]:
        """Cover `[0, extent)`: yields once inside a loop of whole vectors, and once for the rest.

        `part` keeps to a range of vectors, which starts inside the extent and may end past it.
        """
        whole = extent // width
        rest = extent - whole * width
        first, last = part or (0, whole)
        if whole != 0:
            with self.loop(dims.minimum(last, whole), first) as vector:
                yield vector * width + LANE, Lanes(width)
        if rest != 0:
            reached = rest if part is None else dims.minimum(rest, last - whole)
            with self.when_positive(reached):
                yield whole * width + LANE, Lanes(width, rest)

    @contextmanager
    def repeat_while(self, condition: Variable) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.add(nodes.While(condition, tuple(body)))

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.add(nodes.If(condition, tuple(body)))

    def when_positive(self, position: Dim) -> AbstractContextManager[None]:
        if dims.provably_at_most(1, position):
            return nullcontext()
        return self.when(self.apply(elementwise.less, 0, position))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just closed."""
        branch = self._statements.pop()
        assert isinstance(branch, nodes.If)
        with self._nested() as body:
            yield
        self.add(attrs.evolve(branch, otherwise=tuple(body)))

    @contextmanager
    def subroutine(self) -> Iterator[None]:
        """To be shared, it must get whatever differs between its callers through `passed`."""
        outer = self._callers, self._serial, set(self._varying)
        # Names decide the order of a position's terms, so each subroutine starts them afresh.
        self._callers, self._serial = self._statements, map("r{}".format, count())
        with self._nested() as body:
            yield
        self._callers, self._serial, self._varying = outer
        self.add(nodes.Subroutine(tuple(body)))

    def _name(self, prefix: str) -> str:
        return f"{prefix}.{next(self._serial)}"
