"""Rules that turn operators into primitives, and ascriptions into plain checks on sizes.

Afterwards an `Ascribe` only *opens* a tensor: it names the sizes that were `?`, and cannot fail.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import attrs

from twinvm.base.errors import ShapeError, TypeCheckError
from twinvm.ir import dims, nodes
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Atom, Binding, Block, Message, Var, tensor_type
from twinvm.ir.ops.expansion import checks_before_refusal
from twinvm.ir.primitives import movement
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rules, Splice
from twinvm.ir.types import UNIT, TensorType, TupleType, Type, has_open_size, map_dims

Expander: TypeAlias = Callable[[nodes.OpCall, SymbolSupply], Block]


def expand_operator(call: nodes.OpCall, at: Rewriter, expand: Expander) -> Outcome:
    """Expand at the most exact types known, with only the literals that the program wrote."""
    written = at.binding.value
    assert isinstance(written, nodes.OpCall)
    hidden = {
        index: Var("", arg.type)
        for index, arg in enumerate(call.args)
        if isinstance(arg, nodes.Constant) and not isinstance(written.args[index], nodes.Constant)
    }
    args = tuple(
        hidden.get(index) or (_opened(arg, at) if isinstance(arg.type, TensorType) else arg)
        for index, arg in enumerate(call.args)
    )
    opened = attrs.evolve(call, args=args) if args != call.args else call
    try:
        block = expand(opened, at.symbols)
    except TypeCheckError as refusal:
        # Inference accepted the call, so these sizes are ones that only a run may complain of.
        fail = Binding(Var("", at.type), nodes.Fail(ShapeError, (refusal.message,), span=call.span))
        block = Block((*checks_before_refusal(opened, at.symbols).bindings, fail), fail.var)
    return Splice(block, [(var, call.args[index]) for index, var in hidden.items()])


def check_ascription(ascribe: nodes.Ascribe, at: Rewriter) -> Outcome:
    """Open each tensor, give the new symbols their sizes, and require the other sizes to match."""
    tensors = [
        (_opened(tensor, at), wanted)
        for tensor, wanted in _tensors(ascribe.value, ascribe.type, at)
    ]
    unbound = set(ascribe.binds)
    checks = []
    for tensor, wanted in tensors:
        found = tensor_type(tensor)
        for size, stated in zip(found.shape, wanted.shape, strict=True):
            if (name := dims.symbol_name(stated)) in unbound:
                unbound.remove(name)
                at.equate(name, _kept_small(at.resolve(size), at))
            elif stated not in (dims.ANY, size):
                message = ("expected ", *_spelled(wanted), ", found ", *_spelled(found))
                check = nodes.Require((size - stated,), message, span=ascribe.span)
                checks.append(Binding(Var("", UNIT), check))
    return Splice(Block(tuple(checks), ascribe.value))


def _kept_small(size: Dim, at: Rewriter) -> Dim:
    """`size`, or if it is large a new symbol that is bound to its value."""
    if not dims.is_large(size):
        return size
    span, name = at.binding.value.span, at.symbols.fresh()
    value = nodes.PrimCall(movement.iota, (), {"shape": (), "value": size}, span=span)
    at.emit(nodes.Measure(at.emit(value, TensorType((), "int64")), name, span=span), UNIT)
    return dims.symbol(name)


def _tensors(value: Atom, wanted: Type, at: Rewriter) -> Iterator[tuple[Atom, TensorType]]:
    if isinstance(wanted, TensorType):
        if wanted.shape:
            yield value, wanted
    elif isinstance(wanted, TupleType):
        assert isinstance(value.type, TupleType)
        made = at.definition(value)
        for index, type_ in enumerate(value.type.fields):
            if isinstance(made, nodes.MakeTuple):
                field = at.current(made.fields[index])
            else:
                field = at.emit(nodes.Project(value, index), map_dims(type_, at.resolve))
            yield from _tensors(field, wanted.fields[index], at)


def _opened(tensor: Atom, at: Rewriter) -> Atom:
    """`tensor` with a symbol for each `?`, which later uses of it share."""
    tensor = at.current(tensor)
    if not has_open_size(tensor.type):
        return tensor
    shape = list(tensor_type(tensor).shape)
    names = {axis: at.symbols.fresh() for axis, size in enumerate(shape) if size == dims.ANY}
    for axis, name in names.items():
        shape[axis] = dims.symbol(name)
    type_ = TensorType(tuple(shape), tensor_type(tensor).dtype)
    view = at.emit(nodes.Ascribe(tensor, type_, tuple(names.values()), span=tensor.span), type_)
    at.prefer(tensor, view)
    return view


def _spelled(type_: TensorType) -> Message:
    sizes = [piece for size in type_.shape for piece in (", ", "?" if size == dims.ANY else size)]
    return ("Tensor[(", *sizes[1:], f"), {type_.dtype}]")


def rules(expand: Expander) -> Rules:
    return (nodes.OpCall, partial(expand_operator, expand=expand)), (
        nodes.Ascribe,
        check_ascription,
    )
