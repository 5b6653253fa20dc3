"""Timing on a noisy machine: short rounds in alternating order, and each side's best median."""

import statistics
import time
from collections.abc import Callable
from typing import TypeAlias

import attrs

Job: TypeAlias = Callable[[], object]

_SHORTEST_SAMPLE = 1e-4
_FEWEST_SAMPLES = 3
_AGREEMENT = 1.05
_PATIENCE = 2
"""How many times the usual rounds a race may take."""


@attrs.frozen
class Method:
    rounds: int = 12
    round_seconds: float = 0.1
    pause_seconds: float = 0.15
    """Long enough for the other side's spinning threads to go to sleep."""

    def race(self, *jobs: Job) -> list[float]:
        """The seconds that one call of each job takes.

        In a slow spell only one side may meet a quiet moment, and its best round would flatter
        it. So the race goes on until every best is confirmed, or else settles for middling rounds.
        """
        repeats = [_calls_per_sample(job) for job in jobs]
        times: list[list[float]] = [[] for _ in jobs]
        order = list(range(len(jobs)))
        for played in range(1, _PATIENCE * self.rounds + 1):
            for side in order:
                time.sleep(self.pause_seconds)
                times[side].append(self._round(jobs[side], repeats[side]))
            order.reverse()
            if played >= self.rounds and all(map(_is_confirmed, times)):
                return list(map(min, times))
        return list(map(statistics.median, times))

    def _round(self, job: Job, repeats: int) -> float:
        samples: list[float] = []
        end = time.perf_counter() + self.round_seconds
        while len(samples) < _FEWEST_SAMPLES or time.perf_counter() < end:
            samples.append(seconds(job, repeats))
        return statistics.median(samples)


QUICK = Method(rounds=3, round_seconds=0.05)


def seconds(job: Job, repeats: int = 1) -> float:
    """The mean time of `repeats` calls in a row."""
    start = time.perf_counter()
    for _ in range(repeats):
        job()
    return (time.perf_counter() - start) / repeats


def _is_confirmed(times: list[float]) -> bool:
    """Whether a quarter of the rounds, and at least two, came close to the best."""
    close = sum(each <= _AGREEMENT * min(times) for each in times)
    return close >= max(2, len(times) / 4)


def _calls_per_sample(job: Job) -> int:
    """Warm `job` up, and find how many calls it takes to dwarf the cost of reading the clock."""
    job()
    return max(1, round(_SHORTEST_SAMPLE / seconds(job)))
