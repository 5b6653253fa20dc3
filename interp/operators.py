"""Runs one operator call: expands it at its arguments' actual shapes, then runs the primitives."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np

from twinvm.base.errors import InternalError, MemoryLimitError, RunError, ShapeError, TypeCheckError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.host import usable_memory
from twinvm.base.source import NOWHERE, Span
from twinvm.interp.deadline import check_deadline
from twinvm.interp.liveness import lifetimes
from twinvm.interp.loops import run_routine
from twinvm.interp.pieces import PIECE, in_pieces
from twinvm.interp.primitives import reference
from twinvm.interp.sizes import Symbols, ascribe, size_of
from twinvm.ir import dtypes, nodes, walk
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.ir.nodes import Atom, Binding, Expr, Message, Var
from twinvm.ir.operator import Operator
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.ops.custom_calls import ExternalCall, RoutineCall
from twinvm.ir.ops.expansion import checks_before_refusal, expand, expansion_key
from twinvm.ir.ops.stand_ins import StandIns, standing_in
from twinvm.ir.primitives import movement
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.types import TensorType, TupleType, Type, leaves

Tensors: TypeAlias = Array | tuple[Array, ...]

_EXPANSIONS_KEPT = 2048
_ANY_VAR = Var("")
_VIEWS = (movement.remap, movement.reshape, movement.iota)
"""Their results may repeat elements, and so take less memory than their shapes say."""


@ieee_environment()
def evaluate_operator(operator: Operator | str, /, *args: Tensors, **attributes: Any) -> Tensors:
    """One operator on arrays, outside any program. The result may be a view of an argument."""
    operator = find_operator(operator) if isinstance(operator, str) else operator
    site = CallSite.of(
        nodes.OpCall(operator, (_ANY_VAR,) * len(args), operator.bind(attributes, NOWHERE))
    )
    expansion = _expansion(site.template, tuple(map(_layout, args)), OperatorRun)
    return expansion.run(args, OperatorRun({}, NOWHERE, math.inf))


@ieee_environment()
def evaluate_primitive(call: nodes.PrimCall, args: Sequence[Array]) -> Array:
    """One primitive whose attributes hold no symbols. The result may be a view of an argument."""
    return np.asarray(reference(call.primitive)(*args, **call.attributes))


@attrs.frozen(cache_hash=True)
class _Template:
    """A call without its span and weights, which the cache must not keep alive."""

    call: nodes.OpCall = attrs.field(eq=False)
    key: Hashable


@attrs.frozen
class CallSite:
    """An operator call, ready to be run any number of times."""

    template: _Template
    span: Span

    @classmethod
    def of(cls, call: nodes.OpCall) -> CallSite:
        literals = call.operator.reads_literals
        args = tuple(
            a if literals and isinstance(a, nodes.Constant) else _ANY_VAR for a in call.args
        )
        bare = nodes.OpCall(call.operator, args, call.attributes)
        return cls(_Template(bare, expansion_key(bare)), call.span)

    def run(self, args: Sequence[Tensors], symbols: Symbols, room: float = math.inf) -> Tensors:
        """The call's result. No tensor on the way may take more than `room` bytes."""
        return self.run_as(OperatorRun(symbols, self.span, room), args)

    def run_as(self, run: OperatorRun, args: Sequence[Tensors]) -> Tensors:
        kind: Any = type(run)
        layouts = tuple(map(_layout, args))
        try:
            return _expansion(self.template, layouts, kind).run(args, run)
        except TypeCheckError as error:
            _expansion(self.template, layouts, kind, checks_before_refusal).run(args, run)
            raise ShapeError(error.message, self.span, error.help) from None
        except MemoryError:
            name = self.template.call.operator.name
            raise MemoryLimitError(f"there is no memory to compute `{name}`", self.span) from None


@attrs.frozen
class _Step:
    binding: Binding
    reads_symbols: bool
    dying: tuple[Var, ...]


@attrs.frozen
class _Expansion:
    params: tuple[Atom, ...]
    steps: tuple[_Step, ...]
    result: Atom

    def run(self, args: Sequence[Tensors], run: OperatorRun) -> Tensors:
        run.values.update(zip(self.params, args, strict=True))
        for step in self.steps:
            var, expr = step.binding.var, step.binding.value
            if step.reads_symbols:
                expr = walk.substitute_dims(expr, run.symbols)
            run.values[var] = run.evaluate(expr, var.type)
            for dead in step.dying:
                del run.values[dead]
        result: Tensors = run.read(self.result)
        return result


@attrs.define(eq=False)
class OperatorRun:
    """The steps of one call. A subclass can run them on other values than arrays."""

    stand_ins: ClassVar[StandIns] = {}

    symbols: Symbols
    span: Span
    room: float
    values: dict[Atom, Any] = attrs.field(init=False, factory=dict)

    def read(self, atom: Atom) -> Any:
        return atom.value if isinstance(atom, nodes.Constant) else self.values[atom]

    def evaluate(self, expr: Expr, type_: Type) -> Any:
        match expr:
            case nodes.PrimCall():
                assert isinstance(type_, TensorType)
                return self.primitive(expr, type_)
            case nodes.Constant():
                return expr.value
            case nodes.Project(value, index):
                return self.read(value)[index]
            case nodes.MakeTuple(fields):
                return tuple(map(self.read, fields))
            case nodes.Measure(value, symbol):
                self.symbols = {**self.symbols, symbol: int(self.read(value))}
            case nodes.Require(any_zero, message):
                if 0 not in any_zero:
                    raise ShapeError(self._text(message), self.span)
            case nodes.Check(condition, error, message):
                if not self.read(condition):
                    raise error(self._text(message), self.span)
            case nodes.OpCall(_, args):
                site = attrs.evolve(CallSite.of(expr), span=self.span)
                return site.run([*map(self.read, args)], self.symbols, self.room)
            case nodes.Ascribe(value):
                self.symbols = ascribe(self.read(value), expr, self.symbols)
                return self.read(value)
            case RoutineCall() | ExternalCall():
                outputs = self._outputs(expr, type_)
                return tuple(outputs) if isinstance(type_, TupleType) else outputs[0]
            case _:
                raise InternalError(f"an operator expanded to {type(expr).__name__}", self.span)
        return ()

    def primitive(self, call: nodes.PrimCall, type_: TensorType) -> Any:
        shape = tuple([size_of(dim, self.symbols) for dim in type_.shape])
        if shape:
            check_deadline()
            self._check_room(shape, type_.dtype, may_be_view=call.primitive in _VIEWS)
        compute, args = reference(call.primitive), [*map(self.read, call.args)]
        if call.primitive.elementwise and math.prod(shape) > PIECE:
            result = in_pieces(functools.partial(compute, **call.attributes), args, shape)
        else:
            result = np.asarray(compute(*args, **call.attributes))
        if result.shape != shape or dtype_of(result) != type_.dtype:
            found = TensorType(result.shape, dtype_of(result))
            raise InternalError(f"{call.primitive} gave {found} instead of {type_}", self.span)
        return result

    def _outputs(self, call: RoutineCall | ExternalCall, type_: Type) -> list[Array]:
        inputs = [np.asarray(self.read(arg), order="C").view() for arg in call.args]
        if isinstance(call, RoutineCall):
            return run_routine(call.routine, inputs, self._zeros)
        for each in inputs:
            each.flags.writeable = False
        outputs = [self._zeros(leaf) for leaf in leaves(type_) if isinstance(leaf, TensorType)]
        try:
            call.external.call(inputs, [each.view() for each in outputs])
        except RunError as error:
            raise type(error)(error.message, self.span, error.help) from error.__cause__
        # Foreign code may leave any byte in a bool.
        return [np.asarray(x.view(np.uint8) != 0) if x.dtype == np.bool_ else x for x in outputs]

    def _zeros(self, type_: TensorType) -> Array:
        shape = tuple([size_of(dim, self.symbols) for dim in type_.shape])
        self._check_room(shape, type_.dtype)
        return np.zeros(shape, type_.dtype)

    def _check_room(self, shape: tuple[int, ...], dtype: str, may_be_view: bool = False) -> None:
        extent = math.prod(filter(None, shape)) * dtypes.itemsize(dtype)
        most = min(self.room, sys.maxsize if may_be_view else usable_memory())
        if extent > (sys.maxsize if 0 in shape else most):
            raise MemoryLimitError(f"there is no memory for {TensorType(shape, dtype)}", self.span)

    def _text(self, message: Message) -> str:
        return "".join(
            str(self.read(piece) if isinstance(piece, Var | nodes.Constant) else piece)
            for piece in message
        )


def type_of(arg: Tensors) -> Type:
    return _type_of(_layout(arg))


def _layout(arg: Tensors) -> Hashable:
    """Stands for the argument's type, and is far quicker to make and to hash."""
    return tuple(map(_layout, arg)) if isinstance(arg, tuple) else (arg.dtype, arg.shape)


def _type_of(layout: Any) -> Type:
    if layout and isinstance(layout[0], np.dtype):
        return TensorType(layout[1], layout[0].name)
    return TupleType(tuple(map(_type_of, layout)))


@functools.lru_cache(_EXPANSIONS_KEPT)
def _expansion(
    template: _Template,
    layouts: tuple[Hashable, ...],
    kind: type[OperatorRun],
    expand: Callable[[nodes.OpCall, SymbolSupply], nodes.Block] = expand,
) -> _Expansion:
    call = template.call
    params = tuple(
        arg if isinstance(arg, nodes.Constant) else Var("", _type_of(of))
        for arg, of in zip(call.args, layouts, strict=True)
    )
    with standing_in(kind.stand_ins):
        block = expand(attrs.evolve(call, args=params), SymbolSupply())
    _, dying = lifetimes(block, lambda expr: (a for a in walk.operands(expr) if isinstance(a, Var)))
    steps = tuple(
        _Step(binding, bool(walk.symbols_read(binding.value)), dead)
        for binding, dead in zip(block.bindings, dying, strict=True)
    )
    return _Expansion(params, steps, block.result)
