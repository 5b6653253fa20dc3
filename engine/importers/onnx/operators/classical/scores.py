"""What the estimators share: samples going in, and scores and labels coming out.

ONNX says little of classifiers with two classes. Converters are written to what ONNX Runtime does
with them, so that is what is done here.
"""

import math
from typing import Any

import numpy as np

from twinvm.importers.formulas import cast
from twinvm.importers.onnx.node import Node
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import Array, DType

_AS_GOOD_AS_ZERO = 1e-7
_WINITZKI = 0.147


def samples(x: Expr, dtype: DType = "float32") -> Expr:
    """A row of features for each sample. A vector is one sample."""
    if len(x.shape) not in (1, 2):
        raise ValueError(f"it takes a vector or a matrix, found rank {len(x.shape)}")
    return cast(x if len(x.shape) == 2 else op.expand_dims(x, 0), dtype)


def numbers(node: Node, name: str, dtype: DType = "float32", count: int | None = None) -> Array:
    """A list of numbers, which may be given as a tensor. It must hold `count`, if that is given."""
    stated: Any = node[f"{name}_as_tensor"] if node[name] is None else node[name]
    found = np.ravel(np.array(() if stated is None else stated, dtype))
    if count not in (None, len(found)):
        raise ValueError(f"it needs {count} values of `{name}`, found {len(found)}")
    return found


def matrix(node: Node, name: str, rows: int) -> Array:
    found = numbers(node, name)
    if rows < 1 or not found.size or found.size % rows:
        raise ValueError(f"its {found.size} values of `{name}` do not make {rows} rows")
    return found.reshape(rows, -1)


def class_labels(node: Node) -> list[int]:
    if not (labels := node["classlabels_ints"] or node["classlabels_int64s"]):
        raise ValueError("it has no class labels")
    return list(labels)


def labelled(labels: list[int], index: Expr) -> Expr:
    return op.take(const(labels, "int64"), cast(index, "int32"), mode="fast")


def both_classes(score: Expr, how: str, is_chance: bool) -> Expr:
    """The final scores of two classes, from a column of scores for the second."""
    both = op.concatenate([1 - score if is_chance and how != "LOGISTIC" else -score, score], 1)
    return both if how.startswith("SOFTMAX") else transformed(both, how)


def transformed(scores: Expr, how: str) -> Expr:
    """But for `PROBIT`, it leaves a lone score as it is."""
    match how if how == "PROBIT" or scores.shape[1] != 1 else "NONE":
        case "LOGISTIC":
            return op.sigmoid(scores)
        case "SOFTMAX":
            return op.nn.softmax(scores)
        case "SOFTMAX_ZERO":
            powers = op.exp(scores - op.max(scores, [1], keepdims=True))
            powers = op.where(abs(scores) > _AS_GOOD_AS_ZERO, powers, 0)
            return powers / op.sum(powers, [1], keepdims=True)
        case "PROBIT":
            return _probit(scores)
    return scores


def _probit(chance: Expr) -> Expr:
    """By Winitzki's approximation to the inverse of `erf`, as in `onnx.reference`."""
    x = 2 * cast(chance, "float64") - 1
    log = op.log1p(-x * x)
    middle = 2 / (math.pi * _WINITZKI) + log / 2
    size = op.sqrt(2 * (op.sqrt(middle * middle - log / _WINITZKI) - middle))
    return cast(op.where(x < 0, -size, size), chance.dtype)
