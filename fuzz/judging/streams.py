"""Drives a program as a stream, and holds each step to a plain call of the same program.

Any `@main` will do that has a result to give back to a parameter, so nothing more is compiled.
"""

import contextlib
from collections.abc import Iterator, Mapping
from random import Random

import attrs
import numpy as np

from twinvm.base.errors import ArgumentError, Error, StreamError
from twinvm.fuzz.compare.bits import Difference, first_difference
from twinvm.fuzz.compare.engines import Outcome
from twinvm.fuzz.judging.tally import Tally
from twinvm.interp.interpreter import Interpreter
from twinvm.ir.types import TupleType, components
from twinvm.ir.values.data import Value, distinct_tensors, map_leaves
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Program
from twinvm.ir.values.routes import Route
from twinvm.ir.values.signature import Signature, bind_arguments
from twinvm.ir.values.stream import Stream
from twinvm.vm.executable import Executable, poisoned

_MOVES = 10
_LARGEST_STATE = 1 << 18
_LIMITS = Limits(timeout=0.2, memory=16 << 20, depth=10_000)
"""A state that has been round a few times may ask for far more work than the first did."""


def drawn_route(signature: Signature, rng: Random) -> Route | None:
    """Gives most parameters a result that fits, and sometimes the same one as another's."""
    result = signature.result
    results = components(result) if isinstance(result, TupleType) else (result,)
    carry: dict[int, int] = {}
    for parameter in reversed(range(len(signature.names))):
        fitting = [each for each in range(len(results)) if _fits(signature, parameter, each)]
        free = [each for each in fitting if each not in carry.values() or rng.random() < 0.3]
        if free and rng.random() < 0.9:
            carry[parameter] = rng.choice(free)
    return Route.of(signature, carry) if carry else None


def _fits(signature: Signature, parameter: int, result: int) -> bool:
    with contextlib.suppress(ArgumentError):
        return bool(Route.of(signature, {parameter: result}))
    return False


def stream_mismatch(
    program: Program, route: Route, inputs: Mapping[str, Value], rng: Random, tally: Tally
) -> str | None:
    """What went wrong, and after which moves. `inputs` has a value for every parameter."""
    signature = route.function
    given = dict(zip(signature.names, bind_arguments(signature, (), inputs).values, strict=True))
    if _is_large(given):
        return None
    first = {name: given.pop(name) for name in route.state}
    # With little memory, steps fail at any point.
    memory = 1 << rng.randint(8, 14) if rng.random() < 0.2 else _LIMITS.memory
    streaming = _limited(program, attrs.evolve(_LIMITS, memory=memory))
    if isinstance(streaming, Executable) and rng.random() < 0.6:
        streaming = poisoned(streaming, rng.choice((0xFF, 0x5A)))
    stream = Stream(streaming, route.carried, first)
    driver = _Driver(
        _limited(program, _LIMITS), route, given, first, rng, tally, [_Twin(stream, first)]
    )
    if difference := next(filter(None, driver.differences()), None):
        carry = dict(zip(route.state, route.carried.values(), strict=True))
        return f"with carry={carry}, after {', '.join(driver.moves)}: {difference}"
    return None


def _limited(program: Program, limits: Limits) -> Program:
    if isinstance(program, Executable):
        return program.with_options(limits=limits)
    return Interpreter(program.module, limits)


def _is_large(values: Mapping[str, Value]) -> bool:
    return sum(each.nbytes for each in distinct_tensors(list(values.values()))) > _LARGEST_STATE


@attrs.define
class _Twin:
    """A stream, and the state that plain calls have come to."""

    stream: Stream
    state: Mapping[str, Value]


@attrs.frozen
class _Driver:
    plain: Program
    route: Route
    inputs: Mapping[str, Value]
    first: Mapping[str, Value]
    rng: Random
    tally: Tally
    twins: list[_Twin]
    moves: list[str] = attrs.field(factory=list)

    def differences(self) -> Iterator[Difference | None]:
        choices = {self.step: 12, self.fork: 2, self.refuse: 1, self.reset: 1, self.assign: 1}
        for move in [self.step, *self.rng.choices([*choices], [*choices.values()], k=_MOVES)]:
            number = self.rng.randrange(len(self.twins))
            self.moves.append(f"{move.__name__} {number}")
            yield move(self.twins[number])
        yield from map(self._state_difference, self.twins)

    def step(self, twin: _Twin) -> Difference | None:
        expected = Outcome.of(lambda: self.plain(**self.inputs, **twin.state))
        if expected.is_inconclusive:
            return self.reset(twin)
        lent = map_leaves(list(self.inputs.values()), np.array)
        found = Outcome.of(lambda: twin.stream(*lent))
        self.tally.events["stream steps"] += 1
        if isinstance(expected.error, ArgumentError) and isinstance(found.error, ArgumentError):
            return self._state_difference(twin)
        if expected.error is None:
            results = expected.value if type(expected.value) is tuple else (expected.value,)
            outputs = self.route.outputs_among(results)
            expected = attrs.evolve(
                expected, value=outputs[0] if len(outputs) == 1 else (*outputs,)
            )
        difference = found.differs_from(expected) or first_difference(
            list(self.inputs.values()), lent, name="an argument"
        )
        _scribble_on([lent, found.value])
        if difference or found.error:
            return difference or self._recover(twin)
        twin.state = dict(zip(self.route.state, self.route.state_among(results), strict=True))
        return self.reset(twin) if _is_large(twin.state) else None

    def fork(self, twin: _Twin) -> Difference | None:
        self.twins.append(_Twin(twin.stream.fork(), twin.state))
        return None

    def refuse(self, twin: _Twin) -> Difference | None:
        wrong = [*list(self.inputs.values())[:-1], "no value"]
        error = Outcome.of(lambda: twin.stream(*wrong)).error
        if not isinstance(error, ArgumentError):
            return Difference("the outcome", "an ArgumentError", repr(error))
        return self._state_difference(twin)

    def reset(self, twin: _Twin) -> Difference | None:
        twin.stream.reset()
        twin.state = self.first
        return None

    def assign(self, twin: _Twin) -> Difference | None:
        """Another's state, unless a step has left it with sizes that do not fit."""
        other = self.rng.choice(self.twins)
        copy = other.stream.state
        with contextlib.suppress(ArgumentError):
            twin.stream.state = copy
            twin.state = other.state
        _scribble_on(list(copy.values()))
        return None

    def _recover(self, twin: _Twin) -> Difference | None:
        """After a failure midway, the state is as it was or the stream refuses to go on."""
        self.tally.events["stream failures"] += 1
        with contextlib.suppress(StreamError):
            return self._state_difference(twin)
        error: Error | None = Outcome.of(lambda: twin.stream(**self.inputs)).error
        if not isinstance(error, StreamError):
            return Difference("the next step", "refused", repr(error))
        return self.reset(twin)

    def _state_difference(self, twin: _Twin) -> Difference | None:
        expected, found = list(twin.state.values()), list(twin.stream.state.values())
        return first_difference(expected, found, name="the state")


def _scribble_on(value: Value) -> None:
    """What a stream was lent, or has given out, must not be part of its state."""
    for array in distinct_tensors(value):
        array[...] = np.logical_not(array)
