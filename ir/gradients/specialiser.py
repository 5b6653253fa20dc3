"""Makes a function first-order, so that every call in a derivative names its callee.

A call is inlined if it can be. Any other goes to an instance: a copy of the callee for the closures
that it is given, which takes what they capture as further parameters.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

import attrs

from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.gradients import values
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code, witness_type
from twinvm.ir.gradients.evaluator import Evaluator
from twinvm.ir.gradients.survey import Survey
from twinvm.ir.gradients.values import Closure, Frame, Slot, Value
from twinvm.ir.inference.symbols import measurable_symbols
from twinvm.ir.nodes import Atom, Constant, Function
from twinvm.ir.syntax.derivatives import JVP, STOP_GRADIENT, VJP
from twinvm.ir.types import FunctionType, TupleType, Type, components

_MOST_COPIED = 5_000
"""Bindings that inlining may write, beyond each function's first copy."""
_DEEPEST_INLINING = 24


@attrs.frozen
class Site:
    """A derivative to take. The function `name` has its parameters, and so far only gives `y`.

    The last parameter is `x`, or for `JVP` the last two are `x` and `dx`.
    """

    name: str
    mode: str
    result: Type
    span: Span


@attrs.frozen(eq=False)
class _Instance:
    name: str
    closure: Closure
    args: tuple[Value, ...]
    witnessed: list[str]
    """The symbols that no parameter shows, each of which has a parameter of its own."""
    is_inside: bool
    caller: _Instance | None
    span: Span


class Specialiser(Evaluator):
    def __init__(self, additions: Additions, survey: Survey) -> None:
        super().__init__(additions, survey)
        self.sites: list[Site] = []
        self._instances: dict[tuple[Value, bool], _Instance] = {}
        self._unwritten: deque[_Instance] = deque()
        self._current: _Instance | None = None
        self._inlined: set[Function] = set()
        self._copied = 0
        self._depth = 0

    def entry(self, function: Function) -> Function:
        """`function` with the same signature. What it calls is among the additions."""
        code = Code(self.additions, function.span)
        given = {param: self.received(param, code) for param in function.params}
        frame = Frame(given, {name: dims.symbol(name) for name in function.dim_params})
        result = self.residual(self.block(function.body, frame, code), function.result_type, code)
        while True:
            self._current, self.is_inside = None, True
            if self._unwritten:
                self._write(self._unwritten.popleft())
            elif not self.stored.write_next(self._call_stored):
                break
        self.stored.finish()
        return attrs.evolve(function, body=code.block(result))

    def _call_stored(self, callee: Value, args: Sequence[Atom], result: Type, code: Code) -> Atom:
        return self.residual(self.call(callee, args, code), result, code)

    def call_closure(self, closure: Closure, args: Sequence[Value], code: Code) -> Value:
        name, function, signature = closure.name, closure.function, _signature(closure)
        args = [self.conformed(*pair, code) for pair in zip(args, signature.params, strict=True)]
        if name == STOP_GRADIENT:
            return self._stopped(args[0], code)
        if name in (VJP, JVP):
            return self.received(self._call_instance(closure, args, code), code)
        if isinstance(name, str) and self._is_left_alone(name, signature):
            return code.call(name, self.residuals(args, signature.params, code), signature.result)
        if self.survey.is_recursive(name, function) or not self._has_room_for(function):
            return self._call_instance(closure, args, code)
        return self._enter(closure, args, code)

    def _is_left_alone(self, name: str, signature: FunctionType) -> bool:
        if self.is_inside or not self.survey.is_first_order(signature):
            return False
        return self.survey.stands_alone(name) or name not in self.survey.differentiating

    def _has_room_for(self, function: Function) -> bool:
        self._copied += self.survey.size(function) * (function in self._inlined)
        is_first = function not in self._inlined
        self._inlined.add(function)
        return self._depth < _DEEPEST_INLINING and (is_first or self._copied <= _MOST_COPIED)

    def _enter(self, closure: Closure, args: Sequence[Value], code: Code) -> Value:
        function, frame = closure.function, _frame(closure)
        given = (*self.survey.captures(closure.name, function), *function.params)
        frame.values.update(zip(given, (*closure.captured, *args), strict=True))
        if not isinstance(closure.name, str):
            frame.values[closure.name] = closure
        self._depth += 1
        result = self.block(function.body, frame, code)
        self._depth -= 1
        return result

    def _stopped(self, value: Value, code: Code) -> Value:
        if isinstance(value, Closure):
            captured = [self._stopped(each, code) for each in value.captured]
            return attrs.evolve(value, captured=tuple(captured))
        if isinstance(value, tuple):
            return tuple([self._stopped(field, code) for field in value])
        assert not isinstance(value, Slot)
        if isinstance(value, Constant) or isinstance(value.type, FunctionType):
            return value
        return code.call(STOP_GRADIENT, [value], value.type)

    # Instances

    def _call_instance(self, closure: Closure, args: Sequence[Value], code: Code) -> Atom:
        result = self._result_type(closure)
        if is_site := closure.name in (VJP, JVP):
            types = list(map(self.stored.lowered, _signature(closure).params[1:]))
            args = [args[0], *self.residuals(args[1:], types, code)]
        actual: dict[str, Dim] = {}
        template, symbols = self._template(closure, args, code)
        is_new = (template, self.is_inside) not in self._instances
        if is_new and not is_site and any(self._callers(closure)):
            closure, args, actual = self._generalised(closure, args, code)
            template, symbols = self._template(closure, args, code)
        instance = self._instances.get((template, self.is_inside)) or self._add(template, code)
        shown = [dims.substitute(dims.symbol(symbols[name]), actual) for name in instance.witnessed]
        atoms = [slot.atom for slot in values.slots(template)]
        return code.call(instance.name, [*map(code.witness, shown), *atoms], result)

    def _template(
        self, closure: Closure, args: Sequence[Value], code: Code
    ) -> tuple[Value, dict[str, str]]:
        def declared(arg: Value, type_: Type) -> Value:
            if isinstance(type_, FunctionType):
                return arg
            if isinstance(arg, tuple) and self.survey.holds_function(type_):
                return tuple(map(declared, arg, components(type_)))
            type_ = self.stored.lowered(type_)
            return Slot(type_, self.residual(arg, type_, code))

        given = tuple(map(declared, args, _signature(closure).params))
        return values.canonical(values.as_template((closure, *given)))

    def _callers(self, closure: Closure) -> Iterator[_Instance]:
        """The instances of the same function that this call is made on behalf of."""
        instance = self._current
        while instance:
            if instance.closure.function is closure.function:
                yield instance
            instance = instance.caller

    def _generalised(
        self, closure: Closure, args: Sequence[Value], code: Code
    ) -> tuple[Closure, list[Value], dict[str, Dim]]:
        """A recursion would have no last instance if its sizes or its closures grew each time."""

        def settled(value: Value, type_: Type, earlier: Sequence[Value]) -> Value:
            inside = [values.outline(part) for part in values.parts(value)]
            grows = any(values.outline(old) in inside[1:] for old in earlier if _holds_closure(old))
            was_stored = any(isinstance(v, Slot) and self.stored.holds(v.type) for v in earlier)
            if grows or was_stored:
                return self.residual(value, self.stored.lowered(type_), code)
            return value

        callers, types = list(self._callers(closure)), _signature(closure).params
        args = [
            settled(arg, types[k], [each.args[k] for each in callers]) for k, arg in enumerate(args)
        ]
        if not closure.function.dim_params:
            return closure, args, {}
        fresh = {name: self.additions.fresh() for name, _ in closure.sizes}
        actual = {fresh[name]: size for name, size in closure.sizes}
        sizes = tuple((name, dims.symbol(symbol)) for name, symbol in fresh.items())
        return attrs.evolve(closure, sizes=sizes), args, actual

    def _add(self, template: Value, code: Code) -> _Instance:
        assert isinstance(template, tuple)
        closure, *args = template
        assert isinstance(closure, Closure)
        types = TupleType(tuple(slot.type for slot in values.slots(template)))
        shown = set(measurable_symbols(types))
        witnessed = [name for name in values.symbols(template) if name not in shown]
        stem = closure.name if isinstance(closure.name, str) else closure.name.name or "fn"
        instance = self._instances[template, self.is_inside] = _Instance(
            self.additions.name(stem),
            closure,
            tuple(args),
            witnessed,
            self.is_inside,
            self._current,
            code.span,
        )
        self._unwritten.append(instance)
        return instance

    def _write(self, instance: _Instance) -> None:
        code = Code(self.additions, instance.span)
        params = [code.var(witness_type(dims.symbol(name)), name) for name in instance.witnessed]

        def parameter(slot: Slot) -> Atom:
            params.append(code.var(slot.type, getattr(slot.atom, "name", "")))
            return params[-1]

        closure = values.restated(instance.closure, {}, parameter)
        assert isinstance(closure, Closure)
        args = [values.restated(arg, {}, parameter) for arg in instance.args]
        self._current, type_ = instance, self._result_type(closure)
        if closure.name in (VJP, JVP):
            self.sites.append(Site(instance.name, str(closure.name), type_, instance.span))
            type_, result = components(type_)[0], self.call(args[0], args[1:2], code)
        else:
            self.is_inside = instance.is_inside
            result = self._enter(closure, args, code)
        body = code.block(self.residual(result, type_, code))
        self.additions.define(instance.name, params, body, type_)

    def _result_type(self, closure: Closure) -> Type:
        result, lowered = _signature(closure).result, self.stored.lowered
        if closure.name != VJP:
            return lowered(result)
        y, pullback = components(result)
        dy, dx = map(lowered, components(pullback))
        return TupleType((lowered(y), FunctionType((dy,), dx)))


def _frame(closure: Closure) -> Frame:
    return Frame({}, dict(closure.sizes), dict(closure.types), closure.blame)


def _signature(closure: Closure) -> FunctionType:
    signature = _frame(closure).type(closure.function.type)
    assert isinstance(signature, FunctionType)
    return signature


def _holds_closure(value: Value) -> bool:
    return any(isinstance(part, Closure) for part in values.parts(value))
