"""Choosing among overlapping boxes. A box is (top, left, bottom, right)."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from twinvm.importers.tflite.model import DETECTION
from twinvm.importers.tflite.node import Node, Operand, converts
from twinvm.importers.tflite.scanning import scan
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

_OUT = -math.inf
"""The score of a box that cannot be chosen."""

Rescore: TypeAlias = Callable[[Expr, Expr], Expr]
"""From each box's score, and its overlap with the box just chosen, to its new score."""


def _greedy(boxes: Expr, scores: Expr, rounds: Dim, rescore: Rescore) -> tuple[Expr, Expr]:
    """For each row of `scores`, the best box left in each round, and its score then."""
    # One box that is already out gives every round something to choose.
    boxes = op.nn.pad(boxes, 0.0, [(0, 1), (0, 0)])
    scores = op.nn.pad(scores, _OUT, [(0, 0), (0, 1)])
    corners = list(op.split(boxes, 2, axis=-1))
    low, high = op.minimum(*corners), op.maximum(*corners)

    def choose(_: Sequence[Expr], state: Sequence[Expr]) -> list[Expr]:
        left = state[1]
        best, score = op.argmax(left, axis=1, keepdims=True), op.max(left, axis=1, keepdims=True)
        own_low, own_high = op.take(low, best, axis=0), op.take(high, best, axis=0)
        shared = _area(op.maximum(low, own_low), op.minimum(high, own_high))
        union = _area(own_low, own_high) + _area(low, high) - shared
        rescored = rescore(left, op.where(shared > 0, shared / op.where(shared > 0, union, 1), 0))
        choice = op.concatenate((best.astype("float64"), score.astype("float64")), axis=1)
        return [choice, op.where(op.iota(left.shape, 1) == best, _OUT, rescored)]

    start = [op.zeros([scores.shape[0], 2], "float64"), scores]
    choices = scan(choose, [op.iota([dims.maximum(rounds, 1)])], start, axis=0)[0]
    indices, best = (op.transpose(op.take(choices, k, axis=2)) for k in range(2))
    return indices.astype("int32"), best.astype("float32")


def _area(low: Expr, high: Expr) -> Expr:
    return op.prod(op.maximum(high - low, 0), axis=-1)


def _first(x: Expr, count: Dim, fill: float) -> Expr:
    """A vector, cut or padded to `count` elements."""
    return op.nn.pad(x, fill, [(0, count - x.shape[0])])


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _non_max_suppression(node: Node) -> list[Expr]:
    boxes, scores, count, overlap_limit, least, *sigma = node.exprs

    def rescore(scores: Expr, overlap: Expr) -> Expr:
        if sigma:  # What does not fade is kept finite, for the gradient.
            fades, rate = (sigma[0] > 0) & (scores > _OUT), -0.5 / op.where(sigma[0] > 0, *sigma, 1)
            faded = op.where(fades, scores, 0) * op.exp(rate * overlap * overlap)
            scores = op.where(fades, faded, scores)
        return op.where((overlap < overlap_limit) & (scores > least), scores, _OUT)

    sizes = node[2].sizes
    rounds = dims.minimum(scores.shape[0], *sizes or ())
    eligible = op.expand_dims(op.where(scores > least, scores, _OUT), 0)
    indices, best = (op.squeeze(each, [0]) for each in _greedy(boxes, eligible, rounds, rescore))
    is_chosen = (best > _OUT) & (op.iota(best.shape) < count)
    results = [op.where(is_chosen, each, 0) for each in [indices, *[best] * len(sigma)]]
    if sizes:
        results = [_first(each, sizes[0], 0) for each in results]
    else:
        widths = op.reshape(count - op.dimensions(best.shape[0], "int32"), [1, 1])
        results = [op.dyn.nn.pad(each, widths * np.array([0, 1], "int32")) for each in results]
    return [*results, op.sum(is_chosen.astype("int32"))]


@converts(DETECTION)
def _detection_postprocess(node: Node) -> list[Expr]:
    options, count = node.options, node.options["max_detections"]
    if options["max_classes_per_detection"] != 1:
        node.refuse("is supported only with one class for each detection")
    boxes = _decoded(node, op.squeeze(_real(node[0]), [0]), _real(node[2]))
    # Any scores before those of the classes are for the background.
    scores = op.squeeze(_real(node[1]), [0])
    scores = op.strided_slice(scores, [-options["num_classes"]], [None], axes=[1])

    def greedy(rows: Expr, rounds: int) -> tuple[Expr, Expr]:
        eligible = op.where(rows >= options["nms_score_threshold"], rows, _OUT)
        limit = options["nms_iou_threshold"]
        rounds_needed = dims.minimum(rounds, boxes.shape[0])
        return _greedy(
            boxes, eligible, rounds_needed, lambda s, iou: op.where(iou > limit, _OUT, s)
        )

    if options["use_regular_nms"]:
        indices, best = greedy(op.transpose(scores), options["detections_per_class"] or 100)
        classes = op.iota(best.shape, 0)
    else:
        indices, best = greedy(op.expand_dims(op.max(scores, axis=1), 0), count)
        classes = op.take(op.argmax(scores, axis=1), indices)
    best, order = op.topk(op.reshape(best, [-1]), 0)
    best, order = (
        op.expand_dims(_first(each, count, fill), 0) for each, fill in ((best, _OUT), (order, 0))
    )
    is_chosen = best > _OUT
    return [
        op.where(op.expand_dims(is_chosen, 2), op.take(boxes, op.take(indices, order), axis=0), 0),
        op.where(is_chosen, op.take(classes, order), 0).astype("float32"),
        op.where(is_chosen, best, 0),
        op.sum(is_chosen.astype("float32"), axis=1),
    ]


def _real(x: Operand) -> Expr:
    return x.centred("float32") * x.tensor.scale if x.tensor.is_quantized else x.expr


def _decoded(node: Node, encodings: Expr, anchors: Expr) -> Expr:
    """Both give centres and then sizes, the encodings relative to the anchors."""
    scales = np.array([node.options[f"{each}_scale"] for each in "yxhw"], "float32")
    encodings = op.strided_slice(encodings, [0], [4], axes=[1]).astype("float64")
    offset, growth = op.split(encodings / scales.astype("float64"), 2, axis=1)
    place, size = op.split(anchors.astype("float64"), 2, axis=1)
    centre = (offset * size + place).astype("float32")
    half = (0.5 * op.exp(growth) * size).astype("float32")
    return op.concatenate((centre - half, centre + half), axis=1)
