"""Which recipe and which formula go with each operator."""

from collections.abc import Callable
from functools import cache
from random import Random
from typing import Any, TypeAlias, TypeVar

from twinvm.base.discovery import import_all
from twinvm.fuzz.operators import library
from twinvm.fuzz.operators.cases import Case, Draw, Size, Sizes, Unfit
from twinvm.fuzz.operators.formulas import Formula
from twinvm.fuzz.operators.values import Edges, Range
from twinvm.ir.dtypes import DType
from twinvm.ir.operator import REQUIRED, Operator

Recipe: TypeAlias = Callable[[Draw], Case]
Compute = TypeVar("Compute", bound=Callable[..., Any])

_ATTEMPTS = 20

_recipes: dict[str, Recipe] = {}
_formulas: dict[str, Formula] = {}


def recipe(*names: str) -> Callable[[Recipe], Recipe]:
    """Declare how to call the operators `names`. One with no recipe gets `elementwise()`."""

    def declare(function: Recipe) -> Recipe:
        assert not _recipes.keys() & names, names
        _recipes.update(dict.fromkeys(names, function))
        return function

    return declare


def formula(
    *names: str,
    ulps: float = 0,
    scale: Callable[..., Any] | float = 0,
    edges: Edges = Edges.ALL,
    widens: bool = True,
) -> Callable[[Compute], Compute]:
    """Declare what the operators `names` compute. `Formula` explains the options."""

    def declare(compute: Compute) -> Compute:
        assert not _formulas.keys() & names, names
        _formulas.update(dict.fromkeys(names, Formula(compute, ulps, scale, edges, widens)))
        return compute

    return declare


def elementwise(*usual: Range | None) -> Recipe:
    """The recipe for operands of one dtype that broadcast, each with its `usual` range if given."""

    def draw_call(draw: Draw) -> Case:
        arity = sum(each.default is REQUIRED for each in draw.operator.arguments)
        ranges = [*usual, *[None] * arity][:arity]
        full = draw.data().shape
        shapes = [full, *(draw.broadcastable(full) for _ in range(arity - 1))]
        if draw.first is None:
            draw.rng.shuffle(shapes)
        return draw.call(*map(draw.tensor, shapes, [draw.dtype] * arity, ranges))

    return draw_call


def draw_case(
    operator: Operator,
    rng: Random,
    dtype: DType,
    size: Size,
    *,
    first: Sizes | None = None,
    may_fail: bool = False,
) -> Case | None:
    """A well-typed call for one of the dtypes that `operator` accepts, or None if none was found.

    Given `first`, the call's first operand has that shape and `dtype`, and may hold anything.
    With `may_fail`, an operator that checks values is given a bad one, and the case says so.
    """
    _load()
    make = _recipes.get(operator.name) or elementwise()
    for _ in range(_ATTEMPTS):
        try:
            case = make(Draw(operator, rng, dtype, size, first, may_fail))
        except Unfit:
            continue
        head = [(each.shape, each.dtype, each.value is None) for each in case.operands[:1]]
        if first is None or head == [(first, dtype, True)]:
            return case
    return None


def formula_for(operator: Operator) -> Formula | None:
    """Every built-in operator has one; users' operators do not."""
    _load()
    return _formulas.get(operator.name)


@cache
def _load() -> None:
    import_all(library)
