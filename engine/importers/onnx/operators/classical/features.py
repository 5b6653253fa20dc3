"""Operators that scale, fill in, encode and pick features."""

import math

import numpy as np

from twinvm.importers.formulas import cast, reshaped
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.classical.scores import numbers, samples
from twinvm.importers.onnx.protos import Unsupported
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import FLOAT, Array


@converts("ai.onnx.ml.Scaler")
def _scaler(node: Node, x: Expr) -> Expr:
    x = x if x.dtype == "float64" else cast(x, "float32")
    offset, scale = (const(node[k] or usual, x.dtype) for k, usual in [("offset", 0), ("scale", 1)])
    return cast((x - offset) * scale, "float32")


@converts("ai.onnx.ml.Normalizer")
def _normalizer(node: Node, x: Expr) -> Expr:
    x = cast(x, "float32")
    if node["norm"] == "MAX":
        norm = op.max(x, [-1], keepdims=True)
    elif node["norm"] == "L1":
        norm = op.sum(abs(x), [-1], keepdims=True)
    else:
        norm = op.sqrt(op.sum(x * x, [-1], keepdims=True))
    return op.where(op.equal(norm, 0), x, x / norm)


@converts("ai.onnx.ml.Binarizer")
def _binarizer(node: Node, x: Expr) -> Expr:
    real = x if x.dtype in FLOAT else cast(x, "float64")
    return cast(real > node["threshold"], x.dtype)


@converts("ai.onnx.ml.Imputer")
def _imputer(node: Node, x: Expr) -> Expr:
    kind = "float" if x.dtype in FLOAT else "int64"
    missing, values = node[f"replaced_value_{kind}"], node[f"imputed_value_{kind}s"]
    if not values:
        raise ValueError(f"it needs `imputed_value_{kind}s` for {x.dtype}")
    is_missing = op.isnan(x) if math.isnan(missing) else op.equal(x, missing)
    return op.where(is_missing, const(values, x.dtype), x)


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def _extractor(node: Node, x: Expr, indices: Expr) -> Expr:
    rows = op.expand_dims(x, 0) if len(x.shape) == 1 else x
    return op.take(rows, reshaped(indices, [dims.product(indices.shape)]), axis=-1, mode="fast")


@converts("ai.onnx.ml.FeatureVectorizer")
def _vectorizer(node: Node, *inputs: Expr) -> Expr:
    """Each input is cut, or padded with zeros, to its stated number of features."""
    widths = numbers(node, "inputdimensions", "int64", len(inputs)).tolist()
    parts = []
    for x, width in zip(inputs, widths, strict=True):
        rows = reshaped(x, [x.shape[0], dims.product(x.shape[1:])]) if x.shape[1:] else x
        kept = op.strided_slice(samples(rows), [0], [width], axes=[1])
        parts.append(op.nn.pad(kept, pad_width=[[0, 0], [0, width - kept.shape[1]]]))
    return op.concatenate(parts, 1)


@converts("ai.onnx.ml.ZipMap")
def _zip_map(node: Node, scores: Expr) -> Expr:
    return samples(scores)


def _position(x: Expr, keys: Array) -> Expr:
    """Where each element is last among `keys`, or else their number. NaN matches NaN."""
    if not keys.size:
        raise ValueError("it has no keys")
    distinct, from_the_end = np.unique(keys[::-1], return_index=True)
    table = const(distinct, x.dtype)
    at = op.searchsorted(table, x)
    nearest = op.take(table, at)
    is_found = op.equal(nearest, x) | (op.not_equal(nearest, nearest) & op.not_equal(x, x))
    return op.where(is_found, op.take(const(keys.size - 1 - from_the_end, "int32"), at), keys.size)


@converts("ai.onnx.ml.OneHotEncoder")
def _one_hot_encoder(node: Node, x: Expr) -> Expr:
    categories = numbers(node, "cats_int64s", "int64")
    at = node.bind(_position(cast(x, "int64"), categories))
    if not node["zeros"]:
        message = "is given a value that is not among its categories"
        node.bindings.require(op.all(at < categories.size), message)
    return op.one_hot(at, depth=categories.size)


@converts("ai.onnx.ml.LabelEncoder")
def _label_encoder(node: Node, x: Expr) -> Expr:
    keys, values = _listed(node, "keys"), _listed(node, "values")
    if len(keys) != len(values):
        raise ValueError(f"it has {len(keys)} keys and {len(values)} values")
    default = node["default_tensor"]
    if default is None:
        default = node["default_float" if values.dtype.name in FLOAT else "default_int64"]
    table = const(np.append(values, np.array(default).astype(values.dtype)))
    return op.take(table, _position(x, keys))


def _listed(node: Node, name: str) -> Array:
    for suffix, dtype in [("tensor", None), ("int64s", "int64"), ("floats", "float32")]:
        if (stated := node[f"{name}_{suffix}"]) is not None:
            return np.ravel(np.array(stated, dtype))
    raise Unsupported(f"needs `{name}` that are numbers, as there are no strings")
