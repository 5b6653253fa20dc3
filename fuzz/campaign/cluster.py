"""Judges programs on a Dask cluster. Dask runs again whatever a lost worker had in hand."""

import importlib
import itertools
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

from twinvm.base.errors import ArgumentError
from twinvm.fuzz.campaign.workers import CampaignPlan, Judged, NextTurn, Turn, judge_all

_BATCH = 25
_BATCHES_PER_THREAD = 2


def judge_on_cluster(
    plan: CampaignPlan, next_turn: NextTurn, address: str
) -> Generator[Judged, None, None]:
    try:
        distributed: Any = importlib.import_module("distributed")
    except ImportError:
        advice = "install it with `pip install 'twinvm[dask]'`"
        raise ArgumentError("a campaign on a cluster needs Dask", help=advice) from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        running = distributed.as_completed(loop=client.loop)
        while True:
            room = _BATCHES_PER_THREAD * max(sum(client.nthreads().values()), 1) - running.count()
            batches = iter(lambda: list(itertools.islice(iter(next_turn, None), _BATCH)), [])
            for batch in itertools.islice(batches, max(room, 0)):
                running.add(client.submit(_judge_batch, plan, batch, pure=False))
            if running.is_empty():
                return
            yield from next(running).result()


def _judge_batch(plan: CampaignPlan, turns: Sequence[Turn]) -> list[Judged]:
    return list(judge_all(plan, partial(next, iter(turns), None), jobs=1))
