"""The fuzzer's speed, and how soon it finds and how far it shrinks each planted fault."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import twinvm as tw
from benchmarks.bench import Bench, Row

_PLANTED = Path(__file__).parents[2] / "tests" / "fuzz" / "planted.py"
_SECONDS_TO_FIND = 120
_MOST_LINES = 10
_PROGRAMS = 400


def rows(bench: Bench) -> Iterator[Row]:
    if bench.wants(work := "fuzzing, each program on one core"):
        campaign = tw.run_campaign(count=_PROGRAMS)
        note = f"{campaign.programs / campaign.seconds:.1f} programs a second"
        yield Row(work, campaign.seconds / campaign.programs, at_most=1 / 3, note=note)
    for name in _planted():
        if bench.wants(work := name.replace("_", " ")):
            yield _hunt(work, name, bench.threads)


def _hunt(work: str, name: str, jobs: int) -> Row:
    outcome = _planted(name, "0", str(2 * _SECONDS_TO_FIND), str(jobs))
    note = f"not found in {outcome['programs']} programs"
    if "program" in outcome:
        lines = len(outcome["program"].splitlines())
        note = (
            f"{outcome['oracle']} at program {outcome['programs']}, shrunk to {lines} lines"
            f"{' MISS' * (lines > _MOST_LINES)} in {outcome['seconds'] - outcome['search']:.0f} s"
        )
    return Row(work, outcome["search"], at_most=_SECONDS_TO_FIND, note=note)


def _planted(*args: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, _PLANTED, *args]))
