"""Shrinks, explains and saves each new kind of fault, and replays the findings that were saved."""

import time
import timeit
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import attrs

from twinvm.base.errors import ArgumentError
from twinvm.fuzz.campaign import findings
from twinvm.fuzz.campaign.findings import Finding
from twinvm.fuzz.campaign.workers import CampaignPlan, sandboxed, verdict_of
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.judging.against import AnySetup, judge_any, judge_model
from twinvm.fuzz.judging.expected import with_statement
from twinvm.fuzz.judging.oracles import LIMITS, Fault, Verdict, judge
from twinvm.fuzz.judging.setups import VmSetup
from twinvm.fuzz.others.parts import Part
from twinvm.fuzz.others.reproducer import versions_for
from twinvm.fuzz.others.trials import OnnxSetup
from twinvm.fuzz.sandbox import Sandbox
from twinvm.fuzz.shrinking.shrinker import shrink
from twinvm.ir.ops.registry import has_registrations
from twinvm.ir.values.limits import Limits

_SHRINKING_SECONDS = 60
_SHRINKING_A_MODEL = 15
"""It is cut down to its faulty nodes in any case, so only its tensors are left to shrink."""
_SHRINKING_OVERTIME = 15
_LEAST_TIMEOUT = 0.25

_Request: TypeAlias = tuple[Sample, bool, Limits]


@attrs.define
class Collector:
    plan: CampaignPlan
    found: list[Finding]
    out: Path | None
    deadline: float
    known: frozenset[str]
    """The kinds of fault to pass over."""
    _kinds: dict[str, str] = attrs.field(factory=dict)
    """For each kind that was met, the kind that it shrank to."""
    _sandboxes: dict[tuple[str, ...], Sandbox[_Request, Verdict]] = attrs.field(factory=dict)
    """The last one, by the names of its engines, which may be slow to start."""
    _stack: ExitStack = attrs.field(factory=ExitStack)

    def close(self) -> None:
        self._stack.close()

    def investigate(self, index: int, fault: Fault, sample: Sample) -> bool:
        """Whether the fault is a known one."""
        kind = kind_of(fault, self.plan.engines)
        if kind not in self.known and kind not in self._kinds:
            # A crash does not always say which engine it was in, and some faults are in none.
            is_anywhere = fault.oracle in ("crash", "hang") and not fault.engine
            setups = [s for s in self.plan.setups(index) if is_anywhere or s.name == fault.engine]
            explained = fault
            try:
                if fault.oracle != "hang":  # Each attempt would take as long as the limit.
                    sample, explained = self._shrunk(sample, fault, setups)
                    sample = sample if explained.evidence else _with_expected_result(sample)
                elif fault.evidence:
                    again = verdict_of(self._sandbox(setups).ask((sample, True, LIMITS))).fault
                    explained = again or fault
            finally:  # After Ctrl-C, the finding is kept as it came.
                shrunk = kind_of(explained, self.plan.engines)
                if shrunk not in self.known and shrunk not in self._kinds:
                    self._keep(index, explained, sample, setups)
                self._kinds |= {kind: shrunk, shrunk: shrunk}
        return self._kinds.get(kind, kind) in self.known

    def _shrunk(
        self, sample: Sample, fault: Fault, setups: Sequence[AnySetup]
    ) -> tuple[Sample, Fault]:
        usual = _SHRINKING_A_MODEL if fault.evidence else _SHRINKING_SECONDS
        seconds = min(self.deadline - time.monotonic() + _SHRINKING_OVERTIME, usual)
        # With no engine to blame, the fault may be in exporting the program for one.
        sandbox = self._sandbox(
            setups or [x for x in self.plan.engines if isinstance(x, OnnxSetup)]
        )

        def fault_in(
            candidate: Sample, explain: bool = False, limits: Limits = LIMITS
        ) -> Fault | None:
            found = verdict_of(sandbox.ask((candidate, explain, limits))).fault
            return found if found and found.is_like(fault) else None

        # An edit may make a loop endless, so a candidate gets as long as the original took.
        took = timeit.timeit(lambda: fault_in(sample), number=1)
        brief = attrs.evolve(LIMITS, timeout=max(took, _LEAST_TIMEOUT))
        small = shrink(sample, lambda each: bool(fault_in(each, limits=brief)), seconds)
        return small, fault_in(small, explain=True) or fault_in(small) or fault

    def _sandbox(self, setups: Sequence[AnySetup]) -> Sandbox[_Request, Verdict]:
        def work(safe: Sequence[AnySetup], request: _Request) -> Verdict:
            candidate, explain, limits = request
            return judge_any(candidate, safe, explain, limits)

        names = tuple(each.name for each in setups)
        if names not in self._sandboxes or not self.plan.exports:
            self.close()
            self._sandboxes = {names: self._stack.enter_context(sandboxed(work, setups))}
        return self._sandboxes[names]

    def _keep(self, index: int, fault: Fault, sample: Sample, setups: Sequence[AnySetup]) -> None:
        other = next((each for each in setups if not isinstance(each, VmSetup)), None)
        files, versions = {}, {}
        if fault.evidence and isinstance(other, OnnxSetup):
            sample = Sample(fault.evidence.program, fault.evidence.part.inputs)
            files = fault.evidence.files(other.engine, fault.summary)
            versions = versions_for(other.engine)
        finding = Finding(
            fault.oracle,
            fault.summary,
            sample.text,
            sample.inputs,
            self.plan.seed,
            index,
            tuple(setup for setup in setups if isinstance(setup, VmSetup)),
            other.name if other else None,
            has_plugins=has_registrations(),
            kind=kind_of(fault, self.plan.engines),
            model=fault.evidence.part.content if fault.evidence else None,
            versions=versions,
        )
        self.found.append(findings.save(finding, self.out, files) if self.out else finding)


def _with_expected_result(sample: Sample) -> Sample:
    """The interpreter's, unless the fault is its own."""

    def work(_: object, sample: Sample) -> Verdict:
        return judge(sample, ())

    with sandboxed(work, ()) as sandbox:
        expected = verdict_of(sandbox.ask(sample)).expected
    return attrs.evolve(sample, text=with_statement(sample.text, expected)) if expected else sample


def kind_of(fault: Fault, others: Sequence[AnySetup]) -> str:
    """Faults count as one if they arise at one place, or else at one operator, of one engine."""
    engine = fault.engine if any(each.name == fault.engine for each in others) else None
    return ": ".join(filter(None, (engine, fault.oracle, fault.site or fault.operator)))


def replayed(finding: Finding, engines: Sequence[AnySetup]) -> Verdict:
    """A finding that has a model runs that very model."""

    def work(safe: Sequence[AnySetup], _: None) -> Verdict:
        if finding.model is None:
            return judge_any(Sample(finding.program, finding.inputs), safe)
        exporting = [each for each in safe if isinstance(each, OnnxSetup)]
        return judge_model(Part(finding.model, finding.inputs), exporting)

    if finding.model and not all(isinstance(each, OnnxSetup) for each in engines):
        raise ArgumentError("this finding is an ONNX model, which only a `tw.OnnxEngine` can run")
    with sandboxed(work, [*finding.setups, *engines]) as sandbox:
        return verdict_of(sandbox.ask(None))


def kinds_saved_in(folder: Path, engines: Sequence[AnySetup]) -> Iterator[str]:
    for finding in findings.load_all(folder):
        own = [each for each in engines if each.name == finding.engine]
        if finding.kind:
            yield finding.kind
        elif (own or not finding.engine) and (fault := replayed(finding, own).fault):
            yield kind_of(fault, own)  # Earlier releases did not record it.
