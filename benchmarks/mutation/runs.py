"""What runs in a process of its own, on a copy of the package: a campaign, timed or traced, and the
hunt for one mutant. Each judges programs as a campaign's worker does.
"""

import itertools
import json
import os
import resource
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

_MEMORY = 4 << 30
_MEASURED = ("vm/kernels", "vm/passes", "vm/codegen")
_STAGE = 50
"""Programs between one look at the coverage and the next."""
_TARGET = 0.97


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def _campaign(seed: int):
    """Without end, each turn and its verdict."""
    from twinvm.fuzz.campaign.steering import Steering
    from twinvm.fuzz.campaign.workers import CampaignPlan, judge_turn

    steering = Steering(CampaignPlan(seed))
    for turn in iter(steering.next_turn, None):
        verdict = judge_turn(steering.plan, (), turn)
        _note(steering, turn, verdict)
        yield turn, verdict


def _note(steering, turn, verdict) -> None:
    if verdict.fault:
        sys.exit(f"{turn} has a fault with no mutant: {verdict.fault.summary}")
    steering.note(turn, verdict.tally.decisions)


def timed(seed: int, seconds: float) -> list:
    """The turns that end within `seconds` on all the processors, as `twinvm fuzz` runs them."""
    start = time.monotonic()
    from twinvm.base.host import usable_cpus
    from twinvm.fuzz.campaign.steering import Steering
    from twinvm.fuzz.campaign.workers import CampaignPlan, judge_all

    steering, turns = Steering(CampaignPlan(seed)), []
    with closing(judge_all(steering.plan, steering.next_turn, usable_cpus())) as judged:
        for turn, verdict in judged:
            if (elapsed := time.monotonic() - start) > seconds:
                break
            _note(steering, turn, verdict)
            turns.append([turn.index, turn.like, elapsed])
    return sorted(turns)


def traced(seed: int, programs: int, already: float, seconds: float) -> dict:
    """Which of the first `programs`, which took `already` seconds, ran each line of `vm/`.

    Then it goes on, until the targets for coverage are met or `seconds` are spent in all.
    """
    import coverage

    package = Path(os.environ["PYTHONPATH"].split(os.pathsep)[0]) / "twinvm"
    tracer = coverage.Coverage(None, include=f"{package}/vm/*", config_file=False)
    tracer.start()
    from twinvm.fuzz.campaign.summary import possible_decisions

    undecided, campaign = set(possible_decisions()), _campaign(seed)
    for index in range(programs):
        tracer.switch_context(str(index))
        undecided -= next(campaign)[1].tally.decisions.keys()
    tracer.switch_context("later")
    start = _cpu_seconds() - already
    while True:
        data = tracer.get_data()
        files = sorted(path for folder in _MEASURED for path in (package / folder).rglob("*.py"))
        counts = {str(f.relative_to(package)): tracer.analysis2(str(f))[1:] for f in files}
        total, missed = (sum(len(each[n]) for each in counts.values()) for n in (0, 2))
        spent = _cpu_seconds() - start
        if spent >= seconds or (not undecided and 1 - missed / total >= _TARGET):
            break
        for _, verdict in itertools.islice(campaign, _STAGE):
            programs += 1
            undecided -= verdict.tally.decisions.keys()
            if _cpu_seconds() - start >= seconds:
                break
    tracer.stop()
    return {
        "programs": programs,
        "seconds": spent,
        "decisions": len(possible_decisions()),
        "undecided": sorted(undecided),
        "lines": total,
        "missed": missed,
        "missed by file": {file: each[3] for file, each in counts.items() if each[3]},
        "reach": {
            str(Path(file).relative_to(package)): data.contexts_by_lineno(file)
            for file in data.measured_files()
        },
    }


def hunt(seed: int, turns: list, seconds: float) -> str | None:
    """The oracle that first objects. In case of a crash, each turn prints its place and time."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (round(seconds), resource.RLIM_INFINITY))
    from twinvm.fuzz.campaign.rotas import Kind
    from twinvm.fuzz.campaign.workers import SECONDS_TO_HANG, CampaignPlan, Turn
    from twinvm.fuzz.judging.oracles import judge

    plan = CampaignPlan(seed)
    for place, (index, like, _) in enumerate(turns):
        print([place, _cpu_seconds()], flush=True)
        signal.setitimer(signal.ITIMER_PROF, SECONDS_TO_HANG)
        sample, is_gradient = plan.sample(Turn(index, like)), plan.rota.kind(index) is Kind.GRADIENT
        if fault := judge(sample, plan.setups(index), False, differentiated=is_gradient).fault:
            return fault.oracle
    return None


if __name__ == "__main__":
    run = {each.__name__: each for each in (timed, traced, hunt)}[sys.argv[1]]
    print(json.dumps(run(*json.load(sys.stdin))))
