"""Calls one function again and again, while part of its result stays in the engine."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from twinvm.base.cancellation import cancellable, check_cancellation
from twinvm.base.errors import ArgumentError, StreamError, memory_to, suggest
from twinvm.ir import dims
from twinvm.ir.module import INITIAL_STATE
from twinvm.ir.types import forget_sizes
from twinvm.ir.values.arrays import describe
from twinvm.ir.values.carrier import State
from twinvm.ir.values.conversion import Converter
from twinvm.ir.values.data import Value
from twinvm.ir.values.evident import CALLER, argument_types, calling_module, is_open
from twinvm.ir.values.program import Callee, Program
from twinvm.ir.values.routes import Route, keeps_state
from twinvm.ir.values.signature import (
    Signature,
    arrange_arguments,
    bind_arguments,
    global_signature,
    has_one_type,
)

T = TypeVar("T")

_PATIENCE = 0.01


class Stream:
    """A program's `@main`, or `program["f"]`, with some of its results fed back to it.

    `carry` maps a parameter to the result that it takes next, each by name or position. `initial`
    has their first values, by name. A module loaded with `state="carry"` needs neither.

    A call takes the other parameters. It gives the other result, or a tuple if there is not just
    one. Threads take turns.
    """

    def __init__(
        self,
        program: Program | Callee,
        carry: Mapping[Any, str | int] | None = None,
        initial: Mapping[str, object] | None = None,
    ) -> None:
        self._function = program["main"] if isinstance(program, Program) else program
        if not isinstance(self._function, Callee) or not self._function._origin:
            raise ArgumentError(
                f"a stream needs a program or one of its functions, found {describe(program)}",
                help="`tw.compile` and `tw.interpret` make a program from a module",
            )
        engine, function = self._function._origin[0], self._function.signature
        self._carry = dict(carry) if isinstance(carry, Mapping) else None
        if has_one_type(engine.module, function.name[1:]):
            self._route = route = Route.of(function, carry)
            self._carrier = engine._carrier(route)
        else:
            self._route = route = _generic_route(function, carry, initial)
            self._carrier = engine._running(route.function.module)._carrier(route)
        # A formula may have symbols that only the other arguments decide, so each step checks it.
        self._given_types = [forget_sizes(each, _is_formula) for each in route.state.values()]
        if initial is None and (carry is None or keeps_state(route.function)):
            initial = {route.function.names[-1]: engine[INITIAL_STATE]()}
        self._initial = self._converted({} if initial is None else initial, "initial", copies=True)
        self._start(self._held(self._initial))

    @property
    def signature(self) -> Signature:
        return self._route.step

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        made: list[State] = []
        try:
            return self._alone(self._step, args, keywords, made)
        except BaseException:
            _discard(made)
            raise

    async def call_async(self, /, *args: object, **keywords: object) -> Value:
        """A step on another thread. Cancelling it stops the run, which is a failure midway."""
        made: list[State] = []
        try:
            return await cancellable(lambda: self._step_in_turn(args, keywords, made))
        except BaseException:
            _discard(made)
            raise

    @property
    def state(self) -> dict[str, Value]:
        """A copy of the carried values, by name. Assign to this to replace them all."""
        with memory_to("copy the state"):
            values = self._alone(lambda: self._carrier.read(self._whole_state()))
        return dict(zip(self._route.state, values, strict=True))

    @state.setter
    def state(self, values: Mapping[str, object]) -> None:
        self._alone(self._replace, self._converted(values, "state", copies=False))

    def reset(self) -> None:
        """Go back to the initial values."""
        self._alone(self._replace, self._initial)

    def fork(self) -> Stream:
        """A stream that goes its own way from here."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        with memory_to("copy the state"):
            twin._start(self._alone(lambda: self._carrier.copy(self._whole_state())))
        return twin

    def __reduce__(self) -> tuple[object, ...]:
        initial = dict(zip(self._route.state, self._initial, strict=True))
        return Stream, (self._function, self._carry, initial), (None, {"state": self.state})

    def __repr__(self) -> str:
        return f"<twinvm stream {self.signature}, carrying {', '.join(self._route.state)}>"

    def _start(self, state: State) -> None:
        self._state = state
        self._lock = threading.RLock()
        self._is_busy = False

    def _alone(self, action: Callable[..., T], *args: object) -> T:
        """Not a context manager, as Ctrl-C can come between one and its block."""
        with self._lock:
            if self._is_busy:
                message = "a stream cannot be used from inside one of its own steps"
                raise StreamError(message, help="give the callback a fork of it, made beforehand")
            try:
                self._is_busy = True
                return action(*args)
            finally:
                self._is_busy = False

    def _step_in_turn(self, *call: object) -> Value:
        """Waits for other threads' steps in a way that cancelling can end."""
        while not self._lock.acquire(timeout=_PATIENCE):
            check_cancellation()
        try:
            check_cancellation()
            return self._alone(self._step, *call)
        finally:
            self._lock.release()

    def _step(
        self, args: Sequence[object], keywords: Mapping[str, object], made: list[State]
    ) -> Value:
        state, carrier, signature = self._whole_state(), self._carrier, self._route.step
        args = arrange_arguments(signature, args, keywords)
        outputs, state = carrier.quick_step(state, args) or carrier.step(
            state, *bind_arguments(signature, args, {}, carrier.measure(state))
        )
        made.append(state)
        self._state = state
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _whole_state(self) -> State:
        if self._state.is_spent:
            raise StreamError(
                "the stream has no state, as its last step was cut short",
                help="call `reset()`, or assign to `state`",
            )
        return self._state

    def _replace(self, values: Sequence[Value]) -> None:
        self._state = self._held(values)

    def _held(self, values: Sequence[Value]) -> State:
        return self._carrier.hold(values, self._given_types)

    @memory_to("convert the state")
    def _converted(self, given: object, option: str, *, copies: bool) -> list[Value]:
        names = list(self._route.state)
        if not isinstance(given, Mapping):
            raise ArgumentError(f"`{option}` must map names to values, found {describe(given)}")
        for name in given:
            if name not in names:
                advice = suggest(str(name), names) or f"the stream carries: {', '.join(names)}"
                raise ArgumentError(f"`{option}` has {name!r}, which is not carried", help=advice)
        if missing := [f"`{name}`" for name in names if name not in given]:
            raise ArgumentError(f"`{option}` needs a value for {', '.join(missing)}")
        converter = Converter(self._route.function.module, "the state `{}`", copies=copies)
        return list(map(converter.convert, map(given.get, names), self._given_types, names))


def _generic_route(generic: Signature, carry: object, initial: object) -> Route:
    """Through its instance at the types of the first state."""
    first, params = generic.module.functions.get(INITIAL_STATE), generic.type.params
    if carry is None and first and not first.params and params:
        type_ = attrs.evolve(generic.type, params=(*params[:-1], first.result_type))
        generic, carry = attrs.evolve(generic, type=type_), {-1: 1}
    given = initial if isinstance(initial, Mapping) else {}
    for name, written in generic.parameters.items():
        if is_open(written) and name not in given:
            raise ArgumentError(
                f"{generic.name} is generic, but a stream must know the type of `{name}`",
                help="annotate that parameter or, if it is carried, give its value in `initial`",
            )
    module = calling_module(generic, argument_types(generic, list(map(given.get, generic.names))))
    return Route.of(
        attrs.evolve(global_signature(module, CALLER), name=generic.name), carry, CALLER
    )


def _is_formula(size: dims.Dim) -> bool:
    return not isinstance(size, int) and dims.symbol_name(size) is None


def _discard(made: Sequence[State]) -> None:
    """A caller who is interrupted just after a step cannot tell that it was taken."""
    for state in made:
        state.is_spent = True
