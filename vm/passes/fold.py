"""Computes now, with the interpreter's references, the primitives whose operands are constants.

Weights may be moved and scaled whatever their size. A result that takes more bytes than they do is
left to the kernels: broadcasts, fills and iotas fuse into their users for free, and so do the steps
that widen narrow weights.
"""

from functools import partial

import attrs
import numpy as np

from twinvm.base.errors import InternalError
from twinvm.base.shelf import Shelf
from twinvm.interp.operators import evaluate_primitive
from twinvm.ir import dims
from twinvm.ir.dtypes import itemsize
from twinvm.ir.nodes import Constant, PrimCall, tensor_type
from twinvm.ir.primitives import contraction, indexing, movement
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rules
from twinvm.ir.types import TensorType
from twinvm.ir.walk import symbols_read
from twinvm.vm.passes.shapes import static_size
from twinvm.vm.passes.weights import (
    MOST_STEPS,
    SMALL_BYTES,
    VIEWS,
    Derivation,
    bytes_in,
    elements_in,
    is_cheap,
)

_ALWAYS = 32
"""A result with at most this many elements is never too large."""
_LARGEST_JOIN = 1 << 24
_MOST_PRODUCTS = 1 << 22
_MOST_WASTE = 64
"""Folding each of many small slices would widen the whole of their weights each time."""


def fold_constants(shelf: Shelf, call: PrimCall, at: Rewriter) -> Outcome:
    operands: list[Derivation] = []
    for arg in call.args:
        if (operand := Derivation.of(arg, at.definition)) is None:
            return None
        operands.append(operand)
    size = static_size(at.type)
    if size is None or symbols_read(call):
        return None
    sizes = [elements_in(each.type) for operand in operands for each in operand.sources]
    room = max([_ALWAYS, *sizes])
    if call.primitive is movement.concat:
        room = max(room, min(sum(sizes), _LARGEST_JOIN))
    work = max([size, *(operand.most_elements for operand in operands)])
    if work > room or size * _chain_length(call) > max(room, _MOST_PRODUCTS):
        return None
    assert isinstance(at.type, TensorType)
    if _stays_narrow(call, at.type, operands) or work > _MOST_WASTE * _used(call, size):
        return None
    try:
        value = evaluate_primitive(call, [operand.value() for operand in operands])
    except InternalError:
        return None  # An index is out of range, so a check before this call fails.
    sources = (x.value for operand in operands for x in operand.sources if isinstance(x, Constant))
    return Constant(shelf.beside(sources, np.asarray(value, order="C")))


def slice_narrow_weights(call: PrimCall, at: Rewriter) -> Outcome:
    """`take` at one known index as a view, which leaves them narrow."""
    if call.primitive is not indexing.take or not isinstance(index := call.args[1], Constant):
        return None
    table, axis = tensor_type(call.args[0]), call.attributes["axis"]
    weights = None if index.type.rank else Derivation.of(call.args[0], at.definition)
    if not (weights and weights.widens):
        return None
    if not (index.value >= 0 and dims.provably_at_most(int(index.value) + 1, table.shape[axis])):
        return None  # A check before this call fails.
    shape = (*table.shape[:axis], *table.shape[axis + 1 :])
    position = dims.position_in(shape)
    view = {"shape": shape, "index": (*position[:axis], int(index.value), *position[axis:])}
    return attrs.evolve(call, primitive=movement.remap, args=call.args[:1], attributes=view)


def _stays_narrow(call: PrimCall, result: TensorType, operands: list[Derivation]) -> bool:
    if not is_cheap(call) or sum(len(operand.steps) for operand in operands) >= MOST_STEPS:
        return False
    stored = max((operand.stored for operand in operands), key=elements_in, default=result)
    return bytes_in(result) > SMALL_BYTES and itemsize(result.dtype) > itemsize(stored.dtype)


def _used(call: PrimCall, size: int) -> int:
    """How many elements `call` reads or writes."""
    picks = call.primitive in (*VIEWS, indexing.take)
    return max([_ALWAYS, size, *(elements_in(arg.type) for arg in call.args if not picks)])


def _chain_length(call: PrimCall) -> int:
    """How many products go into each element of the result."""
    if call.primitive is contraction.matmul:
        depth = tensor_type(call.args[0]).shape[-1]
    elif call.primitive in (contraction.conv, contraction.conv_transpose):
        depth = dims.product(tensor_type(call.args[1]).shape[:-1])
    else:
        depth = 1
    assert isinstance(depth, int)
    return depth


def rules() -> Rules:
    return (
        (PrimCall, slice_narrow_weights),
        (PrimCall, partial(fold_constants, Shelf())),
    )
