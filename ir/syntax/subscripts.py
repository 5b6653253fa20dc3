"""`value[...]` and `value.at[...]`, for tensors, lists and tuples."""

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple, NoReturn, TypeAlias

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.dtypes import INTEGER
from twinvm.ir.nodes import ConstructorPattern, Node, Var, Wildcard
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import (
    Operand,
    Piece,
    constant,
    operation,
    overloaded,
    prelude_call,
    separated,
    spelled,
)
from twinvm.ir.syntax.graph import DataTypes, Term
from twinvm.ir.types import LIST, TensorType, TupleType, is_list


class Slice(NamedTuple):
    start: Dim | Term | None = None
    stop: Dim | Term | None = None
    step: Dim | Term | None = None


Item: TypeAlias = Dim | Term | Slice | EllipsisType | None
"""One of the things between the brackets."""

UPDATES = ("set", "add")


def subscript(value: Term, items: Sequence[Item], span: Span) -> graph.Overloaded:
    """`value[items]`."""

    def expand(operands: tuple[Operand, ...], data_types: DataTypes) -> Term:
        whole, *indices = operands
        match whole.type, items:
            case TensorType(), _:
                return operation("subscript", span, whole, *_packed(indices, span), at=at_of(items))
            case TupleType(fields), [int(index)]:
                is_from_end = -len(fields) <= index < 0
                return graph.Project(whole, index + len(fields) * is_from_end, span=span)
            case _ if is_list(whole.type):
                return _list_item(whole, _list_index(items, indices, span), data_types, span)
        _refuse(whole, span)

    return overloaded([value, *_spelled(items)], expand, span)


def update(
    value: Term, items: Sequence[Item], method: str, new: Term, span: Span
) -> graph.Overloaded:
    """`value.at[items].method(new)`, for one of `UPDATES`."""

    def expand(operands: tuple[Operand, ...], _: DataTypes) -> Term:
        whole, *indices, given = operands
        if isinstance(whole.type, TensorType):
            args = (whole, given, *_packed(indices, span))
            return operation(f"subscript_{method}", span, *args, at=at_of(items))
        if is_list(whole.type):
            length = prelude_call("length", span, whole)
            position = _position(_list_index(items, indices, span), length, span)
            item: Term = given
            if method == "add":
                item = operation("add", span, prelude_call("nth", span, whole, position), given)
            return prelude_call("update", span, whole, position, item)
        message = f"only a tensor or a list has `.at`, but this has type {whole.type}"
        raise TypeCheckError(message, span)

    return overloaded([value, ".at", *_spelled(items), f".{method}(", new, ")"], expand, span)


def at_of(items: Sequence[object]) -> tuple[object, ...]:
    """`items` as the attribute of the `subscript` operators, with a blank for each term."""

    def entry(item: object) -> object:
        if isinstance(item, Slice):
            return at_of(item)
        return "_" if isinstance(item, Node) else "..." if item is ... else item

    return tuple(map(entry, items))


def _packed(indices: Sequence[Term], span: Span) -> list[Term]:
    return [graph.MakeTuple(tuple(indices), span=span)] if indices else []


def _spelled(items: Sequence[Item]) -> Iterator[Piece]:
    def pieces(item: Item) -> list[Piece]:
        if isinstance(item, Slice):
            return list(separated(([] if each is None else spelled(each) for each in item), " : "))
        return ["..."] if item is ... else spelled(item)

    yield from ("[", *separated(map(pieces, items)), "]")


def _refuse(whole: Operand, span: Span) -> NoReturn:
    if isinstance(whole.type, TupleType):
        advice = "write a number, `stack(%t)[%i]` for tensors, or a list: `[a, b][%i]`"
        raise TypeCheckError("a tuple's field cannot be chosen at run time", span, advice)
    message = f"only a tensor, a list or a tuple can be indexed, but this has type {whole.type}"
    raise TypeCheckError(message, span)


def _list_index(items: Sequence[Item], indices: Sequence[Operand], span: Span) -> Term:
    match items:
        case [int() | DimExpr() as size]:
            return operation("dimensions", span, values=size)
        case [Node()] if indices[0].type in [TensorType((), dtype) for dtype in INTEGER]:
            return indices[0]
    advice = "for a part of a list, write `@take(%xs, 2)` or `@drop(%xs, 2)`"
    raise TypeCheckError("a list takes one integer scalar as an index", span, advice)


def _position(index: Term, length: Term, span: Span) -> Term:
    """`index` counted from the front of `length` items. It fails as it would in a tensor."""
    zero, one = (constant(k, "int32", span) for k in (0, 1))
    positions = operation("arange", span, zero, length, one)
    return operation("subscript", span, positions, *_packed([index], span), at=["_"])


def _list_item(items: Term, index: Term, data_types: DataTypes, span: Span) -> Term:
    """Walks no further than the item, unless that is counted from the end."""
    cons, _ = data_types[LIST].constructors
    walk, rest, seen, item, more = (Var("", span=span) for _ in range(5))
    wanted, here = (operation("cast", span, each, dtype="int64") for each in (index, seen))
    following = operation("add", span, seen, constant(1, "int32", span))
    onward = graph.Call(walk, (more, following), span=span)
    found = graph.If(operation("equal", span, here, wanted), item, onward, span=span)
    from_end = prelude_call("nth", span, items, _position(index, seen, span))
    clauses = ((ConstructorPattern(cons, (item, more)), found), (Wildcard(), from_end))
    function = graph.Function((rest, seen), graph.Match(rest, clauses, span=span), span=span)
    start = graph.Call(walk, (items, constant(0, "int32", span)), span=span)
    return graph.Let(walk, function, start, span=span)
