"""Operators on sequences and optionals."""

from collections.abc import Callable, Sequence

from twinvm.importers.bindings import tensor_of, term_of, type_of
from twinvm.importers.formulas import cast, normal_axis, with_sizes
from twinvm.importers.onnx import protos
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
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.shapes import slice_at, split_into
from twinvm.ir import dims, nodes
from twinvm.ir.builder import preview
from twinvm.ir.builder.control import Match
from twinvm.ir.builder.expressions import Expr, as_expr, ascribe, const, var
from twinvm.ir.builder.modules import prelude
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.ops.shapes import replaced
from twinvm.ir.syntax import graph
from twinvm.ir.types import OPTION, AdtType, TensorType, Type, components, erased

_MOST_UNROLLED = 64


def _require_alike(types: Sequence[Type]) -> None:
    if len({erased(each) for each in types if isinstance(each, TensorType)}) > 1:
        raise protos.Unsupported("needs one rank and dtype for all the tensors of a sequence")


def _listed(node: Node, items: list[Expr]) -> Expr:
    _require_alike(list(map(type_of, items)))
    items = list(map(node.bind, items))
    sequence = from_lists(as_expr(list(map(item_of, items))))
    return _holding(node, sequence, preview.joined(list(map(type_of, items))))


def _holding(node: Node, sequence: Expr, item: Type) -> Expr:
    if isinstance(item, TensorType):
        node.bindings.knowledge.item_shapes[term_of(sequence)] = item.shape
    return sequence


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
    item, knowledge = item_type(sequence), node.bindings.knowledge
    shape = knowledge.item_shapes.get(knowledge.resolved(term_of(sequence)), item.shape)
    return ascribe(ascribe(found, item), TensorType(shape, item.dtype))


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
    if split is not None and dims.symbols_of(*split.shape):
        return _split_by_vector(node, x, cast(split, "int64"), axis)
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
        piece = op.dyn.strided_slice(x, *bounds, axes=[axis])
        return _sized(piece, axis, 1) if size == 1 else piece

    if isinstance(count, int) and 1 <= count <= _MOST_UNROLLED:
        return _listed(node, [part(tensor_of(index)) for index in range(count)])
    return _tabulated(node, count, part)


def _split_by_vector(node: Node, x: Expr, sizes: Expr, axis: int) -> Expr:
    """PyTorch's `repeat_interleave` splits by a vector of ones that is as long as the axis."""
    fits = op.all(sizes >= 0) & op.equal(op.sum(sizes), tensor_of(x.shape[axis]))
    node.bindings.require(fits, "needs sizes of at least 0 that add up to that of the axis")
    edges = node.bind(op.cumsum(op.concatenate([const([0], "int64"), sizes]), 0))
    size: Dim = dims.ANY
    match node.bindings.knowledge.resolved(term_of(sizes)):
        case graph.OpCall(operator, (nodes.Constant(value),)) if operator.name == "full":
            size = int(value)

    def part(index: Expr) -> Expr:
        start, stop = (op.take(edges, op.reshape(index + k, [1]), axis=0) for k in (0, 1))
        piece = op.dyn.strided_slice(x, start, stop, const([1], "int64"), axes=[axis])
        return _sized(piece, axis, size)

    return _tabulated(node, sizes.shape[0], part)


def _sized(x: Expr, axis: int, size: Dim) -> Expr:
    return with_sizes(x, replaced(x.shape, axis, size))


def _tabulated(node: Node, count: Dim, part: Callable[[Expr], Expr]) -> Expr:
    """The sequence of `part(index)` for each index."""
    parts = loop(node.bindings, count, [], lambda index: Step([], [item_of(part(index))])).lists[0]
    sequence = from_lists(ascribe(prelude.rev(parts), type_of(parts)))
    return _holding(node, sequence, type_of(part(var("index", "int64"))))


@converts("ConcatFromSequence")
def _concatenate(node: Node, sequence: Expr) -> Expr:
    if items := _written_items(node, sequence):
        return (op.stack if node["new_axis"] else op.concatenate)(items, node["axis"])
    axis = normal_axis(node["axis"], len(item_type(sequence).shape) + bool(node["new_axis"]))
    parts = to_lists(sequence, node.bindings)
    if node["new_axis"]:
        parts = mapped(parts, lambda part: op.expand_dims(part, axis))
    return concatenated(parts, axis)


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
