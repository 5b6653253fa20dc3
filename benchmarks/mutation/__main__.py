"""`python -m benchmarks.mutation`. docs/fuzzing.md gives the method."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import attrs
import click

import twinvm
from benchmarks.mutation import mutants, runs
from twinvm.base.host import usable_cpus

_SECONDS_TO_KILL = 90
_CPU_SECONDS = _SECONDS_TO_KILL * usable_cpus()


@attrs.frozen
class Workshop:
    """A copy of the package to mutate, a compile cache, and what is known of the campaign."""

    folder: Path
    seed: int

    @property
    def package(self) -> Path:
        return self.folder / "twinvm"

    def run(self, name: str, cache: Path, *args: object) -> subprocess.CompletedProcess[str]:
        environment = {
            "PYTHONPATH": str(self.folder),
            "TWINVM_CACHE_DIR": str(cache),
            # A mutant's bytecode could pass for that of the next one.
            "PYTHONDONTWRITEBYTECODE": "1" if name == "hunt" else "",
        }
        return subprocess.run(
            [sys.executable, "-P", runs.__file__, name],
            input=json.dumps([self.seed, *args]),
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )

    def recorded(self, name: str, *args: object):
        """It starts from an empty cache, as a kernel that is found there runs no schedule."""
        path, cache = self.folder / f"{name}-{self.seed}.json", self.folder / f"{name}-cache"
        if not path.exists():
            shutil.rmtree(cache, ignore_errors=True)
            if (done := self.run(name, cache, *args)).returncode:
                raise click.ClickException(done.stderr)
            path.write_text(done.stdout)
        return json.loads(path.read_text())

    def hunt(self, mutant: mutants.Mutant, turns: list) -> tuple[str, float] | None:
        """What objected, and how far into the campaign."""
        if not turns:
            return None
        path = self.package / mutant.file
        original = path.rename(path.with_suffix(".original"))
        start = sum(os.times()[2:4])
        try:
            path.write_bytes(mutant.applied_to(original.read_bytes()))
            with tempfile.TemporaryDirectory() as empty:
                # Kernels are kept by the compiler's source, and object code by its LLVM text.
                is_below = mutant.file.startswith("vm/llvm")
                cache = Path(empty) if is_below else self.folder / "traced-cache"
                done = self.run("hunt", cache, turns, _CPU_SECONDS)
        finally:
            original.replace(path)
        if done.returncode == -signal.SIGXCPU:
            return None
        printed = [json.loads(line) for line in done.stdout.splitlines()]
        # A damaged heap may crash the process only after it has printed its answer.
        place, begun = [(0, 0), *(each for each in printed if isinstance(each, list))][-1]
        death = "hang" if done.returncode == -signal.SIGPROF else "crash"
        oracle = death if done.returncode else printed[-1]
        seconds = turns[place][-1] + sum(os.times()[2:4]) - start - begun
        return (oracle, seconds) if oracle and seconds <= _SECONDS_TO_KILL else None


def reaching(mutant: mutants.Mutant, turns: list, reach: dict) -> list:
    """A line that runs as the package loads may bear on any program."""
    by_line = reach.get(mutant.file, {})
    programs = {each for line in mutant.lines for each in by_line.get(str(line), ())}
    return [turn for turn in turns if "" in programs or str(turn[0]) in programs]


@click.command()
@click.option("--count", default=100, help="How many mutants.")
@click.option("--seed", default=0, help="Decides the mutants.")
@click.option("--campaign", default=0, help="The campaign's seed.")
@click.option("--under", default="vm", help="The folder to mutate.")
@click.option("--only", type=int, multiple=True, help="Hunt only the mutants of these numbers.")
@click.option("--cover", default=600, help="The most seconds to spend on reaching every decision.")
@click.option("--list", "only_lists", is_flag=True, help="Print the mutants, and run nothing.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder that keeps the copy of the source and its campaign, for further runs.",
)
def main(
    count: int,
    seed: int,
    campaign: int,
    under: str,
    only: tuple[int, ...],
    cover: int,
    only_lists: bool,
    keep: Path | None,
) -> None:
    """Print what an unfocused campaign covers, and how soon it kills each mutant."""
    with tempfile.TemporaryDirectory() as scratch:
        shop = Workshop((keep or Path(scratch)).resolve(), campaign)
        if not shop.package.exists():
            shutil.copytree(Path(twinvm.__file__).parent, shop.package)
        drawn = list(enumerate(mutants.sample(shop.package, seed, count, under)))
        if only_lists:
            print("\n".join(f"{number:3} {mutant}" for number, mutant in drawn))
            return
        turns = shop.recorded("timed", _SECONDS_TO_KILL)
        print(
            f"{len(turns)} programs in {_SECONDS_TO_KILL} s, on {usable_cpus()} cores", flush=True
        )
        trace = shop.recorded("traced", len(turns), _CPU_SECONDS, cover)
        _print_coverage(trace)
        drawn, killed = [each for each in drawn if not only or each[0] in only], 0
        for number, mutant in drawn:
            tried = reaching(mutant, turns, trace["reach"])
            found = shop.hunt(mutant, tried)
            killed += bool(found)
            fate = f"{found[0]} at {found[1]:.0f} s" if found else f"SURVIVED {len(tried)}"
            print(f"{number:3} {fate:17} {mutant}", flush=True)
        print(f"{killed} of {len(drawn)} killed. Read each survivor: can it change a result?")


def _print_coverage(trace: dict) -> None:
    print(f"after {trace['programs']} programs and at most {trace['seconds']:.0f} s of CPU time:")
    print(f"  {trace['decisions'] - len(trace['undecided'])} of {trace['decisions']} decisions")
    for name in trace["undecided"]:
        print(f"    not {name}")
    print(f"  {1 - trace['missed'] / trace['lines']:.1%} of {trace['lines']} lines")
    for file, lines in trace["missed by file"].items():
        print(f"    not {file}: {lines}", flush=True)


if __name__ == "__main__":
    main()
