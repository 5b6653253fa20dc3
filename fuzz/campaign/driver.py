"""Runs a campaign: hands out programs, and shrinks, explains and saves each new kind of fault."""

import math
import os
import time
import timeit
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import attrs

from twinvm.base.errors import ArgumentError, LimitError, ParseError
from twinvm.fuzz.campaign import findings
from twinvm.fuzz.campaign.cluster import judge_on_cluster
from twinvm.fuzz.campaign.findings import Finding
from twinvm.fuzz.campaign.steering import Steering
from twinvm.fuzz.campaign.summary import Campaign
from twinvm.fuzz.campaign.workers import CampaignPlan, Turn, judge_all, sandboxed, verdict_of
from twinvm.fuzz.generation.programs import Sample, generate
from twinvm.fuzz.judging.expected import with_statement
from twinvm.fuzz.judging.oracles import LIMITS, Fault, Verdict, judge
from twinvm.fuzz.judging.setups import Setup, VmSetup
from twinvm.fuzz.judging.tally import Tally
from twinvm.fuzz.others.engines import ExternalEngine
from twinvm.fuzz.shrinking.shrinker import shrink
from twinvm.ir.ops.catalogue import built_in_operators, find_operator
from twinvm.ir.ops.registry import has_registrations
from twinvm.ir.values.limits import Limits

DEFAULT_SECONDS = 60
_SHRINKING_SECONDS = 60
_SHRINKING_OVERTIME = 15
_LEAST_TIMEOUT = 0.25
_TRIES_FOR_A_CALL = 100


def run_campaign(
    seed: int = 0,
    *,
    count: int | None = None,
    seconds: float | None = None,
    jobs: int = 1,
    operators: Sequence[str] = (),
    graphs_only: bool = False,
    engines: Sequence[ExternalEngine] = (),
    out: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    max_findings: int | None = None,
    progress: Callable[[Campaign], None] | None = None,
) -> Campaign:
    """Fuzz the VM, or else `engines`, against the interpreter.

    It stops at `count` programs, `seconds` or `max_findings`, whichever comes first, and after a
    minute if given neither of the first two. Ctrl-C stops it too, and keeps what it has found.
    Findings are saved under `out`. `progress` is called after each program.
    """
    for name, value in {"count": count, "seconds": seconds, "jobs": jobs}.items():
        if value is not None and not value >= (name == "jobs"):
            raise ArgumentError(f"`{name}` cannot be {value}")
    if not all(isinstance(each, ExternalEngine) for each in engines):
        raise ArgumentError("each of `engines` must be a `tw.ExternalEngine`")
    operators = [operators] if isinstance(operators, str) else operators
    try:
        focus = [find_operator(name) for name in operators]
    except ParseError as error:
        raise ArgumentError(error.message, help=error.help) from None
    for name in sorted(operators - built_in_operators().keys()):
        _require_a_call(name)
    if seconds is None:
        seconds = DEFAULT_SECONDS if count is None else math.inf
    plan = CampaignPlan(seed, tuple(operators), graphs_only, tuple(engines))
    tally = Tally()
    campaign = Campaign(seed, focus or list(built_in_operators().values()), tally, not engines)
    start = time.monotonic()
    collector = _Collector(
        plan, campaign.findings, None if out is None else Path(out), start + seconds
    )
    steering = Steering(plan)

    def next_turn() -> Turn | None:
        is_over = steering.handed_out == count or time.monotonic() - start >= seconds
        return None if is_over else steering.next_turn()

    judged = (
        judge_on_cluster(plan, next_turn, scheduler)
        if scheduler
        else judge_all(plan, next_turn, jobs)
    )
    try:
        with closing(judged):
            for turn, verdict in judged:
                steering.note(turn, verdict.tally.decisions)
                campaign.programs += 1
                tally.add(verdict.tally)
                if verdict.fault:
                    collector.investigate(
                        turn.index, verdict.fault, verdict.sample or plan.sample(turn)
                    )
                elif verdict.inconclusive:
                    campaign.reasons[verdict.inconclusive] += 1
                else:
                    campaign.passed += 1
                campaign.seconds = time.monotonic() - start
                if progress:
                    progress(campaign)
                if max_findings and len(campaign.findings) >= max_findings:
                    break
    except KeyboardInterrupt:
        campaign.interrupted = True
    campaign.seconds = time.monotonic() - start
    return campaign


def _require_a_call(name: str) -> None:
    samples = (generate(0, index, [name], graphs_only=True) for index in range(_TRIES_FOR_A_CALL))
    if not any(f"{name}(" in sample.text for sample in samples):
        advice = "`tw.fuzz_op` takes the types of its inputs, and its attributes"
        raise ArgumentError(f"no call of `{name}` that was drawn is well-typed", help=advice)


def replay_finding(
    folder: str | os.PathLike[str], engines: Sequence[ExternalEngine] = ()
) -> Finding | None:
    """The finding saved in `folder` as it shows today, or None if it no longer does.

    A replay that cannot tell raises an error.
    """
    finding = findings.load(Path(folder))
    if finding.engine and not engines:
        message = f"this finding is about the engine `{finding.engine}`"
        raise ArgumentError(message, help="pass that engine too")
    if finding.has_plugins and not has_registrations():
        message = "this finding was made with custom operators or implementations registered"
        raise ArgumentError(message, help="register them again, or use `--plugin FILE.py`")
    setups = (*finding.setups, *engines)
    with sandboxed(_judge_on, setups) as sandbox:
        verdict = verdict_of(sandbox.ask(Sample(finding.program, finding.inputs)))
    if verdict.inconclusive:
        raise LimitError(f"the replay is inconclusive ({verdict.inconclusive})")
    fault = verdict.fault
    return attrs.evolve(finding, oracle=fault.oracle, summary=fault.summary) if fault else None


@attrs.define
class _Collector:
    plan: CampaignPlan
    found: list[Finding]
    out: Path | None
    deadline: float
    _kinds: set[Hashable] = attrs.field(factory=set)

    def investigate(self, index: int, fault: Fault, sample: Sample) -> None:
        if _kind(fault) in self._kinds:
            return
        # A crash does not say which engine it was in, and some faults are in none.
        is_anywhere = fault.oracle in ("crash", "hang")
        setups = [s for s in self.plan.setups(index) if is_anywhere or s.name == fault.engine]
        explained = fault
        try:
            if fault.oracle != "hang":  # Each attempt would take as long as the limit.
                sample, explained = self._shrunk(sample, fault, setups)
                sample = _with_expected_result(sample)
        finally:  # After Ctrl-C, the finding is kept as it came.
            if _kind(explained) not in self._kinds:
                self._keep(index, explained, sample, setups)
            self._kinds |= {_kind(fault), _kind(explained)}

    def _shrunk(
        self, sample: Sample, fault: Fault, setups: Sequence[Setup]
    ) -> tuple[Sample, Fault]:
        seconds = min(self.deadline - time.monotonic() + _SHRINKING_OVERTIME, _SHRINKING_SECONDS)

        def work(safe: Sequence[Setup], request: tuple[Sample, bool, Limits]) -> Verdict:
            candidate, explain, limits = request
            return judge(candidate, safe, explain, limits)

        with sandboxed(work, setups) as sandbox:

            def fault_in(
                candidate: Sample, explain: bool = False, limits: Limits = LIMITS
            ) -> Fault | None:
                found = verdict_of(sandbox.ask((candidate, explain, limits))).fault
                return found if found and found.is_like(fault) else None

            # An edit may make a loop endless, so a candidate gets as long as the original took.
            took = timeit.timeit(partial(fault_in, sample), number=1)
            brief = attrs.evolve(LIMITS, timeout=max(took, _LEAST_TIMEOUT))
            small = shrink(sample, lambda each: bool(fault_in(each, limits=brief)), seconds)
            return small, fault_in(small, explain=True) or fault_in(small) or fault

    def _keep(self, index: int, fault: Fault, sample: Sample, setups: Sequence[Setup]) -> None:
        finding = Finding(
            fault.oracle,
            fault.summary,
            sample.text,
            sample.inputs,
            self.plan.seed,
            index,
            tuple(setup for setup in setups if isinstance(setup, VmSetup)),
            next((setup.name for setup in setups if isinstance(setup, ExternalEngine)), None),
            has_plugins=has_registrations(),
        )
        self.found.append(findings.save(finding, self.out) if self.out else finding)


def _judge_on(setups: Sequence[Setup], sample: Sample) -> Verdict:
    return judge(sample, setups)


def _with_expected_result(sample: Sample) -> Sample:
    """The interpreter's, unless the fault is its own."""
    with sandboxed(_judge_on, ()) as sandbox:
        expected = verdict_of(sandbox.ask(sample)).expected
    return attrs.evolve(sample, text=with_statement(sample.text, expected)) if expected else sample


def _kind(fault: Fault) -> Hashable:
    """Faults count as one if they arise at one place in twinvm, or else at one operator."""
    return fault.oracle, fault.site or fault.operator
