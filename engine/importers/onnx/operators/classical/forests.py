"""Trees as tables, down which every sample walks every tree at once, a level at a time."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from twinvm.importers.formulas import cast
from twinvm.importers.onnx.loops import Step, loop
from twinvm.importers.onnx.node import Node
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dtypes import Array

MODES = [*(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")), "LEAF"]
"""In the order of `TreeEnsemble`'s codes."""
MEMBER, LEAF = MODES.index("BRANCH_MEMBER"), MODES.index("LEAF")

_TESTS = ("less_equal", "less", "greater_equal", "greater", "equal", "not_equal")
_AGGREGATES: dict[str, tuple[np.ufunc, float, Callable[..., Expr]]] = {
    "SUM": (np.add, 0, op.sum),
    "AVERAGE": (np.add, 0, op.sum),
    "MIN": (np.minimum, np.inf, op.min),
    "MAX": (np.maximum, -np.inf, op.max),
}


@attrs.frozen(kw_only=True)
class Forest:
    """Each table has a row for each node, leaves included. Branches may share their children."""

    modes: Array
    features: Array
    thresholds: Array
    """For a test of membership, its row of `sets`."""
    missing_is_true: Array
    children: Array
    """Where a false test leads, and where a true one does."""
    roots: Array
    sets: Array = attrs.field(factory=lambda: np.empty((0, 0)))
    """Padded with NaN."""
    votes: tuple[Array, Array, Array]
    """For each weight, its leaf, its target and its value."""

    def scores(self, node: Node, x: Expr, targets: int, aggregate: str) -> Expr:
        """For each sample and each target. Where no tree gives one, it is 0."""
        leaves, chosen, weights = self.votes
        _require_within(self.roots, len(self.modes), "a root")
        _require_within(self.children[self.modes != LEAF], len(self.modes), "a branch's child")
        _require_within(chosen, targets, "a weight's target")
        depth, trees, originals = self._unshared()
        at = self._walk(node, x, depth, trees, originals)
        combine, nothing, reduce = _AGGREGATES[aggregate]
        # Leaves are numbered tree by tree, so those of a tree have a stretch of `table` for each
        # target that it speaks of. In boosting that is one target.
        starts = np.searchsorted(trees[self.modes[originals] == LEAF], range(len(self.roots) + 1))
        copies, votes = _joined(originals[: starts[-1]], leaves)
        pairs, pair = np.unique(chosen[votes] * len(starts) + trees[copies], return_inverse=True)
        target, tree = np.divmod(pairs, len(starts))
        ends = np.cumsum(np.diff(starts)[tree])
        offsets = ends - starts[tree + 1]
        table = np.full(ends.max(initial=0) + 1, nothing, weights.dtype)
        combine.at(table, offsets[pair] + copies, weights[votes])
        # A row of trees for each target. A short one is padded with reads past the end of `table`.
        column = np.arange(len(pairs)) - np.searchsorted(target, target)
        speakers = np.zeros((targets, column.max(initial=0) + 1), "int32")
        shifts = np.full_like(speakers, len(table))
        speakers[target, column], shifts[target, column] = tree, offsets
        found = op.take(const(table), op.take(at, const(speakers), axis=1) + shifts)
        # In float64 equal votes add up alike whichever trees cast them, so a tie stays a tie.
        total = cast(reduce(cast(found, "float64"), [2]), found.dtype)
        if aggregate == "AVERAGE":
            return total / len(self.roots)
        return op.where(op.equal(total, nothing), 0, total) if nothing else total

    def _unshared(self) -> tuple[int, Array, Array]:
        """The depth; and a tree and a node for each node of each tree, with all leaves first."""
        count = len(self.modes)
        levels = [np.arange(len(self.roots)) * count + self.roots]
        is_met = np.zeros(count, bool)
        while True:
            trees, nodes = np.divmod(levels[-1], count)
            is_met[nodes] = True
            if not (is_branch := self.modes[nodes] != LEAF).any():
                break
            if len(levels) > np.count_nonzero(is_met):
                raise ValueError("a branch of one of its trees leads back to itself")
            levels.append(
                np.unique(trees[is_branch, None] * count + self.children[nodes[is_branch]])
            )
        trees, nodes = np.divmod(np.unique(np.concatenate(levels)), count)
        order = np.argsort(self.modes[nodes] != LEAF, kind="stable")
        return len(levels) - 1, trees[order], nodes[order]

    def _walk(self, node: Node, x: Expr, depth: int, trees: Array, originals: Array) -> Expr:
        """The leaf that each sample reaches in each tree. A leaf is its own child."""
        keys = trees * len(self.modes) + originals
        order = np.argsort(keys)

        def numbered(tree: Array, original: Array) -> Any:
            return order[np.searchsorted(keys, tree * len(self.modes) + original, sorter=order)]

        is_leaf = self.modes[originals] == LEAF
        below = np.where(is_leaf[:, None], originals[:, None], self.children[originals])
        children = const(numbered(trees[:, None], below).ravel(), "int32")
        features = np.where(is_leaf, 0, self.features[originals])
        width = x.shape[1]
        _require_within(features, width if isinstance(width, int) else 2**31, "a feature")

        def descend(level: Expr, at: Expr) -> Step:
            value = node.bind(op.gather(x, op.take(const(features, "int32"), at), axis=1))
            is_true = self._test(value, lambda table: op.take(const(table[originals]), at))
            return Step([op.take(children, 2 * at + cast(is_true, "int32"))])

        roots = const(numbered(np.arange(len(self.roots)), self.roots), "int32")
        start = op.broadcast_to(roots, [x.shape[0], len(self.roots)])
        return loop(node.bindings, depth, [start], descend).state[0] if depth else start

    def _test(self, value: Expr, read: Callable[[Array], Expr]) -> Expr:
        threshold = read(self.thresholds.astype(value.dtype))

        def test(mode: int) -> Expr:
            if mode != MEMBER:
                return op[_TESTS[mode]](value, threshold)
            members = op.take(const(self.sets, value.dtype), cast(threshold, "int32"), axis=0)
            return op.any(op.equal(op.expand_dims(value, -1), members), [-1])

        first, *others = np.unique(self.modes[self.modes != LEAF]).tolist()
        is_true = test(first)
        for mode in others:
            is_true = op.where(op.equal(read(self.modes.astype("int8")), mode), test(mode), is_true)
        if self.missing_is_true.any():
            is_true |= op.isnan(value) & read(self.missing_is_true)
        return is_true


def _joined(a: Array, b: Array) -> tuple[Array, Array]:
    """The positions in `a` and in `b` of every pair of equal elements."""
    order = np.argsort(b, kind="stable")
    first, last = (np.searchsorted(b, a, side, order) for side in ("left", "right"))
    in_a = np.repeat(np.arange(len(a)), last - first)
    return in_a, order[first[in_a] + np.arange(len(in_a)) - np.searchsorted(in_a, in_a)]


def _require_within(indices: Array, count: int, what: str) -> None:
    if (outside := indices[(indices < 0) | (indices >= count)]).size:
        raise ValueError(f"{what} is number {outside[0]}, and there are {count}")
