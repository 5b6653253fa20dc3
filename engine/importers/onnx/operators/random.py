"""Random operators. Each draws from a key of its own, which comes from the model's `seed`."""

import hashlib
from collections.abc import Sequence

from twinvm.importers.formulas import cast, widened
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.protos import dtype_for
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType


def _key(node: Node) -> Expr:
    """It goes by the result's name, so that a node draws the same in any part of its model."""
    bindings, name = node.bindings, next(filter(None, node.outputs))
    bindings.draws[name] += 1
    identity = repr((name, bindings.draws[name], node["seed"])).encode()
    own = int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest())
    key = const(own, "uint64")
    for each in (bindings.seed, *bindings.turns):
        key = op.random.bits(key ^ each.astype("uint64"), dtype="uint64")
    return node.bind(key, "key")


def _uniform(node: Node, shape: Sequence[Dim], dtype: DType) -> Expr:
    real = "float64" if dtype == "float64" else "float32"
    return op.random.uniform(_key(node), shape=shape, dtype=real)


def _dtype(node: Node, like: Expr) -> DType:
    return dtype_for(node["dtype"]) if node["dtype"] else like.dtype


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _draw(node: Node, like: Expr | None = None) -> Expr:
    like = op.zeros(node["shape"], "float32") if like is None else like
    dtype = _dtype(node, like)
    if "Uniform" in node.op_type:
        unit = _uniform(node, like.shape, dtype)
        return cast(unit * (node["high"] - node["low"]) + node["low"], dtype)
    standard = widened(op.random.normal(_key(node), shape=like.shape, dtype=dtype))
    return cast(standard * node["scale"] + node["mean"], dtype)


@converts("Bernoulli")
def _bernoulli(node: Node, chances: Expr) -> Expr:
    """ONNX's own function gives 1 with the opposite chance, against its description."""
    unit = _uniform(node, chances.shape, chances.dtype)
    return cast(unit < cast(chances, unit.dtype), _dtype(node, chances))


@converts("Multinomial")
def _multinomial(node: Node, logits: Expr) -> Expr:
    """By searching the running sums, so that many samples of many classes cost no product."""
    sums = op.cumsum(op.nn.softmax(cast(logits, "float64")), axis=1)
    unit = _uniform(node, [logits.shape[0], node["sample_size"]], "float64")
    found = op.searchsorted(sums, unit * sums[:, -1:], right=True)
    return cast(found, dtype_for(node["dtype"]))


@converts("Dropout")
def _dropout(
    node: Node, x: Expr, ratio: Expr | None = None, training: Expr | None = None
) -> list[Expr]:
    ratio = const(0.5) if ratio is None else op.reshape(cast(ratio, "float32"), [])
    if training is None or node.known(training) == [0] or node.known(ratio) == [0]:
        return [x, op.ones(x.shape, "bool" if node.version >= 10 else x.dtype)]
    ratio = node.bind(op.where(op.reshape(training, []), ratio, 0))
    is_kept = node.bind((_uniform(node, x.shape, "float32") >= ratio) | op.equal(ratio, 0))
    wide = widened(x)
    return [cast(op.where(is_kept, wide / (1 - cast(ratio, wide.dtype)), 0), x.dtype), is_kept]
