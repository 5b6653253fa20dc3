"""Branches and loops, whose subgraphs are inlined, and the variables that go through them."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar, cast

from twinvm.base.errors import LoadError
from twinvm.importers.tflite.node import Node, Result, converts
from twinvm.ir import dims
from twinvm.ir.builder.control import Function, If, Let
from twinvm.ir.builder.expressions import Expr, ascribe, var
from twinvm.ir.builder.location import here
from twinvm.ir.builder.operators import op
from twinvm.ir.types import FunctionType, TensorType, TupleType

T = TypeVar("T")
Values: TypeAlias = Sequence[Expr] | Expr


def _types(values: Values) -> list[TensorType]:
    return [TensorType(each.shape, each.dtype) for each in values]


def _joined(first: Sequence[TensorType], second: Sequence[TensorType]) -> TupleType:
    """The types that hold both, with `?` where their sizes differ."""

    def join(a: TensorType, b: TensorType) -> TensorType:
        if len(a.shape) != len(b.shape):
            raise LoadError(f"a rank cannot change as the model runs, from {a} to {b}", here())
        sizes = zip(a.shape, b.shape, strict=True)
        return TensorType(tuple(x if x == y else dims.ANY for x, y in sizes), a.dtype)

    return TupleType(tuple(join(a, b) for a, b in zip(first, second, strict=True)))


def settled(first: Values, step: Callable[[TupleType], tuple[Values, T]]) -> tuple[TupleType, T]:
    """The type that holds `first` and the values that `step` makes of it, and its other result.

    Sizes that a step changes become `?`, which may make it change others.
    """
    carried = TupleType(tuple(_types(first)))
    while True:
        values, built = step(carried)
        widened = _joined(cast("Sequence[TensorType]", carried.fields), _types(values))
        if widened == carried:
            return carried, built
        carried = widened


@converts("IF")
def _if(node: Node) -> list[Expr]:
    condition, *args = node.exprs
    sides = [node.inline(each, args) for each in node.operator.subgraphs]
    either = _joined(*map(_types, sides))
    return list(If(op.reshape(condition, []), *(ascribe(each, either) for each in sides)))


@converts("WHILE")
def _while(node: Node) -> list[Expr]:
    test, body = node.operator.subgraphs

    def step(carried: TupleType) -> tuple[Expr, tuple[list[Expr], Expr]]:
        state = [var(x.name, t) for x, t in zip(node.operator.outputs, carried.fields, strict=True)]
        stepped = node.inline(body, state)
        return stepped, (state, stepped)

    carried, (state, stepped) = settled(node.exprs, step)
    [condition] = node.inline(test, state)
    loop = var("loop", FunctionType(carried.fields, carried))
    turn = If(op.reshape(condition, []), loop(*ascribe(stepped, carried)), tuple(state))
    return list(Let(loop, Function(state, turn, carried), loop(*node.exprs)))


@converts("READ_VARIABLE", "ASSIGN_VARIABLE")
def _copy(node: Node) -> Result:
    """By now the variable is a tensor like any other."""
    return node[0].value
