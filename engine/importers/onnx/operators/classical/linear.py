"""Linear models and support vector machines."""

import numpy as np

from twinvm.importers.formulas import cast, reshaped
from twinvm.importers.onnx.loops import Step, loop
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.classical.scores import (
    both_classes,
    class_labels,
    labelled,
    matrix,
    numbers,
    samples,
    transformed,
)
from twinvm.importers.onnx.schemas import declares
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import Array

# These three are libsvm's, and decide its probabilities from their third digit on.
_LEAST_CHANCE = 1e-7
TOLERANCE = 0.005
_MOST_SWEEPS = 100


def _affine(node: Node, x: Expr, outputs: int) -> Expr:
    scores = op.nn.dense(samples(x), const(matrix(node, "coefficients", outputs)))
    return scores + numbers(node, "intercepts", count=outputs) if node["intercepts"] else scores


@converts("ai.onnx.ml.LinearRegressor")
def _linear_regressor(node: Node, x: Expr) -> Expr:
    return transformed(_affine(node, x, node["targets"]), node["post_transform"])


@converts("ai.onnx.ml.LinearClassifier")
def _linear_classifier(node: Node, x: Expr) -> list[Expr]:
    labels, how = class_labels(node), node["post_transform"]
    scores = node.bind(_affine(node, x, len(node["intercepts"] or labels)))
    if scores.shape[1] != 1:
        return [labelled(labels, op.argmax(scores, [1])), transformed(scores, how)]
    is_second = op.squeeze(scores, 1) > 0
    if len(labels) != 2:
        return [cast(is_second, "int64"), transformed(scores, how)]
    return [labelled(labels, is_second), both_classes(scores, how, is_chance=True)]


def _squared_distances(a: Expr, b: Expr) -> Expr:
    """Between the rows of two matrices. It is a product, in float64 since its terms cancel."""
    x, y = cast(a, "float64"), cast(b, "float64")
    squares = op.sum(x * x, [1], keepdims=True) + op.sum(y * y, [1])
    return cast(op.maximum(squares - 2 * op.nn.dense(x, y), 0), a.dtype)


@declares("com.microsoft.CDist", metric="sqeuclidean")
def _distances(node: Node, a: Expr, b: Expr) -> Expr:
    squares = _squared_distances(a, b)
    return op.sqrt(squares) if node["metric"] == "euclidean" else squares


def _kernel(node: Node, x: Expr, count: int) -> Expr:
    """Between each sample and each of the `count` support vectors."""
    vectors = const(matrix(node, "support_vectors", count))
    gamma, offset, degree = node["kernel_params"] or (0, 0, 0)
    if node["kernel_type"] == "RBF":
        return op.exp(_squared_distances(samples(x), vectors) * -gamma)
    products = op.nn.dense(samples(x), vectors)
    if node["kernel_type"] == "LINEAR":
        return products
    shifted = products * gamma + offset
    return shifted**degree if node["kernel_type"] == "POLY" else op.tanh(shifted)


@converts("ai.onnx.ml.SVMRegressor")
def _svm_regressor(node: Node, x: Expr) -> Expr:
    features = _kernel(node, x, node["n_supports"]) if node["n_supports"] else samples(x)
    scores = op.nn.dense(features, const(matrix(node, "coefficients", 1))) + numbers(node, "rho")[0]
    return op.where(scores > 0, const(1.0), -1) if node["one_class"] else scores


@converts("ai.onnx.ml.SVMClassifier")
def _svm_classifier(node: Node, x: Expr) -> list[Expr]:
    labels, how = class_labels(node), node["post_transform"]
    if not any(node["vectors_per_class"] or ()):
        weights = const(matrix(node, "coefficients", len(labels)))
        scores = op.nn.dense(samples(x), weights) + numbers(node, "rho")[0]
        return [labelled(labels, op.argmax(scores, [1])), transformed(scores, how)]
    duels = node.bind(_duels(node, x, len(labels)))
    votes = op.sum(_each_against_each(cast(duels > 0, "int32"), len(labels)), [2])
    if node["prob_a"]:
        slopes, offsets = (numbers(node, k, count=len(node["rho"])) for k in ("prob_a", "prob_b"))
        wins = op.clip(op.sigmoid(-(duels * slopes + offsets)), _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        scores = transformed(_coupled(node, _each_against_each(wins, len(labels))), how)
    elif len(labels) == 2:
        scores = both_classes(duels, how, is_chance=how != "NONE")
    else:
        scores = transformed(duels, how)
    return [labelled(labels, op.argmax(votes, [1])), scores]


def _duels(node: Node, x: Expr, classes: int) -> Expr:
    """For each pair of classes, a score that is positive if the first of them wins.

    The vectors are listed class by class, and each has a coefficient for every other class.
    """
    counts = numbers(node, "vectors_per_class", "int64", classes)
    kernel = _kernel(node, x, total := int(counts.sum()))
    coefficients = numbers(node, "coefficients", count=(classes - 1) * total).reshape(-1, total)
    within = np.arange(counts.max())
    members = np.minimum((np.cumsum(counts) - counts)[:, None] + within, total - 1)
    weights = np.where(within < counts[:, None], coefficients[:, members], 0).transpose(1, 2, 0)
    by_class = op.transpose(op.take(kernel, const(members), axis=1), [1, 0, 2])
    shares = op.transpose(op.matmul(by_class, const(weights)), [1, 0, 2])
    shares = reshaped(shares, [shares.shape[0], classes * (classes - 1)])
    first, second = np.triu_indices(classes, 1)

    def share(of: Array, against: Array) -> Expr:
        return op.take(shares, const(of * (classes - 1) + against - (against > of)), axis=1)

    return share(first, second) + share(second, first) + numbers(node, "rho", count=len(first))


def _each_against_each(wins: Expr, classes: int) -> Expr:
    """From the first's chance in each pair, that of each row's class against each column's."""
    pair = np.zeros((classes, classes), "int32")
    pair[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    spread = op.take(wins, const(pair + pair.T), axis=1)
    row, column = (op.iota([classes, classes], axis) for axis in (0, 1))
    return op.where(row < column, spread, op.where(row > column, 1 - spread, 0))


def _coupled(node: Node, wins: Expr) -> Expr:
    """The chance of each class, by the second method of Wu, Lin and Weng (2004).

    It minimises `p @ q @ p` one coordinate at a time, until the gradient `q @ p` is level.
    """
    count, classes, _ = wins.shape
    assert isinstance(classes, int)
    losses = op.transpose(wins, [0, 2, 1])
    diagonal = node.bind(op.sum(losses * losses, [2]))
    is_own = op.equal(op.iota([classes, classes], 0), op.iota([classes, classes], 1))
    q = node.bind(op.where(is_own, op.expand_dims(diagonal, 2), -wins * losses))

    def excess(p: Expr, gradient: Expr) -> Expr:
        return gradient - op.sum(p * gradient, [1], keepdims=True)

    def move(k: Expr, p: Expr, gradient: Expr) -> Step:
        step = node.bind(op.expand_dims(op.take(-excess(p, gradient) / diagonal, k, axis=1), 1))
        moved = p + step * op.take(cast(is_own, "float32"), k, axis=0)
        return Step([moved / (1 + step), (gradient + step * op.take(q, k, axis=1)) / (1 + step)])

    def sweep(turn: Expr, p: Expr) -> Step:
        gradient = node.bind(op.sum(q * op.expand_dims(p, 1), [2]))
        is_uneven = op.any(abs(excess(p, gradient)) >= TOLERANCE / classes, [1], keepdims=True)
        better = loop(node.bindings, classes, [p, gradient], move).state[0]
        return Step([op.where(is_uneven, better, p)], goes_on=op.any(is_uneven))

    even = op.full(const(1 / classes), shape=[count, classes])
    return loop(node.bindings, _MOST_SWEEPS, [even], sweep).state[0]
