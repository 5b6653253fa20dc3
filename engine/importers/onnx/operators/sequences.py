"""Operators on sequences and optionals."""

from collections.abc import Sequence

from twinvm.importers.onnx import protos
from twinvm.importers.onnx.bindings import tensor_of, term_of, type_of
from twinvm.importers.onnx.containers import (
    from_lists,
    is_optional,
    item_of,
    item_type,
    mapped,
    sequence_function,
    to_lists,
)
from twinvm.importers.onnx.loops import Step, concatenated, loop
from twinvm.importers.onnx.node import Node, converts, normal_axis
from twinvm.importers.onnx.operators.elementwise import cast
from twinvm.importers.onnx.operators.shapes import slice_at, split_into
from twinvm.ir import dims
from twinvm.ir.builder.control import Match
from twinvm.ir.builder.expressions import Expr, as_expr, ascribe, const, var
from twinvm.ir.builder.modules import prelude
from twinvm.ir.builder.operators import op
from twinvm.ir.syntax import graph
from twinvm.ir.types import OPTION, AdtType, TensorType, Type, components, erased

_MOST_UNROLLED = 64


def _require_alike(types: Sequence[Type]) -> None:
    if len({erased(each) for each in types if isinstance(each, TensorType)}) > 1:
        raise protos.Unsupported("needs one rank and dtype for all the tensors of a sequence")


def _listed(node: Node, items: list[Expr]) -> Expr:
    _require_alike(list(map(type_of, items)))
    return from_lists(as_expr([item_of(node.bind(each)) for each in items]))


def _written_items(node: Node, sequence: Expr) -> list[Expr] | None:
    """The items of a sequence that is spelt out, each at its own exact type."""
    items = []
    rest = node.bindings.knowledge.resolved(term_of(to_lists(sequence, node.bindings)))
    while isinstance(rest, graph.Construct) and rest.fields:
        head, rest = rest.fields
        item = node.bindings.atom(head.value) if isinstance(head, graph.Ascribe) else None
        if item is None:
            return None
        items.append(item)
    return items if isinstance(rest, graph.Construct) else None


def _length(node: Node, sequence: Expr) -> Expr:
    items = _written_items(node, sequence)
    return sequence_function("length")(sequence) if items is None else tensor_of(len(items))


def _place(node: Node, sequence: Expr, position: Expr, may_be_end: bool = False) -> Expr:
    """`position` counted from the front, and checked."""
    position, length = cast(op.reshape(position, []), "int64"), _length(node, sequence)
    counted = op.where(position < 0, position + length, position)
    is_outside = (counted < 0) | (counted > length if may_be_end else counted >= length)
    # A failure in the prelude is blamed on the node, and says that an index is outside the list.
    return ascribe(prelude.nth([counted], cast(is_outside, "int32")), "int64")


@converts("SequenceEmpty", "SequenceConstruct")
def _construct(node: Node, *items: Expr) -> Expr:
    return _listed(node, list(items))


converts("SequenceLength")(_length)


@converts("SequenceAt")
def _at(node: Node, sequence: Expr, position: Expr) -> Expr:
    match _written_items(node, sequence), node.known(position):
        case [list(items), [int(index)]] if -len(items) <= index < len(items):
            return items[index]
    found = sequence_function("at")(sequence, _place(node, sequence, position))
    return ascribe(found, item_type(sequence))


@converts("SequenceInsert")
def _insert(node: Node, sequence: Expr, x: Expr, position: Expr | None = None) -> Expr:
    items = _written_items(node, sequence)
    if position is None and items is not None and len(items) < _MOST_UNROLLED:
        return _listed(node, [*items, x])
    _require_alike([*components(type_of(sequence)), type_of(x)])
    end = _length(node, sequence)
    place = end if position is None else _place(node, sequence, position, may_be_end=True)
    return sequence_function("insert")(sequence, place, item_of(x))


@converts("SequenceErase")
def _erase(node: Node, sequence: Expr, position: Expr | None = None) -> Expr:
    place = _place(node, sequence, const(-1) if position is None else position)
    return sequence_function("erase")(sequence, place)


@converts("SplitToSequence")
def _split(node: Node, x: Expr, split: Expr | None = None) -> Expr:
    axis = normal_axis(node["axis"], len(x.shape))
    if split is not None and split.shape:
        return _listed(node, split_into(x, node.sizes(split), axis))
    (size,) = [1] if split is None else node.sizes(split)
    count = dims.ceil_divide(x.shape[axis], size)

    def part(index: Expr) -> Expr:
        if split is None and not node["keepdims"]:
            return slice_at(x, index, axis)
        start = op.reshape(index * tensor_of(size), [1])
        bounds = [start, start + tensor_of(size), const([1], "int64")]
        if all(known := [node.known(each) for each in bounds]):
            return op.strided_slice(x, *known, axes=[axis])
        return op.dyn.strided_slice(x, *bounds, axes=[axis])

    if isinstance(count, int) and 1 <= count <= _MOST_UNROLLED:
        return _listed(node, [part(tensor_of(index)) for index in range(count)])
    parts = loop(node.bindings, count, [], lambda index: Step([], [item_of(part(index))])).lists[0]
    return from_lists(ascribe(prelude.rev(parts), type_of(parts)))


@converts("ConcatFromSequence")
def _concatenate(node: Node, sequence: Expr) -> Expr:
    if items := _written_items(node, sequence):
        return (op.stack if node["new_axis"] else op.concatenate)(items, node["axis"])
    axis = normal_axis(node["axis"], len(item_type(sequence).shape) + bool(node["new_axis"]))
    parts = to_lists(sequence, node.bindings)
    if node["new_axis"]:
        parts = mapped(parts, lambda part: op.expand_dims(part, axis))
    return concatenated(parts, cast(prelude.length(parts), "int64"), axis)


@converts("Optional")
def _optional(node: Node, x: Expr | None = None) -> Expr:
    if x is not None:
        some: Expr = prelude.Some(item_of(x))
        return some
    inner = erased(protos.type_of(node["type"], lambda: dims.ANY))
    return from_lists(ascribe(prelude.None_(), AdtType(OPTION, (inner,))))


@converts("OptionalHasElement")
def _has_element(node: Node, x: Expr | None = None) -> Expr:
    if x is None or not is_optional(type_of(x)):
        return const(x is not None)
    return Match(x, [(prelude.Some(...), True), (..., False)])


@converts("OptionalGetElement")
def _element(node: Node, x: Expr) -> Expr:
    if not is_optional(type_of(x)):
        return x
    inner = var("element", components(type_of(x))[0])
    return Match(x, [(prelude.Some(inner), inner)], complete=False)
