"""Runs a campaign: hands out programs, counts their verdicts, and has each fault looked into."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import attrs

from twinvm.fuzz.campaign.cluster import judge_on_cluster
from twinvm.fuzz.campaign.collector import Collector, kinds_saved_in
from twinvm.fuzz.campaign.refusals import Refusals
from twinvm.fuzz.campaign.steering import Steering
from twinvm.fuzz.campaign.summary import Campaign
from twinvm.fuzz.campaign.workers import CampaignPlan, Turn, judge_all, sample_run_in
from twinvm.fuzz.judging.tally import Tally


def conduct(
    plan: CampaignPlan,
    *,
    count: int | None,
    seconds: float,
    jobs: int,
    out: Path | None,
    known: Path | None,
    scheduler: str | None,
    max_findings: int | None,
    progress: Callable[[Campaign], None] | None,
) -> Campaign:
    tally = Tally()
    campaign = Campaign(plan, tally)
    known_kinds = frozenset(kinds_saved_in(known, plan.engines) if known else ())
    start = time.monotonic()
    collector = Collector(plan, campaign.findings, out, start + seconds, known_kinds)
    steering, refusals = Steering(plan), Refusals(plan.seed)

    def next_turn() -> Turn | None:
        if steering.handed_out == count or time.monotonic() - start >= seconds:
            return None
        if not plan.exports:
            return steering.next_turn()
        avoided = refusals.avoided_by(steering.handed_out)
        if avoided is None or not (turn := steering.next_turn()):
            return None
        return attrs.evolve(turn, avoided=avoided)

    judged = (
        judge_on_cluster(plan, next_turn, scheduler)
        if scheduler
        else judge_all(plan, next_turn, jobs)
    )
    try:
        with closing(collector), closing(judged):
            for turn, verdict in judged:
                steering.note(turn, verdict.tally.decisions)
                if plan.exports:
                    refusals.note(turn.index, verdict)
                campaign.programs += 1
                tally.add(verdict.tally)
                if verdict.fault:
                    sample = verdict.sample or sample_run_in(plan, turn)
                    campaign.known += collector.investigate(turn.index, verdict.fault, sample)
                elif verdict.inconclusive:
                    counts = campaign.unsupported if verdict.is_unsupported else campaign.reasons
                    counts[verdict.inconclusive] += 1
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
