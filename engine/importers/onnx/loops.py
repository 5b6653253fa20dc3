"""Branches and loops over expressions, for the nodes that need control flow."""

from collections.abc import Callable, Sequence
from functools import partial

import attrs

from twinvm.importers.bindings import Bindings, Block, tensor_of, type_of
from twinvm.importers.onnx.containers import is_optional, item_of, item_type
from twinvm.importers.onnx.protos import Unsupported
from twinvm.ir import dims
from twinvm.ir.builder import preview
from twinvm.ir.builder.control import Function, If, Let
from twinvm.ir.builder.expressions import Expr, as_expr, ascribe, const, var
from twinvm.ir.builder.modules import prelude
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.ops.shapes import replaced
from twinvm.ir.types import (
    LIST,
    OPTION,
    AdtType,
    FunctionType,
    Hole,
    TensorType,
    TupleType,
    Type,
    erased,
    leaves,
)


class RanksDiffer(Unsupported):
    """No one type holds two values."""


def _joined(a: Type, b: Type, what: str) -> Type:
    if is_optional(a) != is_optional(b):
        a, b = (each if is_optional(each) else AdtType(OPTION, (erased(each),)) for each in (a, b))
    both = preview.joined([a, b])
    holes = [any(isinstance(leaf, Hole) for leaf in leaves(each)) for each in (both, a, b)]
    if isinstance(both, Hole) or (holes[0] and not all(holes)):
        raise RanksDiffer(f"needs one rank and dtype for {what}, found {a} and {b}")
    return both


def _widened(value: Expr, type_: Type) -> Expr:
    if is_optional(type_) and not is_optional(type_of(value)):
        value = prelude.Some(item_of(value))
    return value if type_of(value) == type_ else ascribe(value, type_)


def branch(
    bindings: Bindings,
    condition: Expr,
    then: Callable[[], Sequence[Expr]],
    otherwise: Callable[[], Sequence[Expr]],
) -> Sequence[Expr]:
    """The values of one side or the other. If it is known which, the other is not translated."""
    condition = op.reshape(condition, [])
    known = bindings.known(condition)
    if known is not None and isinstance(known.item(), int):
        return then() if known.item() else otherwise()
    return either(bindings, condition, [bindings.in_block(then), bindings.in_block(otherwise)])


def either(
    bindings: Bindings, condition: Expr, sides: Sequence[tuple[Block, Sequence[Expr]]]
) -> Sequence[Expr]:
    """The values of the first block if `condition` holds, and otherwise those of the second."""
    pairs = zip(
        *([block.outside(type_of(v)) for v in values] for block, values in sides), strict=True
    )
    types = [_joined(a, b, "a result of both branches") for a, b in pairs]
    bodies = [block.close(tuple(map(_widened, values, types))) for block, values in sides]
    return list(bindings.bind(ascribe(If(condition, *bodies), tuple(types))))


@attrs.frozen
class Step:
    """What one iteration gives."""

    state: Sequence[Expr]
    items: Sequence[Expr] = ()
    goes_on: Expr | None = None


@attrs.frozen
class Loop:
    """What all of them give."""

    bindings: Bindings
    state: Sequence[Expr]
    lists: Sequence[Expr]
    """The items of every iteration, last first."""
    count: Expr
    length: Dim

    def stacked(self, index: int) -> Expr:
        """One of `lists` as a tensor, with the iterations along its first axis."""
        item = item_type(self.lists[index])
        row = var("row", item)
        rows_type = TensorType((dims.ANY, *item.shape), item.dtype)
        as_rows = Function([row], ascribe(op.expand_dims(row, 0), rows_type))
        in_order = prelude.rev(prelude.map(as_rows, self.lists[index]))
        rows = ascribe(in_order, AdtType(LIST, (rows_type,)))
        sizes = [0 if size == dims.ANY else size for size in rows_type.shape]
        nothing = ascribe(op.zeros(sizes, item.dtype), rows_type)
        whole = If(self.count > 0, concatenated(rows, 0), nothing)
        whole = self.bindings.bind(
            ascribe(whole, TensorType((self.length, *item.shape), item.dtype))
        )
        pairs = zip(item.shape, whole.shape[1:], strict=True)
        self.bindings.baseless.update(dims.symbols_of(*(n for own, n in pairs if own == dims.ANY)))
        return whole


def loop(
    bindings: Bindings,
    trips: Expr | Dim | None,
    state: Sequence[Expr],
    step: Callable[..., Step],
    starts: Expr | None = None,
) -> Loop:
    """Run `step(index, *state)` at most `trips` times, if it `starts` and while it `goes_on`."""
    index, going = var("index", "int64"), var("going", "bool")
    types = list(map(type_of, state))

    def iteration(params: list[Expr]) -> Step:
        bindings.turns.append(index)
        try:
            return step(index, *map(bindings.bind, params))
        finally:
            bindings.turns.pop()

    # A size that an iteration changes is `?` for all of them, which may change other sizes in turn.
    while True:
        params = [var("state", type_) for type_ in types]
        block, done = bindings.in_block(partial(iteration, params))
        results = [block.outside(type_of(each)) for each in done.state]
        wider = [_joined(*pair, "what a loop carries") for pair in zip(types, results, strict=True)]
        if list(map(str, wider)) == list(map(str, types)):
            break
        types = wider
    item_types = [block.outside(type_of(item)) for item in done.items]
    lists = [var("items", AdtType(LIST, (type_,))) for type_ in item_types]
    carried = [index, *params, *lists]
    result_type = TupleType(tuple(map(type_of, carried)))
    itself = var("loop", FunctionType((type_of(going), *result_type.fields), result_type))
    again = itself(
        const(True) if done.goes_on is None else op.reshape(done.goes_on, []),
        index + 1,
        *map(_widened, done.state, types),
        *map(prelude.Cons, map(_widened, done.items, item_types), lists),
    )
    test = going
    if trips is not None:
        limit = op.reshape(trips, []) if isinstance(trips, Expr) else tensor_of(trips)
        test = going & (index < bindings.bind(limit))
    body = Function([going, *carried], If(test, block.close(again), tuple(carried)), result_type)
    first = const(True) if starts is None else op.reshape(starts, [])
    empty = [as_expr([]) for _ in lists]
    run = itself(first, const(0, "int64"), *map(_widened, state, types), *empty)
    count, *finals = map(bindings.bind, bindings.bind(Let(itself, body, run)))
    runs_all = starts is None and done.goes_on is None
    length = trips if runs_all and not isinstance(trips, Expr | None) else dims.ANY
    return Loop(bindings, finals[: len(state)], finals[len(state) :], count, length)


def concatenated(items: Expr, axis: int) -> Expr:
    """The tensors of a list, end to end. Joining neighbours copies each log(length) times."""
    item = item_type(items)
    whole = TensorType(replaced(item.shape, axis, dims.ANY), item.dtype)
    pair = [var("front", whole), var("back", whole)]
    join = Function(pair, op.concatenate(pair, axis), whole)
    return as_expr(prelude.fold_pairs(join, ascribe(items, AdtType(LIST, (whole,)))))
