"""Optionals, which are the prelude's `Option`, and sequences.

A model takes and gives a sequence as a `List`. In between it is a tree from `sequence.relay`.
"""

from collections.abc import Callable
from functools import cache
from importlib import resources

from twinvm.importers.bindings import Bindings, term_of, type_of
from twinvm.importers.onnx.protos import Unsupported
from twinvm.ir import nodes
from twinvm.ir.builder.control import Function, Match
from twinvm.ir.builder.expressions import Expr, ascribe, var
from twinvm.ir.builder.location import here
from twinvm.ir.builder.modules import prelude
from twinvm.ir.module import Module, parse_module
from twinvm.ir.syntax import graph
from twinvm.ir.types import LIST, OPTION, AdtType, TensorType, Type, components, erased

_SEQUENCE = "Sequence"


@cache
def sequence_library() -> Module:
    text = resources.files(__package__).joinpath("sequence.relay").read_text("utf-8")
    return parse_module(text, "sequence.relay")


def sequence_function(name: str) -> Expr:
    name = f"sequence_{name}"
    function = sequence_library().functions[name]
    return Expr(nodes.Global(name, span=here()), function.type, function.type_params)


def _is_kind(type_: Type, name: str) -> bool:
    return isinstance(type_, AdtType) and type_.name == name


def is_optional(type_: Type) -> bool:
    return _is_kind(type_, OPTION)


def item_of(value: Expr) -> Expr:
    """`value` at the type that it has inside a sequence or an optional."""
    return ascribe(value, erased(type_of(value)))


def item_type(items: Expr) -> TensorType:
    match type_of(items):
        case AdtType(name, (TensorType() as item,)) if name != OPTION:
            return item
    raise Unsupported(f"needs a sequence of tensors of a known rank, found {type_of(items)}")


def from_lists(value: Expr) -> Expr:
    """`value` as it is held inside a model."""
    if is_optional(type_of(value)):
        return mapped(value, from_lists)
    return sequence_function("of")(value) if _is_kind(type_of(value), LIST) else value


def to_lists(value: Expr, bindings: Bindings) -> Expr:
    """The inverse of `from_lists`. No tree is built for a sequence that is only handed on."""
    if is_optional(type_of(value)):
        return mapped(value, lambda content: to_lists(content, bindings))
    if not _is_kind(type_of(value), _SEQUENCE):
        return value
    match bindings.knowledge.resolved(term_of(value)):
        case graph.Call(nodes.Global("sequence_of"), (items,)):
            return Expr(items, AdtType(LIST, components(type_of(value))))
    return sequence_function("items")(value)


def mapped(container: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """An optional, list or sequence with `change` made to each thing that it holds."""
    type_ = type_of(container)
    item = var("item", components(type_)[0])
    if (changed := change(item)) is item:
        return container
    if _is_kind(type_, _SEQUENCE):
        return from_lists(mapped(sequence_function("items")(container), change))
    changed = item_of(changed)
    if is_optional(type_):
        some = (prelude.Some(item), prelude.Some(changed))
        either = Match(container, [some, (..., prelude.None_())])
        return ascribe(either, AdtType(OPTION, (type_of(changed),)))
    items = prelude.map(Function([item], changed), container)
    return ascribe(items, AdtType(LIST, (type_of(changed),)))
