"""Runs numbered cases on twinvm and on ONNX Runtime, and counts what came of them."""

from collections import Counter
from contextlib import closing

import attrs

import twinvm as tw
from tests.support.onnx_fuzz import listed_extensions  # noqa: F401
from tests.support.onnx_fuzz.cases import case_for
from tests.support.onnx_fuzz.comparison import difference
from tests.support.onnx_fuzz.drafts import RECIPES
from tests.support.onnx_fuzz.listed import listed_difference, listed_refusal
from tests.support.onnx_fuzz.peer import Peer, PeerRefuses, run_reference
from tests.support.onnx_fuzz.trials import Trial, results_of
from twinvm.fuzz.compare.bits import first_difference

_NEWER_THAN_THE_PEER = """CausalConvWithState Expm1 GeGLU GroupedMatMul LinearAttention Log1p
    LogCumSumExp Pack SwiGLU Unpack"""
"""ONNX Runtime 1.32 lacks these, so they are compared with `onnx.reference`."""
_BY_THE_REFERENCE = [*_NEWER_THAN_THE_PEER.split(), "Bernoulli"]  # Whose chance it inverts.
_MOST_DRAWN_PER_CASE = 3
_LEAST_SHARE_AGREEING = 0.85
_ENOUGH_FOR_EVERY_OPERATOR = 3000


@attrs.define
class Tally:
    wanted: int
    operators: tuple
    drawn: int = 0
    on_the_vm: int = 0
    agreed: Counter = attrs.field(factory=Counter)
    """By operator."""
    listed: Counter = attrs.field(factory=Counter)
    """By the name that the docs give the difference or the refusal."""
    differences: dict = attrs.field(factory=dict)
    """By the number of the case."""

    @property
    def compared(self):
        return self.agreed.total() + self.listed.total() + len(self.differences)

    def faults(self):
        """Every reason why the run is no pass."""
        found = [f"case {number}: {what}" for number, what in self.differences.items()]
        if self.agreed.total() < max(self.wanted * _LEAST_SHARE_AGREEING, 1):
            found.append(f"only {self.agreed.total()} cases agreed, of {self.wanted} wanted")
        if self.wanted >= _ENOUGH_FOR_EVERY_OPERATOR:
            unmet = sorted(set(self.operators or RECIPES) - set(self.agreed))
            found += [f"no case of {name} agreed" for name in unmet]
        return found


def run_campaign(seed, cases, operators=(), vm_every=97):
    """Draw nodes until `cases` of them are compared. One that ONNX Runtime refuses is not."""
    tally = Tally(cases, tuple(operators))
    with closing(Peer()) as peer:
        while tally.compared < cases and tally.drawn < cases * _MOST_DRAWN_PER_CASE:
            number, tally.drawn = tally.drawn, tally.drawn + 1
            case, on_the_vm = case_for(seed, number, operators), number % vm_every == vm_every - 1
            try:
                fault = _judge(case, peer, on_the_vm, tally)
            except Exception as error:
                fault = f"{type(error).__name__}: {error}"
            if fault:
                node = case.node
                tally.differences[number] = f"{node.name}-{node.version}: {fault}"
    return tally


def _judge(case, peer, on_the_vm, tally):
    """What is wrong, if anything. The rest is counted in `tally`."""
    try:
        run = run_reference if case.node.name in _BY_THE_REFERENCE else peer.run
        expected = run(case.model, case.feed)
    except PeerRefuses:
        return _accepts_nonsense(case)
    try:
        found = results_of(case)
    except tw.Error as error:
        if (name := listed_refusal(case.node, error)) is None:
            return f"refused: {error.message}"
        tally.listed[name] += 1
        return None
    if on_the_vm:
        tally.on_the_vm += 1
        if disagreement := first_difference(found, results_of(case, "vm")):
            return f"the engines disagree: {disagreement}"
    if (fault := difference(found, expected)) is None:
        tally.agreed[case.node.name] += 1
    elif name := listed_difference(Trial(case, found, expected, peer)):
        tally.listed[name] += 1
    else:
        return fault
    return None


def _accepts_nonsense(case):
    node = case.node
    if node.spoilt is None or node[node.spoilt] != "other":
        return None
    try:
        results_of(case)
    except tw.Error:
        return None
    return f"accepts {node.spoilt}='other'"
