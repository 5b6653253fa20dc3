"""The three operators for ensembles of trees, which list their nodes in two ways."""

import numpy as np

from twinvm.importers.formulas import cast
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.classical.forests import LEAF, MEMBER, MODES, Forest
from twinvm.importers.onnx.operators.classical.scores import (
    both_classes,
    class_labels,
    labelled,
    numbers,
    samples,
    transformed,
)
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import Array, DType

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def _real_samples(x: Expr) -> Expr:
    return samples(x, "float64" if x.dtype == "float64" else "float32")


def _missing_is_true(node: Node, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return numbers(node, name, "bool", count) if node[name] else np.zeros(count, bool)


def _named_forest(node: Node, kind: str, dtype: DType) -> Forest:
    """Each node is named by its tree and a number, and a tree's first node is its root."""
    codes = {name: code for code, name in enumerate(MODES)}
    modes = np.array([codes[name] for name in node["nodes_modes"] or ()], "int64")
    if not modes.size:
        raise ValueError("it has no `nodes_modes`")

    def listed(name: str, count: int = len(modes)) -> Array:
        return numbers(node, name, "int64", count)

    trees, is_branch = listed("nodes_treeids"), modes != LEAF
    names = trees << 32 | listed("nodes_nodeids")
    order = np.argsort(names)

    def found(tree: Array, number: Array) -> Array:
        rows: Array = order.take(
            np.searchsorted(names, tree << 32 | number, sorter=order), mode="clip"
        )
        for k in np.flatnonzero(names[rows] != tree << 32 | number):
            raise ValueError(f"its tree {tree[k]} has no node {number[k]}")
        return rows

    children = np.zeros((len(modes), 2), "int64")
    for side, name in enumerate(["nodes_falsenodeids", "nodes_truenodeids"]):
        children[is_branch, side] = found(trees[is_branch], listed(name)[is_branch])
    weights = numbers(node, f"{kind}_weights", dtype)
    tree, leaf, target = (
        listed(f"{kind}_{k}", len(weights)) for k in ("treeids", "nodeids", "ids")
    )
    return Forest(
        modes=modes,
        features=listed("nodes_featureids"),
        thresholds=numbers(node, "nodes_values", dtype, len(modes)),
        missing_is_true=_missing_is_true(node, len(modes)),
        children=children,
        roots=np.sort(np.unique(trees, return_index=True)[1]),
        votes=(found(tree, leaf), target, weights),
    )


def _based(node: Node, scores: Expr) -> Expr:
    base = numbers(node, "base_values", scores.dtype)
    return scores + base if base.size else scores


@converts("ai.onnx.ml.TreeEnsembleRegressor")
def _regressor(node: Node, x: Expr) -> Expr:
    x = _real_samples(x)
    forest = _named_forest(node, "target", x.dtype)
    scores = forest.scores(node, x, node["n_targets"] or 1, node["aggregate_function"])
    return transformed(cast(_based(node, scores), "float32"), node["post_transform"])


@converts("ai.onnx.ml.TreeEnsembleClassifier")
def _classifier(node: Node, x: Expr) -> list[Expr]:
    x, labels, how = _real_samples(x), class_labels(node), node["post_transform"]
    forest = _named_forest(node, "class", x.dtype)
    _, classes, weights = forest.votes
    scores = node.bind(_based(node, forest.scores(node, x, len(labels), "SUM")))
    final = transformed(cast(scores, "float32"), how)
    if len(labels) != 2:
        return [labelled(labels, op.argmax(scores, [1])), final]
    if len(named := np.unique(classes)) != 1:
        return [cast(scores[:, 1] > 0, "int64"), final]
    # Whichever class the weights name, they score the second.
    score, is_chance = op.take(scores, const(named), axis=1), bool(weights.min() >= 0)
    label = labelled(labels, op.squeeze(score, 1) > (0.5 if is_chance else 0))
    return [label, final if named[0] else both_classes(cast(score, "float32"), how, is_chance)]


@converts("ai.onnx.ml.TreeEnsemble")
def _ensemble(node: Node, x: Expr) -> Expr:
    """It lists its branches and its leaves apart. Here the leaves follow the branches."""
    rows, modes = _real_samples(x), numbers(node, "nodes_modes", "int64")
    weights = numbers(node, "leaf_weights", rows.dtype)
    if not node["tree_roots"]:
        raise ValueError("it has no `tree_roots`")
    if modes.max(initial=0) > MEMBER:
        raise ValueError(f"its `nodes_modes` must be at most {MEMBER}")

    def listed(name: str) -> Array:
        return numbers(node, f"nodes_{name}", "int64", len(modes))

    def with_leaves(table: Array, fill: int = 0) -> Array:
        return np.concatenate([table, np.full((len(weights), *table.shape[1:]), fill, table.dtype)])

    sides = [listed(f"{k}nodeids") + len(modes) * listed(f"{k}leafs") for k in ("false", "true")]
    splits = numbers(node, "nodes_splits", rows.dtype, len(modes))
    splits[modes == MEMBER] = np.arange(set_count := np.count_nonzero(modes == MEMBER))
    targets = numbers(node, "leaf_targetids", "int64", len(weights))
    forest = Forest(
        modes=with_leaves(modes, LEAF),
        features=with_leaves(listed("featureids")),
        thresholds=with_leaves(splits),
        missing_is_true=with_leaves(_missing_is_true(node, len(modes))),
        children=with_leaves(np.stack(sides, 1)),
        roots=numbers(node, "tree_roots", "int64"),
        sets=_sets(numbers(node, "membership_values", rows.dtype), int(set_count)),
        votes=(len(modes) + np.arange(len(weights)), targets, weights),
    )
    scores = forest.scores(
        node, rows, node["n_targets"] or 1, _AGGREGATES[node["aggregate_function"]]
    )
    return cast(transformed(scores, _TRANSFORMS[node["post_transform"]]), x.dtype)


def _sets(listed: Array, count: int) -> Array:
    """A row for each set. In the list, each ends with NaN."""
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)[:count]
    if len(sets) < count:
        raise ValueError(f"it needs {count} sets of `membership_values`, found {len(sets) - 1}")
    table = np.full((count, max(map(len, sets), default=0)), np.nan, listed.dtype)
    for row, members in zip(table, sets, strict=True):
        row[: len(members)] = members
    return table
