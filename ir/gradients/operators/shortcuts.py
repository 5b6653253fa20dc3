"""Transposes that need no whole tensor. So a view or an append costs little backwards too."""

from collections.abc import Collection

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, position_in
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.operators.index_maps import is_little, rows_of_source
from twinvm.ir.gradients.terms import Product, TensorSums, Terms, is_small
from twinvm.ir.nodes import PrimCall, tensor_type
from twinvm.ir.primitives.movement import concat, remap, reshape
from twinvm.ir.types import TensorType


def transposed(
    call: PrimCall,
    dy: Terms,
    result: TensorType,
    known_zero: Collection[Dim],
    sums: TensorSums,
    code: Code,
) -> list[Terms | None] | None:
    """What `dy` contributes to each operand, or None if it must be made dense for that."""
    source = tensor_type(call.args[0]).shape
    if not source or not result.shape:
        return None
    if call.primitive is reshape or (call.primitive is remap and _respells(call, dy, known_zero)):
        # Only the dense term has a shape.
        return [attrs.evolve(dy, dense=dy.dense and code.reshape(dy.dense, source))]
    if call.primitive is remap and _turns_over(call, dy):
        return [Terms(products=tuple(Product(b, a) for a, b in dy.products))]
    if call.primitive is remap and _is_few_rows(dy, result):
        fills = call.args[1:]
        view = source, result.shape, bool(fills), call.attributes["index"]
        rows = tuple(rows_of_source(each, *view, code) for each in dy.rows)
        return [Terms(rows=rows), *(None for _ in fills)]
    if call.primitive is concat and dy.packed and not dy.dense:
        axis = call.attributes["axis"]
        if not isinstance(result.shape[axis], int):  # It may grow on each turn of a loop.
            widths = [dims.product(tensor_type(part).shape[axis:]) for part in call.args]
            return [*sums.cut(dy, result, dims.product(result.shape[:axis]), widths, code)]
    return None


def _respells(call: PrimCall, dy: Terms, known_zero: Collection[Dim]) -> bool:
    """Whether `call` only gives its operand's sizes other names, and `dy` may be a window."""
    shape, source = call.attributes["shape"], tensor_type(call.args[0]).shape
    if not dy.packed or len(call.args) > 1 or call.attributes["index"] != position_in(shape):
        return False
    pairs = zip(shape, source, strict=True)
    return all(a == b or a - b in known_zero or b - a in known_zero for a, b in pairs)


def _is_few_rows(dy: Terms, result: TensorType) -> bool:
    if dy != Terms(rows=dy.rows) or is_small(result.shape):
        return False
    read = dims.total(tensor_type(each.values).size for each in dy.rows)
    return is_little(read, result.shape, is_computed=True)


def _turns_over(call: PrimCall, dy: Terms) -> bool:
    """Whether `call` transposes a matrix whose derivative is nothing but products of its shape."""
    if dy != Terms(products=dy.products):
        return False
    shape, source = call.attributes["shape"], tensor_type(call.args[0]).shape
    is_transpose = shape == source[::-1] and call.attributes["index"] == position_in(shape)[::-1]
    return is_transpose and all(each.shape == shape for each in dy.products)
