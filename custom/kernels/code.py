"""The procedure that a kernel is being translated into: its statements, buffers and failures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs

from twinvm.base.errors import BoundsError, RunError
from twinvm.base.source import NOWHERE, Span
from twinvm.custom.kernels.races import Access
from twinvm.custom.kernels.values import Refusal, Scalar, View
from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, DimExpr, Shape
from twinvm.ir.dtypes import Array, DType, dtype_of
from twinvm.ir.loops import nodes
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import Buffer, Literal, Operand, Spread, Statement
from twinvm.ir.loops.proofs import Conditions
from twinvm.ir.ops.custom_calls import Assertion
from twinvm.ir.types import TensorType

MAX_STATEMENTS = 50_000
"""The most loop IR that one kernel may come to, after unrolling loops and inlining helpers."""
_STACK_BYTES = 32 * 1024


@attrs.frozen
class Counter:
    symbol: str
    stop: Dim
    spread: Spread | None


class Code(LoopBuilder):
    def __init__(self, sizes: Sequence[str]) -> None:
        super().__init__()
        self.sizes = frozenset(sizes)
        self.span = NOWHERE
        """Of what is being translated."""
        self.depth = 0
        """How many run-time decisions it takes to get here."""
        self.counters: list[Counter] = []
        self.symbols: list[str] = []
        self.accesses: list[Access] = []
        self.assertions: list[Assertion] = []
        self.conditions = Conditions()
        self.failures: dict[tuple[type[RunError], str, Span, str | None], int] = {}
        self.allocated: list[Buffer] = []
        self.writable: list[Buffer] = []
        self.tables: dict[tuple[TensorType, bytes], nodes.Table] = {}
        self._clearings: dict[Buffer, Statement] = {}
        self._room = MAX_STATEMENTS
        self._stack_room = _STACK_BYTES

    def add(self, statement: Statement) -> None:
        self.spend()
        self.conditions.observe(statement)
        super().add(statement)

    def spend(self) -> None:
        self._room -= 1
        if self._room < 0:
            message = f"this kernel unrolls to more than {MAX_STATEMENTS:,} statements"
            raise Refusal(message, help="loop with `range` instead")

    def extend(self, statements: Sequence[Statement]) -> None:
        """Add statements that were set `aside`."""
        self._statements.extend(statements)

    @contextmanager
    def aside(self) -> Iterator[list[Statement]]:
        with self._nested() as statements:
            yield statements

    @contextmanager
    def conditional(self) -> Iterator[list[Statement]]:
        """Set aside statements that may run any number of times."""
        self.depth += 1
        with self._nested() as statements:
            yield statements
        self.depth -= 1

    def name(self, prefix: str) -> str:
        self.symbols.append(self._name(prefix))
        return self.symbols[-1]

    def symbol_for(self, value: Operand) -> DimExpr:
        self.add(nodes.Bind(name := self.name("s"), value))
        return dims.symbol(name)

    def failure(self, error: type[RunError], message: str, advice: str | None = None) -> int:
        return self.failures.setdefault((error, message, self.span, advice), len(self.failures))

    # Tensors

    def table(self, values: Array) -> Buffer:
        type_ = TensorType(values.shape, dtype_of(values))
        new = nodes.Table(Buffer(f"table{len(self.tables)}", type_), values)
        return self.tables.setdefault((type_, values.tobytes()), new).buffer

    def zeros(self, name: str, shape: Shape, dtype: DType, may_be_local: bool) -> View:
        """A new tensor. Trips that may run at once each get their own."""
        size = dims.product(shape) * dtypes.itemsize(dtype)
        if may_be_local and isinstance(size, int) and size <= self._stack_room:
            self._stack_room -= size
            view = View(Buffer(self._name(name), TensorType(shape, dtype)), (), True)
            self.add(nodes.Local(view.buffer))
        else:
            threaded = [each for each in self.counters if each.spread is Spread.THREADS]
            whole = (*(dims.maximum(each.stop, 0) for each in threaded), *shape)
            if not self.sizes.issuperset(dims.symbols_of(*whole)):
                raise Refusal(
                    "the shape of a tensor may depend only on attributes and the arguments' shapes",
                    help="inside a parallel loop, so must the number of trips"
                    if threaded
                    else None,
                )
            self.allocated.append(Buffer(self._name(name), TensorType(whole, dtype)))
            prefix = tuple(dims.symbol(each.symbol) for each in threaded)
            view = View(self.allocated[-1], prefix, True)
        self.writable.append(view.buffer)
        self.clear(view.buffer, _offset(view), dims.product(shape))
        self._clearings[view.buffer] = self._statements[-1]
        return view

    def clear(self, buffer: Buffer, start: Dim, count: Dim) -> None:
        name = self._name("z")
        zero = nodes.Store(buffer, start + dims.symbol(name), Literal.of(0, buffer.type.dtype))
        self.add(nodes.For(name, 0, count, (zero,)))

    def unclear(self, buffer: Buffer) -> bool:
        """Take back the zeroing of a new tensor, if that is in the present block."""
        if found := self._clearings[buffer] in self._statements:
            self._statements.remove(self._clearings[buffer])
        return found

    def part(self, view: View, index: Dim | Operand, name: str) -> View:
        """`view[index]`. The symbol for a computed index means nothing until it is checked."""
        position = index if isinstance(index, int | DimExpr) else self.symbol_for(index)
        axis = f" along axis {len(view.prefix)}" if view.buffer.type.rank > 1 else ""
        is_negative = isinstance(position, int) and position < 0
        advice = "in a kernel, indices do not count from the end" if is_negative else None
        failure = self.failure(BoundsError, f"an index of `{name}` is out of bounds{axis}", advice)
        self.add(nodes.Guard(position, view.shape[0], failure))
        return attrs.evolve(view, prefix=(*view.prefix, position))

    def read(self, element: View) -> Scalar:
        self._note(element, False)
        return Scalar(self.load(element.buffer, _offset(element)), element.weak)

    def write(self, element: View, value: Operand) -> None:
        self._note(element, True)
        self.store(element.buffer, _offset(element), self.cast(value, element.buffer.type.dtype))

    def _note(self, element: View, writes: bool) -> None:
        if element.writable:
            counters = tuple((each.symbol, each.stop) for each in self.counters)
            place = (*element.prefix, _offset(element))
            self.accesses.append(Access(element.buffer, place, writes, counters, self.span))


def _offset(view: View) -> Dim:
    shape = view.buffer.type.shape
    return dims.total(i * dims.product(shape[axis + 1 :]) for axis, i in enumerate(view.prefix))
