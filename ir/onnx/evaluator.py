"""Runs a program on what is known before its inputs are, and writes the rest as nodes.

Every call is inlined. A function that calls itself in tail position is unrolled for as long as
nothing is decided at run time, as over a list that is written out. From there on it is a `Loop`.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from functools import partial
from typing import Literal

import attrs

from twinvm.base.errors import CompileError, ShapeError, TypeCheckError
from twinvm.base.nesting import MAX_NESTING
from twinvm.ir import dims, walk
from twinvm.ir.dims import Dim
from twinvm.ir.module import Module
from twinvm.ir.nodes import (
    Ascribe,
    Atom,
    Block,
    Call,
    Clause,
    Constant,
    Construct,
    ConstructorPattern,
    Expr,
    Fail,
    Function,
    Global,
    If,
    MakeTuple,
    Match,
    OpCall,
    Project,
    Var,
)
from twinvm.ir.onnx.control import Again, DeadEnd, Outcome, branch, loop, too_deep
from twinvm.ir.onnx.graph import Graph
from twinvm.ir.onnx.toolkit import literal
from twinvm.ir.onnx.values import Cell, Closure, Sequence, Value, has_items, head_and_tail
from twinvm.ir.onnx.writer import MOST_NODES, Writer, no_form, tensor
from twinvm.ir.ops.expansion import Traced, result_type
from twinvm.ir.ops.tensor import Tensor, constant
from twinvm.ir.types import TensorType, TupleType, Type

_MOST_UNROLLED = 10_000
_NO_VALUES: Mapping[Var, Value] = {}


@attrs.define(eq=False)
class _Activation:
    """A call in progress."""

    closure: Closure
    graph: Graph
    mode: Literal["unrolling", "looping", "leaving"] = "unrolling"
    args: Value = ()
    turns: int = 0


class _NeedsLoop(Exception):
    def __init__(self, activation: _Activation) -> None:
        self.activation = activation


@attrs.define
class _Scope:
    values: MutableMapping[Var, Value]
    symbols: Mapping[str, Dim]
    """The function's symbols, in terms of the model's."""


_Tail = tuple[_Activation, ...]
"""The calls whose result is that of the code at hand."""


@attrs.define
class Evaluator:
    module: Module
    out: Writer
    _depth: int = 0
    _turns: int = 0

    def call(self, closure: Closure, args: tuple[Value, ...], tail: _Tail = ()) -> Outcome:
        for active in tail:
            if active.closure.is_same(closure):
                return self._call_again(active, args)
        if self._depth >= MAX_NESTING:
            raise too_deep()
        active, span = _Activation(closure, self.out.graph), self.out.span
        self._depth += 1
        try:
            outcome = self._turn(active, tail, args)
            while isinstance(outcome, Again) and outcome.loop is active:
                outcome = self._turn(active, tail, outcome.args)
            return outcome
        except _NeedsLoop as need:
            if need.activation is not active:
                raise
            active.mode, self.out.span = "looping", span
            last = loop(active.args, partial(self._turn, active, ()))
            # The last turn is taken again outside the loop, on only the paths that give a result.
            active.mode = "leaving"
            return self._turn(active, tail, last)
        finally:
            self._depth -= 1

    def _call_again(self, active: _Activation, args: Value) -> Again:
        if active.mode == "leaving":
            raise DeadEnd(CompileError("this recursion never ends", self.out.span))
        can_unroll = active.graph is self.out.graph and active.turns <= _MOST_UNROLLED
        if active.mode == "unrolling" and not can_unroll:
            raise _NeedsLoop(active)
        return Again(active, constant(True, "bool"), args, active.args)

    def _turn(self, active: _Activation, tail: _Tail, args: Value) -> Outcome:
        self._turns += 1
        active.turns += 1
        if self._turns > MOST_NODES:
            raise CompileError(f"over {MOST_NODES:,} calls would be inlined", self.out.span)
        closure, function, active.args = active.closure, active.closure.function, args
        assert isinstance(args, tuple)
        values = dict(zip(function.params, args, strict=True))
        sizes = _sizes(TupleType(function.type.params), args, function.dim_params)
        scope = _Scope(ChainMap(values, closure.values), {**closure.symbols, **sizes})  # type: ignore[arg-type]
        return self._block(function.body, scope, (*tail, active))

    def _block(self, block: Block, outer: _Scope, tail: _Tail) -> Outcome:
        scope, last = attrs.evolve(outer), _tail_position(block)
        for index, binding in enumerate(block.bindings):
            outcome = self._evaluate(binding.value, scope, tail if index == last else ())
            if isinstance(outcome, Again):
                return outcome
            scope.values[binding.var] = outcome
        return self._read(block.result, scope)

    def _evaluate(self, expr: Expr, scope: _Scope, tail: _Tail) -> Outcome:
        read = partial(self._read, scope=scope)
        if isinstance(expr, Var | Constant | Global):
            return read(expr)
        self.out.origin, self.out.span = type(expr).__name__.lower(), expr.span
        match expr:
            case OpCall():
                return self._operation(expr, scope)
            case Call(callee, args):
                return self.call(
                    self._callee(read(callee), expr, scope), tuple(map(read, args)), tail
                )
            case If(condition, then, otherwise):
                test = read(condition)
                assert isinstance(test, Tensor)
                sides = [partial(self._block, each, scope, tail) for each in (then, otherwise)]
                known = literal(test)
                return branch(test, *sides) if known is None else sides[not known]()
            case Match(subject, clauses):
                return self._match(read(subject), clauses, scope, tail)
            case Construct(constructor, fields):
                return Cell(constructor, tuple(map(read, fields)))
            case MakeTuple(fields):
                return tuple(map(read, fields))
            case Project(value, index):
                whole = read(value)
                assert isinstance(whole, tuple)
                return whole[index]
            case Function():
                return Closure(expr, scope.values, scope.symbols)
            case Ascribe(value, type_, binds):
                scope.symbols = {**scope.symbols, **_sizes(type_, read(value), binds)}
                return self._seen_as(read(value), type_, scope)
            case Fail(error, message):
                raise DeadEnd(error("".join(map(str, message)), expr.span))
        raise no_form(f"`{self.out.origin}`", expr.span)

    def _read(self, atom: Atom, scope: _Scope) -> Value:
        if isinstance(atom, Var):
            return scope.values[atom]
        if isinstance(atom, Constant):
            return tensor(atom)
        assert isinstance(atom, Global)
        return Closure(self.module.functions[atom.name], _NO_VALUES, {})

    def _callee(self, closure: Value, call: Call, scope: _Scope) -> Closure:
        """With the sizes that no tensor among its arguments will tell it."""
        assert isinstance(closure, Closure)
        if not call.dim_args:
            return closure
        told = {dims.symbol_name(d) for t in closure.function.type.params for d in _tensor_dims(t)}
        given = zip(closure.function.dim_params, call.dim_args, strict=True)
        symbols = {k: dims.substitute(d, scope.symbols) for k, d in given if k not in told}
        return attrs.evolve(closure, symbols=symbols)

    def _match(
        self, subject: Value, clauses: tuple[Clause, ...], scope: _Scope, tail: _Tail
    ) -> Outcome:
        def enter(name: str, fields: tuple[Value, ...]) -> Outcome:
            for clause in clauses:
                if not isinstance(clause.pattern, ConstructorPattern):
                    break
                if clause.pattern.constructor.name == name:
                    scope.values.update(zip(walk.pattern_vars(clause.pattern), fields, strict=True))
                    break
            return self._block(clause.body, scope, tail)

        if isinstance(subject, Cell):
            return enter(subject.constructor.name, subject.fields)
        assert isinstance(subject, Sequence)
        return branch(
            has_items(subject),
            lambda: enter("Cons", head_and_tail(subject)),
            lambda: enter("Nil", ()),
        )

    def _operation(self, call: OpCall, scope: _Scope) -> Value:
        args = [self._seen_as(self._read(each, scope), each.type, scope) for each in call.args]
        operands = list(map(_traced, args))
        atoms = tuple(x.atom if isinstance(x, Tensor) else self.out.variable(x) for x in operands)
        here = attrs.evolve(walk.substitute_dims(call, scope.symbols), args=atoms)
        # Inlining may have shown more of the sizes than type checking saw.
        if walk.symbols_read(call) or [x.type for x in atoms] != [x.type for x in call.args]:
            try:
                result_type(here)
            except TypeCheckError as error:
                raise DeadEnd(error) from None
        result = self.out.operation(here, operands)
        if isinstance(result, tuple):
            return tuple(map(self.out.simplified, result))
        return self.out.simplified(result)

    def _seen_as(self, value: Value, type_: Type, scope: _Scope) -> Value:
        """`value`, with what `type_` says of its sizes."""
        if isinstance(value, tuple) and isinstance(type_, TupleType):
            pairs = zip(value, type_.fields, strict=True)
            return tuple(self._seen_as(part, field, scope) for part, field in pairs)
        if not isinstance(value, Tensor) or not isinstance(type_, TensorType):
            return value
        shape = []
        for own, stated in zip(value.shape, type_.shape, strict=True):
            is_known = all(name in scope.symbols for name in dims.symbols_of(stated))
            size = dims.substitute(stated, scope.symbols) if is_known else own
            if isinstance(own, int) and isinstance(size, int) and own != size:
                raise DeadEnd(ShapeError(f"expected {type_}, found {value.type}", self.out.span))
            shape.append(own if isinstance(own, int) or not self._can_read(size) else size)
        return self.out.respelt(value, shape)

    def _can_read(self, size: Dim) -> bool:
        return not dims.is_large(size) and all(k in self.out.sizes for k in dims.symbols_of(size))


def _traced(value: Value) -> Traced:
    if isinstance(value, tuple):
        return tuple(each for each in value if isinstance(each, Tensor))
    assert isinstance(value, Tensor)
    return value


def _tail_position(block: Block) -> int:
    """The binding whose value is the block's, through any that only rename or check it."""
    wanted: Expr = block.result
    for index in reversed(range(len(block.bindings))):
        binding = block.bindings[index]
        if binding.var is not wanted:
            break
        if not isinstance(binding.value, Var | Ascribe):
            return index
        wanted = binding.value.value if isinstance(binding.value, Ascribe) else binding.value
    return -1


def _tensor_dims(type_: Type) -> Iterator[Dim]:
    """The dimensions in a type that its values show: those outside data types and functions."""
    if isinstance(type_, TensorType):
        yield from type_.shape
    for field in type_.fields if isinstance(type_, TupleType) else ():
        yield from _tensor_dims(field)


def _value_dims(type_: Type, value: Value) -> Iterator[Dim]:
    if isinstance(type_, TensorType) and isinstance(value, Tensor):
        yield from value.shape
    elif isinstance(type_, TupleType) and isinstance(value, tuple):
        for pair in zip(type_.fields, value, strict=True):
            yield from _value_dims(*pair)


def _sizes(type_: Type, value: Value, names: tuple[str, ...]) -> dict[str, Dim]:
    """The symbols of these `names`, each from the first dimension that is just that symbol."""
    found: dict[str, Dim] = {}
    for stated, size in zip(_tensor_dims(type_), _value_dims(type_, value), strict=True):
        if (name := dims.symbol_name(stated)) and name in names:
            found.setdefault(name, size)
    return found
