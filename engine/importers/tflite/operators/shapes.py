"""Operators that read shapes, make tensors, or rearrange elements by position."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import tflite

from twinvm.importers.tflite.folding import as_known
from twinvm.importers.tflite.model import Tensor
from twinvm.importers.tflite.node import Node, Operand, Result, converts
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import SIGNED, Array


@converts("SHAPE")
def _shape(node: Node) -> Array:
    return as_known(node[0].shape, node.output.dtype)


@converts("RANK")
def _rank(node: Node) -> Array:
    return np.array(node[0].rank, "int32")


@converts("BROADCAST_ARGS")
def _broadcast_args(node: Node) -> Result:
    length = dims.maximum(node[0].shape[0], node[1].shape[0])
    a, b = node[0].sizes, node[1].sizes
    if a is not None and b is not None and isinstance(length, int):
        padded = [[1] * (length - len(each)) + each for each in (a, b)]
        return as_known(list(map(dims.broadcast, *padded)), node.output.dtype)
    x, y = (op.nn.pad(each, 1, [(length - each.shape[0], 0)]) for each in node.exprs)
    return op.where(x == 1, y, x)


@converts("RESHAPE")
def _reshape(node: Node) -> Expr:
    given = node.optional(1)
    if given is None or given.rank != 1:
        stated = np.ravel(node.options["new_shape"]).tolist()
        # Old converters wrote the shape of a scalar as [0].
        return op.reshape(node[0].expr, [] if stated == [0] else stated, allowzero=True)
    if given.sizes is None:
        return op.dyn.reshape(node[0].expr, given.expr, allowzero=True)
    if any(isinstance(size, int) and size < -1 for size in given.sizes):
        node.refuse(f"cannot give the shape {given.sizes}")
    return op.reshape(node[0].expr, given.sizes, allowzero=True)


@converts("SQUEEZE")
def _squeeze(node: Node) -> Expr:
    x, stated = node[0], node.options["squeeze_dims"]
    if isinstance(stated, np.ndarray) and stated.size:
        return op.squeeze(x.expr, sorted({k + x.rank * (k < 0) for k in stated.tolist()}))
    # A rank cannot depend on a size, so a symbolic one goes only if the model says that it does.
    axes = [k for k, size in enumerate(x.shape) if size == 1]
    if x.rank - len(axes) > len(node.output.shape) and len(x.tensor.shape) == x.rank:
        axes = [k for k, size in enumerate(x.tensor.shape) if size == 1]
    return op.squeeze(x.expr, axes)


@converts("EXPAND_DIMS")
def _expand_dims(node: Node) -> Expr:
    if node[1].sizes is None:
        return op.dyn.expand_dims(*node.exprs)
    return op.expand_dims(node[0].expr, *node.integers(1))


@converts("TRANSPOSE")
def _transpose(node: Node) -> Expr:
    return op.transpose(node[0].expr, node.integers(1))


@converts("BROADCAST_TO", "TILE")
def _repeat(node: Node) -> Expr:
    name, sizes = node.name.lower(), node[1].sizes
    return op.dyn[name](*node.exprs) if sizes is None else op[name](node[0].expr, sizes)


@converts("FILL")
def _fill(node: Node) -> Expr:
    return filled(node[1].expr, node[0])


def filled(value: Expr, shape: Operand) -> Expr:
    return op.dyn.full(value, shape.expr) if shape.sizes is None else op.full(value, shape.sizes)


@converts("RANGE")
def _range(node: Node) -> Expr:
    start, limit, delta = (node[k].sizes for k in range(3))
    if node.output.dtype in SIGNED and start and limit and delta == [1]:
        length = dims.maximum(limit[0] - start[0], 0)
        return op.iota([length], dtype=node.output.dtype) + node[0].expr
    return op.arange(*node.exprs, dtype=node.output.dtype)


@converts("ONE_HOT")
def _one_hot(node: Node) -> Expr:
    indices, depth, on, off = node.exprs
    if (sizes := node[1].sizes) is None:
        return op.dyn.one_hot(indices, on, off, depth, axis=node.options["axis"])
    return op.one_hot(indices, on, off, sizes[0], node.options["axis"])


@converts("CONCATENATION")
def _concatenation(node: Node) -> Expr:
    if node.options["fused_activation_function"]:
        node.refuse("cannot have a fused activation")
    parts = [_at_scale_of(node.output, each) for each in node.inputs if each]
    return op.concatenate(parts, node.options["axis"])


def _at_scale_of(output: Tensor, x: Operand) -> Expr:
    """Only LiteRT's uint8 kernel heeds scales. The others copy the integers."""
    if output.dtype != "uint8" or not x.tensor.is_quantized or not output.is_quantized:
        return x.expr
    if (x.tensor.scale, x.tensor.zero_point) == (output.scale, output.zero_point):
        return x.expr
    ratio = x.tensor.scale * (1 / output.scale)
    steps = op.round(x.expr.astype("float32") * ratio + -x.tensor.zero_point * ratio)
    return (steps + output.zero_point).astype(output.dtype)


@converts("PACK")
def _pack(node: Node) -> Expr:
    return op.stack(node.exprs, node.options["axis"])


@converts("UNPACK")
def _unpack(node: Node) -> list[Expr]:
    axis = node.options["axis"]
    parts = op.split(node[0].expr, len(node.operator.outputs), axis)
    return [op.squeeze(each, [axis]) for each in parts]


@converts("SPLIT")
def _split(node: Node) -> list[Expr]:
    return list(op.split(node[1].expr, len(node.operator.outputs), *node.integers(0)))


@converts("SPLIT_V")
def _split_v(node: Node) -> list[Expr]:
    x, sizes, [axis] = node[0], node[1].sizes, node.integers(2)
    if sizes is None:
        node.refuse("needs sizes that follow from constants and shapes")
    rest = x.shape[axis] - dims.total(size for size in sizes if size != -1)
    cuts = list(accumulate(rest if size == -1 else size for size in sizes))
    return list(op.split(x.expr, cuts[:-1], axis))


@converts("REVERSE_V2")
def _reverse(node: Node) -> Expr:
    x = node[0].expr
    for axis in node.integers(1):
        x = op.reverse(x, axis)
    return x


@converts("PAD", "PADV2", "MIRROR_PAD")
def _pad(node: Node) -> Expr:
    x, given, sizes = node[0], node.optional(2), node[1].sizes
    value = op.reshape(given.expr, []) if given else _zero_of(node.output)
    if node.name != "MIRROR_PAD":
        if sizes is None:
            return op.dyn.nn.pad(x.expr, node[1].expr, value)
        return op.nn.pad(x.expr, value, _pairs(sizes))
    mode = "reflect" if node.options["mode"] == tflite.MirrorPadMode.REFLECT else "symmetric"
    if sizes is None:
        return op.dyn.nn.pad(x.expr, node[1].expr, pad_mode=mode)
    return op.nn.pad(x.expr, pad_width=_pairs(sizes), pad_mode=mode)


def _zero_of(tensor: Tensor) -> Expr:
    return const(tensor.zero_point, tensor.dtype)


def _pairs(sizes: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    return list(zip(sizes[::2], sizes[1::2], strict=True))


@converts("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _move_depth(node: Node) -> Expr:
    return op.nn[node.name.lower()](node[0].expr, node.options["block_size"], "NHWC")


@converts("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _move_batch(node: Node) -> Expr:
    x, block, margins = node[0].expr, node.integers(1), node[2].sizes
    if margins is None:
        node.refuse("needs margins that follow from constants and shapes")
    if node.name == "BATCH_TO_SPACE_ND":
        return op.nn.batch_to_space_nd(x, block, _pairs(margins))
    return op.nn.space_to_batch_nd(x, block, _pairs(margins), node.output.zero_point)


@converts("MATRIX_DIAG", "MATRIX_SET_DIAG")
def _diagonal(node: Node) -> Expr:
    diagonal = node.exprs[-1]
    if node.name == "MATRIX_DIAG":
        rest, size = const(0, diagonal.dtype), [diagonal.shape[-1]] * 2
    else:
        rest, size = node[0].expr, list(node[0].shape[-2:])
    rows, columns = op.iota(size, 0), op.iota(size, 1)
    return op.where(rows == columns, op.take(diagonal, rows, axis=-1), rest)
