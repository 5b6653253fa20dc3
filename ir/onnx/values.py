"""What is known of a value while a program is exported, and how it crosses an `If` or a `Loop`.

Tuples, closures and constructors exist only in the exporter. The model sees the tensors in them,
and as a sequence, a list of tensors whose length is not known.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs
import numpy as np

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Constructor, Function, Var
from twinvm.ir.onnx.graph import Edge
from twinvm.ir.onnx.writer import identity, no_form, tensor, writer
from twinvm.ir.ops.tensor import Tensor, constant
from twinvm.ir.types import LIST, AdtType, TensorType, Type, display_name, forget_symbols


@attrs.frozen
class Cell:
    constructor: Constructor
    fields: tuple[Value, ...]


@attrs.frozen(eq=False)
class Closure:
    function: Function
    values: Mapping[Var, Value]
    symbols: Mapping[str, Dim]

    def is_same(self, other: Closure) -> bool:
        same_scope = self.values is other.values and self.symbols == other.symbols
        return self.function is other.function and same_scope


@attrs.frozen
class Sequence:
    atom: Var
    item: TensorType


@attrs.frozen
class Slot:
    """In a template, where a tensor, or a sequence of tensors, of this type goes."""

    tensor: TensorType
    is_sequence: bool = False

    @property
    def type(self) -> Type:
        return AdtType(LIST, (self.tensor,)) if self.is_sequence else self.tensor


Value: TypeAlias = "Tensor | Sequence | Cell | Closure | Slot | tuple[Value, ...]"
"""With slots in it, it is a template."""


def generalised(a: Value, b: Value) -> Value:
    """The template that both fit. It keeps all that they share."""
    match a, b:
        case _ if a is b:
            return a
        case Tensor(), Tensor() if _is_same_tensor(a, b):
            return a
        case Tensor(type=first) | Slot(first, False), Tensor(type=second):
            return Slot(_joined([first, second]))
        case tuple(), tuple():
            return tuple(map(generalised, a, b))
        case Cell(), Cell() if a.constructor == b.constructor and not (_is_list(a) and a.fields):
            return Cell(a.constructor, tuple(map(generalised, a.fields, b.fields)))
        case Closure(), Closure() if a.is_same(b):
            return a
        case Cell(constructor), _ if not _is_list(a):
            what = f"choosing a constructor of `{display_name(constructor.adt)}` at run time"
            raise no_form(what, writer().span)
        case Closure(), _:
            advice = "`grad` and `vjp` do so at a branch or a loop: use `jvp`, or export to C"
            raise no_form("choosing a function at run time", writer().span, advice)
    return Slot(_joined([*_item_types(a), *_item_types(b)]), is_sequence=True)


def _is_same_tensor(a: Tensor, b: Tensor) -> bool:
    is_one = identity(writer().original(a.atom)) == identity(writer().original(b.atom))
    return is_one and a.type == b.type


def _is_list(cell: Cell) -> bool:
    return cell.constructor.adt == LIST


def _joined(types: list[TensorType]) -> TensorType:
    columns = zip(*(each.shape for each in types), strict=True)
    shape = (sizes[0] if len(set(sizes)) == 1 else dims.ANY for sizes in columns)
    return TensorType(tuple(shape), types[0].dtype)


def _unrolled(items: Value) -> tuple[list[Tensor], Value]:
    """The items at the front of a list that are known one by one, and the rest of it."""
    known = []
    while isinstance(items, Cell) and items.fields:
        head, items = items.fields
        if not isinstance(head, Tensor):
            raise no_form("a list of anything but tensors, chosen at run time,", writer().span)
        known.append(head)
    return known, items


def _item_types(items: Value) -> list[TensorType]:
    known, rest = _unrolled(items)
    last = (
        [rest.item]
        if isinstance(rest, Sequence)
        else [rest.tensor]
        if isinstance(rest, Slot)
        else []
    )
    return [each.type for each in known] + last


def slots(template: Value) -> Iterator[Slot]:
    if isinstance(template, Slot):
        yield template
    for part in _parts(template):
        yield from slots(part)


def edges(template: Value, value: Value) -> Iterator[Edge]:
    """What `value` has in each slot."""
    if isinstance(template, Slot):
        atom = value.atom if isinstance(value, Tensor) else _as_sequence(value, template)
        yield writer().original(atom)
    for pair in zip(_parts(template), _parts(value), strict=False):
        yield from edges(*pair)


def filled_in(template: Value, given: Iterator[Var]) -> Value:
    if isinstance(template, Slot):
        var = next(given)
        return Sequence(var, template.tensor) if template.is_sequence else tensor(var)
    if not any(slots(template)):
        return template
    parts = tuple([filled_in(part, given) for part in _parts(template)])
    return Cell(template.constructor, parts) if isinstance(template, Cell) else parts


def _parts(value: Value) -> tuple[Value, ...]:
    """Those that may hold slots. A list is in one slot as a whole, or in none."""
    if isinstance(value, Cell):
        return () if _is_list(value) else value.fields
    return value if isinstance(value, tuple) else ()


def _as_sequence(items: Value, slot: Slot) -> Var:
    known, rest = _unrolled(items)
    add, types = writer().add, [slot.type]
    if isinstance(rest, Sequence):
        result, front = rest.atom, constant(0, "int64").atom
        for item in reversed(known):
            (result,) = add("SequenceInsert", (result, item.atom, front), types)
        return result
    if known:
        return add("SequenceConstruct", [each.atom for each in known], types)[0]
    return add("SequenceEmpty", (), types, dtype=np.dtype(slot.tensor.dtype))[0]


def has_items(items: Sequence) -> Tensor:
    (length,) = writer().add("SequenceLength", [items.atom], [TensorType((), "int64")])
    return tensor(length) > 0


def head_and_tail(items: Sequence) -> tuple[Tensor, Sequence]:
    inputs = items.atom, constant(0, "int64").atom
    item = forget_symbols(items.item, lambda symbol: symbol not in writer().sizes)
    (head,) = writer().add("SequenceAt", inputs, [item])
    (tail,) = writer().add("SequenceErase", inputs, [items.atom.type])
    return tensor(head), Sequence(tail, items.item)
