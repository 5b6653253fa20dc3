"""`twinvm fuzz`"""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from twinvm.base.host import usable_cpus
from twinvm.campaigns import DEFAULT_SECONDS, replay_finding, run_campaign
from twinvm.cli.flags import plugin_option
from twinvm.fuzz.campaign.summary import Campaign
from twinvm.tools.terminal import echo

_FOLDER = click.Path(file_okay=False, path_type=Path)
_INTERRUPTED = 130


@click.command("fuzz")
@click.option("--seed", type=int, default=0, help="Decides the programs. 0 unless given.")
@click.option("--count", type=click.IntRange(0, sys.maxsize), help="Stop after so many programs.")
@click.option(
    "--time",
    "seconds",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help=f"Stop after so long. {DEFAULT_SECONDS} if there is no --count either.",
)
@click.option("--max-findings", type=click.IntRange(1), help="Stop after so many findings.")
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 1024), help="Processes; one per CPU unless given."
)
@click.option("--ops", multiple=True, metavar="NAME,...", help="Focus on these operators.")
@click.option("--graphs-only", is_flag=True, help="Leave out functions, branches and data types.")
@click.option("--gradients", is_flag=True, help="Differentiate every program, and check that too.")
@click.option("--dtypes", multiple=True, metavar="NAME,...", help="Compute with these dtypes only.")
@click.option("--finite", is_flag=True, help="Leave out NaN and the infinities.")
@click.option("--static-shapes", is_flag=True, help="Leave out sizes that only the run knows.")
@click.option(
    "--out", type=_FOLDER, default="findings", help="Where findings go; ./findings unless given."
)
@click.option("--known", type=_FOLDER, help="Pass over faults like the findings in this folder.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
@click.option(
    "--engine",
    "engines",
    multiple=True,
    metavar="NAME",
    help="Fuzz this in place of the VM: a built-in engine, such as onnxruntime, or MODULE:NAME.",
)
@plugin_option
@click.option("--replay", type=_FOLDER, help="Run one saved finding again, and nothing else.")
def command(
    seed: int,
    count: int | None,
    seconds: float | None,
    max_findings: int | None,
    jobs: int | None,
    ops: Sequence[str],
    graphs_only: bool,
    gradients: bool,
    dtypes: Sequence[str],
    finite: bool,
    static_shapes: bool,
    out: Path,
    known: Path | None,
    as_json: bool,
    scheduler: str | None,
    engines: Sequence[str],
    replay: Path | None,
) -> None:
    """Compare the engines, bit for bit, on generated programs.

    Each kind of fault is shrunk, explained and saved with the command that replays it. The exit
    status is 1 if there is a finding, or if no program was compared on every engine. Ctrl-C ends
    the campaign and keeps the findings.
    """
    if replay:
        finding = replay_finding(replay, engines)
        echo(finding or "ok: the finding no longer shows")
        raise SystemExit(1 if finding else 0)
    with _live_progress(count) as progress:
        campaign = run_campaign(
            seed,
            count=count,
            seconds=seconds,
            jobs=jobs or usable_cpus(),
            operators=_names(ops),
            graphs_only=graphs_only,
            gradients=gradients,
            dtypes=_names(dtypes),
            finite=finite,
            static_shapes=static_shapes,
            engines=engines,
            out=out,
            known=known,
            scheduler=scheduler,
            max_findings=max_findings,
            progress=progress,
        )
    if as_json:
        echo(json.dumps(campaign.as_json()))
    else:
        for number, finding in enumerate(campaign.findings, 1):
            echo(f"finding {number}: {finding}\n")
        echo(campaign)
    if campaign.interrupted and not campaign.findings:
        raise SystemExit(_INTERRUPTED)
    raise SystemExit(0 if campaign.ok else 1)


def _names(options: Sequence[str]) -> list[str]:
    return [name for names in options for name in names.replace(",", " ").split()]


@contextmanager
def _live_progress(count: int | None) -> Iterator[Callable[[Campaign], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    # No refreshing thread: the campaign forks, and a child must not inherit a held lock.
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("starting", total=count)

        def show(campaign: Campaign) -> None:
            text = (
                f"{campaign.programs:,} programs ({campaign.programs / campaign.seconds:.1f}/s), "
                f"{campaign.inconclusive:,} inconclusive, {len(campaign.findings)} findings"
            )
            bar.update(task, completed=campaign.programs, description=text, refresh=True)

        yield show
