"""What every schedule writes its kernel with: buffers, formulas and loops shared among threads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import (
    LANE,
    LANE_NAME,
    SCALAR,
    Bind,
    Buffer,
    For,
    Lanes,
    Literal,
    Load,
    Operand,
    Poll,
    Prefetch,
    Procedure,
    Statement,
    Subroutine,
    all_statements,
)
from twinvm.ir.primitives import elementwise
from twinvm.ir.types import TensorType
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels import tables
from twinvm.vm.kernels.formula import Accumulated, Apply, Formula, Name, Position, Read
from twinvm.vm.kernels.group import Group
from twinvm.vm.kernels.index_algebra import Index, by_axis, simplify, varies
from twinvm.vm.llvm.machine import CACHE_LINE, Machine

Argument: TypeAlias = int | Callable[[Mapping[int, Array]], Array]
"""A slot, or how to make a new constant, at compile time, from those in the slots.

It is pickled into the cache, so it is no closure.
"""

TASK_COST = 1 << 16
"""The work worth handing to a thread, in instructions on single elements: some microseconds."""
STREAMS = 8
"""How many rows, each in pages of its own, the processor prefetches well side by side."""
_POLL_COST = 1 << 26
_CACHED_BYTES = 256 * 1024
_LEAD_BYTES = 2048
_LONG_COST = 48

_THREADS = Decision("threads: a shared loop")
_TILES = Decision("threads: tiles of vectors")
_LONG = Decision("arithmetic: a long formula, four registers at a time")
_LOOKED_UP = Decision("arithmetic: a function of one byte, from a table")
_SAME_BYTE = Decision("arithmetic: a byte that comes back unchanged")
_EPILOGUE_IN_PLACE = Decision("in place: offered by an epilogue")
_READ_ELSEWHERE = Decision("in place: refused, as the product reads it")


def stream_lead(dtype: DType) -> int:
    """How many elements ahead to fetch a stream, on a machine that wants such hints."""
    return _LEAD_BYTES // dtypes.itemsize(dtype)


class KernelWriter(LoopBuilder):
    def __init__(self, group: Group, machine: Machine) -> None:
        super().__init__()
        self.group = group
        self.machine = machine
        self._inputs: dict[Argument, Buffer] = {}
        self._outputs = {
            slot: Buffer(f"out{number}", group.slots[slot].type)
            for number, slot in enumerate(group.slots_for("output"))
        }
        self._lengths: list[str] = []
        self._scratch: list[Buffer] = []
        self._places: dict[int, tuple[Buffer, Dim]] = {}
        self._overwritable: list[int] = []
        self._on_a_thread = False

    def finish(self) -> tuple[Procedure, tuple[tuple[int, int], ...], tuple[Argument, ...]]:
        """The code, its `Kernel.in_place`, and what to pass for each of its inputs."""
        inputs, outputs = tuple(self._inputs.values()), tuple(self._outputs.values())
        procedure = Procedure(
            inputs,
            outputs,
            tuple(self._scratch),
            (*self.group.dims, *self._lengths),
            self.body,
            converts_halves=self.machine.converts_halves,
            is_tuned=self._leaves_work_to_subroutines(),
        )
        arguments = tuple(self._inputs)
        in_place = tuple((0, n) for n, each in enumerate(arguments) if each in self._overwritable)
        return procedure, in_place, arguments

    def _leaves_work_to_subroutines(self) -> bool:
        """An operand that must first be computed is work too."""
        if not any(isinstance(each, Subroutine) for each in all_statements(self.body)):
            return False
        return not any(isinstance(s, Apply) for x in self.group.stage.operands for s in x.steps)

    # Buffers

    def buffer(self, slot: int) -> Buffer:
        """An input or output. Only the inputs that are asked for become arguments."""
        return self._outputs.get(slot) or self.derived(self.group.slots[slot].type, slot)

    def derived(self, type_: TensorType, argument: Argument) -> Buffer:
        return self._inputs.setdefault(argument, Buffer(f"in{len(self._inputs)}", type_))

    def derived_list(self, dtype: DType, argument: Argument) -> Buffer:
        """Its length depends on the constants' values, and so is a further size of the kernel."""
        self._lengths.append(f"length{len(self._lengths)}")
        return self.derived(TensorType((dims.symbol(self._lengths[-1]),), dtype), argument)

    def scratch(self, shape: Sequence[Dim], dtype: DType) -> Buffer:
        """Uninitialised memory for the length of the call, which all its threads share."""
        self._scratch.append(
            Buffer(f"scratch{len(self._scratch)}", TensorType(tuple(shape), dtype))
        )
        return self._scratch[-1]

    def place(self, slot: int, buffer: Buffer, first: Dim = 0) -> None:
        """Keep a temporary's elements, from offset `first` on, at the start of `buffer`."""
        self._places[slot] = buffer, first

    def locate(self, slot: int, offset: Dim) -> tuple[Buffer, Dim]:
        buffer, first = self._places.get(slot) or (self.buffer(slot), 0)
        return buffer, offset - first

    def allow_in_place(self, formula: Formula, but_not: Sequence[Formula] = ()) -> None:
        """Let the one output overwrite inputs that are read only where it is then written."""
        (output,) = self._outputs.values()
        elsewhere = {read.slot for other in but_not for read in other.reads}
        elsewhere |= {read.slot for read in formula.reads if read.offset != formula.destination}
        for read in formula.reads:
            source = self.group.slots[read.slot].type
            alike = (source.size, source.dtype) == (output.type.size, output.type.dtype)
            if alike and source.rank and read.slot not in elsewhere:
                self._overwritable.append(read.slot)
                _EPILOGUE_IN_PLACE.made_if(self.group.stage.epilogue)
            _READ_ELSEWHERE.made_if(alike and read.slot in elsewhere and self.group.stage.epilogue)

    # Formulas

    def at(self, offset: Dim, index: Sequence[Dim], lanes: Lanes = SCALAR) -> Dim:
        """One of a formula's offsets, at a position."""
        return simplify(dims.substitute(offset, by_axis(index)), {LANE_NAME: lanes.width})

    def evaluate(
        self,
        formula: Formula,
        index: Sequence[Dim],
        lanes: Lanes = SCALAR,
        accumulated: Operand | None = None,
        valid: Operand | None = None,
    ) -> Operand:
        """The formula at `index`. Where `valid` is false it reads nothing and means nothing."""
        offsets = {offset: self.at(offset, index, lanes) for offset in formula.offsets}
        names: dict[str, Dim] = {}
        results: list[Operand] = []
        known = tables.shortcuts(formula.steps)
        for number, step in enumerate(formula.steps):
            match known.get(number, step):
                case int(earlier):
                    _SAME_BYTE.made()
                    results.append(results[earlier])
                case tables.Table() as table:
                    results.append(self._look_up(table, results[table.key], lanes))
                case Apply(primitive, args, dtype):
                    results.append(self.compute(primitive, dtype, *[results[arg] for arg in args]))
                case Literal() as literal:
                    results.append(literal)
                case Read(slot, offset, _, guard):
                    place = self.locate(slot, dims.substitute(offsets[offset], names))
                    wanted = self.both(valid, None if guard is None else results[guard])
                    results.append(self.load(*place, lanes, wanted))
                case Position(offset):
                    results.append(self.index(dims.substitute(offsets[offset], names), lanes))
                case Name(symbol, value):
                    names[symbol] = self.bind(results[value])
                    results.append(results[value])
                case Accumulated():
                    assert accumulated is not None
                    results.append(accumulated)
        return results[-1]

    def _look_up(self, table: tables.Table, key: Operand, lanes: Lanes) -> Operand:
        """LLVM drops the steps that this stands in for."""
        _LOOKED_UP.made()
        position = self.bind(self.cast(self.cast(key, "uint8"), "int64"))
        buffer = self.derived(TensorType((tables.SIZE,), table.dtype), table)
        return self.load(buffer, position, lanes)

    def both(self, a: Operand | None, b: Operand | None) -> Operand | None:
        return a or b if a is None or b is None else self.apply(elementwise.bit_and, a, b)

    def write(
        self,
        slot: int,
        formula: Formula,
        index: Sequence[Dim],
        value: Operand,
        lanes: Lanes = SCALAR,
    ) -> None:
        """Store `value` at the formula's destination for `index`."""
        self.store(*self.locate(slot, self.at(formula.destination, index, lanes)), value, lanes)

    def fetch_ahead(self, slot: int, offset: Dim, lanes: Lanes) -> None:
        if self.group.slots[slot].role == "input":
            self.fetch(self.buffer(slot), offset, lanes)

    def fetch(self, buffer: Buffer, offset: Dim, lanes: Lanes) -> None:
        """Ask for a vector's cache lines, if it lies whole in a buffer too large to be cached."""
        start = dims.substitute(offset, {LANE_NAME: 0})
        if offset != start + LANE or varies(start):
            return
        size = dtypes.itemsize(buffer.type.dtype)
        if not dims.provably_at_most(buffer.type.size * size, _CACHED_BYTES):
            self.prefetch(buffer, start, lanes.width)

    def prefetch(self, buffer: Buffer, start: Dim, count: int) -> None:
        for offset in range(0, count, CACHE_LINE // dtypes.itemsize(buffer.type.dtype)):
            self.add(Prefetch(buffer, start + offset))

    def width_for(self, formula: Formula, extent: Dim, registers: int = 2) -> int:
        """Lanes to fill a few registers, whose independent instructions then overlap."""
        moved = [formula.dtype, *(read.dtype for read in formula.reads)]
        size = max(map(dtypes.itemsize, moved))
        if any(step.dtype not in (*moved, "bool") for step in formula.steps):
            size = max(size, 4)
        width = max(1, registers * self.machine.vector_bytes // size)
        while isinstance(extent, int) and width >= 2 * max(extent, 1):
            width //= 2
        return width

    def width_to_fill(self, formula: Formula, extent: Dim) -> int:
        """A long formula is too much for the processor to overlap with its next turn unaided."""
        return self.width_for(formula, extent, 4 if _LONG.made_if(formula.cost > _LONG_COST) else 2)

    # Loops

    @contextmanager
    def nest(self, shape: Sequence[Dim]) -> Iterator[Index]:
        with ExitStack() as loops:
            yield tuple(loops.enter_context(self.loop(size)) for size in shape)

    @contextmanager
    def loading_ahead(self, count: Dim) -> Iterator[Dim]:
        """A loop. What every trip would load alike from the inputs is loaded once, before it."""
        with self.when_positive(count):
            with self.loop(count) as trip:
                yield trip
            if count == 1:
                return
            loop = self._statements.pop()
            assert isinstance(loop, For)
            inner = {loop.symbol, *(each.symbol for each in loop.body if isinstance(each, Bind))}
            rest: list[Statement] = []
            for each in loop.body:
                is_steady = (
                    isinstance(each, Load)
                    and each.valid is None
                    and each.buffer in self._inputs.values()
                    and inner.isdisjoint(dims.symbols_of(each.offset, each.count))
                )
                (self._statements if is_steady else rest).append(each)
            self.add(attrs.evolve(loop, body=tuple(rest)))

    @contextmanager
    def parallel(self, shape: Sequence[Dim], cost: Dim) -> Iterator[Index]:
        """Every position in `shape`, each `cost` to do, on threads if there is enough to share."""
        count = dims.product(shape)
        if self._on_a_thread or count == 1 or dims.provably_at_most(count * cost, 2 * TASK_COST):
            with self.nest(shape) as index:
                yield index
            return
        _THREADS.made()
        grain = self.named(dims.maximum(dims.floor_divide(TASK_COST, cost), 1))
        sizes = [self.named(size) for size in shape]
        self._on_a_thread = True
        with self.loop(dims.product(sizes), grain=grain) as flat:
            index_reversed = []
            for size in reversed(sizes[1:]):
                above = self.named(dims.floor_divide(flat, size))
                index_reversed.append(self.named(flat - above * size))
                flat = above
            yield (flat, *reversed(index_reversed))
        self._on_a_thread = False

    def sweep(self, shape: Shape, width: int, cost: Dim) -> Iterator[tuple[Index, Lanes]]:
        """Cover `shape` with vectors along its last axis, a tile of its last two to each task."""
        if not shape:
            yield (), SCALAR
            return
        *outer, rows, columns = (1, *shape)
        if self._on_a_thread or dims.provably_at_most(dims.product(shape) * cost, 2 * TASK_COST):
            with self.nest(shape[:-1]) as index:
                for column, lanes in self.vectors(columns, width):
                    yield (*index, column), lanes
            return
        _TILES.made()
        vectors = self.named(dims.maximum(dims.floor_divide(TASK_COST, cost * width), 1))
        span = self.named(dims.minimum(columns, vectors * width))
        height = self.named(dims.maximum(dims.floor_divide(TASK_COST, cost * span), 1))
        tiles = (dims.ceil_divide(rows, height), dims.ceil_divide(columns, vectors * width))
        tile_cost = cost * span * dims.minimum(rows, height)
        with self.parallel((*outer, *tiles), tile_cost) as (*leading, band, strip):
            part = None if tiles[1] == 1 else (strip * vectors, (strip + 1) * vectors)
            with self.loop(dims.minimum(rows, (band + 1) * height), band * height) as row:
                for column, lanes in self.vectors(columns, width, part):
                    yield (*leading, row, column)[1:], lanes

    def poll_if_long(self, cost: Dim) -> None:
        """Call inside a loop that one thread runs alone, with the cost of all its trips."""
        if not dims.provably_at_most(cost, _POLL_COST):
            self.add(Poll())
