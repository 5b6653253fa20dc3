"""Products and gathers of weights that are quantised in blocks, and stay packed."""

from twinvm.importers.formulas import cast, normal_axis, widened
from twinvm.importers.onnx.node import Node
from twinvm.importers.onnx.operators.quantization import by_block, dequantized
from twinvm.importers.onnx.operators.runtime.standard import plus
from twinvm.importers.onnx.protos import Unsupported
from twinvm.importers.onnx.schemas import declares
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT


@declares(
    "com.microsoft.MatMulNBits",
    K=int,
    N=int,
    bits=4,
    block_size=int,
    accuracy_level=0,
    weight_prepacked=0,
)
def _product(
    node: Node,
    x: Expr,
    packed: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    """`accuracy_level` allows a runtime to round `x`, and we never do."""
    if node["weight_prepacked"]:
        raise Unsupported(
            "has weights in a layout for CUDA; quantise it without `weight_prepacked`"
        )
    if 0 in packed.shape:  # It stands for a projection that is left out.
        result = op.zeros([*x.shape[:-1], node["N"]], widened(x).dtype)
    else:
        result = op.nn.dense(widened(x), _weights(node, packed, widened(scales), zeros, groups))
    return cast(plus(result, None if bias is None else widened(bias)), x.dtype)


def _weights(
    node: Node, packed: Expr, scales: Expr, zeros: Expr | None, groups: Expr | None
) -> Expr:
    depth, columns, bits, size = node["K"], node["N"], _bits(node), _block_size(node)
    blocks = -(-depth // size)
    packed = _as_matrix(packed, "bytes of weights", columns, blocks * size * bits // 8)
    scales = _as_matrix(scales, "scales", columns, blocks)
    if zeros is None:
        zeros = const(1 << (bits - 1))
    elif zeros.dtype in FLOAT:
        zeros = _as_matrix(widened(zeros), "zero points", columns, blocks)
    else:
        zeros = _as_matrix(zeros, "bytes of zero points", columns, -(-blocks * bits // 8))
        zeros = _first(op.qnn.unpack(zeros, bits=bits), blocks)
    if groups is None:
        padded = op.qnn.dequantize_packed(packed, scales, zeros, bits=bits, block_size=size)
        return _first(padded, depth)
    chosen = _first(groups, depth)
    scales, zeros = (op.take(x, chosen, 1, mode="fast") if x.shape else x for x in (scales, zeros))
    codes = _first(op.qnn.unpack(packed, bits=bits), depth)
    return dequantized(cast(codes, scales.dtype), scales, zeros)


@declares(
    "com.microsoft.GatherBlockQuantized", gather_axis=0, quantize_axis=1, block_size=128, bits=4
)
def _gather(
    node: Node, table: Expr, indices: Expr, scales: Expr, zeros: Expr | None = None
) -> Expr:
    """Kernels dequantise only what is gathered. An index out of range gives zeros."""
    rank = len(table.shape)
    axis, blocked = (normal_axis(node[name], rank) for name in ("gather_axis", "quantize_axis"))
    if table.dtype == "uint8" and not node.small_operand:
        table = op.qnn.unpack(table, bits=_bits(node))
        if zeros is None:
            zeros = const(1 << (node["bits"] - 1))
        else:
            zeros = _first(op.qnn.unpack(zeros, bits=node["bits"]), scales.shape[-1])
    if table.dtype in FLOAT and node["block_size"] == 0:
        spread = scales
    else:
        spread = by_block(scales, table, blocked, _block_size(node))
    if zeros is not None and zeros.shape:
        zeros = by_block(zeros, table, blocked, _block_size(node))
    rows = op.take(
        cast(dequantized(table, spread, zeros), scales.dtype), indices, axis, mode="wrap"
    )
    length = node.bindings.bind(op.shape_of(table, "int64")[axis])
    is_inside = (cast(indices, "int64") >= -length) & (cast(indices, "int64") < length)
    return op.where(op.expand_dims(is_inside, len(indices.shape), rank - 1 - axis), rows, 0)


def _bits(node: Node) -> int:
    if node["bits"] not in (2, 4, 8):
        raise Unsupported(f"has weights of {node['bits']} bits, where 2, 4 and 8 are supported")
    return int(node["bits"])


def _block_size(node: Node) -> int:
    size: int = node["block_size"]
    if size < 16 or size & (size - 1):
        raise ValueError(f"its `block_size` must be a power of 2 from 16 on, found {size}")
    return size


def _as_matrix(x: Expr, what: str, rows: int, columns: int) -> Expr:
    """Older files have these flat."""
    if isinstance(size := dims.product(x.shape), int) and size != rows * columns:
        raise ValueError(f"it has {size} {what}, where its attributes call for {rows * columns}")
    return op.reshape(x, [rows, columns])


def _first(x: Expr, count: Dim) -> Expr:
    """Along the last axis."""
    return x if x.shape[-1] == count else x[..., :count]
