"""Carries a kernel's variables to where paths of control meet.

Which variables must be carried, and in what dtype, is found by trying: at first none is. Reading
one that was left behind, or assigning it a wider number, is noted, and translation starts again.
"""

from collections.abc import Callable, Hashable
from typing import TypeAlias

import attrs

from twinvm.custom.kernels.arithmetic import Arithmetic
from twinvm.custom.kernels.code import Code
from twinvm.custom.kernels.values import (
    Kind,
    Refusal,
    Scalar,
    View,
    describe,
    is_number,
    kind_of,
    promoted,
)
from twinvm.ir.loops.nodes import Variable

Path: TypeAlias = tuple[str | int, ...]
"""A variable's name, and the positions that lead to one number in it if it is a tuple."""


@attrs.frozen
class JoinPlan:
    """What earlier attempts have learnt about one join."""

    names: dict[str, None] = attrs.field(factory=dict)
    kinds: dict[Path, Kind] = attrs.field(factory=dict)


JoinPlans: TypeAlias = dict[Hashable, JoinPlan]


class Restart(Exception):
    """A plan has grown."""


@attrs.frozen
class LeftBehind:
    """Stands for a variable that was assigned on the way to a join, and not carried."""

    plan: JoinPlan


@attrs.frozen
class Unreadable:
    message: str
    advice: str | None = None


class Join:
    def __init__(self, code: Code, plan: JoinPlan) -> None:
        self._code = code
        self._plan = plan
        self._carried: dict[str, object] = {}

    def arrive(self, read: Callable[[str], object]) -> None:
        for name in list(self._plan.names):
            value = read(name)
            if name not in self._carried:
                self._carried[name] = self._declare(value, (name,))
            self._assign(self._carried[name], value, (name,))

    def values(self, assigned: list[str], *, copied: bool = False) -> dict[str, object]:
        """The variables past the join. A loop's body assigns them, so needs them `copied`."""
        carried = {k: self._copy(v) if copied else v for k, v in self._carried.items()}
        return {**dict.fromkeys(assigned, LeftBehind(self._plan)), **carried}

    def _declare(self, value: object, path: Path) -> object:
        if isinstance(value, tuple):
            return tuple(self._declare(part, (*path, k)) for k, part in enumerate(value))
        if not is_number(value) or (isinstance(value, View) and value.writable):
            return value
        kind = self._plan.kinds.setdefault(path, kind_of(value))
        return Scalar(Variable(kind.dtype), kind.weak)

    def _assign(self, place: object, value: object, path: Path) -> None:
        if isinstance(place, tuple) and isinstance(value, tuple) and len(place) == len(value):
            for index, pair in enumerate(zip(place, value, strict=True)):
                self._assign(*pair, (*path, index))
        elif isinstance(place, Scalar) and isinstance(place.operand, Variable) and is_number(value):
            kind = promoted([kind_of(place), kind_of(value)])
            if kind != kind_of(place):
                self._plan.kinds[path] = kind
                raise Restart
            self._code.assign(place.operand, Arithmetic(self._code).operand(value, kind.dtype))
        elif type(place) is not type(value) or place != value:
            subject = f"`{path[0]}`" if path[0] != "return" else "the result"
            other = "a different one" if describe(place) == describe(value) else describe(value)
            raise Refusal(
                f"{subject} is {describe(place)} on one path and {other} on another",
                help="only numbers, and tuples of them, may depend on the path taken",
            )

    def _copy(self, place: object) -> object:
        if isinstance(place, tuple):
            return tuple(map(self._copy, place))
        if not isinstance(place, Scalar):
            return place
        return Scalar(self._code.variable(place.operand, place.operand.dtype), place.weak)
