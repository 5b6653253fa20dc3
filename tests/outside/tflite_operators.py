"""Fuzzes the TFLite importer against LiteRT's reference kernels.

    python tests/outside/tflite_operators.py [--count N] [--seed N] [--only OPERATOR] [--first N]

Operators take turns, and only a model that LiteRT runs counts as a case. A case's number, with
`--first NUMBER --count 1 --only OPERATOR` and its seed, repeats it.
"""

import gc
import sys
import tempfile
from collections import Counter
from itertools import count, islice
from pathlib import Path

import click

sys.path.append(str(Path(__file__).parents[1] / "support"))
from litert import Peer
from tflite_cases import RECIPES, sequential
from tflite_cases.judging import AGREED, DIFFERED, described, trial

LEAST_AGREED = 0.9
"""Below this share of the cases, the listed exceptions hide too much."""

SLOW = {name for name, draw in RECIPES.items() if draw.__module__ == sequential.__name__}
"""These take ten times as long as the others, and sit out two turns in three."""


@click.command()
@click.option("--count", "cases", default=2000, type=click.IntRange(min=1))
@click.option("--seed", default=0, type=click.IntRange(min=0))
@click.option("--only", multiple=True, type=click.Choice(sorted(RECIPES)), metavar="OPERATOR")
@click.option("--first", default=0, type=click.IntRange(min=0), help="Each operator's first case.")
@click.option("--compile-every", default=50, type=click.IntRange(min=1), help="Cases per VM run.")
def main(cases, seed, only, first, compile_every):
    names, verdicts, agreed = only or sorted(RECIPES), Counter(), Counter()
    turns = (
        (name, number)
        for number in count(first)
        for name in names
        if only or name not in SLOW or number % 3 == 0
    )
    gc.set_threshold(100_000)
    with Peer() as peer, tempfile.TemporaryDirectory() as folder:
        for done, (name, number) in enumerate(islice(turns, cases)):
            compiles = (done % len(names) + number) % compile_every == 0
            case, verdict = trial(peer, Path(folder), name, seed, number, compiles=compiles)
            agreed[name] += verdict.kind == AGREED
            if verdict.kind == DIFFERED:
                print(f"{name} {number}: {verdict.detail}\n    {described(case)}", flush=True)
                verdict = verdict._replace(detail="")
            verdicts[verdict] += 1
    for verdict, times in sorted(verdicts.items()):
        print(f"{times:6} {': '.join(filter(None, verdict))}")
    if differed := verdicts[DIFFERED, ""]:
        raise click.ClickException(f"{differed} of {cases} cases differ")
    never = [name for name, times in agreed.items() if not times]
    if never or agreed.total() < LEAST_AGREED * cases:
        raise click.ClickException(f"only {agreed.total()} cases agreed, and none of {never}")


if __name__ == "__main__":
    main()
