"""Loops. Their bodies are Python functions, which are called once, on variables."""

from collections.abc import Callable, Sequence

from twinvm.base.errors import ArgumentError
from twinvm.ir import nodes
from twinvm.ir.builder import preview
from twinvm.ir.builder.constants import is_number
from twinvm.ir.builder.expressions import Expr, ExprLike, as_expr, previews, terms
from twinvm.ir.builder.location import here
from twinvm.ir.syntax.graph import Term
from twinvm.ir.syntax.loops import Loop, counter_dtype
from twinvm.ir.text.prelude import prelude_types
from twinvm.ir.types import LIST, Hole, TensorType, TupleType


class Range:
    """Python's `range` for `For`, whose bounds may be sizes and expressions too."""

    def __init__(self, *bounds: ExprLike) -> None:
        self.bounds = bounds


def For(
    over: Range | range | ExprLike, state: Sequence[ExprLike], body: Callable[..., ExprLike]
) -> Expr:
    """The last state, where `body(item, *state)` gives the next for each item of a range or list.

    A state of one value is that value, and of several a tuple.
    """
    loop, variables = _start(state)
    if isinstance(over, range):
        over = Range(over.start, over.stop, *[over.step] * (over.step != 1))
    if isinstance(over, Range):
        bounds = list(map(as_expr, over.bounds))
        known = all(each.type for each in bounds)
        type_ = TensorType((), counter_dtype(previews(bounds), here())) if known else Hole()
        counter = nodes.Var("i", span=here())
        following = as_expr(body(Expr(counter, type_), *variables))._term
        return _result(loop.over_range(counter, terms(bounds), following, here()), variables)
    items, item = as_expr(over), nodes.Var("item", span=here())
    following = as_expr(body(Expr(item, preview.item_of(items._preview)), *variables))._term
    return _result(loop.over_list(item, items._term, prelude_types()[LIST], following), variables)


def While(
    state: Sequence[ExprLike], condition: Callable[..., ExprLike], body: Callable[..., ExprLike]
) -> Expr:
    """The first state for which `condition(*state)` is false. `body(*state)` gives the next."""
    loop, variables = _start(state)
    parts = [as_expr(each(*variables)) for each in (condition, body)]
    return _result(loop.while_(*terms(parts)), variables)


def _start(state: Sequence[ExprLike]) -> tuple[Loop, list[Expr]]:
    """A variable keeps the type of its first value. A Python number leaves that to inference."""
    if not isinstance(state, list | tuple):
        advice = "put a lone one in a list: `[x]`"
        raise ArgumentError("a loop's state is a list of first values", here(), advice)
    initial = list(map(as_expr, state))
    variables = tuple(
        nodes.Var(f"state{k}", (not is_number(given) and first.type) or Hole(), span=here())
        for k, (given, first) in enumerate(zip(state, initial, strict=True))
    )
    return Loop(variables, terms(initial), here()), [Expr(each, each.type) for each in variables]


def _result(term: Term, variables: list[Expr]) -> Expr:
    types = previews(variables)
    return Expr(term, types[0] if len(types) == 1 else TupleType(types))
