"""The steps that every kind of attention shares. Heads are `(batch, head, position, feature)`."""

from twinvm.importers.bindings import tensor_of
from twinvm.importers.formulas import reshaped
from twinvm.importers.onnx.node import Node
from twinvm.importers.onnx.protos import Unsupported
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim


def split_heads(x: Expr, heads: Dim) -> Expr:
    batch, length, width = x.shape
    return op.transpose(reshaped(x, [batch, length, heads, width // heads]), [0, 2, 1, 3])


def joined_heads(x: Expr) -> Expr:
    batch, heads, length, width = x.shape
    return reshaped(op.transpose(x, [0, 2, 1, 3]), [batch, length, heads * width])


def _grouped_product(x: Expr, shared: Expr) -> Expr:
    """The heads of `x` that share one head become rows of one product, so nothing is repeated."""
    batch, heads, length, width = x.shape
    groups = shared.shape[1]
    rows = reshaped(x, [batch, groups, heads // groups * length, width])
    return reshaped(op.matmul(rows, shared), [batch, heads, length, shared.shape[3]])


def scores_of(node: Node, query: Expr, key: Expr) -> Expr:
    scale = node["scale"] or op.rsqrt(tensor_of(query.shape[3], query.dtype))
    return _grouped_product(query, op.transpose(key, [0, 1, 3, 2])) * scale


def mixed(weights: Expr, value: Expr) -> Expr:
    return joined_heads(_grouped_product(weights, value))


def rotated(x: Expr, cosines: Expr, sines: Expr, positions: Expr, is_interleaved: bool) -> Expr:
    """Turns pairs of the first features by the angles at `positions`: `(batch, position)`."""
    cos, sin = (
        op.expand_dims(op.take(table, positions, axis=0, mode="fast"), 1)
        for table in (cosines, sines)
    )
    pairs = cosines.shape[1]
    if is_interleaved:
        a, b = (op.strided_slice(x, [k], [2 * pairs], [2], [3]) for k in (0, 1))
    else:
        a, b = (op.strided_slice(x, [k], [k + pairs], axes=[3]) for k in (0, pairs))
    parts = [a * cos - b * sin, b * cos + a * sin]
    if is_interleaved:
        parts = [reshaped(op.stack(parts, 4), [*x.shape[:3], 2 * pairs])]
    if 2 * pairs != x.shape[3]:
        parts.append(op.strided_slice(x, [2 * pairs], [x.shape[3]], axes=[3]))
    return op.concatenate(parts, 3)


def refuse_given(node: Node, advice: str, *attributes: str, **inputs: Expr | None) -> None:
    given = [name for name in attributes if node[name]]
    for name in given + [name for name, each in inputs.items() if each is not None]:
        raise Unsupported(f"cannot take `{name}`: {advice}")
