"""The micro-kernel: a tile of chains that advance together in registers.

A step broadcasts one element of each row of the left operand, and multiplies it by one line of a
panel: a strip of the right operand, as wide as the tile, stored line after line.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import attrs

from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes, Operand, Variable
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.schedules.contraction.arithmetic import Arithmetic, settled
from twinvm.vm.llvm.machine import Machine

# Each row's address takes a general register.
_MOST_ROWS = 8
# Two multipliers, each four cycles deep, need this many independent sums.
SUMS_IN_FLIGHT = 8
_MANY_SUMS = 20

_ODD_STEPS = Decision("tail: steps after the unrolled ones")


@attrs.frozen
class Tile:
    rows: int
    vectors: int
    width: int
    """The lanes in a vector."""

    @property
    def columns(self) -> int:
        return self.vectors * self.width

    @property
    def step_cost(self) -> float:
        """The time that a step takes, in multiplications. Less traffic breaks ties."""
        sums, loads = self.rows * self.vectors, self.rows + self.vectors
        streaming = 2 * self.vectors  # From the second-level cache, at half the rate of the first.
        return max(sums, loads, streaming, SUMS_IN_FLIGHT) + (self.rows + 3 * self.vectors) / 16

    @property
    def unrollings(self) -> tuple[int, ...]:
        """How many steps to take at a time, best first. Four of a large tile's run slower."""
        return (2, 3, 5) if self.rows * self.vectors >= _MANY_SUMS else (4, 3, 5, 2)

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"


def best_tile(
    machine: Machine, arithmetic: Arithmetic, rows: int, columns: int, widest: int
) -> Tile:
    """The tile, of up to `widest` vectors, that covers a result of about this size soonest."""

    def fits(tile: Tile) -> bool:
        lefts = tile.rows if arithmetic.by_lane else 1
        rights = tile.vectors if tile.rows > 1 else 1
        sums = tile.rows * tile.vectors * (2 if arithmetic.bunch else 1)
        needed = sums + lefts + rights + arithmetic.temporaries
        return needed <= machine.vector_registers

    def cost(tile: Tile) -> float:
        # Shorter tiles take up the slack when there are several.
        down = rows / tile.rows if rows > 2 * tile.rows else math.ceil(rows / tile.rows)
        return down * math.ceil(columns / tile.columns) * tile.step_cost

    heights, widths = range(1, _MOST_ROWS + 1), range(1, widest + 1)
    tiles = (Tile(height, vectors, arithmetic.width) for height in heights for vectors in widths)
    return min(filter(fits, tiles), key=cost)


def _zeros(loops: LoopBuilder, tile: Tile, dtype: DType, width: int) -> list[list[Variable]]:
    across = range(tile.vectors)
    return [[loops.variable(0, dtype, width) for _ in across] for _ in range(tile.rows)]


@attrs.frozen
class Sums:
    """A tile's running sums, row by row."""

    loops: LoopBuilder
    tile: Tile
    arithmetic: Arithmetic
    registers: Sequence[Sequence[Variable]]

    @staticmethod
    def zeros(loops: LoopBuilder, tile: Tile, arithmetic: Arithmetic) -> "Sums":
        return Sums(loops, tile, arithmetic, _zeros(loops, tile, arithmetic.dtype, tile.width))

    def load(self, buffer: Buffer, starts: Sequence[Dim]) -> None:
        for register, offset in self._places(starts):
            self.loops.assign(register, self.loops.load(buffer, offset, Lanes(self.tile.width)))

    def store(self, buffer: Buffer, starts: Sequence[Dim]) -> None:
        for register, offset in self._places(starts):
            self.loops.store(buffer, offset, register, Lanes(self.tile.width))

    def _places(self, starts: Sequence[Dim]) -> list[tuple[Variable, Dim]]:
        return [
            (register, start + (LANE + vector * self.tile.width))
            for row, start in zip(self.registers, starts, strict=True)
            for vector, register in enumerate(row)
        ]

    def groups(self, steps: Dim, size: int | None) -> Iterator[tuple[Dim, int]]:
        """Cover `steps`: yields a start and a count inside a loop of unrolled groups, and one of
        what they leave. Unless it is given, their `size` suits the tile.
        """
        static = steps if isinstance(steps, int) else 0
        choices = self.tile.unrollings
        best = next((n for n in choices if static % n == 0), choices[0])
        size = size or (self.tile.width if self.arithmetic.by_lane else best)
        loops, count = self.loops, self.loops.passed(steps // size)
        if steps // size != 0:
            with loops.loop(count) as group:
                yield group * size, size
        if _ODD_STEPS.made_if(steps % size != 0):
            with loops.loop(loops.passed(steps), count * size) as step:
                yield step, 1

    def advance(
        self, left: Buffer, starts: Sequence[Dim], count: int, lines: Iterable[Iterable[Operand]]
    ) -> None:
        """A group of `count` steps from each row's start, with the right operand's vectors."""
        loops, tile, arithmetic = self.loops, self.tile, self.arithmetic
        held, totals = [], self.registers
        for step, line in enumerate(lines):
            # A single row uses each vector as soon as it is made, which saves registers.
            vectors = list(line) if tile.rows > 1 else line
            if arithmetic.by_lane and count % tile.width == step % tile.width == 0:
                offsets = (at + step * arithmetic.depth + LANE for at in starts)
                whole = Lanes(tile.width)
                held = [loops.load(left, at, whole, dtype=arithmetic.dtype) for at in offsets]
            if arithmetic.bunch and step % arithmetic.bunch == 0:
                totals = _zeros(loops, tile, "int16", 2 * tile.width)
            for row, registers in enumerate(totals):
                if held:
                    spread = loops.shuffle([step % tile.width] * tile.width, held[row])
                else:
                    at = starts[row] + step * arithmetic.depth
                    element = loops.load(left, at, dtype=arithmetic.dtype)
                    spread = loops.shuffle([0] * tile.width, element)
                if arithmetic.depth > 1:
                    spread = loops.bitcast(spread, arithmetic.left)
                for register, vector in zip(registers, vectors, strict=True):
                    loops.assign(register, arithmetic.step(loops, register, spread, vector))
            if arithmetic.bunch and ((step + 1) % arithmetic.bunch == 0 or step + 1 == count):
                for register, partial in zip(chain(*self.registers), chain(*totals), strict=True):
                    loops.assign(register, settled(loops, register, partial))
