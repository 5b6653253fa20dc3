"""A case is one call of an operator at concrete shapes. A recipe makes one from a `Draw`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from random import Random
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np
import numpy.typing as npt

from twinvm.base.errors import RunError
from twinvm.fuzz.operators.values import Edges, Range, random_integers, random_values
from twinvm.ir.dtypes import Array, DType, dtype_of
from twinvm.ir.nodes import OpCall
from twinvm.ir.operator import Operator
from twinvm.ir.types import TensorType

T = TypeVar("T")
Sizes: TypeAlias = tuple[int, ...]

_AROUND_VECTOR_WIDTHS = (7, 8, 9, 15, 16, 17, 31, 33, 47, 63, 64, 65, 127, 129, 255, 257, 513)
_LARGE_ELEMENTS = (20_000, 150_000)


class Size(Enum):
    """How large a case's tensors are."""

    EMPTY = "empty"
    SCALAR = "scalar"
    """One element, at the lowest rank that the operator takes."""
    SMALL = "small"
    ODD = "odd"
    """One axis straddles a vector width or a tile's edge."""
    LARGE = "large"
    """Enough to be blocked and threaded."""


@attrs.frozen(eq=False)
class Operand:
    shape: Sizes
    dtype: DType
    value: Array | None = None
    """What it must hold, such as valid indices. If None, any tensor of this type will do."""
    usual: Range | None = None
    """Where most values had best lie, for the result to be interesting."""
    static: bool = False
    """Whether the call is well-typed only if no dimension of this operand is symbolic."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def values(self, rng: Random, edges: Edges = Edges.ALL) -> Array:
        if self.value is not None:
            return self.value
        return random_values(rng, self.shape, self.dtype, edges, self.usual)


@attrs.frozen(eq=False)
class Case:
    operator: Operator
    args: tuple[Operand | tuple[Operand, ...], ...]
    attributes: Mapping[str, Any]
    """As a program would write them: those left out have their defaults."""
    fails: type[RunError] | None = None
    """What the call raises at run time, whether its shapes are static or not."""

    @staticmethod
    def of(call: OpCall, args: Sequence[Array | tuple[Array, ...]]) -> Case:
        """A call as it ran."""

        def operand(array: Array) -> Operand:
            return Operand(array.shape, dtype_of(array))

        operands = (tuple(map(operand, a)) if isinstance(a, tuple) else operand(a) for a in args)
        return Case(call.operator, tuple(operands), call.attributes)

    @property
    def operands(self) -> list[Operand]:
        """The arguments, with tuples spread out."""
        return [each for arg in self.args for each in (arg if isinstance(arg, tuple) else (arg,))]

    def grouped(self, items: Sequence[T]) -> list[T | tuple[T, ...]]:
        """One item per operand, arranged as the arguments are."""
        rest = iter(items)
        return [
            tuple(next(rest) for _ in arg) if isinstance(arg, tuple) else next(rest)
            for arg in self.args
        ]


class Unfit(Exception):
    """The recipe can make no call on the first operand that it was given."""


@attrs.define
class Draw:
    """A recipe's source of choices. All its randomness must come from here."""

    operator: Operator
    rng: Random
    dtype: DType
    """That of the first operand, or of the result if the operator has no data to take."""
    size: Size
    first: Sizes | None = None
    """The shape that the first operand must have, if it already exists."""
    may_fail: bool = False
    _fails: type[RunError] | None = attrs.field(default=None, init=False)

    def choice(self, *options: T) -> T:
        return self.rng.choice(options)

    def flag(self, chance: float = 0.5) -> bool:
        return self.rng.random() < chance

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high` inclusive."""
        return self.rng.randint(low, high)

    def axis(self, rank: int) -> int:
        """An axis, counted from either end."""
        return self.integer(-rank, rank - 1)

    def axes(self, rank: int, least: int = 0) -> list[int]:
        """Distinct axes in any order, each counted from either end."""
        chosen = self.rng.sample(range(rank), self.integer(least, rank))
        return [axis - rank * self.flag(0.3) for axis in chosen]

    def extent(self) -> int:
        """A size for an axis that the data does not have, such as a product's columns."""
        ranges = {Size.EMPTY: (0, 3), Size.SMALL: (1, 5), Size.ODD: (1, 19), Size.LARGE: (17, 70)}
        return self.integer(*ranges.get(self.size, (1, 1)))

    def shape(self, min_rank: int = 0, max_rank: int = 4, least: int = 0) -> Sizes:
        """A shape of this size class, with no size below `least`."""
        if self.size == Size.SCALAR or max_rank == 0:
            return (max(least, 1),) * min_rank
        rank = self.integer(max(min_rank, 1), max(min_rank, max_rank))
        sizes = [self.integer(1, 5 if self.size == Size.SMALL else 3) for _ in range(rank)]
        special = self.choice(rank - 1, self.integer(0, rank - 1))
        if self.size == Size.EMPTY:
            sizes[special] = 0
        elif self.size == Size.ODD:
            sizes[special] = self.choice(*_AROUND_VECTOR_WIDTHS)
        elif self.size == Size.LARGE:
            room = self.integer(*_LARGE_ELEMENTS)
            for axis in range(rank):
                if axis != special:
                    sizes[axis] = self.integer(1, 1 << (13 // rank + 1))
                    room //= sizes[axis]
            sizes[special] = max(room, 1)
        return tuple(max(size, least) for size in sizes)

    def data(self, min_rank: int = 0, max_rank: int = 4, usual: Range | None = None) -> Operand:
        """The first operand: the one that exists, if it fits, or else one of a new `shape`."""
        if self.first is None:
            return self.tensor(self.shape(min_rank, max_rank), usual=usual)
        self.assume(min_rank <= len(self.first) <= max_rank)
        return self.tensor(self.first, usual=usual)

    def assume(self, condition: bool) -> None:
        """Give up this draw unless `condition` holds."""
        if not condition:
            raise Unfit

    def tensor(
        self, shape: Sequence[int], dtype: DType | None = None, usual: Range | None = None
    ) -> Operand:
        """An operand that may hold anything."""
        return Operand(tuple(shape), dtype or self.dtype, usual=usual)

    def broadcastable(self, shape: Sequence[int]) -> Sizes:
        """A shape that broadcasts to `shape`."""
        if self.flag():
            return tuple(shape)
        return tuple(self.choice(size, size, 1) for size in shape[self.integer(0, len(shape)) :])

    def fixed(self, value: npt.ArrayLike, dtype: DType, static: bool = False) -> Operand:
        """An operand that holds exactly `value`."""
        array = np.array(value, dtype, order="C")
        return Operand(array.shape, dtype, array, static=static)

    def integers(self, shape: Sequence[int], low: int, high: int) -> Array:
        """Values from `low` to `high` inclusive, to pass to `fixed`."""
        return random_integers(self.rng, shape, low, high)

    def reals(self, shape: Sequence[int], low: float, high: float) -> Array:
        """Values from `low` to `high`, to pass to `fixed`."""
        return random_values(self.rng, shape, "float64", Edges.NONE, (low, high))

    def should_fail(self, error: type[RunError]) -> bool:
        """Whether the recipe must now plant a value that raises `error`. True at most once."""
        if not self.may_fail or self._fails:
            return False
        self._fails = error
        return True

    def call(self, /, *args: Operand | Sequence[Operand], **attributes: Any) -> Case:
        packed = tuple(arg if isinstance(arg, Operand) else tuple(arg) for arg in args)
        return Case(self.operator, packed, attributes, self._fails)
