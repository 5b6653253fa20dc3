"""The benchmark harness's arithmetic and order of play. Nothing here depends on real times."""

from itertools import groupby

from benchmarks import timing
from benchmarks.bench import Bench, Row


def test_sides_take_turns_in_alternating_order_and_keep_their_best_round(monkeypatch):
    calls, clock = [], [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])

    def job(name, usual):
        def run():
            calls.append(name)
            clock[0] += usual * (1 if len(calls) > 13 else 5)  # The machine starts out busy.

        return run

    bench = Bench(1, timing.Method(rounds=3, round_seconds=0, pause_seconds=0))
    row = bench.compare("work", job("us", 1), {"slow": job("slow", 8), "quick": job("quick", 2)})
    warm_up, turns = ["us", "slow", "quick"], [name for name, _ in groupby(calls)]
    assert turns == [*warm_up, "us", "slow", "quick", "slow", "us", "slow", "quick"]
    assert (row.ours, row.peer, row.theirs) == (1, "quick", 2)


def test_a_quiet_moment_that_only_one_side_meets_does_not_decide_the_ratio(monkeypatch):
    clock, ours = [0.0], iter([2, 2, 1, 1, 1, *[2] * 99])
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])

    def take(seconds):
        clock[0] += seconds

    method = timing.Method(rounds=3, round_seconds=0, pause_seconds=0)
    assert method.race(lambda: take(next(ours)), lambda: take(2)) == [2, 2]


def test_a_target_applies_to_the_ratio_or_else_to_our_own_figure():
    assert "1.05 MISS" in Row("work", 0.0022, "peer", 0.002, at_most=1.05).line(1)
    assert "MISS" not in Row("work", 22, "peer", 44, at_most=1.05).line(1)
    assert "5 s MISS" in Row("work", 6, at_most=5).line(1)
