"""A case on which the two runtimes differ, and the ways to find out why."""

import copy
from collections.abc import Callable

import attrs
import numpy as np

from tests.support.onnx_fuzz.cases import Case, case_of
from tests.support.onnx_fuzz.comparison import agreement, difference
from tests.support.onnx_fuzz.peer import Peer, PeerRefuses, run_reference
from twinvm import onnx_backend


def results_of(case, engine="interp"):
    return list(onnx_backend.prepare(case.model, engine=engine).run(case.feed))


@attrs.frozen
class Trial:
    case: Case
    found: list
    expected: list
    peer: Peer
    explain: Callable[["Trial"], str | None] = lambda trial: None
    """Names another listed cause, for a case that has two."""

    @property
    def node(self):
        return self.case.node

    @property
    def operands(self):
        return [each and each.value for each in self.node.operands]

    def reference_agrees(self):
        """Whether `onnx.reference` gives our results."""
        try:
            return difference(self.found, run_reference(self.case.model, self.case.feed)) is None
        except PeerRefuses:
            return False

    def results_given(self, operands):
        return results_of(self._changed(operands, {}))

    def agrees_except(self, is_excused):
        """Whether the results differ only at the elements of a mask."""
        return all(
            (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            and np.all(agreement(ours, theirs) | is_excused)
            for ours, theirs in zip(self.found, self.expected, strict=True)
        )

    def peer_agrees_given(self, operands=None, **attributes):
        """Whether ONNX Runtime gives our results for a node that ONNX says means the same."""
        return self._peer_gives(self._changed(operands, attributes), self.found)

    def both_agree_given(self, operands=None, **attributes):
        """Whether the difference goes away with its supposed cause."""
        case = self._changed(operands, attributes)
        return self._peer_gives(case, results_of(case))

    def _peer_gives(self, case, results):
        try:
            rest = Trial(case, results, self.peer.run(case.model, case.feed), self.peer)
        except PeerRefuses:
            return False
        return difference(results, rest.expected) is None or bool(self.explain(rest))

    def _changed(self, operands, attributes):
        """`operands` maps positions to values. An attribute of None is left out."""
        node = copy.copy(self.node)
        node.attributes = {k: v for k, v in (node.attributes | attributes).items() if v is not None}
        node.operands = list(node.operands)
        for position, value in (operands or {}).items():
            node.replace(position, value)
        return case_of(node)
