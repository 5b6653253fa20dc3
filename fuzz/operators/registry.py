"""Where the library declares the recipe and the formula of each operator."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.formulas import Formula
from twinvm.fuzz.operators.values import Edges, Range
from twinvm.ir.operator import REQUIRED

Recipe: TypeAlias = Callable[[Draw], Case]
Compute = TypeVar("Compute", bound=Callable[..., Any])

RECIPES: dict[str, Recipe] = {}
FORMULAS: dict[str, Formula] = {}


def recipe(*names: str) -> Callable[[Recipe], Recipe]:
    """Declare how to call the operators `names`. One with no recipe gets `elementwise()`."""

    def declare(function: Recipe) -> Recipe:
        assert not RECIPES.keys() & names, names
        RECIPES.update(dict.fromkeys(names, function))
        return function

    return declare


def formula(
    *names: str,
    ulps: float = 0,
    scale: Callable[..., Any] | float = 0,
    drift: Callable[..., Any] | float = 0,
    edges: Edges = Edges.ALL,
    widens: bool = True,
) -> Callable[[Compute], Compute]:
    """Declare what the operators `names` compute. `Formula` explains the options."""

    def declare(compute: Compute) -> Compute:
        assert not FORMULAS.keys() & names, names
        FORMULAS.update(dict.fromkeys(names, Formula(compute, ulps, scale, drift, edges, widens)))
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
