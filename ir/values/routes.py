"""Which of a function's results a stream gives back to it, and as which parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import attrs

from twinvm.base.errors import ArgumentError, counted, suggest
from twinvm.ir.module import INITIAL_STATE
from twinvm.ir.nodes import holds_function
from twinvm.ir.types import FunctionType, TupleType, Type, dims_in, erased
from twinvm.ir.values.arrays import describe
from twinvm.ir.values.signature import Signature

T = TypeVar("T")


@attrs.frozen(eq=False)
class Route:
    """A function's results are the fields of its tuple, or else the one value that it returns."""

    function: Signature
    carried: Mapping[int, int]
    """The position of the result that each carried parameter takes, in the parameters' order."""
    name: str
    """Of the function in its module. That of a generic one's instance is not what users see."""

    @classmethod
    def of(cls, function: Signature, carry: object, name: str = "") -> Route:
        """From what a user gives as `carry`."""
        if carry is None and keeps_state(function):
            carry = {-1: 1}
        if not isinstance(carry, Mapping):
            raise ArgumentError(
                f"`carry` must map parameters to results, found {describe(carry)}",
                help=f"such as `carry={{'state': 1}}`; the signature is {function}",
            )
        names, count = _result_names(function), len(_results(function))
        carried: dict[int, int] = {}
        for key, value in carry.items():
            parameter = _position(key, function.names, len(function.names), "parameter", function)
            if parameter in carried:
                raise ArgumentError(f"`carry` has `{function.names[parameter]}` twice")
            carried[parameter] = _position(value, names, count, "result", function)
            _check_types(function, parameter, carried[parameter])
        return cls(function, dict(sorted(carried.items())), name or function.name[1:])

    @cached_property
    def results(self) -> tuple[Type, ...]:
        return _results(self.function)

    @cached_property
    def state(self) -> dict[str, Type]:
        """The carried parameters."""
        return {self.function.names[each]: self.function.type.params[each] for each in self.carried}

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        """The positions of the results that are not carried."""
        return tuple(sorted(set(range(len(self.results))) - set(self.carried.values())))

    @cached_property
    def step(self) -> Signature:
        """The function as its stream's caller sees it."""
        function = self.function
        inputs = [each for each in range(len(function.names)) if each not in self.carried]
        outputs = self.outputs_among(self.results)
        type_ = FunctionType(
            tuple(function.type.params[each] for each in inputs),
            outputs[0] if len(outputs) == 1 else TupleType(tuple(outputs)),
        )
        names = tuple(function.names[each] for each in inputs)
        return attrs.evolve(function, names=names, type=type_)

    def arguments(self, inputs: Sequence[T], state: Sequence[T]) -> list[T]:
        merged = list(inputs)
        for position, value in zip(self.carried, state, strict=True):
            merged.insert(position, value)
        return merged

    def state_among(self, results: Sequence[T]) -> list[T]:
        return [results[each] for each in self.carried.values()]

    def outputs_among(self, results: Sequence[T]) -> list[T]:
        return [results[each] for each in self.outputs]


def keeps_state(function: Signature) -> bool:
    """Whether it has the form that `state="carry"` gives: `(..., state) -> (result, state)`."""
    first = function.module.functions.get(INITIAL_STATE)
    if not first or first.params or not function.names or len(_results(function)) != 2:
        return False
    return erased(first.result_type) == erased(function.type.params[-1])


def _results(function: Signature) -> tuple[Type, ...]:
    result = function.result
    return result.fields if isinstance(result, TupleType) else (result,)


def _result_names(function: Signature) -> tuple[str, ...]:
    """Those of a model that keeps state are of the parts of its first result."""
    are_its_own = function.name == "@main" and not keeps_state(function)
    return function.module.output_names[: len(_results(function))] if are_its_own else ()


def _position(key: object, names: Sequence[str], count: int, noun: str, function: Signature) -> int:
    if isinstance(key, str) and key in names:
        return names.index(key)
    if type(key) is int and -count <= key < count:
        return key % count
    advice = f"it has {counted(count, noun)}, counted from 0"
    if names:
        advice = suggest(str(key), names) or f"{advice}: {', '.join(names[:20])}"
    raise ArgumentError(f"{function.name} has no {noun} {key!r} to carry", help=advice)


def _check_types(function: Signature, parameter: int, result: int) -> None:
    """Sizes that may or may not agree are checked at each step."""
    name, wanted = function.names[parameter], function.type.params[parameter]
    given = _results(function)[result]
    sizes = zip(dims_in(wanted), dims_in(given), strict=True)
    if erased(wanted) != erased(given) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes
    ):
        advice = {
            erased(function.result): "to carry the whole tuple, return it inside another",
            erased(given): f"annotate `{name}`, with a name or `?` for each size that changes",
        }
        raise ArgumentError(
            f"result {result} of {function.name} is {given}, but `{name}` must be {wanted}",
            help=advice.get(erased(wanted)),
        )
    if holds_function(function.module.types, wanted):
        raise ArgumentError(
            f"`{name}` cannot be carried, as its type {wanted} holds a function",
            help="carry the values that the function would capture, or pass it at each step",
        )
