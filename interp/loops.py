"""Runs a user's kernel one statement at a time, with every index checked."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from twinvm.base.errors import InternalError
from twinvm.interp.deadline import check_deadline
from twinvm.interp.primitives import reference
from twinvm.ir import dims
from twinvm.ir.dims import Dim, Extremum, Factor, Quotient, Symbol
from twinvm.ir.dtypes import Array
from twinvm.ir.loops import nodes
from twinvm.ir.loops.nodes import Body, Buffer, Literal, Operand, Procedure, Statement
from twinvm.ir.ops.custom_calls import Routine
from twinvm.ir.primitives import elementwise
from twinvm.ir.types import TensorType

_Position: TypeAlias = Callable[[dict[str, int]], int]


def run_routine(
    routine: Routine, args: Sequence[Array], zeros: Callable[[TensorType], Array]
) -> list[Array]:
    """The outputs. `zeros` makes a tensor of a static type."""
    procedure, sizes = routine.procedure, routine.sizes([arg.shape for arg in args])
    made = {
        each: zeros(each.type.with_sizes(sizes)) for each in procedure.outputs + procedure.scratch
    }
    arrays = dict(zip(procedure.inputs, args, strict=True)) | made
    symbols = {name: _position(size)({}) for name, size in sizes.items()}
    _Evaluation(procedure, symbols, {k: v.reshape(-1) for k, v in arrays.items()}).run(
        procedure.body
    )
    return [made[output] for output in procedure.outputs]


class _Evaluation:
    """Running a statement gives the name of the region that it leaves, if any."""

    def __init__(
        self, procedure: Procedure, symbols: dict[str, int], memory: dict[Buffer, Array]
    ) -> None:
        self._failures = procedure.failures
        self._symbols = symbols
        self._memory = memory
        self._values: dict[Operand, Any] = {}

    def run(self, body: Body) -> str | None:
        for statement in body:
            if left := self._statement(statement):
                return left
        return None

    def _statement(self, statement: Statement) -> str | None:
        values = self._values
        match statement:
            case nodes.Guard(position, extent, index):
                if not 0 <= self._at(position) < self._at(extent):
                    self._statement(nodes.Fail(index))
            case nodes.Compute(target, primitive, operands):
                compute, args = reference(primitive), [self._read(each) for each in operands]
                if primitive in (elementwise.cast, elementwise.bitcast):
                    values[target] = compute(np.atleast_1d(args[0]), dtype=target.dtype)[0]
                else:
                    values[target] = compute(*args)
            case nodes.Load(target, buffer, offset):
                values[target] = self._memory[buffer][self._inside(buffer, offset)]
            case nodes.Store(buffer, offset, value):
                self._memory[buffer][self._inside(buffer, offset)] = self._read(value)
            case nodes.Assign(target, value):
                values[target] = self._read(value)
            case nodes.Index(target, position):
                values[target] = np.int64(self._at(position))
            case nodes.Bind(symbol, value):
                self._symbols[symbol] = int(self._read(value))
            case nodes.If(condition, then, otherwise):
                return self.run(then if self._read(condition) else otherwise)
            case nodes.For(symbol, start, stop, body):
                for trip in range(self._at(start), self._at(stop)):
                    self._symbols[symbol] = trip
                    check_deadline()
                    if left := self.run(body):
                        return left
            case nodes.While(condition, body):
                while self._read(condition):
                    check_deadline()
                    if left := self.run(body):
                        return left
            case nodes.Region(name, body):
                return None if (left := self.run(body)) == name else left
            case nodes.Leave(region):
                return region
            case nodes.Local(buffer):
                self._memory[buffer] = np.zeros(self._at(buffer.type.size), buffer.type.dtype)
            case nodes.Table(buffer, table):
                self._memory[buffer] = table.reshape(-1)
            case nodes.Fail(index):
                raise type(failure := self._failures[index])(*failure.args)
            case _:
                raise InternalError(f"a kernel holds a {type(statement).__name__}")
        return None

    def _read(self, operand: Operand) -> Any:
        if operand not in self._values:
            assert isinstance(operand, Literal), "a value is read before it is defined"
            self._values[operand] = operand.value[()]
        return self._values[operand]

    def _at(self, position: Dim) -> int:
        return (_position(position)(self._symbols) + 2**63) % 2**64 - 2**63

    def _inside(self, buffer: Buffer, offset: Dim) -> int:
        if not 0 <= (index := self._at(offset)) < len(self._memory[buffer]):
            raise InternalError(f"an access to {buffer.name} got past its checks")
        return index


@lru_cache(maxsize=4096)
def _position(dim: Dim) -> _Position:
    """What `dims.substitute` gives when all symbols are known, many times faster."""
    terms = [(scale, [*map(_factor, monomial)]) for monomial, scale in dims.terms(dim)]

    def evaluate(symbols: dict[str, int]) -> int:
        total = 0
        for term, factors in terms:
            for factor in factors:
                term *= factor(symbols)
            total += term
        return total

    return evaluate


def _factor(factor: Factor) -> _Position:
    match factor:
        case Symbol(name):
            return lambda symbols: symbols[name]
        case Quotient(numerator, denominator):
            top, bottom = _position(numerator), _position(denominator)
            return lambda symbols: (divisor := bottom(symbols)) and top(symbols) // divisor
        case Extremum(kind, operands):
            pick, parts = {"min": min, "max": max}[kind], [*map(_position, operands)]
            return lambda symbols: pick([part(symbols) for part in parts])
