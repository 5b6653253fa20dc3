"""A call such as `zeros([%h, 3])`, whose attribute holds sizes that only the run may know."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir import dims, nodes
from twinvm.ir.dtypes import INTEGER
from twinvm.ir.nodes import Constant, Node
from twinvm.ir.operator import Operator
from twinvm.ir.ops.expansion import result_type
from twinvm.ir.symbol_names import made_name
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import (
    Operand,
    Piece,
    constant,
    operation,
    overloaded,
    separated,
    spelled,
)
from twinvm.ir.syntax.graph import DataTypes, Term
from twinvm.ir.syntax.members import Member
from twinvm.ir.types import MAX_RANK, TensorType, TupleType, forget_symbols

SIZED = {
    "broadcast_to": "shape",
    "eye": "n",
    "full": "shape",
    "linspace": "num",
    "nn.pad": "pad_width",
    "one_hot": "depth",
    "ones": "shape",
    "random.bits": "shape",
    "random.normal": "shape",
    "random.randint": "shape",
    "random.uniform": "shape",
    "reshape": "newshape",
    "sparse_to_dense": "output_shape",
    "tile": "reps",
    "topk": "k",
    "zeros": "shape",
}
"""For each operator, the attribute that its `dyn.` form takes as an argument."""


def holds_terms(value: object) -> bool:
    return any(map(holds_terms, value)) if isinstance(value, tuple) else isinstance(value, Node)


def pads_alike(operator: Operator, attributes: Mapping[str, Any]) -> bool:
    """Whether this is `nn.pad` with one width, or one pair, for all the axes, as NumPy allows."""
    match attributes.get("pad_width") if operator.name == "nn.pad" else None:
        case int() | dims.DimExpr() | Node():
            return True
        case (before, after):
            return not isinstance(before, tuple) and not isinstance(after, tuple)
    return False


def sized_call(
    operator: Operator, args: Sequence[Term], attributes: Mapping[str, Any], span: Span
) -> graph.Overloaded:
    """The plain call if types give all the sizes, as they may for `%x.shape`, or else `dyn.`."""
    name = SIZED[operator.name]
    others = {key: value for key, value in attributes.items() if key != name}

    def expand(operands: tuple[Operand, ...], _: DataTypes) -> Term:
        given = operands[: len(args)]
        sizes = _resolved(attributes[name], iter(operands[len(args) :]), span)
        if given and pads_alike(operator, {name: sizes}):
            rank = len(given[0].type.shape) if isinstance(given[0].type, TensorType) else 0
            sizes = (sizes if isinstance(sizes, tuple) else (sizes, sizes),) * rank
        if not holds_terms(sizes):
            return operation(operator.name, span, *given, **others, **{name: sizes})
        if isinstance(sizes, Node) and operator.attributes[name].annotation != dims.Dim:
            sizes = (sizes,)
        # The plain call's type keeps the sizes that are known, and its errors say what was written.
        unknown: set[str] = set()
        bound = operator.bind({**others, name: _named(sizes, unknown)}, span)
        dynamic = partial(_dynamic_call, operator.name, given, sizes, others, span)
        try:
            type_ = result_type(nodes.OpCall(operator, given, bound, span=span))
        except TypeCheckError:
            if not any(isinstance(each, Constant) for each in given):
                raise
            return dynamic()  # A literal may yet adapt, as in `linspace(0, 1, %n)`.
        return graph.Ascribe(dynamic(), forget_symbols(type_, unknown.__contains__), span=span)

    parts: list[list[Piece]] = [[arg] for arg in args]
    parts += [[f"{key}=", *spelled(value)] for key, value in others.items()]
    parts.append([f"{name}=", *_spelled(attributes[name])])
    return overloaded([f"{operator.name}(", *separated(parts), ")"], expand, span)


def _shape_read(value: object) -> Member | None:
    expand = value.expand if isinstance(value, graph.Overloaded) else None
    return expand if isinstance(expand, Member) and expand.name == "shape" else None


def _spelled(value: Any) -> list[Piece]:
    """The operand for `%x.shape[0]` is `%x`, whose type knows more than that of an int32."""
    if isinstance(value, tuple):
        return ["[", *separated(map(_spelled, value)), "]"]
    return [value.args[0], value.spelling[1]] if _shape_read(value) else spelled(value)


def _resolved(value: Any, operands: Iterator[Operand], span: Span) -> Any:
    """`value` with a dimension for each known size, and an integer scalar for each other."""
    if isinstance(value, tuple):
        return tuple([_resolved(each, operands, span) for each in value])
    if not isinstance(value, Node):
        return value
    operand = next(operands)
    if (member := _shape_read(value)) and isinstance(operand.type, TensorType):
        sizes = member.sizes(operand, operand.type)
        return tuple(sizes) if member.index is None else sizes[0]
    match operand.type:
        case TensorType((), dtype) if dtype in INTEGER:
            return operand.value.item() if isinstance(operand, Constant) else operand
        case TensorType((int(count),), dtype) if dtype in INTEGER and count <= MAX_RANK:
            return tuple(operation("subscript", span, operand, at=[k]) for k in range(count))
        case TupleType(fields) if set(fields) <= {TensorType((), each) for each in INTEGER}:
            return tuple(graph.Project(operand, k, span=span) for k in range(len(fields)))
    advice = 'convert a float with `cast(%n, "int32")`, and write a list in place: `[%h, %w]`'
    raise TypeCheckError(f"a size must be an integer scalar, found {operand.type}", span, advice)


def _named(sizes: Any, names: set[str]) -> Any:
    """`sizes` with a new symbol, which is added to `names`, for each term."""
    if isinstance(sizes, tuple):
        return tuple([_named(each, names) for each in sizes])
    if not isinstance(sizes, Node):
        return sizes
    names.add(name := made_name(f"size{len(names)}"))
    return dims.symbol(name)


def _as_tensor(sizes: Any, span: Span) -> Term:
    if isinstance(sizes, tuple):
        parts = tuple([_as_tensor(each, span) for each in sizes])
        return operation("stack", span, graph.MakeTuple(parts, span=span))
    if isinstance(sizes, int | dims.DimExpr):
        return operation("dimensions", span, values=sizes)
    return operation("cast", span, sizes, dtype="int64")


def _dynamic_call(
    name: str, args: Sequence[Term], sizes: Any, attributes: Mapping[str, Any], span: Span
) -> Term:
    if name == "one_hot" and len(args) == 1:
        args = [*args, constant(1, "float32", span), constant(0, "float32", span)]
    if name == "reshape" and 0 not in sizes:  # Only a 0 that is written copies a dimension.
        attributes = {**attributes, "allowzero": True}
    place = 1 if name == "nn.pad" else len(args)
    args = [*args[:place], _as_tensor(sizes, span), *args[place:]]
    return operation(f"dyn.{name}", span, *args, **attributes)
