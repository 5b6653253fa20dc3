"""The transpose of each linear primitive: what `dy` contributes to each operand's gradient."""

from collections.abc import Sequence

import attrs

from twinvm.ir import dims
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.operators import convolutions, index_maps
from twinvm.ir.gradients.operators.convolutions import Geometry, swapped
from twinvm.ir.gradients.operators.spelling import Speller
from twinvm.ir.gradients.terms import Product, Rows, Terms
from twinvm.ir.gradients.views import repays_transposing
from twinvm.ir.nodes import Atom, OpCall, PrimCall, tensor_type
from twinvm.ir.types import TensorType

_THINNESS, _USUAL_SIZE = 8, 128
"""How much longer than its chains a product's sides must be to put it off, and an open side."""


def transposed(
    call: PrimCall, dy: Atom, wanted: Sequence[bool], speller: Speller
) -> list[Terms | None]:
    """Only the operands that are `wanted` are linear. The others are factors, or else zeros."""
    if call.primitive.name == "scatter":
        return _of_scatter(call, dy, wanted, speller)
    found: list[Terms | None] = []
    for index, arg in enumerate(call.args):
        part = _of_operand(call, index, dy, speller) if wanted[index] else None
        if part is None or isinstance(part, Terms):
            found.append(part)
        else:
            is_repeated = tensor_type(part).shape and not tensor_type(arg).shape
            found.append(Terms(speller.code.op("sum", part) if is_repeated else part))
    return found


def _of_operand(call: PrimCall, index: int, dy: Atom, speller: Speller) -> Atom | Terms | None:
    code, name, given = speller.code, call.primitive.name, call.attributes
    own = tensor_type(call.args[index])
    match name, index:
        case ("add", _) | ("subtract", 0):
            return dy
        case ("negative", _) | ("subtract", 1):
            return code.op("negative", dy)
        case ("multiply" | "divide", _):
            return code.op(name, dy, speller.atom(call.args[1 - index]))
        case "select", _:
            sides = [dy, code.number(0, own.dtype)]
            return code.op("where", speller.atom(call.args[0]), *sides[:: 1 if index == 1 else -1])
        case "cast", _:
            return code.op("cast", dy, dtype=own.dtype)
        case "reshape", _:
            return code.reshape(dy, own.shape)
        case "remap", _:
            return index_maps.transposed(dy, own.shape, len(call.args) > 1, given["index"], code)
        case "concat", _:
            sizes = [tensor_type(part).shape[given["axis"]] for part in call.args]
            before, after = dims.total(sizes[:index]), dims.total(sizes[index + 1 :])
            return index_maps.padded_along(dy, given["axis"], -before, -after, code)
        case ("blocked_sum" | "fold", _):
            kept = [1 if axis in given["axes"] else size for axis, size in enumerate(own.shape)]
            dy = code.reshape(dy, kept) if tensor_type(dy).shape else dy
            return index_maps.broadcast(dy, own.shape, code)
        case "scan", _:
            for step in ("reverse", "cumsum", "reverse"):
                dy = code.op(step, dy, axis=given["axis"])
            return dy
        case "take", _:
            return _of_take(own, speller.atom(call.args[1]), given["axis"], dy, code)
        case "matmul", _:
            return _of_product(index, speller.atom(call.args[1 - index]), own, dy, code)
    other = speller.atom(call.args[1 - index])
    return _of_convolution(name == "conv", index, other, own, dy, Geometry(**given), code)


def _of_take(x: TensorType, places: Atom, axis: int, dy: Atom, code: Code) -> Terms:
    outer, size, count = dims.product(x.shape[:axis]), x.shape[axis], tensor_type(places).size
    places = code.reshape(places, [count])
    inner = dims.product(x.shape[axis + 1 :])
    if outer != 1 and dims.provably_at_most(size, 8 * count):
        # Much of it is read, so a whole table costs less than a place for each element.
        table = code.zeros(TensorType((outer, size, inner), x.dtype))
        rows, at = code.reshape(dy, [outer, count, inner]), [[None] * 3, "_"]
        table = code.op("subscript_add", table, rows, code.make_tuple([places]), at=at)
        return Terms(code.reshape(table, x.shape))
    if outer != 1:
        starts = index_maps.tabulated(dims.axis_index(0) * size, (outer, 1), code)
        spread = index_maps.broadcast(code.op("add", starts, places), (outer, count), code)
        places = code.reshape(spread, [outer * count])
    values = code.reshape(dy, [outer * count, inner])
    return Terms(rows=(Rows(places, values, outer * size),))


def _of_product(index: int, other: Atom, own: TensorType, dy: Atom, code: Code) -> Atom | Terms:
    made = code.definitions.get(other)
    is_turned = isinstance(made, OpCall) and made.operator.name == "transpose"
    is_turned |= other in code.steady and repays_transposing(tensor_type(other))
    if index == 0 and own.shape[-2] == 1 and not is_turned:  # Sums read the matrix as it lies.
        return code.reshape(code.op("sum", code.op("multiply", other, dy), axis=-1), own.shape)
    if index == 0 and own.rank == 2 and _is_thin(tensor_type(other).shape[-1], own):
        return Terms(products=(Product(_turned(dy, code), _turned(other, code)),))
    if index == 0:
        return code.op("matmul", dy, swapped(other, code))
    if own.rank < tensor_type(other).rank:  # One matrix served the whole batch.
        rows = dims.product(tensor_type(other).shape[:-1])
        other, dy = (
            code.reshape(other, [rows, own.shape[0]]),
            code.reshape(dy, [rows, own.shape[1]]),
        )
    if own.rank > 2:
        return code.op(
            "multiply" if tensor_type(other).shape[-2] == 1 else "matmul", swapped(other, code), dy
        )
    product, (rows, _) = Product(other, dy), tensor_type(other).shape
    return Terms(products=(product,)) if _is_thin(rows, own) else product.computed(code)


def _is_thin(chain: dims.Dim, product: TensorType) -> bool:
    sides = [size if isinstance(size, int) else _USUAL_SIZE for size in product.shape]
    return dims.provably_at_most(_THINNESS * chain, min(sides))


def _turned(matrix: Atom, code: Code) -> Atom:
    rows, columns = tensor_type(matrix).shape
    return code.reshape(matrix, [1, rows]) if columns == 1 else swapped(matrix, code)


def _of_convolution(
    is_plain: bool,
    index: int,
    other: Atom,
    own: TensorType,
    dy: Atom,
    geometry: Geometry,
    code: Code,
) -> Atom:
    """A transposed convolution is the gradient of a plain one, with `x` and `dy` exchanged."""
    groups = geometry.groups
    if index == 0:
        back = attrs.evolve(geometry, size=own.shape[1:-1])
        if is_plain:
            return convolutions.of_input(other, dy, back, code)
        weights = swapped(convolutions.by_input(other, groups, code), code)
        return convolutions.convolved(dy, weights, back, code)
    if is_plain:
        return convolutions.of_weights(other, dy, own.shape[:-2], geometry, code)
    # It becomes a window, which cannot be empty.
    widths = [(0, dims.maximum(1 - size, 0)) for size in tensor_type(other).shape[1:-1]]
    other = index_maps.padded(other, [(0, 0), *widths, (0, 0)], None, code)
    plain = convolutions.of_weights(dy, other, own.shape[:-2], geometry, code)
    return swapped(convolutions.by_input(plain, groups, code), code)


def _of_scatter(
    call: PrimCall, dy: Atom, wanted: Sequence[bool], speller: Speller
) -> list[Terms | None]:
    """The rows are read first, so that `dy` can then be changed in place."""
    code, places, rows = speller.code, speller.atom(call.args[1]), tensor_type(call.args[2])
    count, replaces = rows.shape[0], call.attributes["combine"] == "replace"
    taken = code.op("take", dy, places, axis=0) if wanted[2] else None
    if taken and replaces and count != 1:
        stays = code.reshape(
            _is_last(places, tensor_type(dy).shape[0], code), [count, *[1] * (rows.rank - 1)]
        )
        taken = code.op("where", stays, taken, code.number(0, rows.dtype))
    if wanted[0] and replaces:
        dy = code.op("scatter_nd", dy, code.reshape(places, [1, count]), code.zeros(rows))
    return [Terms(dy) if wanted[0] else None, None, Terms(taken) if taken else None]


def _is_last(places: Atom, height: dims.Dim, code: Code) -> Atom:
    """Which of `places` do not come again. Where they are few, no table of `height` is made."""
    (count,) = tensor_type(places).shape
    if dims.provably_at_most(height, 8 * count):
        turns = code.op("iota", shape=[count], dtype="int64")
        table = code.zeros(TensorType((height,), "int64"))
        last = code.op("scatter_nd", table, code.reshape(places, [1, count]), turns)
        return code.op("equal", code.op("take", last, places, axis=0), turns)
    order = code.op("argsort", places, dtype="int64")
    rising = code.op("take", places, order, axis=0)
    following = index_maps.padded(rising, [(-1, 1)], code.number(-1, "int64"), code)
    is_last = code.op("not_equal", rising, following)
    return code.op("scatter_nd", is_last, code.reshape(order, [1, count]), is_last)
